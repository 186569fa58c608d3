"""A cluster on Kubernetes is a resource for the dask-kubernetes operator.

``KubeCluster`` talks to its scheduler without TLS, so the resource is applied with kubectl instead.
"""

import time
from contextlib import ExitStack
from typing import Any

from cohortrisk.core import files
from cohortrisk.core.errors import CohortriskError
from cohortrisk.engine.cluster.folder import ClusterFolder
from cohortrisk.engine.cluster.profile import KubernetesProfile
from cohortrisk.engine.cluster.programs import run_program
from cohortrisk.engine.cluster.settings import LOOPBACK, WORKER_SETTINGS, as_environment, scheduler_settings

PORT = 8786
DEFAULT_WORKERS = 2
_USER = 1000
_START_SECONDS = 300
_KEYS = ["--tls-ca-file=/keys/certificate.pem", "--tls-cert=/keys/certificate.pem", "--tls-key=/keys/key.pem"]


def service_address(profile: KubernetesProfile) -> str:
    return f"tls://{profile.name}-scheduler.{profile.namespace}.svc.cluster.local:{PORT}"


def _pod(
    profile: KubernetesProfile, role: str, arguments: list[str], settings: dict[str, Any], **more: Any
) -> dict[str, Any]:
    volumes: dict[str, Any] = {"keys": {"secret": {"secretName": f"{profile.name}-keys", "defaultMode": 0o440}}}
    if profile.volume_claim:
        volumes["data"] = {"persistentVolumeClaim": {"claimName": profile.volume_claim}}
    container = {
        "name": role,
        "image": profile.image,
        "command": ["dask", role, *arguments, "--no-dashboard", f"--dashboard-address={LOOPBACK}", *_KEYS],
        "env": [{"name": name, "value": value} for name, value in as_environment(settings).items()],
        "envFrom": [{"secretRef": {"name": profile.env_secret}}] if profile.env_secret else [],
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in volumes],
        **more,
    }
    return {
        "securityContext": {"runAsUser": _USER, "runAsNonRoot": True, "fsGroup": _USER},
        "containers": [container],
        "volumes": [{"name": name, **source} for name, source in volumes.items()],
    }


def dask_cluster(profile: KubernetesProfile) -> dict[str, Any]:
    amounts = {"cpu": str(profile.threads), "memory": profile.memory}
    scheduler = _pod(
        profile,
        "scheduler",
        ["--protocol=tls", f"--port={PORT}"],
        scheduler_settings(dashboard=False),
        ports=[{"name": "tcp-comm", "containerPort": PORT, "protocol": "TCP"}],
        readinessProbe={"tcpSocket": {"port": "tcp-comm"}, "periodSeconds": 30},
    )
    worker = _pod(
        profile,
        "worker",
        [service_address(profile), "--name=$(DASK_WORKER_NAME)", f"--nthreads={profile.threads}"],
        WORKER_SETTINGS,
        resources={"requests": amounts, "limits": amounts},
    )
    service = {
        "type": "ClusterIP",
        "selector": {"dask.org/cluster-name": profile.name, "dask.org/component": "scheduler"},
        "ports": [{"name": "tcp-comm", "protocol": "TCP", "port": PORT, "targetPort": "tcp-comm"}],
    }
    return {
        "apiVersion": "kubernetes.dask.org/v1",
        "kind": "DaskCluster",
        "metadata": {"name": profile.name, "namespace": profile.namespace},
        "spec": {
            "scheduler": {"spec": scheduler, "service": service},
            "worker": {"replicas": DEFAULT_WORKERS if profile.workers is None else profile.workers, "spec": worker},
        },
    }


def _wait_for_scheduler(profile: KubernetesProfile) -> None:
    selector = f"--selector=dask.org/cluster-name={profile.name},dask.org/component=scheduler"
    pods, deadline = ("pod", selector, f"--namespace={profile.namespace}"), time.monotonic() + _START_SECONDS
    # `kubectl wait` fails at once if no pod has the labels yet, and on some versions even with --for=create.
    while not run_program("kubectl", "get", *pods, "--output=name"):
        if time.monotonic() > deadline:
            raise CohortriskError(
                f"No scheduler pod was made in {_START_SECONDS} s. Check that the dask-kubernetes operator is running."
            )
        time.sleep(1)
    run_program("kubectl", "wait", *pods, "--for=condition=Ready", f"--timeout={_START_SECONDS}s")


def start(profile: KubernetesProfile, folder: ClusterFolder) -> None:
    """Create the keys and the cluster. A start that fails deletes what it made, so that the next one can begin."""
    resource, namespace = folder.path / "dask-cluster.json", f"--namespace={profile.namespace}"
    files.write_json(resource, dask_cluster(profile))
    keys = [f"--from-file={path}" for path in (folder.certificate, folder.key)]
    with ExitStack() as undo:
        run_program("kubectl", "create", "secret", "generic", f"{profile.name}-keys", namespace, *keys)
        # Should this process be killed, the record tells the user that there is something to stop.
        files.write_json(folder.record, {"address": profile.address or service_address(profile), "kind": profile.kind})
        undo.callback(folder.record.unlink)
        undo.callback(_delete, profile, f"secret/{profile.name}-keys")
        run_program("kubectl", "create", f"--filename={resource}")
        undo.callback(_delete, profile, f"daskcluster/{profile.name}")
        _wait_for_scheduler(profile)
        undo.pop_all()


def _delete(profile: KubernetesProfile, *resources: str) -> None:
    run_program("kubectl", "delete", *resources, f"--namespace={profile.namespace}", "--ignore-not-found")


def stop(profile: KubernetesProfile) -> None:
    _delete(profile, f"daskcluster/{profile.name}", f"secret/{profile.name}-keys")
