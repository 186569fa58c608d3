"""This module keeps the frozen allele frequencies of a reference, which fill missing calls."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.genotypes.hardy_weinberg import estimated_frequencies
from cohortrisk.genotypes.matching.joining import shared_with_twins
from cohortrisk.genotypes.matching.matcher import match
from cohortrisk.genotypes.matching.query import UNKNOWN, Matches, Outcome, Placement, Query
from cohortrisk.genotypes.matching.variant_index import VariantIndex
from cohortrisk.genotypes.options import MatchOptions
from cohortrisk.genotypes.variants import NO_SITE, POOLED, site_keys
from cohortrisk.io.table import read_table
from cohortrisk.io.text_columns import byte_lengths, cells_at

# A run saves frequencies alone, which is all that version 1 has.
RUN_VERSION, FORMAT_VERSION = 1, 2
CARD = "reference.json"
FREQUENCIES = "frequencies.parquet"


def reference_folder(path: Path) -> Path | None:
    """Give ``path`` if it is a reference, or the reference that it saved if it is a run."""
    return next((folder for folder in (path / "reference", path) if (folder / CARD).is_file()), None)


def named_rows(variants: pd.DataFrame) -> np.ndarray:
    """Mark the rows that have a site or an id, in the shape (rows,). Only their frequencies can be kept."""
    return ((variants["site"] != NO_SITE) | (variants["id"] != "")).to_numpy()


def checked_file(path: Path, checksum: Any) -> Path:
    files.require_file(path, "this part of the reference")
    if files.content_fingerprint(path) != checksum:
        raise InputError(f"{path}: has been changed or damaged. Restore it from a copy.")
    return path


def card_fingerprint(card: dict[str, Any]) -> str:
    return files.fingerprint({key: value for key, value in card.items() if key != "fingerprint"})


@dataclass(frozen=True)
class ReferenceFrequencies:
    """``table`` gives, for each variant, the ``copies`` of ``allele`` among the people ``called``."""

    card: dict[str, Any]
    table: pd.DataFrame

    @property
    def is_built(self) -> bool:
        """Say whether it describes a population, and is not just what one run estimated."""
        return self.card["origin"] == "built"

    @classmethod
    def of_cohort(cls, variants: pd.DataFrame, rows: np.ndarray, counts: np.ndarray, **facts: Any) -> Self:
        """Make frequencies for ``rows`` of a cohort's variants, from (rows, 2) ALT copies and people called."""
        chrom, ids, ref, alt = (pd.Series(cells_at(variants[name], rows)) for name in ("chrom", "id", "ref", "alt"))
        copies, called = counts.T
        # A pooled row has no one ALT to name, and a variant that nobody carries may have none at all.
        by_ref = (variants["alt_index"].to_numpy()[rows] == POOLED) | (byte_lengths(alt) == 0)
        if by_ref.any():
            alt, ref = alt.mask(by_ref, ref), ref.mask(by_ref, "")
            copies = np.where(by_ref, 2 * called - copies, copies)
        columns = {"chrom": chrom, "position": variants["position"].to_numpy()[rows], "id": ids}
        columns |= {"allele": alt, "other_allele": ref, "copies": copies, "called": called.astype(np.int64)}
        table = pd.DataFrame(columns, copy=False)
        return cls({"format_version": RUN_VERSION, "origin": "run", **facts}, table)

    @staticmethod
    def load(path: Path) -> "ReferenceFrequencies":
        """Load a reference, from its folder or from a run that saved one."""
        folder = reference_folder(path)
        if folder is None:
            raise InputError(
                f"{path}: is not a reference folder. `cohortrisk reference build` makes one, and a run that "
                "estimates frequencies saves one as reference/."
            )
        card = files.read_json(folder / CARD)
        version = card.get("format_version") if isinstance(card, dict) else None
        files.check_version(folder, "reference", version, FORMAT_VERSION)
        table = read_table(checked_file(folder / FREQUENCIES, card.get("sha256")), expect=["allele"]).frame
        if version != RUN_VERSION and card.get("fingerprint") != card_fingerprint(card):
            raise InputError(f"{folder / CARD}: has been changed or damaged. Restore it from a copy.")
        return ReferenceFrequencies(card, table.reset_index(drop=True))

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the table and the card, and give the card as it was written."""
        with files.atomic(folder / FREQUENCIES) as handle:
            self.table.to_parquet(
                handle, index=False, use_dictionary=["chrom", "allele", "other_allele"], write_statistics=False
            )
        card = self.card | {"variants": len(self.table), "sha256": files.content_fingerprint(folder / FREQUENCIES)}
        if self.is_built:
            card["fingerprint"] = card_fingerprint(card)
        files.write_json(folder / CARD, card)
        return card

    def query(self) -> Query:
        return self._query

    @cached_property
    def _query(self) -> Query:
        table = self.table
        placement = Placement(self.card["build"], site_keys(table["chrom"], table["position"].to_numpy()))
        unknown = np.full(len(table), UNKNOWN, np.int8)
        return Query(table["id"], table["allele"], table["other_allele"], [placement], unknown)

    def match(self, index: VariantIndex, options: MatchOptions) -> Matches:
        try:
            return match(self.query(), index, options)
        except InputError as error:
            raise InputError(f"The reference does not fit the cohort: {error}") from None

    def matches_at(self, index: VariantIndex, rows: np.ndarray) -> Matches:
        """Give the matches of a reference that ``of_cohort`` made from these rows of this very table."""
        of_alt = (self.table["allele"].array == index.table["alt"].array[rows]) & (index.alt_index[rows] != POOLED)
        outcome, never = np.full(len(rows), Outcome.MATCHED, np.int8), np.zeros(len(rows), bool)
        placement = self.query().placement(0)
        return Matches(rows, outcome, of_alt, never, never, placement, "forward", (0, 0), index.chromosomes, False)

    def frequencies(self, index: VariantIndex, options: MatchOptions, matches: Matches | None = None) -> np.ndarray:
        """Give the frequency of ALT in the shape (the cohort's rows,), with NaN where the reference has none."""
        matches = matches or self.match(index, options)
        copies, called = self.table[["copies", "called"]].to_numpy(np.float64)[matches.used].T
        rows, of_alt = matches.row[matches.used], matches.effect_is_alt[matches.used]
        counts = np.full((len(index.table), 2), np.nan)
        # Where the cohort pools ALT alleles and the reference does not, the pool is the sum of those it knows.
        members = np.flatnonzero(of_alt & (index.alt_index[rows] > 0))
        members = members[np.unique(rows[members], return_index=True)[1]]
        pools = rows[members] - index.alt_index[rows[members]]
        counts[pools] = np.column_stack([np.bincount(pools, copies[members])[pools], called[members]])
        counts[rows] = np.column_stack([np.where(of_alt, copies, 2 * called - copies), called])
        frequencies = estimated_frequencies(counts)
        return shared_with_twins(index.table, frequencies) if index.known else frequencies
