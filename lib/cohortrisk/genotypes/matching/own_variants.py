"""This module makes a query of every variant that any source lists. Its joined answers are the cohort's variants."""

import numpy as np
import pandas as pd

from cohortrisk.genotypes.matching.alleles import complemented
from cohortrisk.genotypes.matching.matcher import STRANDS, answer
from cohortrisk.genotypes.matching.query import Placement, Query
from cohortrisk.genotypes.matching.variant_index import VariantIndex
from cohortrisk.genotypes.options import MatchOptions
from cohortrisk.genotypes.variants import NO_SITE, POOLED
from cohortrisk.io.text_codes import BLANK, mixed, text_codes
from cohortrisk.io.text_columns import as_text, byte_lengths


def _query(index: VariantIndex, rows: np.ndarray, flipped: np.ndarray) -> Query:
    """Make a query of these rows. ALT is the effect allele, unless a record names only REF."""
    ids, ref, alt = (as_text(index.table[name].take(rows)) for name in ("id", "ref", "alt"))
    ref, alt = complemented(ref, flipped), complemented(alt, flipped)
    builds = pd.Series([source.build for source in index.sources], dtype=object)
    # A source that states no build is taken to have that of the largest one that does.
    stated = sorted((source for source in index.sources if source.build), key=lambda source: -source.people)
    of_row = builds.where(builds.notna(), stated[0].build if stated else "").to_numpy()[index.source[rows]]
    placements = [
        Placement(build or None, np.where(of_row == build, index.sites[rows], NO_SITE)) for build in pd.unique(of_row)
    ]
    by_ref = byte_lengths(alt) == 0
    effect, other = alt.mask(by_ref, ref), ref.mask(by_ref, "")
    return Query(ids, effect, other, placements, by_ref.astype(np.int8), is_the_cohorts=True)


def own_variants(index: VariantIndex) -> Query:
    """Ask for each variant once, on the strand of the largest source."""
    table, people = index.table, np.array([source.people for source in index.sources])
    rows = np.flatnonzero((index.alt_index != POOLED) & ~index.is_symbolic & (table["span"].to_numpy() == 0))
    flipped, of_largest = np.zeros(len(rows), bool), rows[index.source[rows] == people.argmax()]
    if len(index.sources) > 1 and len(of_largest):
        strands = answer(_query(index, of_largest, flipped[: len(of_largest)]), index, MatchOptions()).strands
        flipped = (strands == STRANDS.index("reverse"))[index.file[rows]]
    # Sources that know their REF come first, so that a .bim's indel is not taken for another variant than theirs.
    order = np.lexsort((-people[index.source[rows]], ~index.knows_ref[index.source[rows]]))
    rows, flipped = rows[order], flipped[order]
    alleles = [complemented(as_text(table[name].take(rows)), flipped) for name in ("ref", "alt")]
    ref, alt = map(text_codes, alleles)
    place = np.where(index.sites[rows] == NO_SITE, text_codes(table["id"])[rows], index.sites[rows])
    is_snp = np.maximum(*map(byte_lengths, alleles)) <= 1
    other_strand = [text_codes(complemented(each, is_snp)) for each in alleles]
    either_order = np.minimum(
        *(mixed(place, np.minimum(*pair), np.maximum(*pair)) for pair in ((ref, alt), other_strand))
    )
    is_ordered = ~is_snp & index.knows_ref[index.source[rows]]
    repeats = np.where(is_ordered, *(pd.Series(keys).duplicated() for keys in (mixed(place, ref, alt), either_order)))
    names_one = (ref == BLANK) | (alt == BLANK)
    repeats |= (names_one & np.isin(place, place[~names_one])) | ((ref == BLANK) & (alt == BLANK))
    kept = np.flatnonzero(~repeats)
    kept = kept[np.argsort(rows[kept])]
    return _query(index, rows[kept], flipped[kept])
