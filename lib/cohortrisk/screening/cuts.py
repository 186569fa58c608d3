"""Choosing a cut. Positive means above it, so people with the same score always stay together."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cohortrisk.evaluation.discrimination import count_above
from cohortrisk.screening.equations import Tally

_SLACK = 1e-12


@dataclass(frozen=True)
class Sample:
    """Sorted scores of those with a result, among the ``members`` of a stratum of ``total`` people."""

    ordered: np.ndarray
    members: int
    total: int

    @staticmethod
    def of(scores: np.ndarray, total: int | None = None) -> "Sample":
        return Sample(np.sort(scores[~np.isnan(scores)]), len(scores), total or len(scores))

    def tally(self, cut: float) -> Tally:
        return Tally(self.total, self.members, int(count_above(self.ordered, cut)), self.members - len(self.ordered))


class Mixture:
    """Samples with their shares of a population, and the cuts that can be made in them."""

    def __init__(self, parts: Sequence[tuple[Sample, float]], candidates: np.ndarray) -> None:
        self._parts, self._candidates = parts, candidates

    def share_above(self, cut: float) -> float:
        return sum(share * int(count_above(sample.ordered, cut)) / sample.total for sample, share in self._parts)

    @property
    def share_with_result(self) -> float:
        return self.share_above(-np.inf)

    def lowest_cut_within(self, share: float) -> float:
        """The cut that flags the most people without passing this share."""
        index = bisect_left(self._candidates, True, key=lambda cut: self.share_above(cut) <= share + _SLACK)
        return float(self._candidates[index])


def highest_cut_reaching(share: float, share_at: Callable[[float], float], candidates: np.ndarray) -> float:
    """The cut that flags the fewest people while ``share_at`` it reaches this share, which must be within reach."""
    index = bisect_left(candidates, True, key=lambda cut: share_at(cut) < share - _SLACK)
    return float(candidates[index - 1])


def candidate_cuts(samples: Sequence[Sample]) -> np.ndarray:
    """Every score, and one cut below them all."""
    scores = np.sort(np.concatenate([sample.ordered for sample in samples]))
    return np.append(np.nextafter(scores[0], -np.inf), scores)
