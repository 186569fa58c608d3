"""A published score worked out from a panel's hard calls, as the offset that a network starts from."""

from dataclasses import dataclass

import numpy as np

from cohortrisk.genotypes.models.haplotypes import call_haplotypes
from cohortrisk.genotypes.snp_net.missing_draws import MISSING, Frequencies


@dataclass(frozen=True)
class PanelScore:
    """A sum over variants, and a term for the pair of tagged haplotypes; without tags there is one pair, X with X."""

    betas: np.ndarray
    pair_values: np.ndarray

    def of(self, calls: np.ndarray, frequencies: Frequencies) -> tuple[np.ndarray, np.ndarray]:
        """The expected scores for (people, variants) calls, and which missing calls could have changed them."""
        unseen, tags = calls == MISSING, frequencies.tags
        haplotypes = call_haplotypes(
            np.where(unseen[:, tags], np.nan, calls[:, tags]).T,
            self.pair_values,
            np.append(frequencies.alleles[tags], frequencies.untagged),
        )
        scores = np.where(unseen, 2 * frequencies.alleles, calls) @ self.betas + haplotypes.term
        unseen[:, tags] = haplotypes.unseen.T
        return scores, unseen
