"""This module gives what each genotype adds to a person's entropy and surprisal, in bits."""

import numpy as np

from cohortrisk.genotypes.hardy_weinberg import genotype_frequencies


def surprisal_values(frequency: np.ndarray) -> np.ndarray:
    """Give -log2 p as (variants, 3), where p is the frequency of 0, 1 or 2 copies. No ``frequency`` may be 0 or 1."""
    return -np.log2(genotype_frequencies(frequency))


def entropy_values(frequency: np.ndarray) -> np.ndarray:
    """Give -p log2 p as (variants, 3). It falls to 0 for very rare genotypes, where surprisal keeps rising."""
    return genotype_frequencies(frequency) * surprisal_values(frequency)
