"""What a running step is given: somewhere to work, a way to run parts, and a way to publish."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from cohortrisk import files
from cohortrisk.cluster.compute import Compute, thread_count
from cohortrisk.errors import CohortriskError, InputError
from cohortrisk.jobs.ownership import owning
from cohortrisk.jobs.parts import Part, build_graph
from cohortrisk.jobs.run_folder import RunFolder, now
from cohortrisk.schemas.status import RUN_FORMAT_VERSION, RunStatus, StepStatus
from cohortrisk.schemas.steps import Step
from cohortrisk.version import __version__

RECORD = "run.json"
WORK_FOLDER = ".work"
_STATUS_SECONDS = 0.5
# More would only wait for the GIL, and the driver often runs on a login node.
_MOST_THREADS = 4

Listener = Callable[[RunStatus], None]
Record = dict[str, Any]
Item = TypeVar("Item")


@dataclass
class Progress:
    """Keeps a run's status current, on disk and for a listener, and notices a request to cancel."""

    run: RunFolder
    status: RunStatus
    listener: Listener | None = None
    step: StepStatus | None = None
    pieces: dict[str, int] = field(default_factory=dict)
    written: float = 0

    def report(self, *, urgent: bool = True) -> None:
        if urgent or time.monotonic() - self.written > _STATUS_SECONDS:
            self.run.write_status(self.status)
            self.written = time.monotonic()
        if self.listener:
            self.listener(self.status)

    def task_done(self, key: str) -> None:
        if self.step:
            self.step.tasks_done += self.pieces.get(key, 0)
        self.idle(has_workers=True)

    def idle(self, *, has_workers: bool) -> None:
        self.run.cancel.check()
        before, self.status.state = self.status.state, "running" if has_workers else "waiting for workers"
        if before != self.status.state and not has_workers:
            self.run.append_log("waiting for workers")
        self.report(urgent=before != self.status.state)


def read_record(folder: Path) -> Record | None:
    """The ``run.json`` that commits a step's outputs, if there is one."""
    if not (folder / RECORD).is_file():
        return None
    record = files.read_json(folder / RECORD)
    if not isinstance(record, dict) or "cohortrisk_version" not in record:
        return None
    files.check_version(folder, "run", record.get("format_version"), RUN_FORMAT_VERSION)
    return record


def _sizes(folder: Path, names: Sequence[str]) -> dict[str, int | None]:
    return {name: (folder / name).stat().st_size if (folder / name).is_file() else None for name in names}


