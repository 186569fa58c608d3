"""This module scores single cells by PLS-DA, which is a logistic regression on a few components."""

import numpy as np
from scipy.sparse import csr_array

from cohortrisk.cells.models.classifier import CellModel
from cohortrisk.evaluation.logistic import expit


class CellPls(CellModel):
    measure = "VIP"

    def predict(self, matrix: csr_array, absent: np.ndarray) -> dict[str, np.ndarray]:
        """Give the probabilities and the components. An absent gene is taken to be at its mean in training."""
        rotations, line = self.weights["rotations"] * ~absent[:, None], self.weights["line"]
        components = matrix @ rotations - self.weights["means"] @ rotations
        named = {f"component_{number}": values for number, values in enumerate(components.T, 1)}
        return {"": expit(line[0] + components @ line[1:]), **named}
