"""This module gives the standard normal distribution to 1e-7, since importing scipy takes a third of a second."""

from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np

DEVIATES = np.linspace(-6, 6, 8001)


@cache
def _shares() -> np.ndarray:
    return np.array(list(map(NormalDist().cdf, DEVIATES.tolist())))


def share_below(deviates: Any) -> np.ndarray:
    """Give the cumulative distribution at ``deviates`` of any shape. NaN stays NaN."""
    return np.interp(deviates, DEVIATES, _shares())


def deviate_at(shares: Any) -> np.ndarray:
    """Give the quantiles at ``shares`` of any shape, between -6 and 6. NaN stays NaN."""
    return np.interp(shares, _shares(), DEVIATES)
