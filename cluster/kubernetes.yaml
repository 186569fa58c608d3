# yaml-language-server: $schema=../schemas/profile.schema.json
# Needs kubectl, and the dask-kubernetes operator in the cluster.
kind: kubernetes
image: cohortrisk:0.1.0
namespace: cohortrisk
workers: 8
memory: 8Gi
volume_claim: cohortrisk-data
# From outside the cluster, run `kubectl port-forward service/cohortrisk-scheduler 8786` and set:
# address: tls://127.0.0.1:8786
