"""This module scores single cells by Extra Trees, which are kept as plain arrays."""

import numpy as np
from scipy.sparse import csr_array

from cohortrisk.cells.models.classifier import CellModel
from cohortrisk.cells.models.forest import Forest, is_sound, total_votes
from cohortrisk.core.errors import InputError
from cohortrisk.core.model_folder import WEIGHTS, ModelFolder


class CellTrees(CellModel):
    measure = "MDI"

    def __init__(self, folder: ModelFolder) -> None:
        super().__init__(folder)
        self.forest = Forest(*(self.weights[f"tree_{name}"] for name in Forest._fields))
        if not is_sound(self.forest, len(self.genes)):
            raise InputError(f"{folder.path / WEIGHTS}: its trees are not whole. Train the model again.")

    def predict(self, matrix: csr_array, absent: np.ndarray) -> dict[str, np.ndarray]:
        return {"": total_votes(self.forest, matrix, absent) / len(self.forest.roots)}
