"""This module has the functions that submit a job and look after its run."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import pandas as pd

from cohortrisk.api.arguments import Cluster, Where, checked_cluster, located
from cohortrisk.api.scratch import PREFIX
from cohortrisk.core.errors import InputError
from cohortrisk.core.garbage import collecting_rarely
from cohortrisk.engine.executor import Listener
from cohortrisk.engine.job import Job
from cohortrisk.engine.job_file import load_job
from cohortrisk.engine.planning import plan_job
from cohortrisk.engine.run_folder import RunFolder
from cohortrisk.engine.submit import cancel_run, run_attached, run_detached, run_status


@collecting_rarely()
def _launch(
    job: Job, cluster: Cluster | None, detach: bool, threads: int | None, listener: Listener | None
) -> dict[str, Any]:
    plan_job(job)
    if detach:
        run_detached(job, checked_cluster(cluster))
    else:
        run_attached(job, cluster=checked_cluster(cluster), threads=threads, listener=listener)
    return status(job.out or "")


def submit(
    job_file: Where,
    *,
    out: Where | None = None,
    cluster: Cluster | None = None,
    detach: bool = False,
    priority: int | None = None,
    threads: int | None = None,
    listener: Listener | None = None,
) -> dict[str, Any]:
    """Check a whole job, run it, and give its status.

    Parameters
    ----------
    job_file
        The job's YAML file.
    out
        The run's folder, in place of the one that the job names.
    cluster
        A ``distributed.Client``, or a cluster's folder, profile or address.
    detach
        If true, the job is handed to the cluster and this returns at once. The cluster must be a folder or an address.
    priority
        On a shared cluster, jobs of higher priority get workers first.
    threads
        The number of cores to use without a cluster. By default all are used.
    listener
        A function that is given the run's status as that changes.
    """
    job = load_job(job_file, out)
    job = job if priority is None else job.model_copy(update={"priority": priority})
    return _launch(job, cluster, detach, threads, listener)


def resume(
    run: Where,
    *,
    cluster: Cluster | None = None,
    detach: bool = False,
    threads: int | None = None,
    listener: Listener | None = None,
) -> dict[str, Any]:
    """Go on with the run in the folder ``run`` from its finished parts, and give its status.

    The keywords are those of ``submit``. With ``detach`` and no ``cluster``, the run's earlier cluster is used.
    """
    folder = RunFolder.existing(located("run", run))
    job = folder.read_job()
    if any(PREFIX in step.model_dump_json() for step in job.steps.values()):
        raise InputError(f"{folder.path}: was made from objects in Python. Call the same function with them again.")
    if detach and cluster is None:
        cluster = folder.read_status().owner.get("cluster")
    return _launch(job, cluster, detach, threads, listener)


def plan(job_file: Where, *, out: Where | None = None) -> pd.DataFrame:
    """Check a job without running it, and give one row for each step with its estimated sizes in bytes."""
    job = load_job(job_file, out)
    rows = [{"step": name, "run": job.steps[name].run, **vars(estimate)} for name, estimate in plan_job(job).items()]
    return pd.DataFrame(rows).drop(columns=["makes", "scores"])


def status(run: Where) -> dict[str, Any]:
    """Give the state of the run in this folder and of each of its steps, as ``status --json`` prints them."""
    path = located("run", run)
    return {"run": str(path), **asdict(run_status(path))}


def logs(run: Where) -> str:
    """Give the text of the log of the run in this folder."""
    return RunFolder.existing(located("run", run)).read_log()


def cancel(run: Where) -> dict[str, Any]:
    """Stop the run in this folder, and give its status. Its finished parts are kept."""
    cancel_run(located("run", run))
    return status(run)
