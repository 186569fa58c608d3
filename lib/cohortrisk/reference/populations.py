"""This module says where each population of a reference lies, and which one a person is most like."""

from dataclasses import dataclass
from typing import Any

import numpy as np

EVERYONE = "all"
PLACED, NO_SIMILAR_GROUP, OUTLIER, TOO_FEW_VARIANTS = OUTCOMES = [
    "placed",
    "no_similar_group",
    "outlier",
    "too_few_variants",
]
_CHANCE_OF_BEING_FARTHER = 1e-6
# Children of first cousins are 6% above their population's residual, and must still be placed in it.
_RESIDUAL_MARGIN, _RESIDUAL_SDS = 0.15, 5


@dataclass(frozen=True)
class Cloud:
    """A ``Cloud`` is a normal distribution over the first components, with limits on how far a member may lie.

    ``farthest`` is a squared Mahalanobis distance over the used components. A residual is what the components leave
    unexplained, which is what shows an ancestry that the reference does not have at all.
    """

    people: int
    centre: list[float]
    covariance: list[list[float]]
    farthest: float
    mean_residual: float
    largest_residual: float

    @staticmethod
    def fit(places: np.ndarray, residuals: np.ndarray, used: int) -> "Cloud":
        from scipy.special import fdtri

        people, free = len(places), max(used, 1)
        # Hotelling's prediction region, which allows for a small population's uncertain covariance.
        scale = free * (people**2 - 1) / (people * (people - free))
        return Cloud(
            people,
            places.mean(axis=0).tolist(),
            np.atleast_2d(np.cov(places.T)).tolist(),
            float(scale * fdtri(free, people - free, 1 - _CHANCE_OF_BEING_FARTHER)),
            float(residuals.mean()),
            float(residuals.mean() + max(_RESIDUAL_MARGIN * residuals.mean(), _RESIDUAL_SDS * residuals.std())),
        )

    def distances(self, places: np.ndarray) -> tuple[np.ndarray, float]:
        """Give the squared Mahalanobis distances of places of shape (people, used), and the log determinant."""
        used = places.shape[1]
        # The ridge keeps a population of identical people from being singular.
        covariance = np.array(self.covariance)[:used, :used] + 1e-12 * np.eye(used)
        offsets = places - self.centre[:used]
        return (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1), float(np.linalg.slogdet(covariance)[1])


@dataclass(frozen=True)
class Ancestry:
    """People can be placed in the populations ``groups``. That is only ``EVERYONE``, if none can be told apart."""

    everyone: Cloud
    groups: dict[str, Cloud]

    def place(
        self, places: np.ndarray, residuals: np.ndarray, missing: np.ndarray, shrinkage: Any = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give each person's number among ``groups``, or -1, and their number among ``OUTCOMES``.

        ``places`` has the shape (people, used components). A residual is NaN for someone who was not projected. The
        most similar population is the one of highest density, whatever its size in the reference.
        """
        projected, clouds = ~np.isnan(residuals), list(self.groups.values())
        places, people = np.nan_to_num(places), np.arange(len(places))
        distances, spreads = map(np.array, zip(*(cloud.distances(places) for cloud in clouds), strict=True))
        nearest = (distances + spreads[:, None]).argmin(axis=0)
        farthest, largest = np.array([(cloud.farthest, cloud.largest_residual) for cloud in clouds]).T
        # The reference's own people do not shrink, and cannot be told from others, so either place will do.
        as_members = np.array([cloud.distances(places * shrinkage)[0] for cloud in clouds])
        # Fewer variants give a noisier place.
        near = np.minimum(distances, as_members)[nearest, people] * (1 - missing) <= farthest[nearest]
        fits = near & (residuals <= largest[nearest])
        within = self.everyone.distances(places)[0] * (1 - missing) <= self.everyone.farthest
        between = ~near & within & (residuals <= largest.max())
        outcome = np.select(
            [~projected, fits, between],
            list(map(OUTCOMES.index, (TOO_FEW_VARIANTS, PLACED, NO_SIMILAR_GROUP))),
            OUTCOMES.index(OUTLIER),
        )
        nothing_to_choose = ~projected & (list(self.groups) == [EVERYONE])
        return np.where(fits | nothing_to_choose, nearest, -1), outcome
