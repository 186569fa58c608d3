"""This module fits what a built reference knows of its people: their populations, and each model's scores."""

import base64
from dataclasses import dataclass, field

import numpy as np

from cohortrisk.evaluation.calibration import log_odds_of
from cohortrisk.reference.distributions import PEOPLE_IN_A_KNOT, SMALLEST_GROUP, Adjustment, Distribution
from cohortrisk.reference.populations import EVERYONE, Ancestry, Cloud

# Two pairs of components are drawn in reports, used or not.
DRAWN_COMPONENTS = 4


def as_bits(mask: np.ndarray) -> str:
    return base64.b64encode(np.packbits(mask).tobytes()).decode()


def from_bits(text: str, count: int) -> np.ndarray:
    return np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8), count=count).astype(bool)


@dataclass(frozen=True)
class ScoredOn:
    """``ScoredOn`` names a model, and marks as bits the rows of it and of its query that the reference used."""

    fingerprint: str
    variant_set: str
    rows_used: int
    rows: str = ""
    query_rows: str = ""


@dataclass(frozen=True)
class Norms:
    """``Norms`` describe one model's scores. With ``log_odds`` they are probabilities, compared on that scale."""

    scored_on: ScoredOn
    log_odds: bool
    groups: dict[str, Distribution]
    adjustment: Adjustment | None = None
    adjusted: Distribution | None = None

    def scaled(self, scores: np.ndarray) -> np.ndarray:
        return log_odds_of(scores) if self.log_odds else scores


@dataclass(frozen=True)
class Summaries:
    models: dict[str, Norms] = field(default_factory=dict)
    ancestry: Ancestry | None = None


def large_populations(codes: np.ndarray, names: list[str], known: np.ndarray) -> dict[str, np.ndarray]:
    """Mark the ``known`` people of each population that is large enough to describe, and of the whole.

    The whole is under ``EVERYONE``. The whole less its populations would describe whoever is left over, so a handful of
    those are left out of it.
    """
    members = {name: known & (codes == number) for number, name in enumerate(names)}
    members = {name: people for name, people in members.items() if people.sum() >= SMALLEST_GROUP}
    described = np.logical_or.reduce([np.zeros(len(known), bool), *members.values()])
    return members | {EVERYONE: known if (known & ~described).sum() >= PEOPLE_IN_A_KNOT else described}


def fit_ancestry(places: np.ndarray, residuals: np.ndarray, members: dict[str, np.ndarray], used: int) -> Ancestry:
    places = places[:, : max(used, DRAWN_COMPONENTS)]
    clouds = {name: Cloud.fit(places[people], residuals[people], used) for name, people in members.items()}
    everyone = clouds.pop(EVERYONE)
    return Ancestry(everyone, clouds if clouds and used else {EVERYONE: everyone})


def filled_by_ancestry(
    scores: np.ndarray, filled: np.ndarray, members: dict[str, np.ndarray], places: np.ndarray | None
) -> np.ndarray:
    """Move the ``filled`` share of each of a reference's own scores from the pooled mean to its ancestry's mean."""
    everyone, gaps = members[EVERYONE], np.zeros(len(scores))
    if not filled[everyone].any():
        return scores
    centred = scores - scores[everyone].mean()
    for name in members.keys() - {EVERYONE}:
        gaps[members[name]] = centred[members[name]].mean() / (1 - filled[members[name]].mean())
    if places is not None and places.shape[1]:
        people = everyone & ~np.isnan(places).any(axis=1)
        design = np.column_stack([np.ones(people.sum()), places[people]])
        # A person shows only the share of their ancestry's gap that was called.
        gaps[people] = design @ np.linalg.lstsq(design * (1 - filled[people, None]), centred[people])[0]
    return scores + filled * gaps


def fit_norms(
    scored_on: ScoredOn, scores: np.ndarray, members: dict[str, np.ndarray], places: np.ndarray | None, log_odds: bool
) -> Norms:
    """Fit the distributions of a model's scores. A population whose scores are all equal is left out.

    ``places`` has the shape (people, used components), and is NaN for anyone who was not projected.
    """
    values = log_odds_of(scores) if log_odds else scores
    each = {name: Distribution.fit(values[people]) for name, people in members.items() if np.ptp(values[people])}
    if places is None or (people := members[EVERYONE] & ~np.isnan(places).any(axis=1)).sum() < SMALLEST_GROUP:
        return Norms(scored_on, log_odds, each)
    adjustment = Adjustment.fit(values[people], places[people])
    adjusted = Distribution.fit(adjustment.in_mean_and_variance(values[people], places[people]))
    return Norms(scored_on, log_odds, each, adjustment, adjusted)
