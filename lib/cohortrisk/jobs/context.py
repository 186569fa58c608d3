"""What a running step is given: somewhere to work, a way to run parts, and a way to publish."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TypeVar

from cohortrisk import files
from cohortrisk.cluster.compute import Compute, LocalCompute, thread_count
from cohortrisk.errors import CohortriskError, InputError
from cohortrisk.jobs.input_state import InputState
from cohortrisk.jobs.output_folder import OutputFolder, Record, read_record, sizes
from cohortrisk.jobs.ownership import owning
from cohortrisk.jobs.parts import Part, build_graph, unfinished_parts
from cohortrisk.jobs.run_folder import RunFolder, now
from cohortrisk.jobs.work_folder import (
    WORK_FOLDER,
    attempts_in,
    check_and_record,
    discard_attempts,
    drop_doubtful_parts,
)
from cohortrisk.schemas.status import RUN_FORMAT_VERSION, RunStatus, StepStatus
from cohortrisk.schemas.steps import Step, StoreStep
from cohortrisk.store.commits import discard_unlisted, finish_commits
from cohortrisk.store.root import check_destination
from cohortrisk.version import __version__

_STATUS_SECONDS = 0.5
# A status lists every step, so writing it at each stage of a longer job would take time by the square of its length.
_STEPS_REPORTED_AT_ONCE = 50
# More would only wait for the GIL, and the driver often runs on a login node.
_MOST_THREADS = 4

Listener = Callable[[RunStatus], None]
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
    # The running step's check of its inputs.
    watch: Callable[[], None] = lambda: None

    @property
    def is_long(self) -> bool:
        return len(self.status.steps) > _STEPS_REPORTED_AT_ONCE

    def report(self, *, urgent: bool = True) -> None:
        if urgent or time.monotonic() - self.written > _STATUS_SECONDS:
            self.run.write_status(self.status)
            self.written = time.monotonic()
        elif self.is_long:
            return
        if self.listener:
            self.listener(self.status)

    def task_done(self, key: str) -> None:
        if self.step:
            self.step.tasks_done += self.pieces.get(key, 0)
        self.idle(has_workers=True)

    def idle(self, *, has_workers: bool) -> None:
        self.run.cancel.check()
        self.watch()
        before, self.status.state = self.status.state, "running" if has_workers else "waiting for workers"
        if before != self.status.state and not has_workers:
            self.run.append_log("waiting for workers")
        self.report(urgent=before != self.status.state)


@dataclass
class StepContext:
    spec: Step
    status: StepStatus
    compute: Compute
    progress: Progress
    exits: ExitStack
    inputs: InputState
    work: Path = field(init=False)
    _owns_folder: bool = field(default=False, init=False)
    _may_have_drafts: bool = field(default=False, init=False)
    _already_put: list[str] = field(default_factory=list, init=False)

    @property
    def folder(self) -> Path:
        return files.locate(self.status.out)

    @property
    def may_replace(self) -> bool:
        """A step's own folder inside the run follows the job. Anything else is replaced only on request."""
        if self.spec.overwrite:
            return True
        in_the_run = self.folder.parent == self.progress.run.path
        return in_the_run and any(step.name == self.folder.name for step in self.progress.status.steps)

    @property
    def afresh(self) -> bool:
        """A command with --overwrite computes again. In a job, whose finished steps must stay so, it only permits."""
        return self.spec.overwrite and self.folder == self.progress.run.path

    def log(self, message: str) -> None:
        self.progress.run.append_log(f"{self.status.name}: {message}")

    def stage(self, name: str, tasks: int = 0, done: int = 0) -> None:
        self.progress.run.cancel.check()
        self.status.stage, self.status.tasks, self.status.tasks_done = name, tasks, done
        self.progress.report(urgent=not self.progress.is_long)

    def _take_folder(self) -> None:
        if self._owns_folder:
            return
        scratch = self.folder / WORK_FOLDER
        self.exits.enter_context(owning(scratch, self.progress.status.owner))
        self._owns_folder = True
        # A killed attempt leaves half-written files, and so may a cluster's worker whose death the run outlives.
        self._may_have_drafts = bool(attempts_in(scratch)) or not isinstance(self.compute, LocalCompute)

    def take_store(self) -> None:
        """Own the store that the step writes, so that all of it stays as it is, and finish any commit that was cut."""
        check_destination(self.folder)
        self._take_folder()
        self.exits.callback(self._leave_store)
        if finish_commits(self.folder):
            # The store may be a source too, and nothing has been read from it yet.
            self.inputs = InputState(self.spec)

    def _leave_store(self) -> None:
        if self._owns_folder:
            discard_attempts(self.folder / WORK_FOLDER, [])

    def forget_store_run(self) -> None:
        """Delete the job, status and log that a command left in the store, which may name people."""
        if (state := RunFolder(self.folder).state).exists():
            with owning(state, self.progress.status.owner):
                files.remove(state)

    def begin(self, fingerprint: str | None = None) -> None:
        """Take the output folder, and work in a place that only the same inputs and options will use again."""
        self.work = self.folder / WORK_FOLDER / (fingerprint or self.inputs.fingerprint())
        self._take_folder()
        drop_doubtful_parts(self.work, self.inputs)
        check_and_record(self.work, self.inputs)
        self.progress.watch = self._check_inputs_if_due

    def _check_inputs_if_due(self) -> None:
        if self._owns_folder and self.inputs.check_is_due:
            check_and_record(self.work, self.inputs)

    def finish_reading(self) -> None:
        """Raise unless the inputs are as they were. Call it before a commit, which may then replace them."""
        self.inputs.check()
        self.inputs.release()
        self.progress.watch = lambda: None

    def _refuse_to_overwrite(self, fingerprint: str, outputs: Sequence[str], *, extends: bool = False) -> None:
        record = read_record(self.folder)
        if record and record["step"] != self.status.kind:
            raise InputError(f"{self.folder}: holds the results of a {record['step']} step. Name another folder.")
        OutputFolder(self.folder, self.inputs.paths).check_before_work(outputs)
        if record and not (extends or self.may_replace):
            same = record["fingerprint"] == fingerprint
            what = "has been changed since it was written" if same else "comes from other inputs, models or options"
            raise InputError(f"{self.folder}: holds a result which {what}. Pass --overwrite or another --out.")

    def reuse_or_begin(
        self, outputs: Sequence[str], *, groups: Collection[str] | None = None, extends: bool = False
    ) -> Record | None:
        """Give the record of an identical finished step, or else begin, unless that would replace something unasked.

        ``outputs`` names what the step may write. ``groups`` are those that it reads of a store, by default all.
        ``extends`` says that the result will hold all that the one in the folder does, and so may replace it.
        """
        if groups is not None:
            self.inputs.limit_to_groups(groups)
        record, fingerprint = read_record(self.folder), self.inputs.fingerprint()
        same = record and record["fingerprint"] == fingerprint and not self.afresh
        if record and same and sizes(self.folder, record["outputs"]) == record["outputs"]:
            self.reuse()
            return record
        self._refuse_to_overwrite(fingerprint, outputs, extends=extends)
        self.begin(fingerprint)
        # Another run may have finished there while this one waited for the folder.
        if read_record(self.folder) != record:
            self._refuse_to_overwrite(fingerprint, outputs)
        files.remove(self.staging)
        return None

    def reuse(self) -> None:
        """Let the finished result stand, and clear away what killed attempts left beside it."""
        self.status.state = "reused"
        if attempts_in(self.folder / WORK_FOLDER):
            self._take_folder()
            self.discard_work()

    @property
    def staging(self) -> Path:
        """Where outputs wait until all are whole."""
        return self.work / "outputs"

    def run_parts(self, stage: str, parts: Sequence[Part], *, holds_gil: bool = False) -> None:
        """Compute the parts that are not there yet. All parts of a stage lie in one folder."""
        left = unfinished_parts(parts)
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

    def publish_now(self, name: str) -> None:
        """Put one staged file in place at once, such as a log that explains why the step may yet fail."""
        OutputFolder(self.folder, self.inputs.paths).put(self.staging, name)
        self._already_put.append(name)

    def publish(self, facts: Record) -> Record:
        """Move the staged outputs into place, and then write the record that commits them."""
        folder = OutputFolder(self.folder, self.inputs.paths)
        self.finish_reading()
        if self._may_have_drafts:
            files.remove_drafts(self.staging, below=True)
        record = folder.commit(self.staging, self.record(facts), already_put=self._already_put)
        self.discard_work()
        return record

    def discard_own_work(self) -> None:
        """Delete the work for these inputs in a store that the step has, and leave that of other unfinished imports."""
        scratch = self.folder / WORK_FOLDER
        own = getattr(self, "work", None) or scratch / self.inputs.fingerprint()
        # A damaged manifest does not say which batches to keep.
        with suppress(InputError):
            discard_unlisted(self.folder, spare=[each.name for each in attempts_in(scratch) if each != own])
        self._discard([own])

    def discard_other_work(self, *, spare: Collection[str] = ()) -> None:
        """Delete all that is unfinished in a store that the step has, but for its own work and batches to ``spare``."""
        for attempt in attempts_in(self.folder / WORK_FOLDER):
            if attempt != getattr(self, "work", None):
                files.remove(attempt)
        with suppress(InputError):
            discard_unlisted(self.folder, spare=spare)

    def discard_work(self) -> None:
        """Delete the work of this attempt and of all earlier ones, if this step has the folder."""
        if self._owns_folder:
            if isinstance(self.spec, StoreStep):
                with suppress(InputError):
                    discard_unlisted(self.folder)
            self._discard(attempts_in(self.folder / WORK_FOLDER))

    def _discard(self, attempts: list[Path]) -> None:
        self._owns_folder = False
        if self._may_have_drafts:
            # All of a store is ours, but below any other folder there may be other runs.
            files.remove_drafts(self.folder, below=isinstance(self.spec, StoreStep))
        discard_attempts(self.folder / WORK_FOLDER, attempts)
