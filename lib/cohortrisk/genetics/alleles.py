"""Alleles as integer codes: trimming, complements, and the index of a cohort's variants."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cohortrisk.readers.text_codes import text_codes
from cohortrisk.readers.variants import NO_SITE, POOLED, as_text

INSERTION, DELETION = ord("I"), ord("D")
_NOT_A_BASE = -1
_COMPLEMENT = np.full(256, _NOT_A_BASE)
_COMPLEMENT[[0, *b"ACGT"]] = [0, *b"TGCA"]


def complement(codes: np.ndarray) -> np.ndarray:
    """The other strand's base. A blank stays blank; a longer allele gets a code that matches nothing."""
    return np.where((codes >= 0) & (codes < 256), _COMPLEMENT[codes & 255], _NOT_A_BASE)


def trimmed(first: str, second: str) -> tuple[int, str, str]:
    """Two alleles without the bases that they share, and how far that moves the position."""
    first, second, moved = first.upper(), second.upper(), 0
    while len(first) > 1 and len(second) > 1 and first[-1] == second[-1]:
        first, second = first[:-1], second[:-1]
    while len(first) > 1 and len(second) > 1 and first[0] == second[0]:
        first, second, moved = first[1:], second[1:], moved + 1
    return moved, first, second


@dataclass(frozen=True)
class AllelePairs:
    """Two alleles for each of some ``rows``, whose position is ``shift`` bases on from the row's own."""

    rows: np.ndarray
    first: np.ndarray
    second: np.ndarray
    # The sign of the first allele's length less the second's; 0 for a substitution, or where one is blank.
    longer: np.ndarray
    shift: np.ndarray

    @staticmethod
    def of(rows: np.ndarray, first: pd.Series, second: pd.Series, shift: np.ndarray | None = None) -> "AllelePairs":
        codes = text_codes(first), text_codes(second)
        lengths = first.str.len().to_numpy(), second.str.len().to_numpy()
        longer = (np.sign(lengths[0] - lengths[1]) * (np.minimum(*lengths) > 0)).astype(np.int8)
        longer[(codes[0] == INSERTION) & (codes[1] == DELETION)] = 1
        longer[(codes[0] == DELETION) & (codes[1] == INSERTION)] = -1
        return AllelePairs(rows, *codes, longer, np.zeros(len(rows), np.int32) if shift is None else shift)

    @staticmethod
    def spellings(rows: np.ndarray, first: pd.Series, second: pd.Series) -> "AllelePairs":
        """Each pair as written, then trimmed where that differs."""
        written = AllelePairs.of(rows, first, second)
        padded = np.flatnonzero((first.str.len() > 1) & (second.str.len() > 1))
        if not len(padded):
            return written
        moved, ones, others = zip(*map(trimmed, first.iloc[padded], second.iloc[padded]), strict=True)
        return written.joined(AllelePairs.of(rows[padded], as_text(ones), as_text(others), np.array(moved, np.int32)))

    def joined(self, other: "AllelePairs") -> "AllelePairs":
        return AllelePairs(
            *(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def take(self, index: np.ndarray) -> "AllelePairs":
        return AllelePairs(*(values[index] for values in vars(self).values()))

    @property
    def lettered(self) -> np.ndarray:
        """Indels spelled I and D, as genotyping arrays do."""
        return (self.longer != 0) & (self.first + self.second == INSERTION + DELETION)


class SortedKeys:
    """Finds every place where each of some keys occurs."""

    def __init__(self, keys: np.ndarray) -> None:
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]

    def pairs(self, wanted: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Indices into ``wanted`` and into the keys."""
        asked = np.flatnonzero(usable)
        # Searching in order keeps the binary searches in cache.
        asked = asked[np.argsort(wanted[asked], kind="stable")]
        starts = np.searchsorted(self._keys, wanted[asked], "left")
        counts = np.searchsorted(self._keys, wanted[asked], "right") - starts
        offsets = np.repeat(starts - np.cumsum(counts) + counts, counts)
        return np.repeat(asked, counts), self._order[offsets + np.arange(len(offsets))]


class VariantIndex:
    """A cohort's variant table, made searchable once for all models. ``first`` is REF and ``second`` is ALT.

    ``genome`` gives the reference bases at a site, and ``assumed_row`` is a row in which everyone has REF.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        build: str | None,
        genome: Callable[[int, int], str] | None = None,
        assumed_row: int | None = None,
    ) -> None:
        self.table, self.build, self.genome, self.assumed_row = table, build, genome, assumed_row
        self.sites = table["site"].to_numpy()
        self.alt_index = table["alt_index"].to_numpy()
        rows = np.flatnonzero(self.alt_index != POOLED)
        each = table if len(rows) == len(table) else table.iloc[rows]
        alleles = AllelePairs.spellings(rows, each["ref"], each["alt"])
        # Arrays place an I/D indel on its first changed base, one on from the VCF position.
        moved = alleles.take(np.flatnonzero(alleles.lettered))
        moved.shift[:] = -1
        self.alleles = alleles.joined(moved) if len(moved.rows) else alleles

    @cached_property
    def ids(self) -> np.ndarray:
        return text_codes(self.table["id"])

    @cached_property
    def by_site(self) -> SortedKeys:
        sites = self.sites[self.alleles.rows]
        return SortedKeys(np.where(sites == NO_SITE, NO_SITE, sites + self.alleles.shift))

    @cached_property
    def by_id(self) -> SortedKeys:
        return SortedKeys(self.ids[self.alleles.rows])
