"""This module handles sites at which a source has no record of a model's variant, but still says who has REF."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import njit

from cohortrisk.genotypes.matching.query import UNKNOWN, Query
from cohortrisk.genotypes.matching.variant_index import VariantIndex
from cohortrisk.genotypes.variants import POOLED
from cohortrisk.io.text_columns import byte_lengths

# A ``Genome`` gives the genome's bases, given a site and a length.
Genome = Callable[[int, int], str]

# The records over a site may say nothing, or that whoever has a call is REF. They may say who is REF by their copies
# of other alleles, in a block or in an indel. Or they may hide the site. Each of these overrules those before it.
UNCOVERED, UNCHANGED, IN_BLOCK, OTHER_ALLELE, OBSCURED = range(5)
_BLOCK, _SNP, _INDEL, _COMPLEX = range(4)
_SPANNING_DELETION = "*"


class _Intervals(NamedTuple):
    """This holds rows, the bases that each covers, and how many of the first of those it leaves as they are."""

    rows: np.ndarray
    sources: np.ndarray
    sites: np.ndarray
    lengths: np.ndarray
    kinds: np.ndarray
    kept: np.ndarray


def _intervals(index: VariantIndex, sources: np.ndarray) -> _Intervals:
    table = index.table
    rows = np.flatnonzero(sources[index.source] & (index.alt_index != POOLED) & ~index.is_symbolic)
    ref_length, alt_length = (byte_lengths(table[name])[rows] for name in ("ref", "alt"))
    kinds, kept = np.where(alt_length == 0, _BLOCK, _SNP), np.zeros(len(rows), np.int64)
    is_star = (table["alt"] == _SPANNING_DELETION).to_numpy()[rows]
    longer = np.flatnonzero((alt_length > 0) & (np.maximum(ref_length, alt_length) > 1) & ~is_star)
    pairs = zip(*(table[name].take(rows[longer]).str.upper().tolist() for name in ("ref", "alt")), strict=True)
    is_indel = np.array([ref.startswith(alt) or alt.startswith(ref) for ref, alt in pairs], bool)
    kinds[longer], kept[longer] = np.where(is_indel, _INDEL, _COMPLEX), np.minimum(ref_length, alt_length)[longer]
    kinds[is_star] = _INDEL
    lengths = np.maximum(np.maximum(ref_length, table["span"].to_numpy()[rows]), 1).astype(np.int64)
    return _Intervals(rows, index.source[rows], index.sites[rows], lengths, kinds, kept)


@njit(cache=True, nogil=True)
def _cover(
    intervals: _Intervals, wanted: np.ndarray, order: np.ndarray, is_indel: np.ndarray, said: np.ndarray, by: np.ndarray
) -> None:
    for number, site in enumerate(intervals.sites):
        kind, source = intervals.kinds[number], intervals.sources[number]
        for place in range(np.searchsorted(wanted, site), np.searchsorted(wanted, site + intervals.lengths[number])):
            row, offset = order[place], wanted[place] - site
            if kind == _BLOCK:
                says = IN_BLOCK
            elif kind == _INDEL:
                is_changed = offset >= intervals.kept[number] or (is_indel[row] and offset == 0)
                says = OTHER_ALLELE if is_changed else UNCHANGED
            else:
                says = UNCHANGED if kind == _SNP and is_indel[row] else OBSCURED
            if says > said[source, row]:
                said[source, row], by[source, row] = says, intervals.rows[number]


def covering_rows(
    index: VariantIndex, sources: np.ndarray, sites: np.ndarray, is_indel: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give what the marked ``sources`` say of each site, and the row that says so, both as (sources, sites)."""
    shape, order = (len(sources), len(sites)), np.argsort(sites, kind="stable")
    said, by = np.zeros(shape, np.int8), np.full(shape, -1, np.int32)
    _cover(_intervals(index, sources), sites[order], order, is_indel, said, by)
    return said, by


def _is_ref(effect: str, others: list[str], bases: str) -> int:
    fitting = {allele for allele in (effect, *others) if allele and bases.startswith(allele)}
    if not others[0] and len(effect) == 1 and bases[:1] in ("A", "C", "G", "T"):
        return int(effect in fitting)
    # Where both alleles of an indel fit the genome, it could be an insertion or a deletion.
    return int(effect in fitting) if len(fitting) == 1 else UNKNOWN


def ref_from_genome(query: Query, genome: Genome, rows: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Say whether each of these rows' effect allele is the genome's at its site, as 1, 0 or ``UNKNOWN``."""
    effects, others = (alleles.iloc[rows].str.upper().tolist() for alleles in (query.effect, query.other))
    known = [
        _is_ref(effect, other.split("/"), genome(site, max(len(effect), len(other))))
        for effect, other, site in zip(effects, others, sites.tolist(), strict=True)
    ]
    return np.array(known, np.int8)
