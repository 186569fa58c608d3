"""This module turns each person's alleles, dosages or genotype probabilities into copies of one allele."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numba import njit

from cohortrisk.genotypes.calls.packing import MISSING_CALL
from cohortrisk.genotypes.variants import POOLED

NO_SECOND_ALLELE = -2
ROUNDING = 0.03


class RecordError(ValueError):
    """This says what is wrong with one record. The reader adds the file and the place."""


def genotype_probabilities(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Turn two haplotypes' probabilities (people, alleles) into (people, genotypes), in the order of VCF's GP."""
    b, a = np.tril_indices(first.shape[1])
    return first[:, a] * second[:, b] + (a != b) * first[:, b] * second[:, a]


@njit(cache=True, nogil=True)
def _count(alleles: np.ndarray, low: int, high: int, haploid: tuple[int, int], copies: np.ndarray) -> int:
    highest = 0
    for person in range(len(alleles)):
        first = alleles[person, 0]
        second = alleles[person, 1] if alleles.shape[1] > 1 else NO_SECOND_ALLELE
        highest = max(highest, first, second)
        # This has no branches, which genotypes would make unpredictable.
        one, other = np.int64((low <= first) & (first <= high)), np.int64((low <= second) & (second <= high))
        count = one + other + (second == NO_SECOND_ALLELE) * (haploid[0] + (haploid[1] - 1) * one)
        copies[person] = count | MISSING_CALL * ((first < 0) | (second == -1))
    return highest


def _haploid_coefficients(alt_index: int, haploid_copies: int) -> tuple[int, int]:
    """Give what a haploid call adds without the counted allele, and how much more with it."""
    return (0, 2) if haploid_copies == 2 or alt_index == 0 else (int(alt_index == POOLED), 1)


@cache
def _copies_in_genotypes(alts: int, alt_index: int, ploidy: int) -> np.ndarray:
    """Give the copies of the counted allele in each genotype, in the order of VCF's GP."""
    counted = np.arange(alts + 1) > 0 if alt_index in (0, POOLED) else np.arange(alts + 1) == alt_index
    if ploidy == 1:
        return counted.astype(np.int64)
    return np.array([int(counted[a]) + int(counted[b]) for b in range(alts + 1) for a in range(b + 1)])


