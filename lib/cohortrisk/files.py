"""Paths on a disk or an object store: atomic writes, row reads and fingerprints."""

import hashlib
import io
import json
import mmap
import os
import shutil
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from cohortrisk.errors import InputError

_FINGERPRINT_BYTES = 1 << 16
_GAP_WORTH_A_REQUEST = 1 << 18
# numpy parses a saved array's header with `ast`, which in Python 3.11 can fail when two threads use it at once.
NUMPY_HEADER_LOCK = threading.Lock()


def locate(where: str | Path) -> Path:
    """An absolute path, or for a URL such as ``s3://bucket/key`` an object that behaves as one."""
    text = str(where)
    if "://" not in text:
        return Path(text).expanduser().absolute()
    from upath import UPath

    # Other processes write beside us, so a cached listing would hide their work.
    return cast(Path, UPath(text, use_listings_cache=False))


def is_local(path: Path) -> bool:
    return "://" not in str(path)


def make_folder(path: Path) -> None:
    if is_local(path):
        path.mkdir(parents=True, exist_ok=True)


def names_in(folder: Path) -> set[str]:
    """The names in a folder; none if there is no such folder."""
    return {entry.name for entry in folder.iterdir()} if folder.is_dir() else set()


def files_under(folder: Path, depth: int) -> list[Path]:
    """The files in a folder and, to that depth, in the folders below it."""
    entries = [folder / name for name in sorted(names_in(folder))] if depth else []
    return [path for entry in entries for path in (files_under(entry, depth - 1) if entry.is_dir() else [entry])]


def move(source: Path, target: Path) -> None:
    """Rename a file or folder within one disk or bucket."""
    if is_local(source):
        source.replace(target)
        return
    storage, old, new = cast(Any, source).fs, cast(Any, source).path, cast(Any, target).path
    # Objects alone: a recursive move would try to copy the folders between them too.
    names = storage.find(old)
    storage.copy(names, [new + name.removeprefix(old) for name in names])
    storage.rm(names)


def remove(path: Path) -> None:
    """Delete a file or a whole folder, if it is there."""
    with suppress(FileNotFoundError):
        if not is_local(path):
            cast(Any, path).fs.rm(cast(Any, path).path, recursive=True)
        elif path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """A binary file that appears at ``path`` whole or not at all."""
    if not is_local(path):
        upload = cast(Any, path).fs.open(cast(Any, path).path, "wb", autocommit=False)
        try:
            with upload:
                yield upload
        except BaseException:
            upload.discard()
            raise
        upload.commit()
        return
    make_folder(path.parent)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("wb") as handle:
            yield handle
        draft.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as handle:
        handle.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: is damaged ({error}). Restore it from a copy, or make it again.") from None


def save_array(path: Path, array: np.ndarray, *more: np.ndarray) -> None:
    """``more`` goes on from the end of a one-dimensional array."""
    header = np.lib.format.header_data_from_array_1_0(array)
    header |= {"shape": (len(array) + sum(map(len, more)),)} if more else {}
    # np.save writes to a real file through C, which loses the reason for a failure such as a full disk.
    with atomic(path) as handle:
        np.lib.format.write_array_header_2_0(handle, header)
        for each in (array, *more):
            handle.write(each.ravel(order="A").view(np.uint8).data)


def load_array(path: Path) -> np.ndarray:
    """A read-only array that ``save_array`` wrote."""
    content = None if is_local(path) else io.BytesIO(path.read_bytes())
    with NUMPY_HEADER_LOCK:
        return np.asarray(np.load(content) if content else np.load(path, mmap_mode="r"))


def read_rows(path: Path, rows: np.ndarray, row_bytes: int, offset: int = 0) -> np.ndarray:
    """The given rows of a file of equal rows, as read-only uint8 of shape (rows, row_bytes)."""
    if is_local(path):
        with path.open("rb") as handle:
            mapped = mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ)
        held = np.frombuffer(mapped, np.uint8, (int(rows.max()) + 1) * row_bytes, offset).reshape(-1, row_bytes)
    else:
        held, rows = _download_rows(path, rows, row_bytes, offset)
    chosen = held[rows[0] : rows[-1] + 1] if (np.diff(rows) == 1).all() else held.take(rows, axis=0)
    chosen.flags.writeable = False
    return chosen


def _download_rows(remote: Any, rows: np.ndarray, row_bytes: int, offset: int) -> tuple[np.ndarray, np.ndarray]:
    """Runs of rows that include the wanted ones, and where those lie among them."""
    ordered = np.unique(rows)
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) * row_bytes > max(_GAP_WORTH_A_REQUEST, row_bytes)) + 1)
    starts, ends = ([offset + (int(run[end]) - end) * row_bytes for run in runs] for end in (0, -1))
    pieces = remote.fs.cat_ranges([remote.path] * len(runs), starts, ends)
    for failure in pieces:
        if isinstance(failure, BaseException):
            raise failure
    fetched = np.concatenate([np.arange(run[0], run[-1] + 1) for run in runs])
    return np.frombuffer(b"".join(pieces), np.uint8).reshape(-1, row_bytes), np.searchsorted(fetched, rows)


def fingerprint(*things: Any) -> str:
    """A short digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(things, sort_keys=True, default=str).encode()).hexdigest()[:20]


def content_fingerprint(path: Path) -> str:
    """The SHA-256 of a file that is read whole in any case."""
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()


def quick_fingerprint(path: Path) -> str:
    """A digest of the size, time of change and both ends of a file that is too large to hash."""
    status = path.stat()
    with path.open("rb") as handle:
        ends = handle.read(_FINGERPRINT_BYTES)
        handle.seek(max(status.st_size - _FINGERPRINT_BYTES, 0), os.SEEK_SET)
        ends += handle.read()
    return fingerprint(status.st_size, status.st_mtime, hashlib.sha256(ends).hexdigest())


def require_file(path: Path, what: str) -> None:
    if not path.is_file():
        state = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{path}: {what} {state}. Check the path.")


def check_version(path: Path, what: str, found: Any, newest: int) -> None:
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise InputError(
            f"{path}: is a {what} of format version {found}; this cohortrisk reads up to {newest}. Upgrade cohortrisk."
        )
