"""This module says where people stand in a reference: their population, their centiles and their Z scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk.core.outcomes import DECIMALS
from cohortrisk.io.scores import POPULATION_COLUMN
from cohortrisk.reference.components import MISSING_COLUMN, RESIDUAL_COLUMN, Components
from cohortrisk.reference.populations import EVERYONE, NO_SIMILAR_GROUP, OUTCOMES, PLACED, TOO_FEW_VARIANTS, Ancestry
from cohortrisk.reference.summaries import Norms

OUTCOME_COLUMN = "reference_outcome"
CENTILE = "centile"


def in_stated_population(what: str, population: str) -> str:
    return f"{what}_in_{population}"


@dataclass(frozen=True)
class Standing:
    """A ``Standing`` has each person's population, as a number among ``names`` or -1, and their outcome's number.

    ``places`` has the used components, and ``adjustable`` says who lies where the regressions on them hold.
    """

    names: list[str]
    populations: np.ndarray
    outcomes: np.ndarray
    places: np.ndarray
    adjustable: np.ndarray

    @staticmethod
    def of(table: pd.DataFrame, components: Components | None, ancestry: Ancestry | None) -> "Standing":
        """Place the people of a table, which has the columns of a projection if the reference has components."""
        people = len(table)
        if components is None or ancestry is None:
            outcomes = np.full(people, OUTCOMES.index(TOO_FEW_VARIANTS))
            return Standing([EVERYONE], np.zeros(people, int), outcomes, np.zeros((people, 0)), np.zeros(people, bool))
        places = table[components.columns].to_numpy(np.float64)
        residuals, missing = (table[name].to_numpy() for name in (RESIDUAL_COLUMN, MISSING_COLUMN))
        # Projections were scaled up for shrinkage, which those who made the components do not have.
        places = np.where(components.made_by(places, missing)[:, None], places * components.shrinkage, places)
        places = places[:, : components.used]
        populations, outcomes = ancestry.place(places, residuals, missing, components.shrinkage[: components.used])
        adjustable = np.isin(outcomes, [OUTCOMES.index(PLACED), OUTCOMES.index(NO_SIMILAR_GROUP)])
        return Standing(list(ancestry.groups), populations, outcomes, places, adjustable)

    def person_columns(self) -> dict[str, Any]:
        return {
            POPULATION_COLUMN: pd.Categorical.from_codes(self.populations, self.names),
            OUTCOME_COLUMN: pd.Categorical.from_codes(self.outcomes, OUTCOMES),
        }

    def _refilled(self, norms: Norms, scores: np.ndarray, filled: np.ndarray, population: str) -> np.ndarray:
        """Move the share of each score that was filled at pooled frequencies to the mean of the person's ancestry.

        Whoever has no place among the components is taken to be of ``population``.
        """
        expected: Any = norms.groups[population].mean
        if norms.adjustment and self.places.shape[1]:
            expected = np.where(self.adjustable, norms.adjustment.expected(self.places), expected)
        return norms.scaled(scores) + filled * (expected - norms.groups[EVERYONE].mean)

    def model_columns(
        self, norms: Norms, scores: np.ndarray, filled: np.ndarray, stated: str | None
    ) -> dict[str, np.ndarray]:
        """Give one model's centiles and Z scores, which are NaN for anyone without a score or a place.

        ``filled`` is the share of each score that was filled in. Everyone is also compared with the ``stated``
        population.
        """
        values = self._refilled(norms, scores, filled, EVERYONE)
        columns = {what: np.full(len(values), np.nan) for what in (CENTILE, "z")}
        for number, name in enumerate(self.names):
            if distribution := norms.groups.get(name):
                members = self.populations == number
                columns[CENTILE][members] = distribution.centiles(values[members])
                columns["z"][members] = distribution.z(values[members])
        if norms.adjustment and norms.adjusted:
            places = np.where(self.adjustable[:, None], self.places, 0)
            adjustable = np.where(self.adjustable, values, np.nan)
            columns["z_adjusted_mean"] = norms.adjustment.in_mean(adjustable, places)
            columns["z_adjusted"] = norms.adjustment.in_mean_and_variance(adjustable, places)
            columns["centile_adjusted"] = norms.adjusted.centiles(columns["z_adjusted"])
        columns["centile_overall"] = norms.groups[EVERYONE].centiles(norms.scaled(scores))
        if stated:
            values = self._refilled(norms, scores, filled, stated)
            columns[in_stated_population(CENTILE, stated)] = norms.groups[stated].centiles(values)
            columns[in_stated_population("z", stated)] = norms.groups[stated].z(values)
        return {what: column.round(DECIMALS) for what, column in columns.items()}
