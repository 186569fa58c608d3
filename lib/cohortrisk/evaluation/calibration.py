"""This module corrects probabilities to a prevalence, and gives their calibration, risk bands and decision curves."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cohortrisk.evaluation.discrimination import count_above
from cohortrisk.evaluation.logistic import expit, fit_logistic, logit
from cohortrisk.evaluation.probability import at_prevalence
from cohortrisk.evaluation.rates import net_benefit
from cohortrisk.evaluation.results import Calibration, DecisionCurve

# "Enhancing Type 1 Diabetes Polygenic Risk Prediction Through Neural Networks and Entropy-Derived Insights" set these
# bands on probabilities from a sample of one case to three controls.
BAND_PREVALENCE = 0.25
BAND_EDGES = np.array([0.1, 0.35, 0.65, 0.9])
_CALIBRATION_BINS = 10
_SMALLEST_PROBABILITY = 1e-12


def log_odds_of(probability: np.ndarray) -> np.ndarray:
    return logit(np.clip(probability, _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY))


@dataclass(frozen=True)
class ScoreScale:
    """A ``ScoreScale`` says whether scores are probabilities, and at what ``prevalence`` if that is known."""

    is_probability: bool = False
    prevalence: float | None = None

    def linear(self, scores: np.ndarray) -> np.ndarray:
        """Give what a logistic regression takes: a raw score itself, or a probability's log-odds. NaN stays NaN."""
        if not self.is_probability:
            return scores
        # A probability of 0 or 1 has no log-odds, and any stand-in far beyond the others would decide the fit.
        inner = scores[(scores > 0) & (scores < 1)]
        return log_odds_of(np.clip(scores, inner.min(), inner.max()) if len(inner) > 1 else scores)


@dataclass(frozen=True)
class RiskScale:
    """A ``RiskScale`` reads scores as probabilities at ``prevalence``, as they are or through a fitted ``line``."""

    scores: ScoreScale
    prevalence: float
    line: tuple[float, float] | None = None

    def log_odds(self, scores: np.ndarray, prevalence: float) -> np.ndarray:
        """Give the log-odds of each score at another prevalence, by Bayes' rule."""
        own = log_odds_of(scores) if self.line is None else self.line[0] + self.line[1] * self.scores.linear(scores)
        return at_prevalence(own, self.prevalence, prevalence)

    def cuts(self, probabilities: np.ndarray, prevalence: float) -> np.ndarray:
        """Give the score at which each probability is reached. The slope must be positive."""
        if self.line is None and prevalence == self.prevalence:
            return probabilities
        own = at_prevalence(logit(probabilities), prevalence, self.prevalence)
        linear = own if self.line is None else (own - self.line[0]) / self.line[1]
        return expit(linear) if self.scores.is_probability else linear


def calibration(scale: RiskScale, scores: np.ndarray, is_case: np.ndarray) -> Calibration:
    """Measure calibration at the sample's prevalence, from arrays of shape (people,) that have no NaN.

    A scale that was fitted to these people has slope 1 and intercept 0, so those are left out for it.
    """
    log_odds = scale.log_odds(scores, float(is_case.mean()))
    predicted = expit(log_odds)
    # Bins hold equal shares of the predicted cases; with a rare disease, most deciles of people would have none.
    ordered, of_cases = np.sort(predicted), np.sort(predicted[is_case])
    mass = np.append(0, np.cumsum(ordered))
    edges = ordered[np.searchsorted(mass[1:], mass[-1] * np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS)]
    ends = np.unique(np.append(np.searchsorted(ordered, edges, "right"), len(ordered)))
    people, cases = np.diff(ends, prepend=0), np.diff(np.searchsorted(of_cases, ordered[ends - 1], "right"), prepend=0)
    result: Calibration = {
        "brier": float(np.mean((predicted - is_case) ** 2)),
        "curve": {"predicted": np.diff(mass[ends], prepend=0) / people, "people": people, "cases": cases},
    }
    if scale.line is None:
        intercept = float(fit_logistic(np.zeros((0, len(scores))), is_case, offset=log_odds).coefficients[0])
        result |= {
            "slope": float(fit_logistic(log_odds[None], is_case).coefficients[1]),
            "intercept": intercept,
            "intercept_uncorrected": intercept + float(logit(is_case.mean()) - logit(scale.prevalence)),
            "brier_uncorrected": float(np.mean((scores - is_case) ** 2)),
        }
    return result


def band_counts(scale: RiskScale, ordered: np.ndarray) -> np.ndarray:
    """Count the sorted scores in each of the five bands. A score on an edge is in the lower band."""
    return -np.diff([len(ordered), *count_above(ordered, scale.cuts(BAND_EDGES, BAND_PREVALENCE)), 0])


def rounded_risks(risks: Any) -> np.ndarray:
    """Round the odds of each risk to three digits, since a multiple of the sample's odds would reveal its counts."""
    odds = np.array([float(f"{risk / (1 - risk):.3g}") for risk in risks])
    return odds / (1 + odds)


def decision_curve(scale: RiskScale, cases: np.ndarray, controls: np.ndarray, prevalence: float) -> DecisionCurve:
    """Give the net benefit of sorted scores, at risks whose odds run from 0.1 to 100 times the prevalence's."""
    risks = expit(logit(prevalence) + np.log(10) * np.linspace(-1, 2, 31))
    risks = rounded_risks(risks[risks < max(0.9, risks[10])])
    tp, fp = (count_above(scores, scale.cuts(risks, prevalence)) for scores in (cases, controls))
    return {
        "risk_threshold": risks,
        "tp": tp,
        "fp": fp,
        "net_benefit": net_benefit(tp / len(cases), fp / len(controls), prevalence, risks),
        "net_benefit_of_flagging_all": net_benefit(1, 1, prevalence, risks),
    }
