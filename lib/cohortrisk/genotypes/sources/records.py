"""The records that a step will read: choosing them, and dividing them among its tasks."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from cohortrisk.core import files


def records_for(records: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The records of the sorted ``rows``, which are numbered again from 0."""
    renumbered = np.full(records["row"][-1] + 1, -1, np.int32)
    renumbered[rows] = np.arange(len(rows), dtype=np.int32)
    new_rows = renumbered[records["row"]]
    chosen = records.compress(new_rows >= 0)
    chosen["row"] = new_rows[new_rows >= 0]
    return chosen


def save_records(folder: Path, records: np.ndarray, starts: Sequence[int]) -> None:
    """A file for each piece, whose rows run from its start to the next. ``load_records`` reads one."""
    for number, (first, end) in enumerate(pairwise([*np.searchsorted(records["row"], starts), len(records)])):
        files.save_array(folder / f"{number}.records.npy", records[first:end])


def load_records(folder: Path, piece: int) -> np.ndarray:
    return files.load_array(folder / f"{piece}.records.npy")
