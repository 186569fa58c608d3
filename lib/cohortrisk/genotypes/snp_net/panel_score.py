"""This module works out a published score from a panel's hard calls, as the offset that a network starts from."""

from dataclasses import dataclass

import numpy as np

from cohortrisk.genotypes.models.haplotypes import call_haplotypes
from cohortrisk.genotypes.snp_net.missing_draws import MISSING, Frequencies


@dataclass(frozen=True)
class PanelScore:
    """A ``PanelScore`` is a sum over variants and a term for the pair of haplotypes. Without tags, that is X with X."""

    betas: np.ndarray
    pair_values: np.ndarray

    def of(self, calls: np.ndarray, frequencies: Frequencies) -> tuple[np.ndarray, np.ndarray]:
        """Give expected scores for calls of shape (people, variants), and mark the ``MISSING`` calls that matter."""
        unseen, tags = calls == MISSING, frequencies.tags
        haplotypes = call_haplotypes(
            np.where(unseen[:, tags], np.nan, calls[:, tags]).T,
            self.pair_values,
            np.append(frequencies.alleles[tags], frequencies.untagged),
        )
        scores = np.where(unseen, 2 * frequencies.alleles, calls) @ self.betas + haplotypes.term
        unseen[:, tags] = haplotypes.unseen.T
        return scores, unseen
