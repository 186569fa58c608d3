"""This module chooses cuts. A positive score is above the cut, so people with the same score always stay together."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cohortrisk.evaluation.discrimination import count_above
from cohortrisk.screening.equations import Tally

_SLACK = 1e-12


@dataclass(frozen=True)
class Sample:
    """A ``Sample`` has the sorted scores of a stratum's ``members`` who have a result, out of ``total`` people."""

    ordered: np.ndarray
    members: int
    total: int

    @staticmethod
    def of(scores: np.ndarray, total: int | None = None) -> "Sample":
        """Make a sample from ``scores`` of shape (members,), in which NaN marks a person with no result."""
        return Sample(np.sort(scores[~np.isnan(scores)]), len(scores), total or len(scores))

    def tally(self, cut: float) -> Tally:
        return Tally(self.total, self.members, int(count_above(self.ordered, cut)), self.members - len(self.ordered))


class Mixture:
    """A ``Mixture`` is a population made of samples, each with its share, and the cuts that can be made in it."""

    def __init__(self, components: Sequence[tuple[Sample, float]], candidates: np.ndarray) -> None:
        self._components, self._candidates = components, candidates

    def share_above(self, cut: float) -> float:
        return sum(share * int(count_above(each.ordered, cut)) / each.total for each, share in self._components)

    @property
    def share_with_result(self) -> float:
        return self.share_above(-np.inf)

    def lowest_cut_within(self, share: float) -> float:
        """Give the cut that flags the most people without passing this share."""
        index = bisect_left(self._candidates, True, key=lambda cut: self.share_above(cut) <= share + _SLACK)
        return float(self._candidates[index])


def highest_cut_reaching(share: float, share_at: Callable[[float], float], candidates: np.ndarray) -> float:
    """Give the highest of the sorted ``candidates`` whose ``share_at`` reaches this share, as one must."""
    index = bisect_left(candidates, True, key=lambda cut: share_at(cut) < share - _SLACK)
    return float(candidates[index - 1])


def candidate_cuts(samples: Sequence[Sample]) -> np.ndarray:
    """Give every score in rising order, after one cut that is below them all."""
    scores = np.sort(np.concatenate([sample.ordered for sample in samples]))
    return np.append(np.nextafter(scores[0], -np.inf), scores)
