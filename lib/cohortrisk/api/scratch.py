"""This module keeps the private folder in which a call's objects lie as files."""

import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cohortrisk.core import files
from cohortrisk.core.errors import CohortriskError

PREFIX = ".cohortrisk-objects-"
# A step advises an import where a group is lacking, which does not help someone who gave a dataset.
_LACKS_GROUP = r"(<inputs(?:\[\d+\])?>): (?:is not a store with|holds no finished import of) (\w+).*"
_PASS_GROUP = (
    r"\1: has no \2 data, since a dataset holds one kind. Give a list that also has open_cohort(store, '\2'), "
    "or give the store itself with keep."
)


class Scratch:
    """A ``Scratch`` gives out paths for objects, and remembers what the user calls each of them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # A run that the user does not keep is written here.
        self.run = folder / "run"
        self._labels: dict[Path, str] = {}

    def path(self, name: str, label: str) -> Path:
        """Give a new path with this name. Messages will say ``label`` in its place."""
        path = self.folder / str(len(self._labels)) / name
        path.parent.mkdir()
        self._labels[path] = label
        return path

    def date_by_content(self) -> None:
        """Set each file's time from its content.

        A step knows a large file by its size, its time and its two ends. So equal objects now give the same
        fingerprint, and objects that differ anywhere give another.
        """
        for path in self.folder.rglob("*"):
            if path.is_file():
                moment = zlib.crc32(files.checksum(path).encode()) >> 1
                os.utime(path, (moment, moment))

    def in_users_words(self, value: Any) -> Any:
        """Replace the scratch paths in a message, or anywhere in a record, with the names of the user's objects."""
        if isinstance(value, dict):
            return {self.in_users_words(key): self.in_users_words(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.in_users_words, value))
        if not isinstance(value, str):
            return value
        # A result that is reused names the folder of the call that made it.
        value = re.sub(rf"^/(?:[^/:]+/)*?{re.escape(PREFIX)}\w+(?=/)", lambda _: str(self.folder), value)
        for path, label in self._labels.items():
            value = re.sub(rf"{re.escape(str(path))}(/[\w./-]*\w)?", label.replace("\\", r"\\"), value)
        for path, label in self._labels.items():
            if path.suffix:
                value = re.sub(rf"(?<![\w./-]){re.escape(path.name)}\b", label.replace("\\", r"\\"), value)
        run = re.escape(str(self.run))
        value = re.sub(
            rf"(cannot see ){run}.*", r"\1this machine's temporary folder. Give out= on shared storage.", value
        )
        return re.sub(rf"{run}(/[\w./-]*\w)?", r"<out>\1", value)


@contextmanager
def scratch_folder(parent: Path | None) -> Iterator[Scratch]:
    """Make a folder that only this user can read, in ``parent`` or else among the system's temporary files."""
    if parent:
        files.make_folder(parent)
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent) as folder:
        scratch = Scratch(Path(folder).absolute())
        try:
            yield scratch
        except CohortriskError as error:
            message = re.sub(_LACKS_GROUP, _PASS_GROUP, scratch.in_users_words(str(error)))
            if "<out>" in message:
                message += " <out> was a temporary folder. Give out= to keep it."
            error.args = (message,)
            raise
