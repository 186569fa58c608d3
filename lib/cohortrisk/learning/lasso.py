"""This module fits logistic regressions with an L1 penalty, along a path of penalties.

It takes proximal Newton steps, each solved by coordinate descent (Friedman, Hastie and Tibshirani 2010). scikit-learn
is not used, because it takes no offset, and it would start each penalty of the path afresh.
"""

from collections.abc import Callable

import numpy as np
from numba import njit

from cohortrisk.evaluation.logistic import expit, logit

_MOST_STEPS, _MOST_SWEEPS = 30, 2_000
_TOLERANCE = 1e-9


@njit(cache=True, nogil=True, fastmath=True)
def _descend(curvature: np.ndarray, gradient: np.ndarray, start: np.ndarray, penalty: float) -> np.ndarray:
    """Find the minimum of the penalised quadratic about ``start``. The first coefficient, the intercept, is free."""
    coefficients, slope = start.copy(), gradient.copy()
    for _ in range(_MOST_SWEEPS):
        largest = 0.0
        for column in range(len(start)):
            own = curvature[column, column]
            free = own * coefficients[column] - slope[column]
            change = np.sign(free) * max(abs(free) - (penalty if column else 0.0), 0.0) / own - coefficients[column]
            if change:
                coefficients[column] += change
                for other in range(len(start)):
                    slope[other] += change * curvature[column, other]
                largest = max(largest, own * change * change)
        if largest < _TOLERANCE / 100:
            break
    return coefficients


def deviance(log_odds: np.ndarray, cases: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Add up the deviance over the last axis of ``log_odds``. ``cases`` and ``people`` are counts, as (rows,)."""
    return 2 * (np.logaddexp(0, log_odds) @ people - log_odds @ cases)


def _solve(
    design: np.ndarray,
    cases: np.ndarray,
    people: np.ndarray,
    offset: np.ndarray | float,
    start: np.ndarray,
    penalty: float,
) -> np.ndarray:
    """Fit the coefficients at one penalty. ``cases`` and ``people`` are shares of everyone."""

    def objective(coefficients: np.ndarray) -> float:
        return float(
            deviance(coefficients @ design + offset, cases, people) / 2 + penalty * np.abs(coefficients[1:]).sum()
        )

    coefficients, value = start, objective(start)
    for _ in range(_MOST_STEPS):
        chance = expit(coefficients @ design + offset)
        scaled = design * np.sqrt(people * np.maximum(chance * (1 - chance), 1e-6))
        step = _descend(scaled @ scaled.T, design @ (people * chance - cases), coefficients, penalty) - coefficients
        while (reached := objective(coefficients + step)) > value + _TOLERANCE:
            step /= 2
        coefficients, gain, value = coefficients + step, value - reached, reached
        if gain < 100 * _TOLERANCE:
            break
    return coefficients


def lasso_path(
    columns: np.ndarray,
    cases: np.ndarray,
    people: np.ndarray,
    penalties: np.ndarray,
    check: Callable[[], None] = lambda: None,
    offset: np.ndarray | float = 0,
) -> np.ndarray:
    """Give the intercept and the coefficients at each of the falling ``penalties``, as (penalties, 1 + columns).

    ``columns`` is (columns, rows), and ``cases`` and ``people`` count those that each row stands for. Columns must
    vary. They are standardised for the penalty, which is per person, and coefficients are in their units.
    """
    cases, people = cases / people.sum(), people / people.sum()
    centre = columns @ people
    design = np.vstack([np.ones(len(people)), columns - centre[:, None]])
    spread = np.sqrt(np.einsum("cr,cr,r->c", design, design, people))
    design /= spread[:, None]
    coefficients, path = np.zeros(len(design)), []
    coefficients[0] = logit(cases.sum()) if np.ndim(offset) == 0 else 0
    for penalty in penalties:
        check()
        active, solved = coefficients != 0, False
        active[0] = True
        # Only the columns that are in use, or that the gradient calls for, enter the quadratic.
        while True:
            gradient = design @ (people * expit(coefficients[active] @ design[active] + offset) - cases)
            wanted = ~active & (np.abs(gradient) > penalty * (1 + 1e-4))
            if solved and not wanted.any():
                break
            active, solved = active | wanted, True
            coefficients[active] = _solve(design[active], cases, people, offset, coefficients[active], penalty)
        path.append(coefficients / spread)
    result = np.array(path)
    result[:, 0] -= result[:, 1:] @ centre
    return result
