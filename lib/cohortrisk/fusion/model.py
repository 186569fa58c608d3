"""This module scores with a network that fuses clinical variables and SNPs.

The model holds its clinical network too, for people without genotypes.
"""

from typing import Any, ClassVar

import numpy as np

from cohortrisk.clinical import networks
from cohortrisk.clinical.features import snp_inputs
from cohortrisk.clinical.model import ClinicalNetwork
from cohortrisk.core.model_folder import ModelFolder
from cohortrisk.core.outcomes import lacks_too_much
from cohortrisk.evaluation.probability import probability
from cohortrisk.genotypes.models.panel import Panel


def has_enough_calls(copies: np.ndarray, weights: np.ndarray, min_coverage: float) -> np.ndarray:
    """Mark who has enough of the weight. ``copies`` is (people, variants), with NaN for a missing call."""
    return ~lacks_too_much(np.isnan(copies) @ (weights / weights.sum()), min_coverage)


class FusionNetwork(ClinicalNetwork):
    panel: Panel
    flag_notes: ClassVar[dict[str, str]] = ClinicalNetwork.flag_notes | {
        "clinical_only": "have no genotypes, or too few, and got the clinical network's result",
        "calls_filled": "had missing calls filled in with the training mean",
    }

    def __init__(self, folder: ModelFolder) -> None:
        super().__init__(folder)
        self.panel = Panel.from_settings(self.id, self.settings["panel"])

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"variants": len(self.panel)}

    def risks(self, values: np.ndarray, copies: np.ndarray | None, min_coverage: float) -> tuple[np.ndarray, dict]:
        copies = np.full((len(values), len(self.panel)), np.nan) if copies is None else copies
        fused, risks = has_enough_calls(copies, self.panel.weights, min_coverage), np.empty(len(values))
        risks[~fused] = super().risks(values[~fused], None, min_coverage)[0]
        inputs, snps = self.preparation.inputs(values[fused]), snp_inputs(copies[fused], self.weights["mean_copies"])
        log_odds = networks.log_odds(networks.under(self.weights, "fusion"), inputs, snps)
        risks[fused] = probability(self.weights["fusion_calibration"], log_odds)
        filled = fused & np.isnan(copies[:, self.panel.weights > 0]).any(axis=1)
        return risks, {"clinical_only": ~fused, "calls_filled": filled}
