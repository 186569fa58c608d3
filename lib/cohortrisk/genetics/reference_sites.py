"""Sites that have no record of their own, where people are known or assumed to have the reference allele."""

import numpy as np

from cohortrisk.genetics.alleles import VariantIndex
from cohortrisk.genetics.query import UNKNOWN, Query
from cohortrisk.readers.variants import chromosome_of, distinct


def reference_rows(index: VariantIndex, sites: np.ndarray, has_record: np.ndarray) -> np.ndarray:
    """The cohort row that speaks for each site, or -1: a gVCF block over it, else the row of assumed references."""
    span = index.table["span"].to_numpy()
    blocks = np.flatnonzero(span > 0)
    blocks = np.append(-1, blocks[np.argsort(index.sites[blocks], kind="stable")])
    before = blocks[np.searchsorted(index.sites[blocks[1:]], sites, "right")]
    rows = np.where((before >= 0) & (sites < index.sites[before] + span[before]), before, -1)
    if index.assumed_row is not None:
        # A chromosome without any record was left out of the input, not found to be all reference.
        rows[(rows < 0) & ~has_record & np.isin(chromosome_of(sites), distinct(chromosome_of(index.sites)))] = (
            index.assumed_row
        )
    return rows


def _is_reference(effect: str, others: list[str], bases: str) -> int:
    fitting = {allele for allele in (effect, *others) if allele and bases.startswith(allele)}
    if not others[0] and len(effect) == 1 and bases[:1] in ("A", "C", "G", "T"):
        return int(effect in fitting)
    # Where both alleles of an indel fit the genome, it could be an insertion or a deletion.
    return int(effect in fitting) if len(fitting) == 1 else UNKNOWN


def effect_is_reference(query: Query, index: VariantIndex, rows: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """1, 0 or ``UNKNOWN`` for these rows of the query: as the model says, else as the reference genome does."""
    known = query.effect_is_ref[rows]
    if index.genome is not None:
        effects, others = (alleles.iloc[rows].str.upper().tolist() for alleles in (query.effect, query.other))
        for number in np.flatnonzero(known == UNKNOWN):
            bases = index.genome(int(sites[number]), max(len(effects[number]), len(others[number])))
            known[number] = _is_reference(effects[number], others[number].split("/"), bases)
    return known
