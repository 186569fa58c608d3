"""Keeping small counts of real people out of a report, without distorting what is left.

Hiding a small count is not enough, since totals and rates give it back. So every count is rounded to a multiple of the
minimum, those below it to zero, and a rate is given as the bounds that the rounded counts set on it. Those hold the
exact rate, and say no more than the rounded counts do. Parts of a whole are differences of rounded running totals:
rounding each by itself would let many tables together give the exact whole.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from cohortrisk.evaluation.rates import ratio
from cohortrisk.report import ranges, wording

Result = dict[str, Any]


@dataclass(frozen=True)
class Disclosure:
    """With a ``minimum`` of 1, as for simulated people, nothing changes. Methods take exact counts."""

    minimum: int

    def rounded(self, counts: Any) -> Any:
        counts = np.asarray(counts)
        return np.where(counts < self.minimum, 0, (counts + self.minimum // 2) // self.minimum * self.minimum).tolist()

    def allows(self, *counts: int) -> bool:
        """Whether a group with these numbers of people may be shown at all."""
        return min(counts) >= self.minimum or self.minimum == 1

    def parts(self, counts: Any) -> list[int]:
        """Counts that divide a whole, from the lowest scores to the highest."""
        from_top = self.rounded(np.cumsum(np.asarray(counts)[::-1]))
        return np.diff(from_top, prepend=0)[::-1].tolist()

    def bounds(self, counts: Any) -> np.ndarray:
        """The least and the most that would be rounded as these counts are."""
        rounded, step = np.array(self.rounded(counts)), self.minimum
        least = np.where(rounded > 0, np.maximum(rounded - step // 2, step), 0)
        return np.array([least, np.where(rounded > 0, rounded + (step - 1) // 2, step - 1)])

    def part_bounds(self, counts: Any) -> np.ndarray:
        """The bounds that ``parts`` sets on each count."""
        least, most = np.pad(self.bounds(np.cumsum(self.parts(counts)[::-1])), [(0, 0), (1, 0)])
        return np.array([np.maximum(least[1:] - most[:-1], 0), most[1:] - least[:-1]])[:, ::-1]

    def share(self, part: Any, whole: Any) -> np.ndarray:
        """The bounds of a share."""
        part, whole = np.broadcast_arrays(part, whole)
        return np.minimum(self.bounds(part) / np.maximum(self.bounds(whole)[::-1], 1), 1)

    def part_shares(self, counts: Any) -> np.ndarray:
        """The bounds of each count's share of them all."""
        return np.minimum(self.part_bounds(counts) / np.maximum(self.bounds([sum(counts)])[::-1], 1), 1)

    def shares_above(self, counts: Any) -> np.ndarray:
        """The bounds of the share of a whole that lies above each of its parts but the last."""
        return self.share(np.cumsum(np.asarray(counts)[::-1])[::-1][1:], sum(counts))

    def corners(self, *counts: Any) -> list[np.ndarray]:
        """The counts at every combination of their bounds, along a new first axis.

        A figure that only rises or only falls with each count has its ``ranges.extremes`` among them.
        """
        every = product(*map(self.bounds, np.broadcast_arrays(*counts)))
        return list(np.array(list(every)).swapaxes(0, 1))

    def class_corners(self, tp: Any, fp: Any, cases: Any, controls: Any) -> list[np.ndarray]:
        """As ``corners``, for the cases and controls above a cut, who cannot be more than there are."""
        tp, fp, cases, controls = self.corners(tp, fp, cases, controls)
        return [np.minimum(tp, cases), np.minimum(fp, controls), cases, controls]

    def observed_share(self, cases: Any, others: Any) -> np.ndarray:
        """The bounds of the share of cases in each bin, from the cases and the others in each."""
        of_cases, of_others = self.part_bounds(cases), self.part_bounds(others)
        least, most = ratio(of_cases, of_cases + of_others[::-1])
        return np.array([np.nan_to_num(least, nan=0), np.nan_to_num(most, nan=1)])

    def show(self, count: Any) -> str:
        """A count that has been rounded, or a range of counts, whose ends are moved out to multiples."""
        step = self.minimum
        if isinstance(count, ranges.Range):
            if count.least < step:
                return f"<{(math.floor(count.most / step) + 1) * step:,}"
            return f"{math.floor(count.least / step) * step:,}{wording.TO}{math.ceil(count.most / step) * step:,}"
        return f"<{step}" if count < step > 1 else wording.count(count)

    def part_figures(self, counts: Any) -> list[ranges.Figure]:
        """For ``show``: each of the ``parts`` where that is within 1% of the count, and otherwise its range."""
        return [
            part if max(most - part, part - least) <= 0.01 * least else ranges.Range(least, most)
            for part, least, most in zip(self.parts(counts), *self.part_bounds(counts).tolist(), strict=True)
        ]
