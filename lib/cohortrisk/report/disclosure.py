"""This module keeps small counts of real people out of a report, without distorting what is left.

Hiding a small count is not enough, since totals and rates give it back. So every count is rounded to a multiple of the
minimum, those below it to zero, and a rate is given as the bounds that the rounded counts set on it. Those hold the
exact rate, and say no more than the rounded counts do. Bins of a whole are differences of rounded running totals:
rounding each by itself would let many tables together give the exact whole.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from cohortrisk.evaluation.rates import ratio
from cohortrisk.report import ranges, wording


@dataclass(frozen=True)
class Disclosure:
    """A ``Disclosure`` protects counts. With a ``minimum`` of 1, as for simulated people, it changes nothing.

    Its methods take exact counts, of any shape unless they are bins. Bounds have one more axis in front, which holds
    the least and the most.
    """

    minimum: int

    def rounded(self, counts: Any) -> Any:
        counts = np.asarray(counts)
        return np.where(counts < self.minimum, 0, (counts + self.minimum // 2) // self.minimum * self.minimum).tolist()

    def allows(self, *counts: int) -> bool:
        """Say whether a stratum with these numbers of people may be shown at all."""
        return min(counts) >= self.minimum or self.minimum == 1

    def bins(self, counts: Any) -> list[int]:
        """Round the counts of bins that divide a whole, given from the lowest scores to the highest."""
        from_top = self.rounded(np.cumsum(np.asarray(counts)[::-1]))
        return np.diff(from_top, prepend=0)[::-1].tolist()

    def bounds(self, counts: Any) -> np.ndarray:
        """Give the least and the most that would be rounded as these counts are."""
        rounded, step = np.array(self.rounded(counts)), self.minimum
        least = np.where(rounded > 0, np.maximum(rounded - step // 2, step), 0)
        return np.array([least, np.where(rounded > 0, rounded + (step - 1) // 2, step - 1)])

    def bin_bounds(self, counts: Any) -> np.ndarray:
        """Give the bounds that ``bins`` sets on each count."""
        least, most = np.pad(self.bounds(np.cumsum(self.bins(counts)[::-1])), [(0, 0), (1, 0)])
        return np.array([np.maximum(least[1:] - most[:-1], 0), most[1:] - least[:-1]])[:, ::-1]

    def share(self, count: Any, whole: Any) -> np.ndarray:
        """Give the bounds of a count's share of a whole."""
        count, whole = np.broadcast_arrays(count, whole)
        return np.minimum(self.bounds(count) / np.maximum(self.bounds(whole)[::-1], 1), 1)

    def bin_shares(self, counts: Any) -> np.ndarray:
        """Give the bounds of each bin's share of them all."""
        return np.minimum(self.bin_bounds(counts) / np.maximum(self.bounds([sum(counts)])[::-1], 1), 1)

    def shares_above(self, counts: Any) -> np.ndarray:
        """Give the bounds of the share of a whole that lies above each of its bins but the last."""
        return self.share(np.cumsum(np.asarray(counts)[::-1])[::-1][1:], sum(counts))

    def corners(self, *counts: Any) -> list[np.ndarray]:
        """Give the counts at every combination of their bounds, along a new first axis.

        A figure that only rises or only falls with each count has its ``ranges.extremes`` among them.
        """
        every = product(*map(self.bounds, np.broadcast_arrays(*counts)))
        return list(np.array(list(every)).swapaxes(0, 1))

    def class_corners(self, tp: Any, fp: Any, cases: Any, controls: Any) -> list[np.ndarray]:
        """Give the ``corners`` of the cases and the controls above a cut, who cannot be more than there are."""
        tp, fp, cases, controls = self.corners(tp, fp, cases, controls)
        return [np.minimum(tp, cases), np.minimum(fp, controls), cases, controls]

    def observed_share(self, cases: Any, others: Any) -> np.ndarray:
        """Give the bounds of the share of cases in each bin, from the cases and the others in each."""
        of_cases, of_others = self.bin_bounds(cases), self.bin_bounds(others)
        least, most = ratio(of_cases, of_cases + of_others[::-1])
        return np.array([np.nan_to_num(least, nan=0), np.nan_to_num(most, nan=1)])

    def show(self, count: Any) -> str:
        """Write a count that has been rounded, or a range of counts with its ends moved out to multiples."""
        step = self.minimum
        if isinstance(count, ranges.Range):
            if count.least < step:
                return f"<{(math.floor(count.most / step) + 1) * step:,}"
            return f"{math.floor(count.least / step) * step:,}{wording.TO}{math.ceil(count.most / step) * step:,}"
        return f"<{step}" if count < step > 1 else wording.count(count)

    def bin_figures(self, counts: Any) -> list[ranges.Figure]:
        """Give ``show`` each of the ``bins`` where that is within 1% of the count, and otherwise its range."""
        return [
            size if max(most - size, size - least) <= 0.01 * least else ranges.Range(least, most)
            for size, least, most in zip(self.bins(counts), *self.bin_bounds(counts).tolist(), strict=True)
        ]
