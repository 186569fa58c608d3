"""The errors that a user is meant to read."""

from collections.abc import Iterable
from typing import Any


class CohortriskError(Exception):
    """A failure with a complete message, which the command line prints without a traceback."""


class InputError(CohortriskError):
    """Bad input. The message names the file, the place, the cause and the remedy."""


def listed(names: Iterable[Any], most: int = 5) -> str:
    """A few names for a message."""
    every = [repr(str(name)[:60]) for name in names]
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if len(every) > most else "")
