"""This module compares methods over repeated splits, by the paired t-test of Nadeau and Bengio (2003)."""

from typing import TypedDict

import numpy as np
from scipy import special

from cohortrisk.evaluation.rates import ratio

MEASURES = ("auc", "tp", "fp", "cases", "controls")
TESTED_METRICS = ("auc", "balanced_accuracy", "f1", "f2")


class SplitSummary(TypedDict):
    """A ``SplitSummary`` holds a mean over splits, its 95% interval, and the p values of its being 0."""

    mean: float
    sd: float
    low: float
    high: float
    p_paired: float
    p_corrected: float


class PairedTest(SplitSummary):
    method: str
    against: str
    metric: str


def metrics_of(measures: np.ndarray) -> dict[str, np.ndarray]:
    """Compute each metric from an array whose last axis is ``MEASURES``. The other axes are kept."""
    auc, tp, fp, cases, controls = np.moveaxis(np.asarray(measures, float), -1, 0)
    sensitivity, specificity = ratio(tp, cases), ratio(controls - fp, controls)
    return {
        "auc": auc,
        "balanced_accuracy": (sensitivity + specificity) / 2,
        "f1": ratio(2 * tp, cases + tp + fp),
        "f2": ratio(5 * tp, 4 * cases + tp + fp),
        "sensitivity": sensitivity,
        "specificity": specificity,
        "accuracy": ratio(tp + controls - fp, cases + controls),
    }


def _p_value(mean: float, error: float, freedom: int) -> float:
    return float(2 * special.stdtr(freedom, -abs(mean) / error)) if error else float(mean == 0)


def over_splits(values: np.ndarray, tested_share: float) -> SplitSummary:
    """Give the mean of one value for each split, with its 95% interval and tests of its being 0.

    Splits reuse the same people, so more of them cannot make the error vanish, as ``p_paired`` supposes. The interval
    and ``p_corrected`` add the ratio of those tested to the rest to its 1 / splits.
    """
    splits, mean = len(values), float(values.mean())
    if splits < 2:
        return SplitSummary(mean=mean, sd=np.nan, low=np.nan, high=np.nan, p_paired=np.nan, p_corrected=np.nan)
    sd = float(values.std(ddof=1))
    error = sd * np.sqrt(1 / splits + tested_share / (1 - tested_share))
    margin = special.stdtrit(splits - 1, 0.975) * error
    return {
        "mean": mean,
        "sd": sd,
        "low": mean - margin,
        "high": mean + margin,
        "p_paired": _p_value(mean, sd / np.sqrt(splits), splits - 1),
        "p_corrected": _p_value(mean, error, splits - 1),
    }


def paired_tests(methods: list[str], measures: np.ndarray, tested_share: float) -> list[PairedTest]:
    """Test each method against each later one. ``measures`` is (splits, methods, measures)."""
    metrics = metrics_of(measures)
    return [
        {
            "method": method,
            "against": methods[other],
            "metric": name,
            **over_splits(metrics[name][:, number] - metrics[name][:, other], tested_share),
        }
        for number, method in enumerate(methods)
        for other in range(number + 1, len(methods))
        for name in TESTED_METRICS
    ]
