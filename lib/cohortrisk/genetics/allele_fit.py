"""How well a cohort's records fit a model's rows, allele by allele. This is the matcher's compiled core."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable

from cohortrisk.genetics.alleles import DELETION, INSERTION, AllelePairs, Candidates
from cohortrisk.genetics.query import CodedQuery
from cohortrisk.readers.text_codes import BLANK

NO_FIT, RECORD_NAMES_ONE, EFFECT_FITS_INDEL, EFFECT_FITS, BOTH_FIT = range(5)
# A score is the fit, and below it two bits that settle ties.
SAME_REF, SAME_ID, _FIT_UNIT = 1, 2, 4

_NOT_A_BASE = -1
_COMPLEMENT = np.full(256, _NOT_A_BASE)
_COMPLEMENT[[BLANK, *b"ACGT"]] = [BLANK, *b"TGCA"]


class Best(NamedTuple):
    """The best record for each row of a query, on one strand. ``tied`` says that another variant is as good."""

    score: np.ndarray
    row: np.ndarray
    effect_is_alt: np.ndarray
    tied: np.ndarray
    is_indel: np.ndarray

    @staticmethod
    def nothing(size: int) -> "Best":
        return Best(np.zeros(size, np.int8), np.full(size, -1, np.int32), *(np.zeros(size, bool) for _ in range(3)))

    @property
    def fit(self) -> np.ndarray:
        return self.score // _FIT_UNIT

    def replace(self, where: np.ndarray, other: "Best") -> None:
        for mine, theirs in zip(self, other, strict=True) if where.any() else ():
            np.copyto(mine, theirs, where=where)


class Records(NamedTuple):
    """A cohort's allele spellings, and for each of its rows the code of the id, the site and ``alt_index``."""

    alleles: AllelePairs
    ids: np.ndarray
    sites: np.ndarray
    alt_index: np.ndarray


@register_jitable
def _on_strand(allele: int, reverse: bool) -> int:
    """A blank stays blank. On the other strand, anything but one base gets a code that matches nothing."""
    if not reverse:
        return allele
    return _COMPLEMENT[allele] if 0 <= allele < 256 else _NOT_A_BASE


@register_jitable
def _as_letters(longer: int) -> tuple[int, int]:
    return (INSERTION, DELETION) if longer > 0 else (DELETION, INSERTION)


@register_jitable
def _fit_of_one_allele(effect: int, other: int, named: int, longer: int, effect_is_ref: int) -> int:
    """A record that names one allele fits an indel only if that cannot be the base that both alleles start with."""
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
def find_best(query: CodedQuery, cohort: Records, candidates: Candidates, reverse: bool, best: Best) -> None:
    """Fill ``best``. Among equally good records the first is taken."""
    ours, theirs = query.alleles, cohort.alleles
    identities = np.empty(len(best.row), np.int64)
    for number, asked in enumerate(candidates.asked):
        row, longer = ours.rows[asked], ours.longer[asked]
        turned = _on_strand(ours.first[asked], reverse), _on_strand(ours.second[asked], reverse)
        places = range(candidates.starts[number], candidates.stops[number])
        # A row may set one ALT of a record against another.
        other_is_an_alt = False
        for place in places:
            offered = candidates.offered[place]
            is_snp = longer == 0 and theirs.longer[offered] == 0
            if is_snp and theirs.first[offered] != BLANK and theirs.second[offered] == turned[1] != BLANK:
                other_is_an_alt = True

        for place in places:
            offered = candidates.offered[place]
            (effect, other), ref, alt = turned, theirs.first[offered], theirs.second[offered]
            is_indel = longer != 0 or theirs.longer[offered] != 0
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
                fit = _fit_of_two_alleles(effect, other, ref, alt, is_indel, other_is_an_alt)
            if fit == NO_FIT:
                continue

            record, effect_is_alt = theirs.rows[offered], effect == alt or (alt == BLANK and effect != ref)
            score = _FIT_UNIT * fit + SAME_REF * (query.effect_is_ref[row] == (not effect_is_alt))
            score += SAME_ID * (query.ids[row] == cohort.ids[record] != BLANK)
            # Copies of REF in a record with several ALT alleles come from the row that pools them.
            record -= 0 if effect_is_alt else cohort.alt_index[record]
            # Repeats of a record are one variant, but an insertion and a deletion can be spelled as each other's swap.
            identity = (3 * ref if is_indel else ref) + alt + cohort.sites[record] + theirs.shift[offered]
            if score > best.score[row]:
                best.tied[row] = False
            elif score == best.score[row] and record != best.row[row] and identity != identities[row]:
                best.tied[row] = True
            if score > best.score[row] or (score == best.score[row] and record <= best.row[row]):
                best.score[row], best.row[row], identities[row] = score, record, identity
                best.effect_is_alt[row], best.is_indel[row] = effect_is_alt, is_indel
