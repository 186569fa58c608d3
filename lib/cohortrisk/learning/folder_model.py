"""The base of every model that is kept as a model folder."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from cohortrisk.core.model import Model
from cohortrisk.core.model_folder import ModelFolder
from cohortrisk.evaluation.logistic import expit
from cohortrisk.evaluation.probability import at_prevalence


class FolderModel(Model):
    """A model with the ``settings`` and ``weights`` of its folder. One that sets ``panel`` is given genotypes."""

    panel: Any = None

    def __init__(self, folder: ModelFolder) -> None:
        self.folder, self.id, self.fingerprint = folder, folder.path.name, folder.fingerprint
        self.source = str(folder.path)
        self.settings, self.weights = folder.card.settings, folder.weights

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(ModelFolder.load(path))

    @property
    def variant_request(self) -> Any:
        return self.panel

    def describe(self) -> dict[str, Any]:
        return self.folder.describe()

    def risk(self, log_odds: np.ndarray, prevalence: float) -> np.ndarray:
        """Turn calibrated log-odds at the prevalence of its training set into risks at another, by Bayes' rule."""
        return expit(at_prevalence(log_odds, self.settings["training_prevalence"], prevalence))
