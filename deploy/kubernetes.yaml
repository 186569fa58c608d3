# What cluster/kubernetes.yaml expects to find: its namespace, and a volume that all workers share.
apiVersion: v1
kind: Namespace
metadata:
  name: cohortrisk
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cohortrisk-data
  namespace: cohortrisk
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 2Ti
