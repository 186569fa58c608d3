"""This module keeps Python's collector away from the million objects that importing the scientific stack makes.

None of them is garbage, and walking over them again and again takes a third of a short command's time.
"""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000


def collect_rarely() -> None:
    """Collect rarely for the rest of a process that is our own, and not at all as it exits."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Collect rarely for a while, in a process that is the user's."""
    usual = gc.get_threshold()[0]
    if not 0 < usual < _OBJECTS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(usual)
