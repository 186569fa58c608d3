"""This module handles figures that are known only to lie between two bounds.

Bounds are arrays of shape (2, ...), which hold the least and the most.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

# A single rate is within a point of the exact one, and any other single figure within 1%, after printing rounds it.
_RATE_TOLERANCE, _RELATIVE_TOLERANCE = 0.009, 0.009
# One point would be much of a rate near 0 or 1.
_SHARE_OF_A_SMALL_RATE = 0.05
_NOISE = 1e-12
LEAST, MOST = "_least", "_most"


@dataclass(frozen=True)
class Range:
    """A ``Range`` holds the exact figure. ``most`` may be infinite."""

    least: float
    most: float


Figure = float | Range | None


def extremes(values: Any, axis: Any = 0) -> np.ndarray:
    """Give the bounds of values along an axis. A NaN among them is a division by zero, and leaves no upper bound."""
    return np.array([np.fmin.reduce(values, axis), np.where(np.isnan(values), np.inf, values).max(axis)])


def rate_points(bounds: np.ndarray) -> np.ndarray:
    """Give the middle of a rate's bounds where it is near enough to both, and otherwise NaN."""
    least, most = np.minimum(bounds, 1)
    middle = (least + most) / 2
    allowed = np.minimum(_RATE_TOLERANCE, _SHARE_OF_A_SMALL_RATE * np.minimum(middle, 1 - middle))
    return np.where(most - middle <= allowed + _NOISE, middle, np.nan)


def amount_points(bounds: np.ndarray) -> np.ndarray:
    """Give the middle of the bounds of a count, ratio or cost where it is near enough to both, and otherwise NaN."""
    least, most = np.where(np.isinf(bounds), np.nan, bounds)
    middle = (least + most) / 2
    return np.where(most - middle <= _RELATIVE_TOLERANCE * np.abs(middle) + _NOISE, middle, np.nan)


def rate(bounds: np.ndarray) -> Figure:
    """Turn the two bounds of a rate into one number, a range, or None if nothing is known."""
    least, most = np.minimum(bounds, 1).tolist()
    if not np.isnan(point := rate_points(bounds)):
        return float(point)
    return Range(least, most) if most - least < 1 else None


def amount(bounds: np.ndarray) -> Figure:
    least, most = bounds.tolist()
    if not np.isnan(point := amount_points(bounds)):
        return float(point)
    return Range(least, most) if least > 0 or np.isfinite(most) else None


def columns(name: str, bounds: np.ndarray, *, is_rate: bool = True) -> dict[str, np.ndarray]:
    """Give a figure's column, which is NaN where no one number will do, and then its bounds unless it is exact."""
    bounds = np.minimum(bounds, 1) if is_rate else bounds
    points = rate_points(bounds) if is_rate else amount_points(bounds)
    if np.allclose(bounds[0], bounds[1], rtol=0, atol=_NOISE, equal_nan=True):
        return {name: points}
    return {name: points, name + LEAST: bounds[0], name + MOST: bounds[1]}


def bounds_in(table: Any, name: str) -> np.ndarray:
    """Read back the bounds that ``columns`` put in a table, in the shape (2, rows)."""
    return np.array([table.get(name + end, table[name]).fillna(table[name]) for end in (LEAST, MOST)], float)
