"""This module tells counts, normalised values and logged values apart, and measures each cell's quality."""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from cohortrisk.cells.spec import Scale

LOG_BASES = (math.e, 2.0, 10.0)
# log2 of a million is 20, and few units are larger. Among counts, some gene is nearly always above this.
LARGEST_LOG = 25
_CELLS_UNLOGGED, _FEWEST_TO_AGREE = 50, 3
# A cell whose values are all whole, among logged cells, is no accident if it has this many.
_MANY_GENES = 20
# This many of a cell's smallest values are tried as multiples of one count.
_STEPS = 3
# Rounding, and dropping rare genes after normalising, change a cell's total by no more than this.
_SLACK = 0.02


@njit(cache=True, nogil=True)
def _facts(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, is_mito: np.ndarray) -> np.ndarray:
    facts = np.zeros((len(indptr) - 1, 6))
    for cell in range(len(facts)):
        values, genes = data[indptr[cell] : indptr[cell + 1]], indices[indptr[cell] : indptr[cell + 1]]
        total, mito, largest, fractions, bad = 0.0, 0.0, np.float32(0), 0, 0
        for place in range(len(values)):
            value = values[place]
            total += value
            if is_mito[np.uint32(genes[place])]:
                mito += value
            largest = max(largest, value)
            fractions += value != np.floor(value)
            bad += not value >= 0
        facts[cell] = float(len(values)), total, mito, np.float64(largest), float(fractions), float(bad)
    return facts


def _unlogged(cell: np.ndarray, base: float) -> tuple[float, bool]:
    values = np.expm1(cell.astype(float) * math.log(base))
    steps = np.unique(values)[:_STEPS] / values.min()
    return values.sum(), len(steps) == _STEPS and steps[-1] < 100 and np.abs(steps - steps.round()).max() < 2e-3


@dataclass(frozen=True)
class CellFacts:
    """``table`` has a row for each cell: genes detected, total, total in MT- genes, largest, fractions, bad values.

    ``unlogged`` has, for a few cells and each of ``LOG_BASES``, the total that undoing such a logarithm would give,
    and whether it gives multiples of the smallest value, as scaled counts are.
    """

    table: np.ndarray
    unlogged: np.ndarray

    @staticmethod
    def of(matrix: csr_array, is_mito: np.ndarray) -> "CellFacts":
        """Measure a matrix of (cells, genes) that stores no zeros."""
        table = _facts(matrix.data, matrix.indices, matrix.indptr, is_mito)
        maybe_logged = np.flatnonzero((table[:, 4] > 0) & (table[:, 3] <= LARGEST_LOG) & (table[:, 5] == 0))
        cells = [matrix.data[matrix.indptr[n] : matrix.indptr[n + 1]] for n in maybe_logged[:_CELLS_UNLOGGED]]
        unlogged = [[_unlogged(cell, base) for base in LOG_BASES] for cell in cells]
        return CellFacts(table, np.reshape(unlogged, (-1, len(LOG_BASES), 2)))

    @property
    def quality(self) -> np.ndarray:
        return self.table[:, :3]

    @property
    def bad(self) -> np.ndarray:
        """Mark the cells with a value that is negative, infinite or not a number."""
        return (self.table[:, 5] > 0) | ~np.isfinite(self.table[:, 1])

    @property
    def whole(self) -> bool:
        return not self.table[:, 4].any()

    @property
    def largest(self) -> float:
        return float(self.table[:, 3].max(initial=0))

    @property
    def mixed(self) -> bool:
        """Say whether some cells plainly hold counts while others are logged, as after joining two files carelessly."""
        full = self.table[self.table[:, 0] >= _MANY_GENES]
        counts = (full[:, 4] == 0) & (full[:, 3] > 1)
        logged = (full[:, 4] > 0.9 * full[:, 0]) & (full[:, 3] <= LARGEST_LOG)
        return bool(counts.any() and logged.any() and logged.sum() > 0.9 * np.count_nonzero(full[:, 4]))

    def is_logged(self, stated: str) -> bool:
        totals = self.table[:, 1][self.table[:, 1] > 0]
        return stated == "logged" or not (
            self.whole or stated == "counts" or self.largest > LARGEST_LOG or _agree(totals, 1e-4)
        )

    def shown_scale(self) -> Scale | None:
        """Give the base, and perhaps the total, that logged values show by themselves."""
        for base, totals in zip(LOG_BASES, self.unlogged[:, :, 0].T, strict=True):
            if _agree(totals, _SLACK):
                return Scale(kind="logged", base=base, total=float(f"{totals.max():.5g}"))
        cells = self.unlogged[:, :, 1].sum(axis=0)
        if cells.max() >= max(_FEWEST_TO_AGREE, len(self.unlogged) / 4, 4 * np.sort(cells)[-2]):
            return Scale(kind="logged", base=LOG_BASES[cells.argmax()])
        return None

    def least_total(self, base: float) -> float:
        """Give the least that the cells can have been scaled to before a logarithm to this base was taken."""
        sums = self.unlogged[:, LOG_BASES.index(base), 0] if base in LOG_BASES else np.zeros(0)
        with np.errstate(over="ignore"):
            return (1 - _SLACK) * float(sums.max(initial=np.expm1(self.largest * math.log(base))))


def _agree(totals: np.ndarray, tolerance: float) -> bool:
    return len(totals) >= _FEWEST_TO_AGREE and bool(np.quantile(totals, 0.05) >= (1 - tolerance) * totals.max())
