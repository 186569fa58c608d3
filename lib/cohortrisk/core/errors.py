"""These are the errors that a user is meant to read."""

from collections.abc import Iterable
from typing import Any


class CohortriskError(Exception):
    """This failure has a complete message, which the command line prints without a traceback."""


class InputError(CohortriskError):
    """The input is bad. The message names the file, the place, the cause and the remedy."""


def listed(names: Iterable[Any], most: int = 5) -> str:
    """Quote the first few names for a message, and count the rest."""
    every = [repr(str(name)[:60]) for name in names]
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if len(every) > most else "")
