"""This module reads SAS transport files of version 5, as NHANES publishes them."""

import gzip
import os
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from cohortrisk.core.errors import InputError

START = b"HEADER RECORD*******LIB"
_CARD, _ZERO = 80, 1e-70


def _row_count(handle: Any, start: int, row_bytes: int) -> int:
    """Count the rows, which the format does not state. They run to the file's end, which is padded to a whole card."""
    size = handle.seek(0, os.SEEK_END) - start
    handle.seek(start + max(size - _CARD, 0))
    last_card = handle.read()
    rows = -(-(size - len(last_card) + len(last_card.rstrip(b" "))) // row_bytes)
    if size % _CARD or rows * row_bytes > size:
        raise EOFError("it ends inside a row")
    handle.seek(start)
    return rows


def batch(reader: Any, rows: int, columns: list[str]) -> pd.DataFrame:
    with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
        frame = reader.read(rows)[columns].copy()
    # pandas reads the format's zero as its smallest positive number.
    numbers = frame.select_dtypes("number")
    frame[numbers.columns] = numbers.mask(numbers.abs() < _ZERO, 0)
    return frame


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Open pandas' reader, with its ``columns`` and the right ``nobs``. Bad content raises ``InputError``."""
    try:
        with path.open("rb") as raw:
            zipped = raw.read(2) == b"\x1f\x8b"
            raw.seek(0)
            handle = gzip.GzipFile(fileobj=raw) if zipped else raw
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                reader = pd.read_sas(handle, format="xport", encoding="utf-8", iterator=True)
            # pandas counts blank cells near the end as padding, and so can lose the last row.
            reader.nobs = _row_count(handle, reader.record_start, reader.record_length)
            yield reader
    except (ValueError, EOFError, TypeError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(
            f"{path}: is not a whole SAS transport file of version 5 in UTF-8 ({error}). Copy it again, or export CSV."
        ) from None
