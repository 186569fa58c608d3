"""This module measures what a score adds to covariates: its adjusted odds ratio, and the AUC that it gains."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cohortrisk.evaluation.discrimination import compare_placements, placements
from cohortrisk.evaluation.logistic import fit_logistic
from cohortrisk.evaluation.results import Adjusted


@dataclass(frozen=True)
class Covariate:
    """A ``Covariate`` has one value for each person, or NaN. The values of a categorical one number its categories."""

    name: str
    values: np.ndarray
    categorical: bool

    def columns(self, people: np.ndarray) -> np.ndarray:
        """Give an array (columns, people) of the values, or of each category but the first. A constant has none."""
        values = self.values[people]
        if self.categorical:
            return (np.unique(values)[1:, None] == values).astype(float)
        return values[None] if np.ptp(values) else np.zeros((0, len(values)))

    def use(self, people: np.ndarray) -> str:
        distinct = len(np.unique(self.values[people]))
        if distinct < 2:
            return "not used: the same for everyone"
        return f"{distinct} categories" if self.categorical else "a straight line"


def _without_separation(covariates: Sequence[Covariate], people: np.ndarray, is_case: np.ndarray) -> np.ndarray:
    """Mark the people who are in no category of cases alone or of controls alone.

    The likelihood is greatest where such a category's coefficient is infinite. Its people are then predicted exactly,
    and say nothing about the other coefficients.
    """
    while True:
        kept = people.copy()
        for values in (covariate.values for covariate in covariates if covariate.categorical):
            kept &= np.isin(values, np.intersect1d(values[kept & is_case], values[kept & ~is_case]))
        if np.array_equal(kept, people):
            return people
        people = kept


def adjusted(
    covariates: Sequence[Covariate],
    scores: np.ndarray,
    is_case: np.ndarray,
    usable: np.ndarray,
    clusters: np.ndarray | None,
) -> Adjusted:
    """Fit the covariates with and without the score, on the ``usable`` people who have every covariate.

    All arrays have the shape (people,). The scores of usable people must not be NaN.
    """
    people = usable & ~np.isnan([covariate.values for covariate in covariates]).any(axis=0)
    result: Adjusted = {"cases": int((people & is_case).sum()), "controls": int((people & ~is_case).sum())}
    fitted = _without_separation(covariates, people, is_case)
    if not result["cases"] or not result["controls"] or not fitted.any():
        return result
    result["covariates"] = {covariate.name: covariate.use(people) for covariate in covariates}
    others = np.vstack([covariate.columns(fitted) for covariate in covariates])
    both = np.vstack([scores[fitted], others])
    base = fit_logistic(others, is_case[fitted])
    full = fit_logistic(both, is_case[fitted], clusters=None if clusters is None else clusters[fitted])
    if np.isnan(full.coefficients).any():
        return result
    placed = []
    for fit, columns in ((base, others), (full, both)):
        log_odds = np.where(is_case, np.inf, -np.inf)
        log_odds[fitted] = fit.coefficients[1:] @ columns
        placed.append(placements(log_odds[people], is_case[people], keep_order=True))
    without, with_score = placed
    return result | {
        "odds_ratio_per_sd": full.term(1, float(scores[people].std(ddof=1))),
        "auc_covariates": float(without[0].mean()),
        "auc_with_score": float(with_score[0].mean()),
        "auc_gain": compare_placements(
            with_score, without, is_case[people], None if clusters is None else clusters[people]
        ),
    }
