"""The system releases these file locks when their holder dies, however it dies."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

# Long enough to outlast another process's test of the lock.
_PATIENCE_SECONDS = 1.0
_NO_LOCKS = (
    "this file system has no file locks (flock), which keep two runs from writing one folder. Write to another disk, "
    "or have this one mounted with locks (on Lustre, the flock option; on NFS, without nolock)"
)


class BusyError(Exception):
    """Another process holds the lock."""


def _try_lock(handle: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(handle, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP):
            raise
        raise OSError(error.errno, _NO_LOCKS, handle.name) from None
    return True


def _is_still_at(path: Path, handle: IO[bytes]) -> bool:
    """Check that an owner has not deleted the file as it ended, since a lock on a deleted file shuts nobody out."""
    try:
        return os.path.samestat(path.stat(), os.fstat(handle.fileno()))
    except FileNotFoundError:
        return False


@contextmanager
def holding(path: Path, patience: float = _PATIENCE_SECONDS) -> Iterator[None]:
    deadline = time.monotonic() + patience
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as handle:
            if _try_lock(handle, fcntl.LOCK_EX) and _is_still_at(path, handle):
                yield
                return
        if time.monotonic() > deadline:
            raise BusyError
        time.sleep(0.05)


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as handle:
            return not _try_lock(handle, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False
