"""A step sees one state of its inputs, under whose fingerprint its results are kept."""

import time
from collections.abc import Collection, Iterable
from pathlib import Path

from cohortrisk.core import files
from cohortrisk.core.errors import CohortriskError
from cohortrisk.core.step_spec import COHORT_FIELDS, Import, InputFile, StepSpec, path_fields
from cohortrisk.io.input_files import input_files
from cohortrisk.io.store.variables import STORE_FORMAT_VERSION
from cohortrisk.version import __version__

# Checks are at least this far apart while tasks run, and with many files so far apart that they take a fiftieth.
_CHECK_SECONDS, _WORK_PER_CHECK = 1.0, 50


class InputsChangedError(CohortriskError):
    def __init__(self, changed: InputFile) -> None:
        what = f"{changed.path.parent.parent}: its {changed.group}" if changed.group else f"{changed.path}:"
        super().__init__(
            f"{what} changed while this run was reading it, so the step has stopped and kept nothing. "
            "Run it again once its inputs stay as they are."
        )


class InputState:
    """This is made before a step reads anything, so that every later change to an input shows."""

    def __init__(self, step: StepSpec) -> None:
        self._step = step
        self._files: list[InputFile] = []
        self._stamps: dict[Path, files.Stamp] = {}
        self._contents: dict[Path, str | None] = {}
        self._due = time.monotonic() + _CHECK_SECONDS
        self._watch(input_files(step))
        if isinstance(step, Import):
            self.limit_to_groups([step.kind])

    def _watch(self, more: Iterable[InputFile]) -> None:
        for file in more:
            self._files.append(file)
            if file.path not in self._stamps:
                self._stamps[file.path] = files.stamp(file.path)

    def add(self, paths: Iterable[Path]) -> None:
        self._watch(InputFile("", f"{path.parent.name}/{path.name}", path) for path in paths)

    def limit_to_groups(self, groups: Collection[str]) -> None:
        """Let the other groups of the cohort's stores come, go and change."""
        self._files = [file for file in self._files if file.group in (None, *groups) or file.field not in COHORT_FIELDS]

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self._files if self._stamps[file.path]]

    def _content(self, file: InputFile) -> str | None:
        if file.path not in self._contents:
            stamp = self._stamps[file.path]
            self._contents[file.path] = files.identify(file.path, stamp, bulky=file.bulky) if stamp else None
        return self._contents[file.path]

    def fingerprint(self, *, without: Collection[str] = ()) -> str:
        step = self._step
        paths = {name for name, _ in path_fields(step)}
        return files.fingerprint(
            # A store outlives the version that imported it.
            STORE_FORMAT_VERSION if isinstance(step, Import) else __version__,
            step.model_dump(mode="json", exclude={"out", "overwrite", *paths, *without}),
            [(file.field, file.name, self._content(file)) for file in self._files if file.field not in without],
            # A model is named after its folder.
            files.locate(step.out or "").name if step.run == "train" else None,
        )

    def stamps(self, *, bulky: bool) -> str:
        """Digest the stamps of one kind of file. It differs once one is touched, even if that is undone."""
        return files.fingerprint([self._stamps[file.path] for file in self._files if file.bulky == bulky])

    @property
    def check_is_due(self) -> bool:
        return time.monotonic() > self._due

    def check(self) -> None:
        """Raise if any input has been written, replaced, made or deleted."""
        started = time.monotonic()
        for file in self._files:
            if files.stamp(file.path) != self._stamps[file.path]:
                raise InputsChangedError(file)
        ended = time.monotonic()
        self._due = ended + max(_CHECK_SECONDS, _WORK_PER_CHECK * (ended - started))

    def release(self) -> None:
        """Stop watching, since the step has read all that it needs."""
        self._files = []
