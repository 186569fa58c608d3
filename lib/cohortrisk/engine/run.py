"""``run_job`` is the one way in which work gets done."""

import errno
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress

import threadpoolctl

from cohortrisk.core import files
from cohortrisk.core.cancelling import CancelledError
from cohortrisk.core.errors import CohortriskError, InputError
from cohortrisk.core.run_files import Record
from cohortrisk.core.step import step_of
from cohortrisk.engine.cluster.compute import Compute
from cohortrisk.engine.executor import Listener, Progress, StepExecutor
from cohortrisk.engine.input_state import InputsChangedError, InputState
from cohortrisk.engine.job import Job
from cohortrisk.engine.ownership import Owner, busy, owning, task_state, this_process
from cohortrisk.engine.resolve import paths_for_workers
from cohortrisk.engine.run_folder import RunFolder
from cohortrisk.engine.status import ENDED, RunStatus, StepStatus

# A detached driver can start before the client that submitted it has let go of the folder.
_HANDOVER_SECONDS = 30


def open_run(job: Job, run: RunFolder, owner: Owner) -> RunStatus:
    """Record a new attempt at a job, in a folder that the caller owns."""
    if run.status.is_file():
        earlier = run.read_status()
        # Between two workers, a detached run holds no lock but is still the scheduler's.
        if earlier.state not in ENDED and task_state(earlier.owner):
            raise busy(run.path)
    status = RunStatus(
        "queued", [StepStatus(name, step.run, step.out or "") for name, step in job.steps.items()], owner
    )
    files.remove(run.cancel.path)
    files.remove_drafts(run.state, below=False)
    run.write_job(job)
    run.write_status(status)
    return status


def run_job(
    job: Job,
    compute: Compute,
    *,
    listener: Listener | None = None,
    owner: Owner | None = None,
    is_retiring: Callable[[], bool] = lambda: False,
) -> dict[str, Record]:
    """Run a resolved job's steps in order, skipping finished steps and parts. It is safe to start again at any point.

    ``owner`` names the cluster that the run uses. With a ``key``, it is a detached run that ``open_run`` has recorded.
    ``is_retiring`` tells whether the worker that drives such a run is closing, so that another will take it up.
    """
    run, owner = RunFolder(files.locate(job.out or "")), this_process() | (owner or {})
    detached = "key" in owner
    try:
        with owning(run.state, owner, _HANDOVER_SECONDS if detached else 1):
            status = run.read_status() if detached else open_run(job, run, owner)
            if detached and status.owner.get("attempt") != owner["attempt"]:
                raise busy(run.path)
            status.owner = owner
            return _drive(job, compute, Progress(run, status, listener), is_retiring)
    except OSError as error:
        raise CohortriskError(_explain(error)) from error


def _explain(error: BaseException) -> str:
    if isinstance(error, OSError):
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return (
                f"{error.filename or 'The disk'}: no space is left there. Finished parts are kept: make room, then "
                "`cohortrisk resume` the run or give the same command again."
            )
        return f"{error.filename}: {error.strerror}." if error.filename else f"Storage failed: {error}"
    if isinstance(error, KeyboardInterrupt):
        return str(CancelledError())
    return str(error) if isinstance(error, CohortriskError) else f"{type(error).__name__}: {error}"


def _run_step(executor: StepExecutor) -> Record:
    """Run a step on one state of its inputs."""
    try:
        try:
            return step_of(executor.spec).run(executor.spec, executor)
        except Exception:
            # A file that is replaced under a reader can cause any error, and then the change is what to report.
            executor.inputs.check()
            raise
    except InputsChangedError:
        executor.discard_work()
        raise
    finally:
        executor.progress.watch = lambda: None


def _run_steps(job: Job, compute: Compute, progress: Progress) -> dict[str, Record]:
    """A refused model does not stop the job, whose other models go on; it is the error at the end."""
    records, refusals = {}, list[str]()
    for (name, spec), step in zip(job.steps.items(), progress.status.steps, strict=True):
        progress.step, step.state, started = step, "running", time.monotonic()
        with ExitStack() as exits:
            executor = StepExecutor(spec, step, compute, progress, exits, InputState(spec))
            executor.stage("starting")
            try:
                records[name] = _run_step(executor)
            except InputError as error:
                raise InputError("\n".join([*refusals, f"Step {name}: " * (len(job.steps) > 1) + str(error)])) from None
        step.state, step.stage = "reused" if step.state == "reused" else "finished", ""
        step.seconds = round(time.monotonic() - started, 2)
        refusals += records[name].get("refused", {}).values()
        for message in (*records[name].get("notes", []), f"{step.state} in {step.seconds} s"):
            executor.log(message)
    if refusals:
        raise InputError("\n".join([*refusals, f"The other models finished, and their results are in {job.out}."]))
    return records


def _drive(job: Job, compute: Compute, progress: Progress, is_retiring: Callable[[], bool]) -> dict[str, Record]:
    run, status = progress.run, progress.status
    try:
        run.append_log(f"started on {status.owner['host']} as process {status.owner['pid']}")
        status.state = "running"
        progress.report()
        compute.check([run.job, *paths_for_workers(job, detached="key" in status.owner)], progress)
        # Sums over several threads differ in their last bits, and a model must not depend on the machine's cores.
        with threadpoolctl.threadpool_limits(1):
            records = _run_steps(job, compute, progress)
    except BaseException as error:
        if is_retiring():
            run.append_log("the worker that drove the run has left the cluster")
        else:
            _record_failure(progress, error)
        raise
    status.state = "finished"
    run.append_log("finished")
    progress.report()
    return records


def _record_failure(progress: Progress, error: BaseException) -> None:
    cancelled = isinstance(error, CancelledError | KeyboardInterrupt)
    progress.status.state, progress.status.error = "cancelled" if cancelled else "failed", _explain(error)
    if progress.step and progress.step.state == "running":
        progress.step.state = "stopped" if cancelled else "failed"
    expected = cancelled or isinstance(error, CohortriskError | OSError)
    # On a full disk even this may fail; the run then reads as dead, which is as good for resuming.
    with suppress(OSError):
        progress.report()
        progress.run.append_log(f"{progress.status.state}: {_explain(error) if expected else traceback.format_exc()}")
