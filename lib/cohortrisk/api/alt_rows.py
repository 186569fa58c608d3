"""This module gathers a dataset's rows for the ALT alleles of one record, since copies of REF follow from them all."""

from pathlib import Path

import numpy as np
import pandas as pd

from cohortrisk.genotypes.options import ReadOptions
from cohortrisk.genotypes.store.batch import batches_in
from cohortrisk.genotypes.variants import NO_SITE, POOLED, SYMBOLIC_ALTS, Sites, no_variants

# This allele stands for those that a dataset has dropped. Its calls are missing, and so the copies of REF are too.
DROPPED = "<DROPPED>"
_SITE, _ALLELE = ["site", "ref"], ["site", "ref", "alt"]


def stored_alts(store: Path | None, wanted: Sites | None) -> pd.DataFrame:
    """Give a row for each ALT allele of the store's records that have several."""
    batches = {batch.variants_key: batch for batch in batches_in(store, ReadOptions())} if store else {}
    tables = (batch.variants(wanted).query(f"alt_index == {POOLED}") for batch in batches.values())
    pooled = pd.concat([no_variants(), *tables], ignore_index=True)[_ALLELE]
    alts = pooled.assign(alt=pooled["alt"].str.split(",")).explode("alt").drop_duplicates()
    return alts[~alts["alt"].isin(SYMBOLIC_ALTS)]


def in_whole_records(variants: pd.DataFrame, stored: pd.DataFrame) -> pd.DataFrame:
    """Put each record's rows together, with a row of ``DROPPED`` if it lacks some. The index has the earlier places.

    The batches of a store may list other alleles at a site, and then ``alt_index`` does not show its records.
    """
    site_has = stored.assign(alts=stored.groupby(_SITE)["alt"].transform("size"))
    rows = variants.assign(first=variants.index, alts=variants.merge(site_has, "left", _ALLELE)["alts"])
    members = rows[((rows["alt_index"] > 0) | rows["alts"].notna()) & (rows["site"] != NO_SITE)]
    if members.empty:
        return variants
    # An allele that comes again belongs to a repeat of the record.
    records = members.groupby([*_SITE, members.groupby(_ALLELE).cumcount()])
    size, alts = records["alt"].transform("size"), records["alts"].transform("max")
    lacks = np.where(
        alts.notna(), records["alts"].transform("count") < alts, size < records["alt_index"].transform("max").clip(2)
    )
    members = members.assign(first=records["first"].transform("min"), alt_index=records.cumcount() + 1)
    dropped = members.assign(alt=DROPPED, alt_index=size + 1)[lacks & (members["alt_index"] == size)]
    rows = pd.concat([rows.drop(members.index), members, dropped])
    return rows.sort_values(["first", "alt_index"])[variants.columns]
