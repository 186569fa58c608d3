"""This module turns a model's log-odds into probabilities. Arrays may have any shape, and NaN stays NaN."""

import numpy as np

from cohortrisk.evaluation.logistic import expit, logit

_MOST_LOG_ODDS = 30


def probability(line: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Apply a calibration ``line``, which is an intercept and a slope. The result is never quite 0 or 1."""
    return expit(np.clip(line[0] + line[1] * log_odds, -_MOST_LOG_ODDS, _MOST_LOG_ODDS))


def at_prevalence(log_odds: np.ndarray, own: float, stated: float) -> np.ndarray:
    """Move log-odds from the model's ``own`` share of cases to the ``stated`` one, by Bayes' rule."""
    return log_odds + (logit(stated) - logit(own))
