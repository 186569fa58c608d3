"""Methods compared over repeated splits: the paper's paired t-test, and Nadeau and Bengio's (2003) correction of it."""

from typing import Any

import numpy as np
from scipy import special

from cohortrisk.evaluation.rates import ratio

MEASURES = ("auc", "tp", "fp", "cases", "controls")
TESTED_METRICS = ("auc", "balanced_accuracy", "f1", "f2")


def metrics_of(measures: np.ndarray) -> dict[str, np.ndarray]:
    """From an array whose last axis is ``MEASURES``."""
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


def over_splits(values: np.ndarray, tested_share: float) -> dict[str, Any]:
    """The mean with its 95% interval, and tests of its being 0.

    Splits reuse the same people, so more of them cannot make the error vanish, as ``p_paired`` supposes. The interval
    and ``p_corrected`` add the ratio of those tested to the rest to its 1 / splits.
    """
    splits, mean = len(values), float(values.mean())
    if splits < 2:
        return {"mean": mean} | dict.fromkeys(("sd", "low", "high", "p_paired", "p_corrected"), np.nan)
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


def paired_tests(methods: list[str], measures: np.ndarray, tested_share: float) -> list[dict[str, Any]]:
    """Each method less each later one, for ``measures`` of shape (splits, methods, measures)."""
    metrics = metrics_of(measures)
    return [
        {"method": method, "against": methods[other], "metric": name}
        | over_splits(metrics[name][:, number] - metrics[name][:, other], tested_share)
        for number, method in enumerate(methods)
        for other in range(number + 1, len(methods))
        for name in TESTED_METRICS
    ]
