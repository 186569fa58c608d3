"""This module gives genotype frequencies and expectations under Hardy-Weinberg equilibrium."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

# As in plink2, fewer people do not give a frequency worth imputing with.
FEWEST_PEOPLE = 50
# This replaces the frequency of a variant at which nobody has a call. It then adds nothing, like an absent one.
NOBODY_CALLED = -1.0


@register_jitable
def expectation(values: Any, frequency: Any) -> Any:
    """Give the mean of a quantity that takes ``values``, of shape (3, ...), at 0, 1 and 2 copies of an allele."""
    none, one, two = values[0], values[1], values[2]
    return none + 2 * frequency * (one - none) + frequency * frequency * (none - 2 * one + two)


def genotype_frequencies(frequency: np.ndarray) -> np.ndarray:
    """Give the shares of people with 0, 1 and 2 copies, in an array of shape (variants, 3)."""
    return np.column_stack([(1 - frequency) ** 2, 2 * frequency * (1 - frequency), frequency**2])


def variant_weights(values: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """Say how much each variant matters to a score: 2p(1-p)β², or β² where the frequency p is NaN.

    ``values`` has the shape (variants, 3). If they are not additive, it is their variance or their largest step
    squared.
    """
    weights = np.maximum(np.abs(values[:, 1] - values[:, 0]), np.abs(values[:, 2] - values[:, 1])) ** 2
    known = ~np.isnan(frequency)
    some, frequency = values.T[:, known], frequency[known]
    weights[known] = np.maximum(expectation(some**2, frequency) - expectation(some, frequency) ** 2, 0)
    return weights


def estimated_frequencies(counts: np.ndarray, people: int = FEWEST_PEOPLE) -> np.ndarray:
    """Give allele frequencies from (variants, 2) copies and people called; NaN if the cohort has too few ``people``."""
    copies, called = counts.T
    frequencies = copies / np.maximum(2 * called, 1) if people >= FEWEST_PEOPLE else np.nan
    return np.where(called == 0, NOBODY_CALLED, frequencies)
