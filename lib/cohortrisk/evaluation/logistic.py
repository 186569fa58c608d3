"""This module fits a logistic regression to a few columns and millions of people, with clustered errors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cohortrisk.evaluation.discrimination import Z_95, two_sided_p
from cohortrisk.evaluation.results import Term

_MOST_STEPS = 50
_TOLERANCE = 1e-8
_PEOPLE_AT_ONCE = 1 << 15


def logit(probability: Any) -> Any:
    return np.log(probability) - np.log1p(-probability)


def expit(log_odds: Any) -> Any:
    return 1 / (1 + np.exp(-np.clip(log_odds, -700, 700)))


@dataclass(frozen=True)
class LogisticFit:
    """The intercept comes first. All is NaN if the columns separate the classes or repeat each other."""

    coefficients: np.ndarray
    errors: np.ndarray

    def term(self, column: int, scale: float = 1) -> Term:
        """Give the coefficient for ``scale`` units of a column, as a log-odds and as an odds ratio."""
        value, error = float(self.coefficients[column] * scale), float(self.errors[column] * scale)
        ratio, low, high = np.exp(np.minimum([value, value - Z_95 * error, value + Z_95 * error], 700)).tolist()
        z = value / error if error else np.nan
        return Term(coefficient=value, se=error, z=z, p=two_sided_p(z), odds_ratio=ratio, low=low, high=high)


def fit_logistic(
    columns: np.ndarray, outcome: np.ndarray, *, offset: np.ndarray | None = None, clusters: np.ndarray | None = None
) -> LogisticFit:
    """Fit ``columns`` of shape (columns, people) by Newton's method. Other arrays are (people,). None may have NaN."""
    width, people = len(columns) + 1, len(outcome)
    failed = LogisticFit(np.full(width, np.nan), np.full(width, np.nan))
    if outcome.all() or not outcome.any() or not (spread := columns.std(axis=1)).all():
        return failed
    centre = columns.mean(axis=1)
    design = np.vstack([np.ones(people), (columns - centre[:, None]) / spread[:, None]])
    offset = np.broadcast_to(0.0, people) if offset is None else offset

    def derivatives(coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        likelihood, gradient, information = 0.0, np.zeros(width), np.zeros((width, width))
        # People are taken in blocks, so that the temporary arrays stay in cache.
        for start in range(0, people, _PEOPLE_AT_ONCE):
            some = slice(start, start + _PEOPLE_AT_ONCE)
            log_odds = coefficients @ design[:, some] + offset[some]
            chance = expit(log_odds)
            likelihood += np.log(chance).sum() - log_odds[~outcome[some]].sum()
            gradient += design[:, some] @ (outcome[some] - chance)
            information += design[:, some] * (chance * (1 - chance)) @ design[:, some].T
        return likelihood, gradient, information

    coefficients, step, best = np.zeros(width), np.zeros(width), -np.inf
    coefficients[0] = logit(outcome.mean()) - offset.mean()
    for _ in range(_MOST_STEPS):
        likelihood, gradient, information = derivatives(coefficients + step)
        if likelihood < best - 1e-9 * abs(best):
            step /= 2
            continue
        if np.linalg.cond(information) > 1e12 or not information.any():
            return failed
        coefficients, best, step = coefficients + step, likelihood, np.linalg.solve(information, gradient)
        if np.abs(step).max() < _TOLERANCE:
            break
    else:
        return failed
    covariance = np.linalg.inv(information)
    if np.sqrt(np.abs(np.diag(covariance))).max() > 1e3:
        return failed
    if clusters is not None:
        residual = outcome - expit(coefficients @ design + offset)
        sums = np.array([np.bincount(clusters, row * residual) for row in design])
        count = np.count_nonzero(np.bincount(clusters))
        covariance = covariance @ sums @ sums.T @ covariance * (count / (count - 1) if count > 1 else np.nan)
    to_units = np.diag(np.append(1, 1 / spread))
    to_units[0, 1:] = -centre / spread
    return LogisticFit(to_units @ (coefficients + step), np.sqrt(np.diag(to_units @ covariance @ to_units.T)))
