"""Blocks of genotypes: what every file and store hands to the scorer and to the importer."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cohortrisk.genotypes.calls import packing
from cohortrisk.genotypes.calls.packing import MISSING_DOSAGE

LARGEST_DENOMINATOR = (MISSING_DOSAGE - 1) // 2


@dataclass(frozen=True)
class Encoding:
    """How genotypes are held: hard calls if ``denominator`` is 1, else dosages in that fraction of a copy."""

    denominator: int = 1
    probabilities: bool = False

    @property
    def hard_calls(self) -> bool:
        return self.denominator == 1

    @property
    def bytes_per_genotype(self) -> float:
        return 0.25 if self.hard_calls else 4 if self.probabilities else 2

    @staticmethod
    def covering(encodings: Iterable["Encoding"]) -> "Encoding":
        """One encoding for several files: exact if their denominators have a small enough common multiple."""
        distinct = set(encodings)
        common = math.lcm(*(encoding.denominator for encoding in distinct))
        return Encoding(min(common, LARGEST_DENOMINATOR), any(encoding.probabilities for encoding in distinct))


@dataclass(frozen=True)
class CallBlock:
    """Hard calls in the layout of ``packing``. Variant ``i`` of the block is in slot ``slots[i]``."""

    packed: np.ndarray
    slots: np.ndarray
    people: int

    @staticmethod
    def of(calls: np.ndarray) -> "CallBlock":
        """From ALT copies of shape (variants, people), where missing is 3, -1, -9 or ``MISSING_DOSAGE``."""
        return CallBlock(packing.pack_calls(calls), np.arange(len(calls)), calls.shape[1])

    def counts(self) -> np.ndarray:
        """ALT copies and people with a call, of shape (variants, 2)."""
        copies, missing = packing.count_calls(self.packed)[self.slots].T
        return np.column_stack([copies, self.people - missing]).astype(np.float64)

    def as_dosages(self, denominator: int) -> "DosageBlock":
        dosage = packing.unpack_calls(self.packed, self.slots, self.people, denominator)
        return DosageBlock(dosage, denominator, self.people)


@dataclass(frozen=True)
class DosageBlock:
    """ALT dosages, uint16 of shape (variants, at least ``people``), in units of 1 / ``denominator``.

    ``heterozygous`` is the probability of one copy in the same units, where the source gives probabilities.
    """

    dosage: np.ndarray
    denominator: int
    people: int
    heterozygous: np.ndarray | None = None

    @staticmethod
    def empty(rows: int, people: int, encoding: Encoding) -> "DosageBlock":
        heterozygous = np.empty((rows, people), np.uint16) if encoding.probabilities else None
        return DosageBlock(np.empty((rows, people), np.uint16), encoding.denominator, people, heterozygous)

    def counts(self) -> np.ndarray:
        """ALT copies and people with a call, of shape (variants, 2)."""
        total, missing = packing.count_dosages(self.dosage, self.people).T
        return np.column_stack([total / self.denominator, self.people - missing])

    def as_dosages(self, denominator: int) -> "DosageBlock":
        if denominator == self.denominator:
            return self

        def rescaled(values: np.ndarray) -> np.ndarray:
            return to_fixed_point(to_copies(values, self.denominator), denominator)

        heterozygous = None if self.heterozygous is None else rescaled(self.heterozygous)
        return DosageBlock(rescaled(self.dosage), denominator, self.people, heterozygous)

    def heterozygous_or_interpolated(self) -> np.ndarray:
        """Without probabilities, a dosage is taken to lie between the two nearest genotypes."""
        if self.heterozygous is not None:
            return self.heterozygous
        interpolated = np.minimum(self.dosage, 2 * self.denominator - self.dosage)
        return np.where(self.dosage == MISSING_DOSAGE, self.dosage, interpolated)


Block = CallBlock | DosageBlock


def to_fixed_point(copies: np.ndarray, denominator: int) -> np.ndarray:
    """Floats, NaN where missing, as uint16."""
    # fmin passes over NaN, and no real dosage reaches the mark for a missing one.
    return np.fmin(np.rint(copies * denominator), MISSING_DOSAGE).astype(np.uint16)


def to_copies(fixed: np.ndarray, denominator: int) -> np.ndarray:
    """The inverse of ``to_fixed_point``."""
    return np.where(fixed == MISSING_DOSAGE, np.nan, fixed / denominator)
