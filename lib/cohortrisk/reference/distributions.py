"""This module describes a score's distribution in a reference, without keeping anybody's own score."""

from dataclasses import dataclass

import numpy as np

from cohortrisk.core.outcomes import DECIMALS
from cohortrisk.evaluation.normal import deviate_at, share_below

# A quantile is one person's score. So a knot is the mean of at least this many people.
PEOPLE_IN_A_KNOT = 10
SMALLEST_GROUP = 3 * PEOPLE_IN_A_KNOT
# No reference says much beyond these.
CENTILE_RANGE = (0.1, 99.9)
_KNOT_EDGES = np.linspace(-3.5, 3.5, 141)
_MOST_STEPS, _TOLERANCE = 200, 1e-10


def _knot_starts(people: int) -> list[int]:
    """Space the knots evenly on the normal scale, so that the tails have as much detail as their numbers allow."""
    starts = [0]
    for start in np.rint(people * share_below(_KNOT_EDGES)).astype(int).tolist():
        if starts[-1] + PEOPLE_IN_A_KNOT <= start <= people - PEOPLE_IN_A_KNOT:
            starts.append(start)
    return starts


@dataclass(frozen=True)
class Distribution:
    """At each of the rising ``scores``, the share of people below is that of the normal deviate in ``deviates``."""

    people: int
    mean: float
    sd: float
    scores: list[float]
    deviates: list[float]

    @staticmethod
    def fit(values: np.ndarray) -> "Distribution":
        ordered, people = np.sort(values), len(values)
        starts = _knot_starts(people)
        sizes = np.diff([*starts, people])
        means = np.add.reduceat(ordered, starts) / sizes
        tied = ordered[starts] == ordered[starts + sizes - 1]
        deviates = np.add.reduceat(deviate_at((np.arange(people) + 0.5) / people), starts) / sizes
        # A score that many people share stands at the middle of them all.
        middles = (np.searchsorted(ordered, ordered[starts]) + np.searchsorted(ordered, ordered[starts], "right")) / 2
        means, deviates = np.where(tied, ordered[starts], means), np.where(tied, deviate_at(middles / people), deviates)
        scores, first = np.unique(means, return_index=True)
        rising = np.maximum.accumulate(deviates[first])
        return Distribution(people, float(values.mean()), float(values.std()), scores.tolist(), rising.tolist())

    def z(self, values: np.ndarray) -> np.ndarray:
        return (values - self.mean) / self.sd

    def centiles(self, values: np.ndarray) -> np.ndarray:
        """Give each value's centile, or NaN for NaN. Beyond the outermost knots the tail is normal, with this SD."""
        beyond = (values - np.clip(values, self.scores[0], self.scores[-1])) / self.sd
        return np.clip(100 * share_below(np.interp(values, self.scores, self.deviates) + beyond), *CENTILE_RANGE)


def _with_intercept(places: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(places)), places])


def _fit_mean_and_variance(design: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a normal distribution whose mean and log variance are linear, by Fisher scoring."""
    solver, log_variance = np.linalg.pinv(design), np.zeros(design.shape[1])
    log_variance[0] = np.log(values.var())
    for _ in range(_MOST_STEPS):
        scale = np.exp(-design @ log_variance / 2)
        mean = np.linalg.lstsq(design * scale[:, None], values * scale)[0]
        step = solver @ (((values - design @ mean) * scale) ** 2 - 1)
        # One far person can make a full step overshoot.
        largest = np.abs(design @ step).max()
        log_variance += step / max(largest, 1)
        if largest < _TOLERANCE:
            break
    return mean, log_variance


@dataclass(frozen=True)
class Adjustment:
    """An ``Adjustment`` has pgsc_calc's two regressions on the components, each with its intercept first.

    ``mean`` and ``sd`` are by least squares (Khera et al. 2019). ``joint_mean`` and ``log_variance`` are fitted
    together (Khan et al. 2022).
    """

    mean: list[float]
    sd: float
    joint_mean: list[float]
    log_variance: list[float]

    @staticmethod
    def fit(values: np.ndarray, places: np.ndarray) -> "Adjustment":
        design = _with_intercept(places)
        mean = np.linalg.lstsq(design, values)[0]
        joint_mean, log_variance = _fit_mean_and_variance(design, values)
        return Adjustment(
            mean.tolist(), float((values - design @ mean).std()), joint_mean.tolist(), log_variance.tolist()
        )

    def expected(self, places: np.ndarray) -> np.ndarray:
        return _with_intercept(places) @ self.mean

    def in_mean(self, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        return (values - self.expected(places)) / self.sd

    def in_mean_and_variance(self, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        design = _with_intercept(places)
        # Rounded, so that equal scores tie where there are no components to tell them apart.
        return ((values - design @ self.joint_mean) * np.exp(-design @ self.log_variance / 2)).round(DECIMALS)
