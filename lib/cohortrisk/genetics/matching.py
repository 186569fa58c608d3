"""The one matcher: finds a model's variants among a cohort's, by position and alleles, else by id."""

from dataclasses import dataclass

import numpy as np

from cohortrisk.errors import InputError
from cohortrisk.genetics.allele_fit import BOTH_FIT, EFFECT_FITS, SAME_ID, SAME_REF, Best, Records, find_best
from cohortrisk.genetics.alleles import Candidates, VariantIndex
from cohortrisk.genetics.query import UNKNOWN, CodedQuery, Matches, Outcome, Placement, Query
from cohortrisk.genetics.reference_sites import effect_is_reference, reference_rows
from cohortrisk.readers.packing import read_only
from cohortrisk.readers.text_codes import BLANK
from cohortrisk.readers.variants import NO_SITE
from cohortrisk.schemas.options import MatchOptions

# Ten SNPs agree by chance about once in a thousand times. The rest allow for a few errors in a large panel.
FEWEST_SNPS_FOR_PROOF = 10
MOST_DISSENT = 0.01


@dataclass
class _Search:
    forward: Best
    reverse: Best
    has_record: np.ndarray

    @staticmethod
    def nothing(size: int) -> "_Search":
        return _Search(Best.nothing(size), Best.nothing(size), np.zeros(size, bool))

    @property
    def found(self) -> np.ndarray:
        return (self.forward.score > 0) | (self.reverse.score > 0)

    def replace(self, where: np.ndarray, other: "_Search") -> None:
        self.forward.replace(where, other.forward)
        self.reverse.replace(where, other.reverse)
        self.has_record |= where & other.has_record


def _search(query: CodedQuery, index: VariantIndex, candidates: Candidates) -> _Search:
    search = _Search.nothing(len(query.ids))
    search.has_record[query.alleles.rows[candidates.asked[candidates.starts < candidates.stops]]] = True
    records = Records(index.alleles, index.ids, read_only(index.sites), read_only(index.alt_index))
    find_best(query, records, candidates, False, search.forward)
    find_best(query, records, candidates, True, search.reverse)
    return search


def _search_placement(query: CodedQuery, index: VariantIndex, placement: Placement) -> _Search:
    sites = query.alleles.sites(placement.sites)
    return _search(query, index, index.by_site.candidates(sites, sites != NO_SITE))


def _search_ids(query: CodedQuery, index: VariantIndex, rows: np.ndarray) -> _Search:
    ids = query.alleles.of_each(query.ids)
    return _search(query, index, index.by_id.candidates(ids, (ids != BLANK) & query.alleles.of_each(rows)))


def _nowhere(query: Query) -> Placement:
    return Placement(None, np.broadcast_to(NO_SITE, len(query)))


def _best_placement(query: Query, coded: CodedQuery, index: VariantIndex) -> tuple[Placement, _Search]:
    """The build whose positions fit best. Positions of a build that the cohort is known not to have are never used."""
    best, search, hits = _nowhere(query), None, -1

    def allowed(placement: Placement) -> bool:
        return None in (placement.build, index.build) or placement.build == index.build

    for placement in sorted(query.placements, key=lambda placement: not allowed(placement)):
        if 2 * hits > len(query):
            break
        trial = _search_placement(coded, index, placement)
        found = int(trial.found.sum())
        if allowed(placement) and found > hits:
            best, search, hits = placement, trial, found
        elif not allowed(placement) and (2 * found > len(query) or (hits >= 0 and found >= 5 + 4 * hits)):
            raise InputError(
                f"its genome build is given as {index.build}, but {found:,} of the model's {len(query):,} variants are "
                f"at their {placement.build} positions. Correct the build, in --build or in the scoring file."
            )
    return best, search or _Search.nothing(len(query))


def _locate(query: Query, index: VariantIndex) -> tuple[Placement, _Search, np.ndarray]:
    coded = query.coded()
    placement, search = _best_placement(query, coded, index)
    rest, hits = ~search.found, search.found.sum()
    if not (rest & (coded.ids != BLANK)).any() or (query.curated and 2 * hits >= len(query)):
        return placement, search, np.zeros(len(query), bool)
    named = _search_ids(coded, index, rest)
    if (named.found & (placement.sites != NO_SITE)).sum() > hits:
        # Most ids lie elsewhere, so the positions are of another build and any that fit do so by chance.
        named = _search_ids(coded, index, np.ones(len(query), bool))
        return _nowhere(query), named, named.found
    search.replace(rest, named)
    return placement, search, rest & named.found


