"""This module has the base of every model that is kept as a model folder."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from cohortrisk.core.model import Model
from cohortrisk.core.model_folder import VARIANTS, ModelFolder
from cohortrisk.core.model_loading import load_model
from cohortrisk.core.outcomes import NO_FREQUENCY, TOO_MUCH_MISSING
from cohortrisk.evaluation.logistic import expit
from cohortrisk.evaluation.probability import at_prevalence


def read_panel(scoring_file: Path) -> Any:
    """Give the variants of a scoring file as a ``Panel``."""
    score: Any = load_model(str(scoring_file))
    return score.as_panel()[0]


class FolderModel(Model):
    """A ``FolderModel`` has the ``settings`` and ``weights`` of its folder. A new kind needs only to add ``score``.

    A model with a ``panel`` is given the genotypes of those variants. If the folder has a scoring file
    ``variants.tsv`` among its attachments, that is the panel, and its weights say how much each variant matters.
    """

    panel: Any = None
    reasons: Mapping[str, str] = {
        TOO_MUCH_MISSING: "they lack too much of the model's weight (--min-coverage)",
        NO_FREQUENCY: "the model gives them no finite score, as for a missing call that it has no frequency for",
    }

    def __init__(self, folder: ModelFolder) -> None:
        self.folder, self.id, self.fingerprint = folder, folder.path.name, folder.fingerprint
        self.source = str(folder.path)
        self.settings, self.weights = folder.card.settings, folder.weights
        if VARIANTS in folder.attachments:
            self.panel = replace(read_panel(folder.path / VARIANTS), id=self.id)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(ModelFolder.load(path))

    @property
    def variant_request(self) -> Any:
        return self.panel

    def describe(self) -> dict[str, Any]:
        return self.folder.describe() | ({"rows": len(self.panel)} if VARIANTS in self.folder.attachments else {})

    def risk(self, log_odds: np.ndarray, prevalence: float) -> np.ndarray:
        """Turn calibrated log-odds at the prevalence of its training set into risks at another, by Bayes' rule."""
        return expit(at_prevalence(log_odds, self.settings["training_prevalence"], prevalence))
