"""The reference folder: allele frequencies, frozen so that later batches are imputed as the first was."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.genetics.alleles import VariantIndex
from cohortrisk.genetics.hardy_weinberg import estimated_frequencies
from cohortrisk.genetics.matching import match
from cohortrisk.genetics.query import UNKNOWN, Placement, Query
from cohortrisk.readers.table import read_table
from cohortrisk.readers.variants import POOLED, site_keys
from cohortrisk.schemas.options import MatchOptions

FORMAT_VERSION = 1
CARD = "reference.json"
FREQUENCIES = "frequencies.parquet"


@dataclass(frozen=True)
class Reference:
    """``table`` gives, for each variant, the ``copies`` of ``allele`` among the people ``called``."""

    card: dict[str, Any]
    table: pd.DataFrame

    @staticmethod
    def of_cohort(variants: pd.DataFrame, rows: np.ndarray, counts: np.ndarray, **facts: Any) -> "Reference":
        """From rows of a cohort's variant table, and their ALT copies and people called."""
        variants = variants[["chrom", "position", "id", "ref", "alt", "alt_index"]].iloc[rows].reset_index(drop=True)
        copies, called = counts.T
        # A pooled row has no one ALT to name, and a variant that nobody carries may have none at all.
        by_ref = (variants["alt_index"] == POOLED) | (variants["alt"] == "")
        table = variants[["chrom", "position", "id"]].assign(
            allele=variants["alt"].mask(by_ref, variants["ref"]),
            other_allele=variants["ref"].mask(by_ref, ""),
            copies=np.where(by_ref, 2 * called - copies, copies),
            called=called.astype(np.int64),
        )
        return Reference({"format_version": FORMAT_VERSION, "origin": "run", **facts}, table)

    @staticmethod
    def load(path: Path) -> "Reference":
        """``path`` is a reference folder, or a run that saved one."""
        folder = path / "reference" if (path / "reference" / CARD).is_file() else path
        if not (folder / CARD).is_file():
            raise InputError(
                f"{path}: is not a reference folder. A run that estimates frequencies saves one as reference/."
            )
        card = files.read_json(folder / CARD)
        files.check_version(folder, "reference", card.get("format_version"), FORMAT_VERSION)
        files.require_file(folder / FREQUENCIES, "the reference's table of frequencies")
        if files.content_fingerprint(folder / FREQUENCIES) != card["sha256"]:
            raise InputError(f"{folder / FREQUENCIES}: has been changed or damaged. Restore it from a copy.")
        return Reference(card, read_table(folder / FREQUENCIES, expect=["allele"]).frame.reset_index(drop=True))

    def save(self, folder: Path) -> None:
        with files.atomic(folder / FREQUENCIES) as handle:
            self.table.to_parquet(
                handle, index=False, use_dictionary=["chrom", "allele", "other_allele"], write_statistics=False
            )
        checksum = files.content_fingerprint(folder / FREQUENCIES)
        files.write_json(folder / CARD, {**self.card, "variants": len(self.table), "sha256": checksum})

    def query(self) -> Query:
        table = self.table
        placement = Placement(self.card["build"], site_keys(table["chrom"], table["position"].to_numpy()))
        unknown = np.full(len(table), UNKNOWN, np.int8)
        return Query(table["id"], table["allele"], table["other_allele"], [placement], unknown)

    def frequencies(self, index: VariantIndex, options: MatchOptions) -> np.ndarray:
        """The frequency of ALT for each row of a cohort; NaN where the reference has none."""
        try:
            matches = match(self.query(), index, options)
        except InputError as error:
            raise InputError(f"The reference does not fit the cohort: {error}") from None
        copies, called = self.table[["copies", "called"]].to_numpy(np.float64)[matches.used].T
        rows, of_alt = matches.row[matches.used], matches.effect_is_alt[matches.used]
        counts = np.full((len(index.table), 2), np.nan)
        # Where the cohort pools ALT alleles and the reference does not, the pool is the sum of those it knows.
        members = of_alt & (index.alt_index[rows] > 0)
        pools = rows[members] - index.alt_index[rows[members]]
        counts[pools] = np.column_stack([np.bincount(pools, copies[members])[pools], called[members]])
        counts[rows] = np.column_stack([np.where(of_alt, copies, 2 * called - copies), called])
        return estimated_frequencies(counts)
