"""This module gives the exact distribution of a sum of independent terms, on a fine grid."""

from collections.abc import Iterable

import numpy as np

GRID_STEP = 0.01


def sum_distribution(terms: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Give sums on the grid and their probabilities, from each term's values and their probabilities."""
    lowest, mass = 0, np.ones(1)
    for values, chances in terms:
        steps = np.rint(values / GRID_STEP).astype(np.int64)
        lowest, mass = lowest + steps.min(), np.convolve(mass, np.bincount(steps - steps.min(), chances))
    return (lowest + np.arange(len(mass))) * GRID_STEP, mass


def centiles_in(grid: np.ndarray, mass: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Give the percentage of people below each score, with half of those at it. NaN stays NaN."""
    centiles = 100 * (np.cumsum(mass) - mass / 2)
    steps = np.rint((np.nan_to_num(scores) - grid[0]) / GRID_STEP).astype(np.int64)
    return np.where(np.isnan(scores), np.nan, centiles.take(steps, mode="clip"))
