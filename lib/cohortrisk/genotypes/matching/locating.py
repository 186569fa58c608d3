"""This module searches each source for a query's variants, by the positions of the build that fits or else by id."""

from dataclasses import dataclass

import numpy as np

from cohortrisk.core.compiled import read_only
from cohortrisk.core.errors import InputError
from cohortrisk.genotypes.matching.allele_fit import Best, Records, find_best
from cohortrisk.genotypes.matching.alleles import Candidates
from cohortrisk.genotypes.matching.query import CodedQuery, Query
from cohortrisk.genotypes.matching.variant_index import VariantIndex
from cohortrisk.genotypes.variants import NO_SITE
from cohortrisk.io.text_codes import BLANK

NOWHERE = -1


@dataclass
class Search:
    """A ``Search`` has the best record on each strand, and whether there is any, all of shape (sources, rows)."""

    forward: Best
    reverse: Best
    has_record: np.ndarray

    @staticmethod
    def nothing(shape: tuple[int, int]) -> "Search":
        return Search(Best.nothing(shape), Best.nothing(shape), np.zeros(shape, bool))

    @property
    def found(self) -> np.ndarray:
        return (self.forward.score > 0) | (self.reverse.score > 0)

    def replace(self, where: np.ndarray, other: "Search") -> None:
        self.forward.replace(where, other.forward)
        self.reverse.replace(where, other.reverse)
        self.has_record |= where & other.has_record


def records_in(index: VariantIndex) -> Records:
    return Records(index.alleles, index.ids, *map(read_only, (index.sites, index.alt_index, index.source)))


def at_sites(query: CodedQuery, index: VariantIndex, sites: np.ndarray) -> Candidates:
    sites = query.alleles.sites(sites)
    return index.by_site.candidates(sites, sites != NO_SITE)


def totals_by(labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Give each row of ``counts`` the sum of the rows that have its label. The result has the shape of ``counts``."""
    sums = np.zeros((labels.max() + 1, *counts.shape[1:]), np.int64)
    np.add.at(sums, labels, counts)
    return sums[labels]


def source_error(index: VariantIndex, source: int, clause: str) -> InputError:
    """Make the error for a clause about one source, which is named unless it is the whole cohort."""
    name = index.sources[source].name
    return InputError(f"{name}: {clause}" if name else clause)


def _search(query: CodedQuery, index: VariantIndex, candidates: Candidates) -> Search:
    search = Search.nothing((len(index.sources), len(query.ids)))
    find_best(query, records_in(index), candidates, False, search.forward, search.has_record)
    find_best(query, records_in(index), candidates, True, search.reverse, search.has_record)
    return search


def _search_ids(query: CodedQuery, index: VariantIndex, rows: np.ndarray) -> Search:
    ids = query.alleles.of_each(query.ids)
    return _search(query, index, index.by_id.candidates(ids, (ids != BLANK) & query.alleles.of_each(rows)))


def _outweighs(found: np.ndarray, others: np.ndarray) -> np.ndarray:
    return found >= 5 + 4 * others


def _best_placements(query: Query, coded: CodedQuery, index: VariantIndex) -> tuple[np.ndarray, Search]:
    """Give the placement that fits each source best. One of a build that a source is known not to have is not used."""
    shape, builds = (len(index.sources), len(query)), [source.build for source in index.sources]
    if not query.placements:
        return np.full(shape[0], NOWHERE), Search.nothing(shape)
    allowed = np.array([[None in (p.build, build) or p.build == build for p in query.placements] for build in builds])
    hits, searches = np.zeros(allowed.shape, np.int64), {}
    for number in np.argsort(~allowed.any(axis=0), kind="stable").tolist():
        if (2 * (hits * allowed).max(axis=1) > len(query)).all():
            break
        searches[number] = _search(coded, index, at_sites(coded, index, query.placements[number].sites))
        hits[:, number] = np.count_nonzero(searches[number].found, axis=1)
    own = np.where(allowed, hits, -1)
    best, barred = own.max(axis=1), np.where(allowed, 0, hits)
    fits_barred = (2 * barred.max(axis=1) > len(query)) | ((best >= 0) & _outweighs(barred.max(axis=1), best))
    for source in np.flatnonzero(fits_barred & (2 * best <= len(query)) & (not query.is_the_cohorts))[:1]:
        raise source_error(
            index,
            source,
            f"its genome build is given as {builds[source]}, but {barred[source].max():,} of the model's "
            f"{len(query):,} variants are at their {query.placements[barred[source].argmax()].build} positions. "
            "Correct the build, in --build or in the scoring file.",
        )
    is_clear = _outweighs(best, (hits * allowed).sum(axis=1) - best)
    evidence = np.where(is_clear[:, None], own, np.where(allowed, totals_by(index.subcohort, hits * allowed), -1))
    chosen = np.where(best >= 0, evidence.argmax(axis=1), NOWHERE)
    if (chosen == chosen[0]).all() and chosen[0] in searches:
        return chosen, searches[chosen[0]]
    search = Search.nothing(shape)
    for number, each in searches.items():
        search.replace(np.broadcast_to((chosen == number)[:, None], shape), each)
    return chosen, search


def locate(query: Query, coded: CodedQuery, index: VariantIndex) -> tuple[np.ndarray, Search, np.ndarray]:
    """Give each source's placement or ``NOWHERE``, the search, and a mask (sources, rows) of what was found by id."""
    chosen, search = _best_placements(query, coded, index)
    rest = ~search.found
    hits = len(query) - np.count_nonzero(rest, axis=1)
    if query.curated:
        rest &= (2 * totals_by(index.subcohort, hits) < len(query))[:, None]
    if not (rest & (coded.ids != BLANK)).any():
        return chosen, search, np.zeros(rest.shape, bool)
    named = _search_ids(coded, index, np.count_nonzero(rest, axis=0) > 0 if len(rest) > 1 else rest[0])
    placed = np.array([*(each.sites != NO_SITE for each in query.placements), np.zeros(len(query), bool)])[chosen]
    # Where most ids lie elsewhere, the positions are of another build and any that fit do so by chance.
    moved = np.count_nonzero(named.found & rest & placed, axis=1) > hits
    if moved.any():
        named, chosen = _search_ids(coded, index, np.ones(len(query), bool)), np.where(moved, NOWHERE, chosen)
        rest[moved], search.has_record[moved] = True, False
    search.replace(rest, named)
    return chosen, search, rest & named.found
