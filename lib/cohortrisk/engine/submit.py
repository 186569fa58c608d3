"""This module runs a job here, on a cluster or detached, and asks after its run."""

import time
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

from cohortrisk.core import files
from cohortrisk.core.cancelling import CancelledError
from cohortrisk.core.errors import InputError
from cohortrisk.core.run_files import Record
from cohortrisk.engine.cluster.compute import LocalCompute
from cohortrisk.engine.executor import Listener
from cohortrisk.engine.job import Job
from cohortrisk.engine.ownership import Owner, break_claim, is_claimed, owning, task_state, this_process
from cohortrisk.engine.resolve import paths_for_workers
from cohortrisk.engine.run import open_run, run_job
from cohortrisk.engine.run_folder import RunFolder
from cohortrisk.engine.status import ENDED, RunStatus

if TYPE_CHECKING:
    from distributed import Client

_CANCEL_SECONDS = 30


def run_attached(
    job: Job, *, cluster: "str | Client | None" = None, threads: int | None = None, listener: Listener | None = None
) -> dict[str, Record]:
    """Drive a job from this process, and give each step's record. A client that is given stays open."""
    if cluster is None:
        return run_job(job, LocalCompute(threads), listener=listener)
    from cohortrisk.engine.cluster import connect
    from cohortrisk.engine.cluster.lifecycle import reach
    from cohortrisk.engine.cluster.remote import DistributedCompute

    if not isinstance(cluster, str):
        if cluster.status != "running" or cluster.scheduler is None:
            raise InputError("The Client that was given as the cluster is closed. Give one that is connected.")
        owner = {"cluster": cluster.scheduler.address}
        return run_job(job, DistributedCompute(cluster, job.priority), listener=listener, owner=owner)
    with reach(cluster, RunFolder(files.locate(job.out or "")).state) as client:
        compute = DistributedCompute(client, job.priority)
        return run_job(job, compute, listener=listener, owner={"cluster": connect.absolute(cluster)})


def _drive_detached(job: Job, owner: Owner) -> None:
    from distributed import worker_client

    from cohortrisk.engine.cluster.remote import DistributedCompute

    with worker_client() as client:
        # A closing worker closes its client. Its own status is no guide, since the scheduler may set that back.
        compute = DistributedCompute(client, job.priority)
        run_job(job, compute, owner=owner, is_retiring=lambda: client.status != "running")


def run_detached(job: Job, cluster: "str | Client | None") -> None:
    """Hand the whole job to the scheduler, as one task that it restarts if its worker is lost."""
    from distributed import fire_and_forget

    from cohortrisk.engine.cluster import connect
    from cohortrisk.engine.cluster.remote import check_workers

    if not isinstance(cluster, str) or connect.is_profile(cluster):
        raise InputError(
            "--detach needs a cluster that outlives this command. Pass --cluster with its folder or address."
        )
    run = RunFolder(files.locate(job.out or ""))
    key = f"cohortrisk_run-{files.fingerprint(job.out)}"
    owner = {"cluster": connect.absolute(cluster), "key": key, "attempt": uuid.uuid4().hex}
    with connect.connect(cluster) as client, owning(run.state, this_process() | {"submits": key}):
        status = open_run(job, run, owner)
        try:
            check_workers(client, [run.job, *paths_for_workers(job, detached=True)])
        except InputError as error:
            status.state, status.error = "failed", str(error)
            run.write_status(status)
            raise
        # The driver of an earlier attempt records its end a moment before the scheduler forgets its key.
        while client.run_on_scheduler(lambda dask_scheduler: key in dask_scheduler.tasks):
            time.sleep(0.1)
        run.append_log(f"submitted to {owner['cluster']}")
        # A driver holds no thread for long, so it need not queue behind other jobs' tasks.
        future = client.submit(_drive_detached, job, owner, key=key, priority=1 << 30)
        fire_and_forget(future)
        while not future.done() and not client.run_on_scheduler(
            lambda dask_scheduler: any(
                c.client_key == "fire-and-forget"
                for c in getattr(dask_scheduler.tasks.get(key), "who_wants", None) or ()
            )
        ):
            time.sleep(0.02)


def run_status(where: str | Path) -> RunStatus:
    """Give the recorded status, corrected by asking whether anything still drives the run."""
    run = RunFolder.existing(where)
    status = run.read_status()
    if status.state in ENDED:
        return status
    claimed = is_claimed(run.state)
    scheduled = None if claimed and files.is_local(run.path) else task_state(status.owner)
    if scheduled == "waiting for workers":
        status.state = "waiting for workers"
    elif not claimed and not scheduled:
        # It may have ended while we asked.
        status = run.read_status()
        if status.state not in ENDED:
            status.state, status.error = (
                "dead",
                "Nothing is driving this run. `cohortrisk resume` goes on from its finished parts.",
            )
    return status


def cancel_run(where: str | Path) -> RunStatus:
    """Ask the driver and its tasks to stop, and wait a while for them to."""
    run, status = RunFolder.existing(where), run_status(where)
    if status.state in ENDED:
        return status
    files.write_text(run.cancel.path, "")
    deadline = time.monotonic() + _CANCEL_SECONDS
    while (status := run_status(where)).state not in ENDED:
        if "key" in status.owner and status.state == "waiting for workers":
            _withdraw(run, status)
        elif time.monotonic() > deadline:
            break_claim(run.state)
            return run_status(where)
        time.sleep(0.2)
    return status


def _withdraw(run: RunFolder, status: RunStatus) -> None:
    """Take a detached run from the scheduler, since without workers it has no driver to see the marker."""
    from cohortrisk.engine.cluster.connect import connect

    key = status.owner["key"]
    with connect(status.owner["cluster"]) as client:
        client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.client_releases_keys([key], "fire-and-forget"))
    status.state, status.error = "cancelled", str(CancelledError())
    run.write_status(status)
    run.append_log("cancelled while waiting for workers")
