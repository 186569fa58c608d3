"""What a confusion matrix says."""

from typing import Any

import numpy as np

from cohortrisk.evaluation.rates import ratio


def classification_metrics(tp: Any, fp: Any, fn: Any, tn: Any) -> dict[str, np.ndarray]:
    """Accuracy, precision, recall and F1, of counts or of arrays of them; NaN where nothing is counted."""
    values = ratio([tp + tn, tp, tp, 2 * tp], [tp + fp + fn + tn, tp + fp, tp + fn, 2 * tp + fp + fn])
    return dict(zip(("accuracy", "precision", "recall", "f1"), values, strict=True))
