"""This module scores with the SNP network. It does so in float64 with numpy, so scoring needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk.core.model import People, ScoreOptions
from cohortrisk.core.model_folder import ModelFolder
from cohortrisk.core.outcomes import KEY_TAG_MISSING, TOO_MUCH_MISSING, Verdict
from cohortrisk.evaluation.calibration import BAND_EDGES, BAND_PREVALENCE
from cohortrisk.evaluation.logistic import expit
from cohortrisk.genotypes.models.panel import Panel
from cohortrisk.genotypes.snp_net.missing_draws import Frequencies, hard_calls
from cohortrisk.genotypes.snp_net.panel_score import PanelScore
from cohortrisk.learning.folder_model import FolderModel

BANDS = ["very_low", "low", "average", "high", "very_high"]
LAYERS = 4
# A layer's outputs for this many rows stay in the processor's cache.
_ROWS_AT_ONCE, _PEOPLE_AT_ONCE = 512, 4096


def network_inputs(calls: np.ndarray, entropy: np.ndarray, entropy_sums: np.ndarray) -> np.ndarray:
    """Give calls of shape (people, variants), with none missing, and then the sums of their entropy terms.

    ``entropy`` is (variants, 3), and ``entropy_sums`` is (variants, features).
    """
    if not entropy_sums.size:
        return calls.astype(np.float64)
    return np.hstack([calls, entropy[np.arange(len(entropy)), calls] @ entropy_sums])


def run_layers(weights: Mapping[str, np.ndarray], inputs: np.ndarray) -> np.ndarray:
    outputs = np.empty(len(inputs))
    for start in range(0, len(inputs), _ROWS_AT_ONCE):
        values = inputs[start : start + _ROWS_AT_ONCE]
        for layer in range(LAYERS):
            values = values @ weights[f"weight_{layer}"]
            values += weights[f"bias_{layer}"]
            if layer < LAYERS - 1:
                np.maximum(values, 0, out=values)
        outputs[start : start + _ROWS_AT_ONCE] = values[:, 0]
    return outputs


@dataclass(frozen=True)
class Network:
    """A ``Network`` is the arrays of a model folder, as a function of hard calls."""

    weights: Mapping[str, np.ndarray]

    def raw_log_odds(self, calls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the log-odds for calls of shape (people, variants), and mark the ``MISSING`` calls that matter.

        The offset is its exact expectation over missing calls, and the layers average over draws.
        """
        weights = self.weights
        frequencies = Frequencies(weights["frequencies"], weights["tags"])
        log_odds, unseen = PanelScore(weights["offset_betas"], weights["offset_pairs"]).of(calls, frequencies)
        for start in range(0, len(calls), _PEOPLE_AT_ONCE):
            some = slice(start, start + _PEOPLE_AT_ONCE)
            rows, owners, shares = frequencies.completions(calls[some], weights["draws"])
            outputs = run_layers(weights, network_inputs(rows, weights["entropy"], weights["entropy_sums"]))
            log_odds[some] += np.bincount(owners, shares * outputs)
        return log_odds, unseen

    def calibrated(self, raw_log_odds: np.ndarray) -> np.ndarray:
        """Give the log-odds at the prevalence of the training set."""
        intercept, slope = self.weights["calibration"]
        return intercept + slope * raw_log_odds


class SnpNetwork(FolderModel):
    group = "genotypes"
    reasons: Mapping[str, str] = {
        TOO_MUCH_MISSING: "they lack too much of the model's weight (--min-coverage)",
        KEY_TAG_MISSING: "a tag of a major DQ haplotype is missing or absent",
    }
    panel: Panel

    def __init__(self, folder: ModelFolder) -> None:
        super().__init__(folder)
        self.panel, self.network = Panel.from_settings(self.id, self.settings["panel"]), Network(self.weights)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {
            "rows": len(self.panel),
            **self.settings["setting"],
            "training_prevalence": self.settings["training_prevalence"],
        }

    def columns(self, calls: np.ndarray, min_coverage: float, prevalence: float | None = None) -> dict[str, Any]:
        raw, unseen = self.network.raw_log_odds(calls)
        log_odds = self.network.calibrated(raw)
        results = {"": self.risk(log_odds, BAND_PREVALENCE), "raw_probability": expit(raw)}
        results |= {"risk": self.risk(log_odds, prevalence)} if prevalence else {}
        lacking = unseen @ (self.panel.weights / self.panel.weights.sum())
        columns = Verdict(lacking, min_coverage).columns(results, unseen[:, self.weights["key_tags"]].sum(axis=1) > 0)
        bands = np.where(np.isnan(columns[""]), -1, np.searchsorted(BAND_EDGES, columns[""]))
        return columns | {
            "band": pd.Categorical.from_codes(bands, BANDS),
            "filled": (calls < 0).sum(axis=1, dtype=np.int16),
        }

    def score(self, people: People, options: ScoreOptions) -> dict[str, Any]:
        return self.columns(hard_calls(np.asarray(people.copies)), options.min_coverage, options.prevalence)

    def notes(self, group: Any, scores: pd.DataFrame) -> list[str]:
        advice = "" if "risk" in scores else "; --prevalence adds a risk"
        return [f"its score is a probability at {BAND_PREVALENCE:.0%} prevalence, not a person's risk{advice}."]
