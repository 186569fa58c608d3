"""This module gives the metrics of a confusion matrix."""

from typing import Any

import numpy as np

from cohortrisk.evaluation.rates import ratio


def classification_metrics(tp: Any, fp: Any, fn: Any, tn: Any) -> dict[str, np.ndarray]:
    """Give accuracy, precision, recall and F1 from counts of any one shape. A metric is NaN if nothing is counted."""
    values = ratio([tp + tn, tp, tp, 2 * tp], [tp + fp + fn + tn, tp + fp, tp + fn, 2 * tp + fp + fn])
    return dict(zip(("accuracy", "precision", "recall", "f1"), values, strict=True))
