"""This module assumes a score's accuracy where no labels can measure it, and gives the risks that follow."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cohortrisk.evaluation.logistic import expit, logit
from cohortrisk.evaluation.normal import DEVIATES, deviate_at, share_below

# The false positive rates, as normal deviates, at which a ROC curve is recorded.
ROC_DEVIATES = np.linspace(-4, 2, 25)
# Gauss-Hermite quadrature, for a mean over a normal distribution.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
# These are the names that 1000 Genomes, gnomAD and biobanks use.
_EUROPEAN = {"eur", "europe", "european", "europeans", "white", "caucasian", "nfe", "fin", "ceu", "gbr", "ibs", "tsi"}


def separation_of(auc: float) -> float:
    """Give the distance in SDs between two normal distributions that have one variance and this AUC."""
    return 2**0.5 * float(deviate_at(auc))


@dataclass(frozen=True)
class AssumedAccuracy:
    """An ``AssumedAccuracy`` is an AUC, with the ``sensitivities`` at ``ROC_DEVIATES`` if the model gives them.

    Without those, some rising function of the score is taken to be normal, with one variance, in cases and in others.
    """

    auc: float
    sensitivities: list[float] | None = None

    def with_calls_filled(self, filled: float) -> "AssumedAccuracy":
        """Give the lower accuracy that is left when this share of the score's variance is filled in."""
        kept = (1 - filled) ** 0.5
        auc = round(float(share_below(kept * deviate_at(self.auc))), 3)
        if self.sensitivities is None:
            return AssumedAccuracy(auc)
        gaps = deviate_at(self.sensitivities) - ROC_DEVIATES
        return AssumedAccuracy(auc, share_below(ROC_DEVIATES + kept * gaps).round(9).tolist())

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Give false positive rates and sensitivities on a fine grid, from 0 to 1."""
        gap: Any = separation_of(self.auc)
        if self.sensitivities:
            gap = np.interp(DEVIATES, ROC_DEVIATES, deviate_at(self.sensitivities) - ROC_DEVIATES)
        false_rates, sensitivities = (np.r_[0, share_below(deviates), 1] for deviates in (DEVIATES, DEVIATES + gap))
        return false_rates, sensitivities

    def sensitivity(self, flag_rate: Any, risk: float) -> np.ndarray:
        """Give the share of cases found by flagging each share in ``flag_rate`` of people who have this risk."""
        false_rates, sensitivities = self._curve
        return np.interp(flag_rate, risk * sensitivities + (1 - risk) * false_rates, sensitivities)


@dataclass(frozen=True)
class LikelihoodRatios:
    """These are the logarithms of a score's likelihood ratio at rising ``centiles`` of a population with its cases.

    That population has this ``prevalence``, and the score's variants give the log-odds this ``variance`` in it.
    """

    centiles: np.ndarray
    log_ratios: np.ndarray
    prevalence: float
    variance: float

    @staticmethod
    def binormal(auc: float, prevalence: float) -> "LikelihoodRatios":
        """Give the ratios at this ``prevalence``, for a score that is normal in cases and in others once rescaled."""
        separation = separation_of(auc)
        grid = DEVIATES + np.linspace(0, separation, len(DEVIATES))
        below = prevalence * share_below(grid - separation) + (1 - prevalence) * share_below(grid)
        return LikelihoodRatios(100 * below, separation * (grid - separation / 2), prevalence, separation**2)

    def risks(self, centiles: np.ndarray, prevalence: float, filled: Any = 0) -> np.ndarray:
        """Turn ``centiles`` of shape (people,) into risks at this ``prevalence`` by Bayes' rule. NaN stays NaN.

        A share of each score was ``filled`` in at its mean. The risk of a mean score is not the mean risk, so it is
        averaged over what the missing calls could have been.
        """
        log_odds = logit(self.prevalence) + np.interp(centiles, self.centiles, self.log_ratios)
        spread = np.sqrt(self.variance * filled)
        in_population = (
            sum(weight * expit(log_odds + spread * node) for node, weight in zip(_NODES, _WEIGHTS, strict=True))
            / _WEIGHTS.sum()
        )
        return expit(logit(prevalence) + logit(in_population) - logit(self.prevalence))


def is_european(population: str) -> bool:
    """Say whether a population's name is European, as "EUR" and "White British" are, and "non-European" is not."""
    words = re.findall("[a-z]+", re.sub("non.(finnish|hispanic)", "", population.lower()))
    return not _EUROPEAN.isdisjoint(words) and {"non", "not", "mixed", "and"}.isdisjoint(words)
