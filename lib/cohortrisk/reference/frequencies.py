"""The reference folder: frozen allele frequencies and, if it was built, components and score distributions."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.genetics.hardy_weinberg import estimated_frequencies
from cohortrisk.genetics.joining import shared_with_twins
from cohortrisk.genetics.matching import match
from cohortrisk.genetics.query import UNKNOWN, Matches, Outcome, Placement, Query
from cohortrisk.genetics.variant_index import VariantIndex
from cohortrisk.readers.table import read_table
from cohortrisk.readers.text_columns import byte_lengths, cells_at
from cohortrisk.readers.variants import NO_SITE, POOLED, site_keys
from cohortrisk.reference.components import Components, component_columns
from cohortrisk.reference.summaries import Summaries
from cohortrisk.schemas.options import MatchOptions

# A run saves frequencies alone, which is all that version 1 has.
RUN_VERSION, FORMAT_VERSION = 1, 2
CARD = "reference.json"
FREQUENCIES, COMPONENTS, SUMMARIES = "frequencies.parquet", "components.parquet", "summaries.json"


def reference_folder(path: Path) -> Path | None:
    """``path`` if it is a reference folder, or the one that it saved if it is a run."""
    return next((folder for folder in (path / "reference", path) if (folder / CARD).is_file()), None)


def named_rows(index: VariantIndex) -> np.ndarray:
    """A row with neither a place nor an id names no variant whose frequency could be kept."""
    return (index.sites != NO_SITE) | (index.table["id"] != "").to_numpy()


def _checked(path: Path, checksum: Any) -> Path:
    files.require_file(path, "this part of the reference")
    if files.content_fingerprint(path) != checksum:
        raise InputError(f"{path}: has been changed or damaged. Restore it from a copy.")
    return path


def _fingerprint(card: dict[str, Any]) -> str:
    return files.fingerprint({key: value for key, value in card.items() if key != "fingerprint"})


def _load_components(path: Path, facts: dict[str, Any]) -> Components:
    table = read_table(path, expect=["row"]).frame
    loadings = table[component_columns(facts["count"])].to_numpy()
    shrinkage, variances = np.array(facts["shrinkage"]), np.array(facts["variance_share"])
    return Components(
        table["row"].to_numpy(), table["frequency"].to_numpy(), loadings, shrinkage, facts["used"], variances
    )


@dataclass(frozen=True)
class Reference:
    """``table`` gives, for each variant, the ``copies`` of ``allele`` among the people ``called``."""

    card: dict[str, Any]
    table: pd.DataFrame
    components: Components | None = None
    summaries: Summaries | None = None

    @property
    def is_built(self) -> bool:
        """Whether it describes a population, and is not just what one run estimated."""
        return self.card["origin"] == "built"

    @staticmethod
    def of_cohort(variants: pd.DataFrame, rows: np.ndarray, counts: np.ndarray, **facts: Any) -> "Reference":
        """From rows of a cohort's variant table, and their ALT copies and people called."""
        chrom, ids, ref, alt = (pd.Series(cells_at(variants[name], rows)) for name in ("chrom", "id", "ref", "alt"))
        copies, called = counts.T
        # A pooled row has no one ALT to name, and a variant that nobody carries may have none at all.
        by_ref = (variants["alt_index"].to_numpy()[rows] == POOLED) | (byte_lengths(alt) == 0)
        if by_ref.any():
            alt, ref, copies = (
                alt.mask(by_ref, ref),
                ref.mask(by_ref, ""),
                np.where(by_ref, 2 * called - copies, copies),
            )
        columns = {"chrom": chrom, "position": variants["position"].to_numpy()[rows], "id": ids}
        columns |= {"allele": alt, "other_allele": ref, "copies": copies, "called": called.astype(np.int64)}
        table = pd.DataFrame(columns, copy=False)
        return Reference({"format_version": RUN_VERSION, "origin": "run", **facts}, table)

    @staticmethod
    def load(path: Path) -> "Reference":
        """``path`` is a reference folder, or a run that saved one."""
        folder = reference_folder(path)
        if folder is None:
            raise InputError(
                f"{path}: is not a reference folder. `cohortrisk reference build` makes one, and a run that "
                "estimates frequencies saves one as reference/."
            )
        card = files.read_json(folder / CARD)
        version = card.get("format_version") if isinstance(card, dict) else None
        files.check_version(folder, "reference", version, FORMAT_VERSION)
        table = read_table(_checked(folder / FREQUENCIES, card.get("sha256")), expect=["allele"]).frame
        if version == RUN_VERSION:
            return Reference(card, table.reset_index(drop=True))
        if card.get("fingerprint") != _fingerprint(card):
            raise InputError(f"{folder / CARD}: has been changed or damaged. Restore it from a copy.")
        paths = {name: _checked(folder / name, checksum) for name, checksum in card["checksums"].items()}
        components = _load_components(paths[COMPONENTS], card["components"]) if COMPONENTS in paths else None
        summaries = TypeAdapter(Summaries).validate_python(files.read_json(paths[SUMMARIES]))
        return Reference(card, table.reset_index(drop=True), components, summaries)

    def save(self, folder: Path) -> dict[str, Any]:
        """Gives the card as it was written."""
        with files.atomic(folder / FREQUENCIES) as handle:
            self.table.to_parquet(
                handle, index=False, use_dictionary=["chrom", "allele", "other_allele"], write_statistics=False
            )
        card = self.card | {"variants": len(self.table), "sha256": files.content_fingerprint(folder / FREQUENCIES)}
        if components := self.components:
            loadings = dict(zip(components.columns, components.loadings.T, strict=True))
            table = pd.DataFrame({"row": components.rows, "frequency": components.frequency, **loadings})
            with files.atomic(folder / COMPONENTS) as handle:
                table.to_parquet(handle, index=False, use_dictionary=False, write_statistics=False)
        if self.summaries:
            files.write_json(folder / SUMMARIES, asdict(self.summaries))
            names = [SUMMARIES, *[COMPONENTS] * bool(components)]
            card["checksums"] = {name: files.content_fingerprint(folder / name) for name in names}
            card["fingerprint"] = _fingerprint(card)
        files.write_json(folder / CARD, card)
        return card

    def distributions(self) -> pd.DataFrame:
        """A row for each model and group, with the mean and SD of its scores, or of their log-odds."""
        return pd.DataFrame(
            {"model": model, "group": name, "people": each.people, "mean": each.mean, "sd": each.sd}
            | {"log_odds": norms.log_odds}
            for model, norms in (self.summaries or Summaries()).models.items()
            for name, each in norms.groups.items()
        )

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
        """The frequency of ALT for each row of a cohort; NaN where the reference has none."""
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
