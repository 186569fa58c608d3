"""Models that are not sums over variants, and so score a block of people at a time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd

from cohortrisk.core.model_folder import ModelFolder
from cohortrisk.evaluation.logistic import expit
from cohortrisk.evaluation.probability import at_prevalence
from cohortrisk.io.store.groups import StoreGroup


@dataclass(frozen=True)
class People:
    """Consecutive ``rows`` of a group; or, without one, of the people with genotypes.

    ``copies`` of the panel's effect alleles are (people, variants): NaN where a call is missing, where the cohort
    lacks the variant, and throughout for someone with no genotypes.
    """

    group: Any
    rows: range
    copies: np.ndarray | None = None


class ScoreOptions(Protocol):
    """These are the options of ``score`` that every model may need."""

    @property
    def min_coverage(self) -> float: ...

    @property
    def prevalence(self) -> float | None: ...


class BlockModel(ABC):
    """``group`` says whose people it scores. One with a ``panel`` is also given their genotypes at those variants."""

    group: ClassVar[str]
    # Why someone has no result, for each outcome but "scored".
    reasons: ClassVar[dict[str, str]] = {}
    panel: Any = None

    def __init__(self, folder: ModelFolder) -> None:
        self.folder, self.id, self.fingerprint = folder, folder.path.name, folder.fingerprint
        self.settings, self.weights = folder.card.settings, folder.weights

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(ModelFolder.load(path))

    def describe(self) -> dict[str, Any]:
        """Facts for ``inspect`` and ``run.json``, with ``rows``: the number of its inputs."""
        return self.folder.describe()

    def check(self, group: StoreGroup, options: ScoreOptions) -> pd.DataFrame:
        """A row for each input from the group: ``input``, ``weight_share``, ``outcome`` and whether it is ``used``.

        Raises ``ModelRefusedError`` if the group cannot be scored rightly. Not called for the genotypes.
        """
        raise NotImplementedError

    @abstractmethod
    def score(self, people: People, options: ScoreOptions) -> dict[str, Any]:
        """Output columns. The score, as float64, is under ``""``, and ``outcome`` is categorical.

        Every block must give the same columns, and the same categories.
        """

    def risk(self, log_odds: np.ndarray, prevalence: float) -> np.ndarray:
        """From calibrated log-odds at the prevalence of the people that it was trained on, by Bayes' rule."""
        return expit(at_prevalence(log_odds, self.settings["training_prevalence"], prevalence))

    def notes(self, scores: pd.DataFrame) -> list[str]:
        """What a user should hear about these results, whose columns are named as ``score`` gives them."""
        return []

    def further_tables(self, group: StoreGroup, scores: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Tables to write beside the scores, as ``<id>_<name>``. The index of ``scores`` is the group's rows."""
        return {}
