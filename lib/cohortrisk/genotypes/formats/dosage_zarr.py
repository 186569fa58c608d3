"""This module reads the dosages of a user's dataset, which the Python functions copy to a folder for one call."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.genotypes.calls.blocks import Block, CallBlock, DosageBlock, Encoding, to_copies, to_fixed_point
from cohortrisk.genotypes.formats.genotype_file import GenotypeFile, Header
from cohortrisk.genotypes.options import Build
from cohortrisk.genotypes.variants import POOLED, Sites, keep_wanted, variant_table
from cohortrisk.io.text_columns import as_text

SUFFIX = ".cohortrisk-dosages"
# These arrays are uint16 of shape (variants, people), as in a ``DosageBlock``.
DOSAGE, HETEROZYGOUS = "dosage", "heterozygous"


@dataclass(frozen=True)
class Facts:
    """``Facts`` give the unit of the arrays, and say whether every dosage is a whole number."""

    denominator: int
    hard_calls: bool
    build: Build | None
    simulated: bool


def write_tables(folder: Path, ids: pd.Series, variants: pd.DataFrame, facts: Facts) -> None:
    """Write all but the arrays. ``variants`` has one row for each ALT allele, with the columns of a store's.

    The rows that one record was split into are joined again, since copies of REF follow only from them all.
    """
    site = variants[["chrom", "position", "ref"]]
    continues = (
        (site == site.shift()).all(axis=1) & (variants["alt_index"].shift() > 0) & (variants["alt_index"].diff() > 0)
    )
    starts = np.flatnonzero(~continues)
    first, sizes = variants.iloc[starts], np.diff(starts, append=len(variants))
    alts = first["alt"].to_numpy(object, copy=True)
    for place in np.flatnonzero(sizes > 1):
        alts[place] = ",".join(variants["alt"].iloc[starts[place] : starts[place] + sizes[place]])
    table = variant_table(
        chrom=first["chrom"].tolist(),
        position=first["position"],
        ids=first["id"].tolist(),
        ref=first["ref"].tolist(),
        alt=alts.tolist(),
        record=starts,
        span=first["span"].to_numpy(),
        quality=np.fmin.reduceat(variants["quality"].to_numpy(np.float32), starts),
    )
    if (table["alt_index"] != POOLED).sum() != len(variants):
        raise InputError(f"{folder}: call_dosage counts one ALT allele, but some rows list several. Give each a row.")
    table.loc[table["alt_index"] != POOLED, "quality"] = variants["quality"].to_numpy(np.float32)
    table.to_parquet(folder / "variants.parquet")
    ids.to_frame("id").to_parquet(folder / "samples.parquet")
    files.save_array(folder / "alts.npy", np.repeat(sizes, sizes))
    files.write_json(folder / "facts.json", asdict(facts))


class DosageZarr(GenotypeFile):
    """A ``DosageZarr`` reads such a folder. A record is the row of its first ALT allele."""

    cost = 10
    # A dataset does not say whether its first allele is the genome's.
    knows_ref = False

    @cached_property
    def _facts(self) -> Facts:
        return Facts(**files.read_json(self.path / "facts.json"))

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        paths = (self.path / name for name in (DOSAGE, HETEROZYGOUS))
        return {path.name: zarr.open_array(path, mode="r") for path in paths if path.is_dir()}

    def fingerprint(self) -> str:
        return files.fingerprint(list(map(files.quick_fingerprint, files.files_under(self.path, depth=4))))

    def stored_bytes(self) -> int:
        return self._arrays[DOSAGE].nbytes

    def approximate_rows(self, header: Header) -> int:
        return self._arrays[DOSAGE].shape[0]

    def header(self) -> Header:
        facts = self._facts
        if self.options.hard_calls and not facts.hard_calls:
            raise InputError(f"{self.path}: has dosages and no call_genotype. Round them, or leave out hard_calls.")
        encoding = Encoding() if facts.hard_calls else Encoding(facts.denominator, HETEROZYGOUS in self._arrays)
        ids = as_text(pd.read_parquet(self.path / "samples.parquet")["id"])
        return Header(ids, encoding, facts.build, facts.simulated)

    def variants(self, sites: Sites | None) -> pd.DataFrame:
        return keep_wanted([pd.read_parquet(self.path / "variants.parquet")], sites)

    def read(self, records: np.ndarray, people: int, encoding: Encoding) -> Block:
        denominator, rows = self._facts.denominator, records["record"] + np.maximum(records["alt_index"] - 1, 0)
        dosage, pooled = self._arrays[DOSAGE].oindex[rows], np.flatnonzero(records["alt_index"] == POOLED)
        for place, count in zip(pooled, files.load_array(self.path / "alts.npy")[rows[pooled]], strict=True):
            copies = to_copies(self._arrays[DOSAGE][rows[place] : rows[place] + count], denominator).sum(axis=0)
            if (copies > 2.01).any():
                raise InputError(
                    f"{self.path}: the ALT alleles from variant {rows[place]:,} on add up to over 2 copies."
                )
            dosage[place] = to_fixed_point(np.minimum(copies, 2), denominator)
        block = DosageBlock(dosage, denominator, people)
        if encoding.hard_calls:
            return CallBlock.of(block.as_dosages(1).dosage)
        if not encoding.probabilities:
            return block
        heterozygous = self._arrays[HETEROZYGOUS].oindex[rows]
        heterozygous[pooled] = DosageBlock(dosage[pooled], denominator, people).heterozygous_or_interpolated()
        return DosageBlock(dosage, denominator, people, heterozygous)
