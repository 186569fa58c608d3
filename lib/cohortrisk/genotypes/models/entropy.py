"""What each genotype adds to a person's entropy and surprisal, in bits."""

import numpy as np

from cohortrisk.genotypes.hardy_weinberg import genotype_frequencies


def surprisal_values(frequency: np.ndarray) -> np.ndarray:
    """-log2 p for 0, 1 and 2 copies, where p is that genotype's frequency. Allele frequencies are within (0, 1)."""
    return -np.log2(genotype_frequencies(frequency))


def entropy_values(frequency: np.ndarray) -> np.ndarray:
    """-p log2 p for 0, 1 and 2 copies. It falls to 0 for very rare genotypes, where surprisal keeps rising."""
    return genotype_frequencies(frequency) * surprisal_values(frequency)
