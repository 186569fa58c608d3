"""A single step as a job of its own, which is what a command is."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.jobs.context import Listener, Record, read_record
from cohortrisk.jobs.ownership import is_claimed, owning, this_process
from cohortrisk.jobs.planning import step_module
from cohortrisk.jobs.resolve import resolve_job
from cohortrisk.jobs.run_folder import STATE_FOLDER, RunFolder
from cohortrisk.jobs.submit import run_attached
from cohortrisk.readers.spec_file import explain
from cohortrisk.schemas.analysis import Evaluate, Report, Screen
from cohortrisk.schemas.job import AnyStep, Job
from cohortrisk.schemas.steps import StoreStep
from cohortrisk.store.root import check_destination, check_store

SpecType = TypeVar("SpecType", bound=BaseModel)


def make_spec(kind: type[SpecType], values: dict[str, Any], spell: Callable[[str], str] = str) -> SpecType:
    """A checked specification from keyword arguments. ``spell`` gives a field's name as the user knows it."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return str(value) if isinstance(value, Path) or hasattr(value, "fs") else value

    def place(location: Sequence[Any]) -> str:
        return spell(str(location[0])) if location else ""

    try:
        return kind.model_validate({name: plain(value) for name, value in values.items() if value is not None})
    except ValidationError as error:
        raise InputError(explain(error, place)) from None


def run_command(
    step: AnyStep, *, cluster: Any = None, threads: int | None = None, listener: Listener | None = None
) -> Record:
    """Run a step whose output folder is also its run folder."""
    job = resolve_job(Job(out=step.out, steps={step.run: step}), Path.cwd())
    out = files.locate(job.out or "")
    if out.is_file():
        raise InputError(f"{out}: is a file. Name a folder to write.")
    run, earlier = RunFolder(out), {}
    if isinstance(step, StoreStep):
        (check_store if step.run == "purge" else check_destination)(out)
        # A run that is still going will take its own files away.
        with suppress(FileNotFoundError):
            left = () if is_claimed(run.state) else (run.job, run.status, run.log)
            earlier = {path: files.read_bytes(path) for path in left if path.is_file()}
    was_there, state_was_there = out.exists(), (out / STATE_FOLDER / "job.json").exists()
    if state_was_there and len(files.read_json(out / STATE_FOLDER / "job.json")["steps"]) > 1:
        raise InputError(f"{out}: is the run folder of a job. Name another folder to write.")
    try:
        record = run_attached(job, cluster=cluster and str(cluster), threads=threads, listener=listener)[step.run]
    except InputError:
        # Input that is refused before any work leaves nothing behind.
        if not was_there and files.names_in(out) == {STATE_FOLDER} and not is_claimed(out / STATE_FOLDER):
            files.remove(out)
        elif isinstance(step, StoreStep):
            _leave_no_run(run, earlier)
        raise
    if isinstance(step, StoreStep):
        _leave_no_run(run, {})
    return record


def _leave_no_run(run: RunFolder, earlier: dict[Path, bytes]) -> None:
    """Take a command's run out of its store, and put back the files of any ``earlier`` one, which can then be resumed.

    Zarr warns of anything in a store that is not its own, and a log may name people.
    """
    # If another run has the folder, or has had it since, the files there are not ours.
    with suppress(InputError, FileNotFoundError):
        us = this_process()
        if not us.items() <= run.read_status().owner.items():
            return
        with owning(run.state, us, patience=0):
            for path in (run.log, run.status, run.job):
                files.remove(path)
            for path, content in earlier.items():
                with files.atomic(path) as handle:
                    handle.write(content)
            if not earlier:
                # Another command may already be making the folder again.
                with suppress(OSError):
                    files.remove(run.state)


def report_on(step: Report) -> Path:
    """Write a report, by default in its run's folder, and give the page.

    A report loses nothing by being drawn again, so an earlier one is replaced unless it hid more than this one would.
    """
    out = files.locate(step.out or files.locate(step.sources[0]) / "report")
    changes: dict[str, Any] = {"out": str(out)}
    if (earlier := read_record(out)) and earlier["step"] == step.run:
        changes["overwrite"] = step.overwrite or earlier["options"]["min_count"] <= step.min_count
        if step.title == Report.model_fields["title"].default:
            changes["title"] = earlier["options"]["title"]
    run_command(step.model_copy(update=changes))
    return out / "report.html"


def analyse(step: Evaluate | Screen, *, cluster: Any = None) -> Record:
    """Evaluate or screen. Either takes seconds in this process, so it is a run only if it has a folder to keep."""
    if step.out is None:
        return step_module(step).compute(step)
    return run_command(step, cluster=cluster)