def _proved_strand(forward: int, reverse: int) -> str:
    for name, agreeing, dissenting in (("forward", forward, reverse), ("reverse", reverse, forward)):
        if agreeing >= FEWEST_SNPS_FOR_PROOF and dissenting <= MOST_DISSENT * (agreeing + dissenting):
            return name
    return "unproved"


def match(query: Query, index: VariantIndex, options: MatchOptions) -> Matches:
    """Give every row of the query one outcome. The result depends on no other model.

    Raises ``InputError``, with a clause about the cohort, where the files contradict a stated build or strand.
    """
    placement, search, by_id = _locate(query, index)
    forward, reverse = search.forward, search.reverse
    evidence = (
        int(((forward.fit >= EFFECT_FITS) & (reverse.fit < forward.fit) & ~forward.is_indel).sum()),
        int(((reverse.fit >= EFFECT_FITS) & (forward.fit < reverse.fit)).sum()),
    )
    strand = _proved_strand(*evidence)
    if options.strand == "forward":
        if strand == "reverse":
            raise InputError(f"{evidence[1]:,} SNPs show that it is on the reverse strand. Leave out --strand forward.")
        strand = "forward"
    either = (forward.fit == reverse.fit) & search.found
    flipped = (reverse.fit > forward.fit) | (either & (strand == "reverse"))
    best = forward
    best.replace(flipped, reverse)

    outcome = np.full(len(query), Outcome.ABSENT, np.int8)
    outcome[search.found] = Outcome.MATCHED
    outcome[~search.found & search.has_record] = Outcome.ALLELE_MISMATCH
    if strand == "forward":
        # With no other allele to confirm it, an effect allele that fits only when flipped may be a third allele.
        outcome[flipped & (best.fit == EFFECT_FITS)] = Outcome.ALLELE_MISMATCH
    outcome[_other_indels(query, best)] = Outcome.ALLELE_MISMATCH
    outcome[best.tied] = Outcome.AMBIGUOUS_RECORD
    _match_reference_sites(query, index, placement, search, outcome)
    ambiguous = "auto" if query.curated else options.ambiguous
    if ambiguous == "drop" or (ambiguous == "auto" and strand == "unproved"):
        outcome[either & (outcome == Outcome.MATCHED)] = Outcome.AMBIGUOUS_STRAND
    if (poor := index.table["quality"].to_numpy() < np.float32(options.min_quality)).any():
        outcome[(outcome == Outcome.MATCHED) & poor[best.row]] = Outcome.LOW_QUALITY
    if query.shared is not None:
        outcome[(outcome <= Outcome.ASSUMED_REFERENCE) & ~query.shared] = Outcome.NOT_SHARED
    used = outcome <= Outcome.ASSUMED_REFERENCE
    row = np.where(used, best.row, -1)
    return Matches(row, outcome, best.effect_is_alt, flipped & used, by_id & used, placement, strand, evidence)


def _other_indels(query: Query, best: Best) -> np.ndarray:
    """Where the SNPs show that the cohort's REF is the genome's, a swapped indel is another variant."""
    known = (query.effect_is_ref != UNKNOWN) & (best.fit == BOTH_FIT)
    swapped = known & (best.score & SAME_REF == 0)
    trusted = (known & ~best.is_indel).sum() >= FEWEST_SNPS_FOR_PROOF and not (swapped & ~best.is_indel).any()
    return swapped & (best.score & SAME_ID == 0) & trusted


def _match_reference_sites(
    query: Query, index: VariantIndex, placement: Placement, search: _Search, outcome: np.ndarray
) -> None:
    """Match rows that have no record where a gVCF block, or the user, says that the site is REF."""
    best = search.forward
    rest = np.flatnonzero((best.score == 0) & (placement.sites != NO_SITE))
    if not len(rest) or (index.assumed_row is None and not index.table["span"].any()):
        return
    # Such a cohort has every position of every build, so something else must have settled which is meant.
    if index.build is None and len(query.placements) > 1 and not search.found.any():
        raise InputError("none of its variants shows which genome build it has. Pass --build.")
    rows = reference_rows(index, placement.sites[rest], search.has_record[rest])
    rest, rows = rest[rows >= 0], rows[rows >= 0]
    is_ref = effect_is_reference(query, index, rest, placement.sites[rest])
    known = np.where(rows == index.assumed_row, Outcome.ASSUMED_REFERENCE, Outcome.MATCHED)
    outcome[rest] = np.where(is_ref == UNKNOWN, Outcome.UNKNOWN_REFERENCE_ALLELE, known)
    best.row[rest], best.effect_is_alt[rest] = rows - (is_ref == 1) * index.alt_index[rows], is_ref == 0
