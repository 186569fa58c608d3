"""This module turns alleles into integer codes, trims them, and finds those at a site."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from cohortrisk.core.compiled import read_only
from cohortrisk.genotypes.variants import NO_SITE
from cohortrisk.io.text_codes import text_codes
from cohortrisk.io.text_columns import as_text, byte_lengths

INSERTION, DELETION = ord("I"), ord("D")
_COMPLEMENTS = dict(zip("ACGTacgt", "TGCATGCA", strict=True))


def complemented(alleles: pd.Series, rows: np.ndarray) -> pd.Series:
    """Put the single bases among the marked rows on the other strand."""
    if not rows.any():
        return alleles
    cells = pa.array(alleles, pa.large_string())
    places = pc.index_in(cells, pa.array(list(_COMPLEMENTS), pa.large_string()))
    complements = pc.coalesce(pa.array(list(_COMPLEMENTS.values()), pa.large_string()).take(places), cells)
    return pd.Series(pd.array(pc.if_else(rows, complements, cells), "str"), alleles.index)


def trimmed(first: str, second: str) -> tuple[int, str, str]:
    """Remove the bases that two alleles share. Give how far that moves the position, and the two alleles."""
    first, second, moved = first.upper(), second.upper(), 0
    while len(first) > 1 and len(second) > 1 and first[-1] == second[-1]:
        first, second = first[:-1], second[:-1]
    while len(first) > 1 and len(second) > 1 and first[0] == second[0]:
        first, second, moved = first[1:], second[1:], moved + 1
    return moved, first, second


class AllelePairs(NamedTuple):
    """This holds two coded alleles for each of some ``rows``, ``shift`` bases on from the row's own position."""

    rows: np.ndarray
    first: np.ndarray
    second: np.ndarray
    # This is the sign of the first allele's length less the second's, or 0 where one is blank.
    longer: np.ndarray
    shift: np.ndarray
    # This marks pairs written with more than one base each, which says more than their trimmed spelling does.
    padded: np.ndarray

    @staticmethod
    def of(rows: np.ndarray, first: pd.Series, second: pd.Series, shift: np.ndarray | None = None) -> "AllelePairs":
        codes, lengths = (text_codes(first), text_codes(second)), (byte_lengths(first), byte_lengths(second))
        longer = np.sign(lengths[0] - lengths[1]).astype(np.int8) * (np.minimum(*lengths) > 0)
        longer[(codes[0] == INSERTION) & (codes[1] == DELETION)] = 1
        longer[(codes[0] == DELETION) & (codes[1] == INSERTION)] = -1
        shift = np.zeros(len(rows), np.int32) if shift is None else shift
        return AllelePairs(rows.astype(np.int32, copy=False), *codes, longer, shift, np.minimum(*lengths) > 1)

    @staticmethod
    def spellings(rows: np.ndarray, first: pd.Series, second: pd.Series) -> "AllelePairs":
        """Give each pair as written, then trimmed where that differs."""
        written = AllelePairs.of(rows, first, second)
        padded = np.flatnonzero(written.padded)
        if not len(padded):
            return written
        moved, ones, others = zip(*map(trimmed, first.iloc[padded], second.iloc[padded]), strict=True)
        return written.joined(AllelePairs.of(rows[padded], as_text(ones), as_text(others), np.array(moved, np.int32)))

    def joined(self, other: "AllelePairs") -> "AllelePairs":
        return AllelePairs(*map(np.concatenate, zip(self, other, strict=True)))

    def take(self, index: np.ndarray) -> "AllelePairs":
        return AllelePairs(*(values[index] for values in self))

    def of_each(self, values: np.ndarray) -> np.ndarray:
        """Turn values of shape (rows,) into values of shape (pairs,)."""
        one_each = len(self.rows) == len(values) and (self.rows[1:] > self.rows[:-1]).all()
        return values if one_each else values[self.rows]

    def sites(self, of_rows: np.ndarray) -> np.ndarray:
        """Turn the sites of the rows into those of the pairs, of shape (pairs,). ``NO_SITE`` stays as it is."""
        sites = self.of_each(of_rows)
        return np.where(sites == NO_SITE, NO_SITE, sites + self.shift) if self.shift.any() else sites

    @property
    def lettered(self) -> np.ndarray:
        """Mark the indels that are spelled I and D, as genotyping arrays spell them."""
        return (self.longer != 0) & (self.first + self.second == INSERTION + DELETION)


class Candidates(NamedTuple):
    """Each of the pairs ``asked`` has the same key as the pairs ``offered[start:stop]``."""

    asked: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    offered: np.ndarray


def _in_order(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the sorted keys, and their places."""
    if (keys[1:] >= keys[:-1]).all():
        return keys, np.arange(len(keys), dtype=np.int32)
    order = np.argsort(keys, kind="stable")
    return keys[order], order.astype(np.int32)


@njit(cache=True, nogil=True)
def _runs(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find where each of ``wanted`` starts and stops among ``keys``. Both are sorted, so each search goes on."""
    starts, stops, start = np.empty(len(wanted), np.int32), np.empty(len(wanted), np.int32), 0
    for number, key in enumerate(wanted):
        step = 1
        while start < len(keys) and keys[start] < key:
            leaps = start + step < len(keys) and keys[start + step] < key
            start, step = (start + step, 2 * step) if leaps else (start + 1, 1)
        stop = start
        while stop < len(keys) and keys[stop] == key:
            stop += 1
        starts[number], stops[number] = start, stop
    return starts, stops


class SortedKeys:
    """``SortedKeys`` finds every place where each of some keys occurs."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys, self._order = _in_order(keys)

    def candidates(self, wanted: np.ndarray, usable: np.ndarray) -> Candidates:
        keys, asked = _in_order(wanted if usable.all() else wanted[usable])
        if len(keys) < len(wanted):
            asked = np.flatnonzero(usable).astype(np.int32)[asked]
        starts, stops = _runs(read_only(self._keys), read_only(keys))
        return Candidates(asked, starts, stops, self._order)
