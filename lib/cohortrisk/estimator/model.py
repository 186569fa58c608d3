"""This module scores blocks of people with a saved estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from cohortrisk.core.errors import InputError, listed
from cohortrisk.core.model import Columns, People, ScoreOptions
from cohortrisk.core.model_folder import ModelFolder
from cohortrisk.core.outcomes import (
    DECIMALS,
    MISSING_WEIGHT,
    NO_FREQUENCY,
    SCORED,
    SUM_TOLERANCE,
    TOO_MUCH_MISSING,
    ModelRefusedError,
    lacks_too_much,
)
from cohortrisk.estimator.predictor import LibraryName, Predict, first_line, library
from cohortrisk.learning.folder_model import FolderModel

NO_FILL_VALUE, NOT_FINITE = "no_fill_value", "not_finite"
_OUTCOMES = [SCORED, TOO_MUCH_MISSING, NO_FREQUENCY, NO_FILL_VALUE, NOT_FINITE]


class Settings(TypedDict):
    """``Settings`` are what an estimator's ``model.json`` holds. ``takes_missing`` numbers the inputs from 0."""

    library: LibraryName
    variables: list[str]
    fill_values: list[float | None]
    takes_missing: Sequence[int]
    is_probability: bool


class SavedEstimator(FolderModel):
    """A ``SavedEstimator`` is the model in a folder that ``Estimator.save`` wrote."""

    reasons: Mapping[str, str] = {
        TOO_MUCH_MISSING: "they lack too many of the estimator's variants or variables (--min-coverage)",
        NO_FREQUENCY: "they lack a call that has no frequency; pass --reference, or give the variants a column "
        "allelefrequency_effect",
        NO_FILL_VALUE: "they lack a clinical value that the estimator needs; give it fill_values",
        NOT_FINITE: "the estimator's prediction for them is not a finite number",
    }

    def __init__(self, folder: ModelFolder) -> None:
        super().__init__(folder)
        self._variables: list[str] = self.settings["variables"]
        self.group = "clinical" if self._variables else "genotypes"
        self._variants = len(self.panel or ())
        self._fill_values = np.array(self.settings["fill_values"], np.float64)
        self._is_needed = np.ones(self._variants + len(self._variables), bool)
        self._is_needed[self.settings["takes_missing"]] = False
        if self.panel:
            # How much each input matters to an estimator is not known, so they count equally.
            weights = np.ones(self._variants)
            self.panel = replace(self.panel, weights=weights, fills_from_cohort=bool(self._is_needed[0]))

    def describe(self) -> dict[str, Any]:
        inputs = {"rows": len(self._is_needed), "variants": self._variants, "variables": self._variables}
        return super().describe() | inputs | {"is_probability": self.settings["is_probability"]}

    def check(self, group: Any, options: ScoreOptions) -> pd.DataFrame:
        used = np.array([group.has_values(name) for name in self._variables])
        unfilled = self._is_needed[self._variants :] & np.isnan(self._fill_values)
        if lacks_too_much(1 - used.mean(), options.min_coverage) or unfilled[~used].any():
            raise ModelRefusedError(
                f"{self.id}: {group.store} has no numbers for {listed(np.array(self._variables)[~used], 8)}. Import "
                f"those columns. Only variables with fill values may be absent, and {options.min_coverage:.0%} of the "
                "variables are needed (--min-coverage)."
            )
        outcome = np.where(used, "matched", "absent")
        return pd.DataFrame({"input": self._variables, "weight_share": 1 / len(used), "outcome": outcome, "used": used})

    @cached_property
    def _predictor(self) -> Predict:
        """Load the estimator when it is first used, so that only the workers import its library."""
        return library(self.settings["library"]).load(self.folder)

    def _predict(self, inputs: np.ndarray) -> np.ndarray:
        predict = self._predictor
        try:
            with np.errstate(all="ignore"):
                scores, alone = (np.asarray(predict(some), np.float64).ravel() for some in (inputs, inputs[-1:]))
        except (ValueError, RuntimeError, IndexError) as error:
            raise InputError(
                f"{self.id}: the estimator fails on this cohort ({first_line(error)}). "
                "It must take any copies from 0 to 2, fractions included, and the store's clinical values."
            ) from None
        if len(scores) != len(inputs):
            raise InputError(f"{self.id}: predicts several numbers for each person. Fit it to one outcome.")
        if not np.allclose(alone, scores[-1], SUM_TOLERANCE, SUM_TOLERANCE, equal_nan=True):
            raise InputError(
                f"{self.id}: gives a person another score alone than among others. A score may depend neither on "
                "chance nor on who else is scored, so take that step out of the estimator."
            )
        return scores

    def _inputs(self, people: People) -> np.ndarray:
        copies = np.full((len(people.rows), self._variants), np.nan) if people.copies is None else people.copies
        return np.hstack([copies, people.group.matrix(self._variables, people.rows)]) if self._variables else copies

    def score(self, people: People, options: ScoreOptions) -> Columns:
        inputs = self._inputs(people)
        frequencies = np.full(self._variants, np.nan) if people.frequencies is None else people.frequencies
        missing, fills = np.isnan(inputs), np.append(2 * frequencies, self._fill_values)
        # Many variants must not make up for the lack of a few variables, so each kind is judged by itself.
        lacking = np.max([kind.mean(axis=1) for kind in np.hsplit(missing, [self._variants]) if kind.size], axis=0)
        is_needed = self._is_needed & np.isnan(fills)
        unfilled = [kind.any(axis=1) for kind in np.hsplit(missing & is_needed, [self._variants])]
        outcome = np.select([lacks_too_much(lacking, options.min_coverage), *unfilled], [1, 2, 3], 0)
        scores, can_score = np.full(len(inputs), np.nan), outcome == 0
        if can_score.any():
            filled = np.where(missing, fills, inputs)
            scores[can_score] = self._predict(filled if can_score.all() else filled[can_score])
        outcome[can_score & ~np.isfinite(scores)] = _OUTCOMES.index(NOT_FINITE)
        return {
            "": np.where(outcome == 0, scores.round(DECIMALS), np.nan),
            MISSING_WEIGHT: lacking.round(DECIMALS),
            "outcome": pd.Categorical.from_codes(outcome, _OUTCOMES),
        }

    def notes(self, group: Any, scores: pd.DataFrame) -> list[str]:
        notes = [f"its score is t{self.folder.card.output[1:]}"]
        if count := ((scores["outcome"] == SCORED) & (scores[MISSING_WEIGHT] > 0)).sum():
            notes.append(f"{count:,} of those scored lack some inputs, which were filled in or left to the estimator.")
        return notes