@dataclass(frozen=True)
class Record:
    """A ``Record`` holds each person's fields at a site with ``alts`` ALT alleles. Any field may be None.

    ``alleles`` is (people, ploidy), -1 where missing and -2 past a person's ploidy. ``dosages`` (DS) and
    ``probabilities`` (GP) are (people, values), NaN where missing. People who are ``unusable`` are missing whatever
    those say. On a ``haploid_chromosome``, a GT of a lone ``.`` says that the person's dosage is haploid.
    """

    people: int
    alts: int
    alleles: np.ndarray | None
    dosages: np.ndarray | None = None
    probabilities: np.ndarray | None = None
    unusable: np.ndarray | None = None
    haploid_chromosome: bool = False
    # A reference block has no dosages for its calls to stand in for.
    only_calls: bool = False

    def calls(self, alt_index: int, haploid_copies: int) -> np.ndarray:
        """Count copies by GT, as uint8 of shape (people,). A missing or half call (``0/.``) is ``MISSING_CALL``."""
        copies = np.full(self.people, MISSING_CALL, np.uint8)
        if self.alleles is None:
            return copies
        if self.alleles.shape[1] > 2 and (self.alleles[:, 2] != NO_SECOND_ALLELE).any():
            raise RecordError("a call has more than two alleles. Only haploid and diploid calls can be scored")
        low, high = (alt_index, alt_index) if alt_index > 0 else (1, self.alts)
        highest = _count(self.alleles, low, high, _haploid_coefficients(alt_index, haploid_copies), copies)
        if highest > self.alts:
            raise RecordError(f"a call names allele {highest}, but ALT lists {self.alts}. Correct the record")
        if self.unusable is not None:
            copies[self.unusable] = MISSING_CALL
        return copies

    def expected(self, alt_index: int, haploid_copies: int) -> tuple[np.ndarray, np.ndarray, int]:
        """Give expected copies by DS, else GP, else GT, and the probability of exactly one copy.

        Both have the shape (people,), with NaN where missing. The third value counts the people for whom GT stood in.
        """
        copies, heterozygous = np.full(self.people, np.nan), np.full(self.people, np.nan)
        haploid, (start, step) = self._haploid(), _haploid_coefficients(alt_index, haploid_copies)
        if self.probabilities is not None and self.alts:
            copies, heterozygous = self._from_probabilities(self.probabilities, alt_index, haploid)
        if self.dosages is not None and self.alts:
            stated = self._from_dosages(self.dosages, alt_index, haploid)
            copies = np.where(np.isnan(stated), copies, stated)
        copies[haploid] = start + step * copies[haploid]
        if self.unusable is not None:
            copies[self.unusable] = np.nan
        calls = self.calls(alt_index, haploid_copies)
        stands_in = np.isnan(copies) & (calls != MISSING_CALL)
        copies[stands_in] = calls[stands_in]
        heterozygous[haploid] = np.nan if step == 1 else 0
        # No distribution with this mean has more than the interpolated share; DS and GP are rounded apart.
        heterozygous = np.where(np.isnan(copies), np.nan, np.fmin(heterozygous, 1 - np.abs(copies - 1)))
        return copies, heterozygous, 0 if self.only_calls else int(stands_in.sum())

    def _haploid(self) -> np.ndarray:
        haploid = np.zeros(self.people, bool)
        if self.alleles is not None:
            single = self.alleles[:, 1] == NO_SECOND_ALLELE if self.alleles.shape[1] > 1 else True
            haploid = single & ((self.alleles[:, 0] >= 0) | self.haploid_chromosome)
        if self.probabilities is None or not self.alts:
            return haploid
        values = (~np.isnan(self.probabilities)).sum(axis=1)
        if self.alleles is not None:
            haploid &= (self.alleles[:, 0] >= 0) | (values == 0)
        return haploid | (values == self.alts + 1)

    def _from_dosages(self, dosages: np.ndarray, alt_index: int, haploid: np.ndarray) -> np.ndarray:
        if dosages.shape[1] != self.alts:
            if np.isnan(dosages).all():
                return np.full(self.people, np.nan)
            raise RecordError(
                f"DS has {dosages.shape[1]} values for {self.alts} ALT alleles. Correct it, or pass --hard-calls"
            )
        copies = (dosages[:, alt_index - 1] if alt_index > 0 else dosages.sum(axis=1)).astype(np.float64)
        most = np.where(haploid, 1, 2)
        outside = (copies < -ROUNDING) | (copies > most + ROUNDING)
        if outside.any():
            raise RecordError(
                f"DS is {copies[outside][0]:g} for a call with {most[outside][0]} allele(s). "
                "Correct it, or pass --hard-calls"
            )
        return np.clip(copies, 0, most)

    def _from_probabilities(
        self, probabilities: np.ndarray, alt_index: int, haploid: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        copies, heterozygous = np.full(self.people, np.nan), np.full(self.people, np.nan)
        for ploidy, people in ((1, haploid), (2, ~haploid)):
            if not people.any():
                continue
            each = _copies_in_genotypes(self.alts, alt_index, ploidy)
            values = probabilities[people, : len(each)].astype(np.float64)
            if np.isnan(values).all():
                continue
            total = values.sum(axis=1)
            if values.shape[1] < len(each) or (values < 0).any() or (total > 1 + ROUNDING).any():
                raise RecordError("GP is not one probability for each genotype. Correct it, or pass --hard-calls")
            # All zeros is how IMPUTE and BGEN 1.1 write a missing call.
            values /= np.where(total > 0, total, np.nan)[:, None]
            copies[people], heterozygous[people] = values @ each, values @ (each == 1)
        return copies, heterozygous
