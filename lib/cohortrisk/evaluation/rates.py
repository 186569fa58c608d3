"""This module gives rates from counts above a cut. Arrays broadcast, and a rate whose denominator is zero is NaN."""

from typing import Any

import numpy as np

from cohortrisk.evaluation.discrimination import Z_95
from cohortrisk.evaluation.results import ThresholdMetrics


def ratio(numerator: Any, denominator: Any) -> np.ndarray:
    numerator, denominator = np.broadcast_arrays(np.asarray(numerator, float), np.asarray(denominator, float))
    return np.divide(numerator, denominator, out=np.full(numerator.shape, np.nan), where=denominator != 0)


def wilson_interval(share: np.ndarray, people: Any) -> tuple[np.ndarray, np.ndarray]:
    spread = ratio(Z_95**2, people)
    margin = np.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = ((share + spread / 2 + sign * margin) / (1 + spread) for sign in (-1, 1))
    return np.clip(low, 0, 1), np.clip(high, 0, 1)


def design_effect(flagged: np.ndarray, clusters: np.ndarray) -> float:
    """Give the factor, at least 1, by which clustering multiplies the variance of the share of people flagged."""
    share, count = flagged.mean(), np.count_nonzero(np.bincount(clusters))
    if count < 2 or share in (0, 1):
        return len(flagged) / count
    sums = np.bincount(clusters, flagged - share)
    return max(float(sums @ sums * count / (count - 1) / ((len(flagged) - 1) * share * (1 - share))), 1)


def threshold_metrics(
    tp: np.ndarray,
    fp: np.ndarray,
    cases: Any,
    controls: Any,
    prevalence: float | None,
    effects: tuple[Any, Any] = (1, 1),
) -> ThresholdMetrics:
    """Give the metrics at each cut, in the shape of ``tp`` and ``fp``. ``effects`` are the classes' design effects.

    PPV, NPV and the F scores are at ``prevalence``, or at the sample's if that is None.
    """
    share = cases / (cases + controls) if prevalence is None else prevalence
    sensitivity, specificity = ratio(tp, cases), ratio(controls - fp, controls)
    found, false_alarms = share * sensitivity, (1 - share) * (1 - specificity)
    sensitivity_low, sensitivity_high = wilson_interval(sensitivity, cases / np.asarray(effects[0]))
    specificity_low, specificity_high = wilson_interval(specificity, controls / np.asarray(effects[1]))
    return {
        "sensitivity": sensitivity,
        "sensitivity_low": sensitivity_low,
        "sensitivity_high": sensitivity_high,
        "specificity": specificity,
        "specificity_low": specificity_low,
        "specificity_high": specificity_high,
        "ppv": ratio(found, found + false_alarms),
        "npv": ratio((1 - share) * specificity, (1 - share) * specificity + share * (1 - sensitivity)),
        "likelihood_ratio_positive": ratio(sensitivity, 1 - specificity),
        "likelihood_ratio_negative": ratio(1 - sensitivity, specificity),
        "balanced_accuracy": (sensitivity + specificity) / 2,
        "f1": ratio(2 * found, share + found + false_alarms),
        "f2": ratio(5 * found, 4 * share + found + false_alarms),
    }


def net_benefit(sensitivity: Any, false_rate: Any, prevalence: Any, risk_threshold: np.ndarray) -> np.ndarray:
    """Give the cases found per person, less false positives times the threshold's odds (Vickers and Elkin 2006)."""
    return prevalence * sensitivity - (1 - prevalence) * false_rate * risk_threshold / (1 - risk_threshold)
