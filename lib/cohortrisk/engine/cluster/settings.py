"""These are the Dask settings of every scheduler and worker that we start."""

import json
from typing import Any

NO_HTTP = "cohortrisk.engine.cluster.no_http"
# Dask binds an HTTP port before the preload closes it; for that moment it is on loopback and has no routes.
LOOPBACK = "127.0.0.1:0"

WORKER_SETTINGS: dict[str, Any] = {
    "distributed.worker.http.routes": [],
    "distributed.worker.preload": [NO_HTTP],
    # Sampling stacks a hundred times a second takes the GIL from the tasks.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "60s",
}


def scheduler_settings(*, dashboard: bool) -> dict[str, Any]:
    closed = {"distributed.scheduler.http.routes": [], "distributed.scheduler.preload": [NO_HTTP]}
    return {
        # A detached job is one long task, which outlives many workers; at this limit Dask drops it.
        "distributed.scheduler.allowed-failures": 50,
        **({} if dashboard else closed),
    }


def as_environment(settings: dict[str, Any]) -> dict[str, str]:
    """Give settings as the variables that Dask reads."""
    return {
        "DASK_" + key.upper().replace(".", "__").replace("-", "_"): json.dumps(value)
        if isinstance(value, list)
        else str(value)
        for key, value in settings.items()
    }
