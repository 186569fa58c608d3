"""What the models that are sums over variants offer, and the outcomes that all models share."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from cohortrisk.errors import InputError
from cohortrisk.genetics.query import Query
from cohortrisk.genetics.variant_index import VariantIndex
from cohortrisk.models.match_log import MatchLog
from cohortrisk.schemas.options import MatchOptions

SCORED = "scored"
TOO_MUCH_MISSING = "too_much_missing"
NO_FREQUENCY = "no_frequency"
KEY_TAG_MISSING = "key_tag_missing"
PERSON_OUTCOMES = [SCORED, TOO_MUCH_MISSING, NO_FREQUENCY, KEY_TAG_MISSING]

LACKING_CHANNEL = 0
# Sums in another order differ in their last bits, which must not decide who gets a result.
SUM_TOLERANCE = 1e-9
DECIMALS = 12
MISSING_WEIGHT = "missing_weight"


def column_name(model: str, what: str) -> str:
    return f"{model}_{what}" if what else model


def lacks_too_much(share: Any, min_coverage: float) -> Any:
    """Whether a person or a cohort that lacks this share of a model's weight gets no result. Lacking all always is."""
    return (share > 1 - min_coverage + SUM_TOLERANCE) | (share > 1 - SUM_TOLERANCE)


def filled_share(missing_weight: Any, absent_weight: float) -> np.ndarray:
    """The share of the weight that a cohort has for which each person's calls were missing, and so were filled in."""
    return np.clip((np.nan_to_num(missing_weight) - absent_weight) / (1 - absent_weight), 0, 1)


class ModelRefusedError(InputError):
    """The model cannot be scored rightly on this cohort."""

    def __init__(self, message: str, log: MatchLog | None = None) -> None:
        super().__init__(message)
        self.log = log


class Summed(Protocol):
    """What the scorer adds up."""

    terms: np.ndarray
    channels: int


class BoundModel(Summed, Protocol):
    """A model with its variants found in one cohort."""

    log: MatchLog

    def finish(self, sums: np.ndarray) -> dict[str, Any]:
        """Output columns for a block of people, from sums of shape (channels, people). The score is under ``""``."""


class Model(Protocol):
    id: str
    query: Query

    @property
    def fingerprint(self) -> str: ...

    def describe(self) -> dict[str, Any]:
        """Facts for ``inspect`` and ``run.json``."""

    def bind(self, index: VariantIndex, options: MatchOptions) -> BoundModel:
        """Raises ``ModelRefusedError`` if the cohort has too little of the model."""


@dataclass(frozen=True)
class Verdict:
    """Who gets a result."""

    lacking: np.ndarray
    min_coverage: float
    # Rounding off the noise of summation keeps equal scores equal, so that they tie at a cut.
    decimals: int = DECIMALS

    def columns(self, results: dict[str, np.ndarray], key_tag_missing: np.ndarray | None = None) -> dict[str, Any]:
        """``results``, blanked for people who get none, then the share of weight that each lacks and the outcome."""
        outcome = np.zeros(len(self.lacking), np.int8)
        outcome[np.isnan(results[""])] = PERSON_OUTCOMES.index(NO_FREQUENCY)
        if key_tag_missing is not None:
            outcome[key_tag_missing] = PERSON_OUTCOMES.index(KEY_TAG_MISSING)
        outcome[lacks_too_much(self.lacking, self.min_coverage)] = PERSON_OUTCOMES.index(TOO_MUCH_MISSING)
        return {
            **{
                name: np.where(outcome == 0, np.round(values, self.decimals), np.nan)
                for name, values in results.items()
            },
            MISSING_WEIGHT: np.clip(self.lacking, 0, 1).round(DECIMALS),
            "outcome": pd.Categorical.from_codes(outcome, PERSON_OUTCOMES),
        }
