"""This module is the matcher's compiled core. It scores how well a cohort's alleles fit those of a model's rows."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable

from cohortrisk.genotypes.matching.alleles import DELETION, INSERTION, AllelePairs, Candidates
from cohortrisk.genotypes.matching.query import CodedQuery
from cohortrisk.io.text_codes import BLANK

NO_FIT, RECORD_NAMES_ONE, EFFECT_FITS_INDEL, EFFECT_FITS, BOTH_FIT = range(5)
# A score is the fit, and below it three bits that settle ties.
_SAME_PADDING, SAME_REF, SAME_ID, _FIT_UNIT = 1, 2, 4, 8

_NOT_A_BASE = -1
_COMPLEMENT = np.full(256, _NOT_A_BASE)
_COMPLEMENT[[BLANK, *b"ACGT"]] = [BLANK, *b"TGCA"]


class Best(NamedTuple):
    """``Best`` holds the best record of each source for each row of a query, on one strand.

    Arrays are of shape (sources, rows), and ``row`` is -1 for none. ``tied`` says that another variant is as good.
    """

    score: np.ndarray
    row: np.ndarray
    effect_is_alt: np.ndarray
    tied: np.ndarray
    is_indel: np.ndarray

    @staticmethod
    def nothing(shape: tuple[int, int]) -> "Best":
        return Best(np.zeros(shape, np.int8), np.full(shape, -1, np.int32), *(np.zeros(shape, bool) for _ in range(3)))

    @property
    def fit(self) -> np.ndarray:
        return self.score // _FIT_UNIT

    def replace(self, where: np.ndarray, other: "Best") -> None:
        if where.any():
            for mine, theirs in zip(self, other, strict=True):
                np.copyto(mine, theirs, where=where)


class Records(NamedTuple):
    """This holds a cohort's allele spellings, and each row's coded id, site, ``alt_index`` and source."""

    alleles: AllelePairs
    ids: np.ndarray
    sites: np.ndarray
    alt_index: np.ndarray
    sources: np.ndarray


@register_jitable
def _on_strand(allele: int, reverse: bool) -> int:
    """Put an allele on a strand. On the reverse one, anything but a base or a blank gets a code that fits nothing."""
    if not reverse:
        return allele
    return _COMPLEMENT[allele] if 0 <= allele < 256 else _NOT_A_BASE


@register_jitable
def _as_letters(longer: int) -> tuple[int, int]:
    return (INSERTION, DELETION) if longer > 0 else (DELETION, INSERTION)


@register_jitable
def _fit_of_one_allele(effect: int, other: int, named: int, longer: int, effect_is_ref: int) -> int:
    """Fit a record that names one allele. For an indel, that must not be the base that both alleles start with."""
    is_effect = named == effect
    sure = longer == 0 or is_effect == (longer > 0) or effect_is_ref == is_effect
    fits = named != BLANK and effect != _NOT_A_BASE and (is_effect or named == other) and sure
    return RECORD_NAMES_ONE if fits else NO_FIT


@register_jitable
def _fit_of_two_alleles(effect: int, other: int, ref: int, alt: int, is_indel: bool, other_is_an_alt: bool) -> int:
    if (effect == alt and (other == ref or (other_is_an_alt and not is_indel))) or (effect == ref and other == alt):
        return BOTH_FIT
    if other == BLANK and (effect == alt or effect == ref):  # noqa: SIM109
        return EFFECT_FITS_INDEL if is_indel else EFFECT_FITS
    return NO_FIT


@njit(cache=True, nogil=True)
def find_best(
    query: CodedQuery, cohort: Records, candidates: Candidates, reverse: bool, best: Best, has_record: np.ndarray
) -> None:
    """Fill ``best`` and ``has_record``, of shape (sources, rows). Among equally good records the first is taken."""
    ours, theirs = query.alleles, cohort.alleles
    identities, has_other_as_alt = np.empty(best.row.shape, np.int64), np.full(len(best.row), -1)
    for number, asked in enumerate(candidates.asked):
        row, longer = ours.rows[asked], ours.longer[asked]
        stranded = _on_strand(ours.first[asked], reverse), _on_strand(ours.second[asked], reverse)
        places = range(candidates.starts[number], candidates.stops[number])
        # A row may set one ALT of a record against another. On the other strand that would fit by chance.
        for place in places if not reverse else range(0):
            offered = candidates.offered[place]
            is_snp = longer == 0 and theirs.longer[offered] == 0
            if is_snp and theirs.first[offered] != BLANK and theirs.second[offered] == stranded[1] != BLANK:
                has_other_as_alt[cohort.sources[theirs.rows[offered]]] = number

        for place in places:
            offered = candidates.offered[place]
            record, source = theirs.rows[offered], cohort.sources[theirs.rows[offered]]
            (effect, other), ref, alt = stranded, theirs.first[offered], theirs.second[offered]
            is_indel, has_record[source, row] = longer != 0 or theirs.longer[offered] != 0, True
            if reverse and is_indel:
                continue
            if (
                longer
                and theirs.longer[offered]
                and (effect + other == INSERTION + DELETION or ref + alt == INSERTION + DELETION)
            ):
                (effect, other), (ref, alt) = _as_letters(longer), _as_letters(theirs.longer[offered])
            if ref == BLANK or alt == BLANK:
                fit = _fit_of_one_allele(effect, other, ref + alt, longer, query.effect_is_ref[row])
            else:
                fit = _fit_of_two_alleles(effect, other, ref, alt, is_indel, has_other_as_alt[source] == number)
            if fit == NO_FIT:
                continue

            effect_is_alt = effect == alt or (alt == BLANK and effect != ref)
            score = _FIT_UNIT * fit + SAME_REF * (query.effect_is_ref[row] == (not effect_is_alt))
            score += SAME_ID * (query.ids[row] == cohort.ids[record] != BLANK)
            score += _SAME_PADDING * (ours.padded[asked] and theirs.padded[offered])
            # Copies of REF in a record with several ALT alleles come from the row that pools them.
            record -= 0 if effect_is_alt else cohort.alt_index[record]
            # Repeats of a record are one variant, but an insertion and a deletion can be spelled as each other's swap.
            identity = (3 * ref if is_indel else ref) + alt + cohort.sites[record] + theirs.shift[offered]
            cell = source, row
            if score > best.score[cell]:
                best.tied[cell] = False
            elif score == best.score[cell] and record != best.row[cell] and identity != identities[cell]:
                best.tied[cell] = True
            if score > best.score[cell] or (score == best.score[cell] and record <= best.row[cell]):
                best.score[cell], best.row[cell], identities[cell] = score, record, identity
                best.effect_is_alt[cell], best.is_indel[cell] = effect_is_alt, is_indel


class ThirdAlleles(NamedTuple):
    """This holds the input and output of ``find_third_alleles``.

    ``asked`` marks cells in the shape (sources, rows). For each source, ``reverse`` says that its SNPs are on the other
    strand, and ``whole`` that a record with one allele names all of it, as a .bim does. In each cell, ``rows`` gets the
    row that counts all ALT alleles of a record, and ``is_ref`` whether its REF is the effect allele.
    """

    asked: np.ndarray
    reverse: np.ndarray
    whole: np.ndarray
    rows: np.ndarray
    is_ref: np.ndarray


@njit(cache=True, nogil=True)
def find_third_alleles(query: CodedQuery, cohort: Records, candidates: Candidates, found: ThirdAlleles) -> None:
    """Find the records whose REF is one of a row's alleles, and whose ALT is not the other."""
    ours, theirs = query.alleles, cohort.alleles
    for number, pair in enumerate(candidates.asked):
        row, is_snp = ours.rows[pair], ours.longer[pair] == 0
        for place in range(candidates.starts[number], candidates.stops[number]):
            offered = candidates.offered[place]
            record, ref, alt = theirs.rows[offered], theirs.first[offered], theirs.second[offered]
            source = cohort.sources[record]
            if not found.asked[source, row] or found.rows[source, row] >= 0 or ref == BLANK:
                continue
            reverse = is_snp and found.reverse[source]
            effect, other = _on_strand(ours.first[pair], reverse), _on_strand(ours.second[pair], reverse)
            # An indel leaves the base of a SNP as it is, and the other way round.
            is_alike = found.whole[source] if alt == BLANK else is_snp == (theirs.longer[offered] == 0)
            names_ref = ref in (effect, other) or (other == BLANK and 0 < effect < 256 and 0 < ref < 256)
            is_third = alt == BLANK or (alt not in (effect, other) and query.effect_is_ref[row] != (effect != ref))
            if is_alike and names_ref and is_third:
                found.rows[source, row], found.is_ref[source, row] = record - cohort.alt_index[record], effect == ref


def is_palindromic(query: CodedQuery) -> np.ndarray:
    """Mark the A/T and C/G SNPs, in an array of shape (rows,)."""
    pairs, found = query.alleles, np.zeros(len(query.ids), bool)
    is_base = (pairs.first > 0) & (pairs.first < 256)
    found[pairs.rows[is_base & (_COMPLEMENT[pairs.first * is_base] == pairs.second)]] = True
    return found
