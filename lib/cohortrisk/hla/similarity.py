"""This module measures similarity to exemplars: the weighted share of alleles in common (Zhao et al. 2017)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from cohortrisk.hla.alleles import RESOLUTIONS, agree, cut_to, resolution_of
from cohortrisk.hla.ambiguity import Genotypes
from cohortrisk.hla.names import DRB345, UNTYPED
from cohortrisk.hla.profiles import distinct_columns
from cohortrisk.hla.typings import Locus


@lru_cache(maxsize=48)
def _agreement(alleles: tuple[str, ...], others: tuple[str, ...], apart: tuple[str, ...]) -> np.ndarray:
    agreeing = [
        [one == other if {one, other} & set(apart) else agree(one, other) for other in others] for one in alleles
    ]
    return np.array(agreeing, np.uint8).reshape(len(alleles), len(others))


def shared_alleles(
    alleles: Sequence[str], pairs: np.ndarray, exemplars: np.ndarray, apart: Sequence[str] = ()
) -> np.ndarray:
    """Count the alleles in common, from 0 to 2, as (pairs, exemplars).

    ``pairs`` is (2, pairs) numbers among ``alleles``, and ``exemplars`` is (2, exemplars) names. Each allele is matched
    at most once, so a/a shares one with a/b.
    """
    names, codes = np.unique(exemplars, return_inverse=True)
    agreement = _agreement(tuple(alleles), tuple(names.tolist()), tuple(apart))
    one, other = codes.reshape(exemplars.shape)
    first, second = agreement[pairs[0]], agreement[pairs[1]]
    return np.maximum(first[:, one] + second[:, other], first[:, other] + second[:, one])


@dataclass(frozen=True)
class Exemplars:
    """``alleles`` has (2, exemplars) names for each locus. People's alleles are first renamed by ``same_as``.

    A name in ``spelled_apart`` matches only itself, and not its longer forms.
    """

    alleles: Mapping[str, np.ndarray]
    gene_weights: Mapping[str, float]
    same_as: Mapping[str, str] = field(default_factory=dict)
    spelled_apart: Sequence[str] = ()

    @property
    def shares(self) -> dict[str, float]:
        """Give the weights of the loci that count, scaled to add up to 1."""
        total = sum(self.gene_weights.values())
        return {locus: weight / total for locus, weight in self.gene_weights.items() if weight}

    def _by_genotype(self, locus: str, typed: Genotypes) -> tuple[np.ndarray, np.ndarray]:
        """Give what each different genotype adds to each similarity, and which of those each entry is."""
        pairs, which = distinct_columns(np.stack([typed.first, typed.second]))
        renamed = [self.same_as.get(cut_to(allele, 2), allele) for allele in typed.alleles]
        return shared_alleles(renamed, pairs, self.alleles[locus], self.spelled_apart) * (self.shares[locus] / 2), which

    def score(self, genotypes: Mapping[str, Genotypes], log_odds_ratios: np.ndarray) -> np.ndarray:
        """Give each person's weighted sum of similarities. It adds over loci, so no matrix of people is made."""
        terms = []
        for locus in self.shares:
            added, which = self._by_genotype(locus, genotypes[locus])
            terms.append(genotypes[locus].expected((added @ log_odds_ratios)[which]))
        return np.sum(terms, axis=0)

    def similarity(self, genotypes: Mapping[str, Genotypes], people: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Give the similarities, from 0 to 1, as (people, exemplars)."""
        from scipy import sparse

        chances, added = [], []
        for locus in self.shares:
            typed = genotypes[locus]
            values, which = self._by_genotype(locus, typed)
            by_profile = sparse.csr_array((typed.chance, (typed.profile, which)), (len(typed.open), len(values)))
            chances.append(by_profile[typed.profile_of[people]])
            added.append(values)
        return sparse.hstack(chances, "csr") @ np.vstack(added)


def untyped_share(loci: Mapping[str, Locus], shares: Mapping[str, float]) -> np.ndarray:
    """Give each person's share of the gene weights that is not typed to two fields.

    DRB345 is not counted where DRB1 is typed, since that all but settles it.
    """

    def lacking(locus: Locus) -> np.ndarray:
        one_field = RESOLUTIONS.index("1 field")
        vague = np.array([call == UNTYPED or resolution_of(call) == one_field for call in locus.calls]) / 2
        return vague[locus.codes[0]] + vague[locus.codes[1]]

    each = {name: lacking(loci[name]) for name in {"DRB1", *shares}}
    if DRB345 in each:
        each[DRB345] = np.minimum(each[DRB345], each["DRB1"])
    return np.sum([share * each[name] for name, share in shares.items()], axis=0)
