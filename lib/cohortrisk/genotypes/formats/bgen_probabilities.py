"""This module decodes a BGEN variant's decompressed probabilities. Layout 1 is BGEN 1.1, and layout 2 is BGEN 1.2."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit

from cohortrisk.genotypes.calls.alleles_to_copies import RecordError, genotype_probabilities
from cohortrisk.genotypes.calls.packing import MISSING_DOSAGE

_MISSING_BIT, _PLOIDY_BITS = 0x80, 0x3F
# A damaged count would otherwise ask for memory in proportion to its square.
MOST_ALLELES = 1_000


def layout_1_probabilities(data: bytes, people: int) -> np.ndarray:
    """Give probabilities of shape (people, 3). A missing call has three zeros."""
    return np.frombuffer(data, "<u2", 3 * people).reshape(people, 3) / 32768


@njit(cache=True, nogil=True)
def _eight_bit_dosages(ploidy: np.ndarray, values: np.ndarray, scale: int, dosage: np.ndarray) -> int:
    highest: Any = 0
    for person in range(len(ploidy)):
        none, one = np.int32(values[2 * person]), np.int32(values[2 * person + 1])
        highest = max(highest, none + one)
        dosage[person] = MISSING_DOSAGE if ploidy[person] & _MISSING_BIT else (510 - 2 * none - one) * scale
    return highest


@dataclass(frozen=True)
class Layout2:
    alleles: int
    ploidy: np.ndarray
    all_diploid: bool
    phased: bool
    bits: int
    packed: np.ndarray

    @staticmethod
    def parse(data: bytes, people: int) -> "Layout2":
        stated, alleles, fewest, most = struct.unpack_from("<IHBB", data)
        phased, bits = struct.unpack_from("BB", data, 8 + people)
        if stated != people or phased > 1 or not 1 <= bits <= 32 or not 1 <= alleles <= MOST_ALLELES:
            raise RecordError("its probabilities are damaged. Copy the file again")
        content = np.frombuffer(data, np.uint8)
        return Layout2(
            alleles, content[8 : 8 + people], fewest == most == 2, bool(phased), bits, content[10 + people :]
        )

    def fill_quickly(self, denominator: int, dosage: np.ndarray, heterozygous: np.ndarray | None) -> bool:
        """Fill two rows of shape (people,) if this is the kind of variant that biobanks ship, and say if it was."""
        usual = self.alleles == 2 and self.all_diploid and not self.phased and self.bits == 8 and denominator % 255 == 0
        if not usual or len(self.packed) != 2 * len(dosage):
            return False
        if _eight_bit_dosages(self.ploidy, self.packed, denominator // 255, dosage) > 255:
            raise RecordError("its probabilities add up to more than 1. The file is damaged")
        if heterozygous is not None:
            np.multiply(self.packed[1::2], np.uint16(denominator // 255), out=heterozygous)
            heterozygous[dosage == MISSING_DOSAGE] = MISSING_DOSAGE
        return True

    def _values(self, count: int) -> np.ndarray:
        if self.bits in (8, 16, 32):
            values = np.frombuffer(self.packed, f"<u{self.bits // 8}", count)
        else:
            bits = np.unpackbits(self.packed, bitorder="little")[: count * self.bits].reshape(count, self.bits)
            values = bits @ 2.0 ** np.arange(self.bits)
        return values / (2**self.bits - 1)

    def probabilities(self) -> np.ndarray:
        """Give a VCF's GP, of shape (people, genotypes), with NaN for a missing call and past a haploid's alleles."""
        ploidy, alleles = self.ploidy & _PLOIDY_BITS, self.alleles
        if ploidy.max() > 2:
            raise RecordError("a call has more than two alleles. Only haploid and diploid calls can be scored")
        genotypes = alleles * (alleles + 1) // 2
        # The last probability of each haplotype, or of each person, is left out of the file.
        sizes = np.array([0, alleles - 1, 2 * (alleles - 1) if self.phased else genotypes - 1])
        ends = np.cumsum(sizes[ploidy])
        values, result = self._values(int(ends[-1])), np.full((len(ploidy), genotypes), np.nan)

        def completed(stored: np.ndarray) -> np.ndarray:
            return np.column_stack([stored, np.maximum(1 - stored.sum(axis=1), 0)])

        for copies in (1, 2):
            people = np.flatnonzero(self.ploidy == copies)
            stored = values[ends[people, None] - np.arange(sizes[copies], 0, -1)]
            if copies == 1 or not self.phased:
                result[people, : sizes[copies] + 1] = completed(stored)
                continue
            first, second = completed(stored[:, : alleles - 1]), completed(stored[:, alleles - 1 :])
            result[people] = genotype_probabilities(first, second)
        return result
