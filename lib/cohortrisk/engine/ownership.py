"""This module settles who may write to a folder, and whether a run is still being driven.

On a disk, the owner holds a file lock. An object store has no locks, so there each owner creates the next numbered
claim, which only one can do, and only once the last claim's owner has gone.
"""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from cohortrisk.core import files, locks
from cohortrisk.core.errors import InputError

Owner = dict[str, Any]


def this_process() -> Owner:
    import psutil

    return {"host": socket.gethostname(), "pid": os.getpid(), "started": psutil.Process().create_time()}


def task_state(owner: Owner) -> str | None:
    """Ask the scheduler about a detached run's task. Give None if that is over, or the scheduler has gone."""
    if "key" not in owner:
        return None
    from cohortrisk.engine.cluster.connect import UnreachableError, connect

    key = owner["key"]
    try:
        with connect(owner["cluster"]) as client:
            # A lambda is sent whole, so the scheduler needs nothing of ours.
            state = client.run_on_scheduler(
                lambda dask_scheduler: getattr(dask_scheduler.tasks.get(key), "state", None)
            )
            if state not in ("waiting", "queued", "no-worker", "processing"):
                return None
            return "running" if client.nthreads() else "waiting for workers"
    except UnreachableError:
        return None


def _process_may_be_alive(owner: Owner) -> bool:
    import psutil

    if owner["host"] != socket.gethostname():
        return True
    try:
        process = psutil.Process(owner["pid"])
        return abs(process.create_time() - owner["started"]) < 1 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _last_claim(state: Path) -> tuple[int, Owner]:
    """Give the number and owner of the newest claim. The owner is empty if it let go."""
    number = max(map(int, files.names_in(state / "claims")), default=0)
    return number, files.read_json(state / "claims" / str(number)) if number else {}


def _claim_is_live(owner: Owner) -> bool:
    return bool(owner) and (task_state(owner) is not None if "key" in owner else _process_may_be_alive(owner))


def is_claimed(state: Path) -> bool:
    return locks.is_held(state / "lock") if files.is_local(state) else _claim_is_live(_last_claim(state)[1])


def break_claim(state: Path) -> None:
    """Free an object store's claim whose owner, on another host, cannot be asked whether it is alive."""
    if not files.is_local(state):
        number, owner = _last_claim(state)
        if owner and "key" not in owner and owner["host"] != socket.gethostname():
            files.write_json(state / "claims" / str(number), {})


@contextmanager
def _holding_claim(state: Path, owner: Owner) -> Iterator[None]:
    number, last = _last_claim(state)
    restarted = "key" in owner and owner["key"] in (last.get("key"), last.get("submits"))
    if not restarted and _claim_is_live(last):
        raise locks.BusyError
    claim: Any = state / "claims" / str(number + 1)
    try:
        claim.fs.pipe_file(claim.path, json.dumps(owner).encode(), mode="create")
    except FileExistsError:
        raise locks.BusyError from None
    try:
        yield
    finally:
        if claim.exists():
            files.write_json(claim, {})


def busy(folder: Path) -> InputError:
    return InputError(f"{folder}: another run is writing there. Wait for it, or stop it with `cohortrisk cancel`.")


@contextmanager
def owning(state: Path, owner: Owner, patience: float = 1) -> Iterator[None]:
    """Own the folder above ``state`` for the length of the block."""
    with ExitStack() as stack:
        try:
            stack.enter_context(
                locks.holding(state / "lock", patience) if files.is_local(state) else _holding_claim(state, owner)
            )
        except locks.BusyError:
            raise busy(state.parent) from None
        yield
