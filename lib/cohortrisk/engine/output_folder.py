"""This module writes a step's folder, and knows which of the files in it are ours to replace."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.run_files import RECORD, Record, checksums, read_record, sizes
from cohortrisk.io.store.finding import refuse_unpurged
from cohortrisk.io.store.groups import GROUPS

# Lists our files while no run.json does: those of a result that is being moved into place, and logs of a refusal.
_UNCOMMITTED = ".uncommitted.json"
_ZARR_METADATA, _ZARR_CHUNKS = "zarr.json", "c"


def outputs_in(folder: Path) -> list[str]:
    """Name the files at any depth. A Zarr array's metadata stands for its chunks, which may be very many."""
    names = files.names_in(folder)
    if _ZARR_METADATA in names:
        names.discard(_ZARR_CHUNKS)
    found = []
    for name in sorted(names):
        found += [name] if (folder / name).is_file() else [f"{name}/{inner}" for inner in outputs_in(folder / name)]
    return found


def _with_chunks(path: Path) -> list[Path]:
    chunks = path.with_name(_ZARR_CHUNKS)
    return [chunks, path] if path.name == _ZARR_METADATA and chunks.is_dir() else [path]


class OutputFolder:
    """``inputs`` are the files that the step reads, which it must never replace."""

    def __init__(self, path: Path, inputs: Sequence[Path]) -> None:
        self.path, self._inputs = path, inputs

    def _uncommitted(self) -> list[str]:
        return files.read_json(self.path / _UNCOMMITTED) if (self.path / _UNCOMMITTED).is_file() else []

    def _ours(self) -> set[str]:
        record = read_record(self.path)
        names = {*self._uncommitted(), *([RECORD, *record["outputs"]] if record else [])}
        for name in list(names):
            # Version 0.1.0 listed a Zarr dataset without its arrays.
            dataset = name.removesuffix(f"/{_ZARR_METADATA}")
            if dataset.endswith(".zarr") and sum(each.startswith(f"{dataset}/") for each in names) == 1:
                arrays = (f"{dataset}/{array}/{_ZARR_METADATA}" for array in files.names_in(self.path / dataset))
                names.update(array for array in arrays if (self.path / array).is_file())
        # A record may have been edited, and nothing outside its folder is ever ours.
        return {name for name in names if not name.startswith("/") and ".." not in name.split("/")}

    def _read_here(self, names: Iterable[str]) -> set[str]:
        """Find those of these files that are inputs, by whatever path or link."""
        present = [name for name in names if (self.path / name).is_file()]
        inputs = {files.real_path(path) for path in self._inputs} if present else set()
        return {name for name in present if files.real_path(self.path / name) in inputs}

    def refuse_to_replace(self, names: Collection[str]) -> None:
        """Raise if writing these files would replace an input, or a file that no record of ours lists."""
        if read := self._read_here(names):
            raise InputError(f"{self.path / min(read)}: is an input, and would be replaced. Name another --out.")
        folders = {str(parent) for name in names for parent in PurePosixPath(name).parents[:-1]}
        in_the_way = [name for name in folders if (self.path / name).is_file()]
        in_the_way += [name for name in set(names) - self._ours() if (self.path / name).exists()]
        if in_the_way:
            raise InputError(
                f"{self.path}: holds {min(in_the_way)}, which cohortrisk has no record of writing, "
                "so even --overwrite does not replace it. Move it away, or name another --out."
            )

    def check_before_work(self, outputs: Sequence[str]) -> None:
        """Refuse what is known to be in the way, and people whom a purge has yet to delete from an input.

        ``outputs`` names what the step may write at the folder's top.
        """
        names = [f"{name}/{_ZARR_METADATA}" if name.endswith(".zarr") else name for name in (RECORD, *outputs)]
        self.refuse_to_replace([name for name in names if (self.path / name).is_file()])
        for path in self._inputs:
            if path.name == _ZARR_METADATA and path.parent.name in GROUPS:
                refuse_unpurged(path.parent.parent, path.parent.name, self.path)

    def _move_in(self, staging: Path, names: Sequence[str]) -> None:
        for name in names:
            files.make_folder((self.path / name).parent)
            # The metadata comes first, since that is what marks the chunks as ours.
            for path in reversed(_with_chunks(staging / name)):
                files.move(path, (self.path / name).with_name(path.name))

    def _delete(self, name: str) -> None:
        if (self.path / name).is_file():
            for path in _with_chunks(self.path / name):
                files.remove(path)
        if files.is_local(self.path):
            # The folders above it go too, up to the first that holds something.
            with suppress(OSError):
                for parent in PurePosixPath(name).parents[:-1]:
                    (self.path / parent).rmdir()

    def put(self, staging: Path, name: str) -> None:
        """Move one staged file into place, ahead of any result."""
        self.refuse_to_replace([name])
        files.write_json(self.path / _UNCOMMITTED, sorted({*self._uncommitted(), name}))
        self._move_in(staging, [name])

    def commit(self, staging: Path, record: Record, *, already_put: Collection[str] = ()) -> Record:
        """Replace the earlier result with the staged one, and then write the record that commits it."""
        staged, earlier = outputs_in(staging), self._ours()
        self.refuse_to_replace([RECORD, *staged])
        # An earlier output that this step has read stays, and all of a saved reference does.
        read = {name.split("/")[0] for name in self._read_here(earlier)}
        kept = {name for name in earlier if name.split("/")[0] in read} - set(staged) | set(already_put)
        record = record | {"outputs": sizes(staging, staged) | sizes(self.path, sorted(kept))}
        record["checksums"] = checksums(staging, staged)
        if earlier:
            files.flush(staging)
        files.write_json(self.path / _UNCOMMITTED, sorted({*earlier, *staged} - {RECORD}))
        for name in (RECORD, *sorted(earlier - kept, reverse=True)):
            self._delete(name)
        self._move_in(staging, staged)
        files.write_json(self.path / RECORD, record)
        files.remove(self.path / _UNCOMMITTED)
        return record