@dataclass
class StepContext:
    spec: Step
    status: StepStatus
    compute: Compute
    progress: Progress
    exits: ExitStack
    work: Path = field(init=False)

    @property
    def folder(self) -> Path:
        return files.locate(self.status.out)

    @property
    def may_replace(self) -> bool:
        """A step's own folder inside the run follows the job. Anything else is replaced only on request."""
        own = [self.progress.run.path / step.name for step in self.progress.status.steps]
        return self.spec.overwrite or self.folder in own

    def log(self, message: str) -> None:
        self.progress.run.append_log(f"{self.status.name}: {message}")

    def stage(self, name: str, tasks: int = 0, done: int = 0) -> None:
        self.progress.run.cancel.check()
        self.status.stage, self.status.tasks, self.status.tasks_done = name, tasks, done
        self.progress.report()

    def begin(self, fingerprint: str) -> None:
        """Take the output folder, and work in a place that only the same inputs and options will use again."""
        scratch = self.folder / WORK_FOLDER
        self.exits.enter_context(owning(scratch, self.progress.status.owner))
        self.work = scratch / fingerprint
        files.make_folder(self.work)

    def reuse_or_begin(self, fingerprint: str, outputs: Sequence[str]) -> Record | None:
        """The record of an identical finished step; else begin, unless that would overwrite ``outputs`` unasked."""
        record = read_record(self.folder)
        same = record is not None and record["fingerprint"] == fingerprint
        if record and same and _sizes(self.folder, list(record["outputs"])) == record["outputs"]:
            self.status.state = "reused"
            return record
        present = sorted({RECORD, *outputs} & files.names_in(self.folder))
        if record and record["step"] != self.status.kind:
            raise InputError(f"{self.folder}: holds the results of a {record['step']} step. Name another folder.")
        resuming = (self.folder / WORK_FOLDER / fingerprint / "publishing").is_file()
        if present and not (self.spec.overwrite or resuming or (record and self.may_replace)):
            what = "has been changed since it was written" if same else "comes from other inputs, models or options"
            raise InputError(
                f"{self.folder}: holds {', '.join(present)}, which {what}. Pass --overwrite or another --out."
            )
        self.begin(fingerprint)
        files.remove(self.staging)
        return None

    @property
    def staging(self) -> Path:
        """Where outputs wait until all are whole."""
        return self.work / "outputs"

    def run_parts(self, stage: str, parts: Sequence[Part], *, holds_gil: bool = False) -> None:
        """Compute the parts that are not there yet. All parts of a stage lie in one folder."""
        finished = files.names_in(parts[0].path.parent)
        left = [part for part in parts if part.path.name not in finished]
        tasks = sum(len(part.pieces) for part in parts)
        self.status.parts_reused += len(parts) - len(left)
        self.log(f"{stage}: {len(left)} of {len(parts)} parts to compute")
        self.stage(stage, tasks, tasks - sum(len(part.pieces) for part in left))
        if left:
            graph, self.progress.pieces = build_graph(stage, left, self.progress.run.cancel)
            self.compute.run(graph, list(self.progress.pieces), self.progress, holds_gil=holds_gil)
            if unseen := {part.path.name for part in left} - files.names_in(parts[0].path.parent):
                raise CohortriskError(
                    f"{parts[0].path.parent}: a worker wrote {min(unseen)} where it cannot be seen from here."
                )

    @contextmanager
    def threads(self) -> Iterator[Executor]:
        """For work whose results the driver itself must hold. What has not begun is dropped at the block's end."""
        pool = ThreadPoolExecutor(min(thread_count(self.compute), _MOST_THREADS))
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)

    def one_ahead(self, items: Iterator[Item]) -> Iterator[Item]:
        """The same items, each made in another thread while the one before is used, if two threads are allowed."""
        if thread_count(self.compute) == 1:
            yield from items
            return
        with self.threads() as pool:
            coming = pool.submit(list, islice(items, 1))
            while made := coming.result():
                coming = pool.submit(list, islice(items, 1))
                yield made.pop()

    def record(self, facts: Record) -> Record:
        """The step's ``run.json``, but for the list of its outputs."""
        return {
            "format_version": RUN_FORMAT_VERSION,
            "cohortrisk_version": __version__,
            "step": self.status.kind,
            "fingerprint": self.work.name,
            "finished": now(),
            "options": self.spec.model_dump(mode="json", by_alias=True, exclude={"run", "overwrite"}),
            **facts,
        }

    def publish(self, facts: Record) -> Record:
        """Move the staged outputs into place, and then write the record that commits them."""
        names = sorted(files.names_in(self.staging))
        staged = [str(path.relative_to(self.staging)) for path in files.files_under(self.staging, depth=2)]
        record = self.record(facts) | {"outputs": _sizes(self.staging, staged)}
        earlier = {name.split("/")[0] for name in (read_record(self.folder) or {}).get("outputs", [])}
        # An earlier output that this step has read, such as the run's saved reference, stays.
        earlier -= {"reference"} if getattr(self.spec, "reference", None) else set()
        files.write_text(self.work / "publishing", "")
        for name in (RECORD, *(earlier & files.names_in(self.folder)), *names):
            files.remove(self.folder / name)
        for name in names:
            files.move(self.staging / name, self.folder / name)
        files.write_json(self.folder / RECORD, record)
        self.discard_work()
        return record

    def discard_work(self) -> None:
        # A task that ran twice may still be writing there.
        with suppress(OSError):
            files.remove(self.folder / WORK_FOLDER)
