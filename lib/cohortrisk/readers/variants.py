"""The table of variants that every genotype reader gives, and the sites that models want from it.

The table has one row for each ALT allele, and these columns:

``chrom``, ``position``, ``id``, ``ref``, ``alt``
    as in the file; an unknown id or allele is the empty text.
``site``
    chromosome and position as one integer, the same however the chromosome is spelled.
``alt_index``
    0 for a record with one ALT. A record with several gets a ``POOLED`` row, which counts all its ALT alleles together
    and so gives the copies of REF, and then rows 1, 2, ... for each.
``span``
    the length of a gVCF reference block, else 0.
``quality``
    imputation quality, or NaN.
``record``
    whatever the reader needs to find the record again. It rises through a chromosome.
"""

import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk.readers.text_codes import BLANK, text_codes
from cohortrisk.readers.text_columns import any_holds, byte_lengths, contains

POOLED = -1
NO_SITE = -1
LARGEST_POSITION = 2**31 - 1
QUALITY_FIELDS = ("R2", "DR2", "INFO", "RSQ")

_NAMED_CHROMOSOMES = {"X": 23, "XY": 23, "25": 23, "PAR1": 23, "PAR2": 23, "Y": 24, "M": 26, "MT": 26}
_NO_ALLELE = ["", ".", "0", "<NON_REF>", "<*>"]
_FIRST_OTHER_CONTIG = 100
_MAY_BE_HAPLOID = (23, 24, 26)


def chromosome_code(name: str) -> int:
    """The same number for ``6``, ``chr6`` and ``NC_000006.12``, or for ``X`` and ``23``; 0 if unplaced."""
    bare = re.sub(r"^CHR|^NC_0000(?=\d\d\.)|(?<=\d)\.\d+$", "", name.strip().upper())
    if bare in _NAMED_CHROMOSOMES:
        return _NAMED_CHROMOSOMES[bare]
    if bare in ("", ".", "NA"):
        return 0
    if bare.isdecimal() and int(bare) < _FIRST_OTHER_CONTIG:
        return int(bare)
    return _FIRST_OTHER_CONTIG + zlib.crc32(name.removeprefix("chr").encode()) % 2**30


def chromosome_name(code: int) -> str:
    return {23: "X", 24: "Y", 26: "MT"}.get(code, str(code) if code < _FIRST_OTHER_CONTIG else "other contigs")


def site_keys(chrom: pd.Series, position: np.ndarray) -> np.ndarray:
    """Chromosome and position as one sortable integer; ``NO_SITE`` if unplaced or the position is negative."""
    which, names = pd.factorize(chrom)
    codes = np.array([chromosome_code(name) for name in names], np.int64)[which]
    return np.where((codes > 0) & (position >= 0), codes << 32 | position, NO_SITE)


def chromosome_of(sites: Any) -> Any:
    return sites >> 32


def position_of(sites: Any) -> Any:
    return sites & 0xFFFFFFFF


def as_text(values: Any) -> pd.Series:
    return pd.Series(values, dtype="str").reset_index(drop=True)


def variant_table(
    *, chrom: Any, position: Any, ids: Any, ref: Any, alt: Any, record: Any, span: Any = 0, quality: Any = np.nan
) -> pd.DataFrame:
    """The table for a file's records, whose ``alt`` may list several alleles."""
    chrom, ids, position = as_text(chrom), as_text(ids), np.asarray(position, np.int64)
    ref, alt = (
        allele.mask(allele.isin(_NO_ALLELE), "") if any_holds(allele, ".0<") else allele
        for allele in (as_text(ref), as_text(alt))
    )
    if any_holds(ids, ";"):
        ids = ids.str.replace(r"^(?:[^;]*;)*?(rs\d+)(?:;.*)?$", r"\1", regex=True)
    table = pd.DataFrame(
        {
            "chrom": chrom,
            "position": position,
            "id": ids.mask(ids == ".", "") if any_holds(ids, ".") else ids,
            "ref": ref,
            "alt": alt,
            "site": site_keys(chrom, position),
            "alt_index": np.zeros(len(chrom), np.int16),
            "span": np.broadcast_to(np.asarray(span, np.int32), len(chrom)),
            "quality": np.broadcast_to(np.asarray(quality, np.float32), len(chrom)),
            "record": np.asarray(record, np.int64),
        }
    )
    several = table[contains(alt, ",")]
    if several.empty:
        return table
    each = several.assign(alt=several["alt"].str.split(",")).explode("alt").astype({"alt": "str"})
    each["alt_index"] = (each.groupby(level=0).cumcount() + 1).astype(np.int16)
    table.loc[several.index, "alt_index"] = POOLED
    return pd.concat([table, each]).sort_index(kind="stable", ignore_index=True)


def may_be_haploid(sites: np.ndarray) -> np.ndarray:
    return np.isin(chromosome_of(sites), _MAY_BE_HAPLOID)


def with_ref_rows_where_haploid(table: pd.DataFrame) -> pd.DataFrame:
    """If a haploid call counts once, copies of REF on X, Y and MT no longer follow from those of ALT.

    Their records then get a pooled row too, which as always holds two less the copies of REF.
    """
    haploid = may_be_haploid(table["site"].to_numpy()) & (table["alt_index"] == 0).to_numpy()
    pooled = table[haploid].assign(alt_index=np.int16(POOLED))
    table = table.assign(alt_index=table["alt_index"].mask(haploid, 1))
    return pd.concat([pooled, table]).sort_index(kind="stable", ignore_index=True)


def no_variants() -> pd.DataFrame:
    return variant_table(chrom=[], position=[], ids=[], ref=[], alt=[], record=[])


def distinct(values: np.ndarray) -> np.ndarray:
    """Sorted distinct integers; many times quicker on genomic keys than the hashing in ``np.unique``."""
    ordered = np.sort(values, axis=None)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])] if len(ordered) else ordered


def any_between(ordered: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Whether each closed interval holds one of the sorted values."""
    if not len(ordered):
        return np.zeros(len(low), bool)
    # Searching in order keeps the binary searches in cache.
    order = slice(None) if (low[1:] >= low[:-1]).all() else np.argsort(low)
    places = np.empty(len(low), np.int64)
    places[order] = np.searchsorted(ordered, low[order])
    return (places < len(ordered)) & (ordered.take(places, mode="clip") <= high)


@dataclass(frozen=True)
class Sites:
    """The places and id codes that models may use, each sorted. Readers pass over everything else."""

    keys: np.ndarray
    ids: np.ndarray

    @staticmethod
    def of(keys: Sequence[np.ndarray], ids: Sequence[np.ndarray]) -> "Sites":
        all_keys, all_ids = (distinct(np.concatenate([np.zeros(0, np.int64), *arrays])) for arrays in (keys, ids))
        return Sites(all_keys[all_keys != NO_SITE], all_ids[all_ids != BLANK])

    def runs(self, chrom: str, gap: int) -> list[tuple[int, int]]:
        """The first and last position of each run of wanted sites on a chromosome, split where they are far apart."""
        code = chromosome_code(chrom)
        start, end = np.searchsorted(self.keys, [code << 32, code + 1 << 32])
        positions = position_of(self.keys[start:end])
        runs = np.split(positions, np.flatnonzero(np.diff(positions) > gap) + 1)
        return [(int(run[0]), int(run[-1])) for run in runs if len(run)]

    def wants(self, table: pd.DataFrame) -> np.ndarray:
        """Rows that may be a wanted variant. Trimming moves an indel along its REF; arrays name it one base on."""
        site = table["site"].to_numpy()
        reach = np.maximum(byte_lengths(table["ref"]), table["span"].to_numpy())
        wanted = any_between(self.keys, site - 1, site + np.maximum(reach - 1, 0))
        if len(self.ids) and not wanted.all():
            ids = text_codes(table["id"])[~wanted]
            wanted[~wanted] = any_between(self.ids, ids, ids)
        return wanted


def keep_wanted(batches: Iterable[pd.DataFrame], sites: Sites | None) -> pd.DataFrame:
    """Join batches, dropping what ``sites`` does not want.

    Each chromosome's first record stays, so that a refusal can tell an absent chromosome from absent variants.
    """
    kept, seen = [], set[str]()
    for batch in batches:
        if sites is None:
            kept.append(batch)
            continue
        wanted = sites.wants(batch)
        record, chrom = batch["record"].to_numpy(), batch["chrom"]
        for name in set(chrom.unique()) - seen:
            seen.add(name)
            here = (chrom == name).to_numpy()
            wanted |= here & (record == record[here.argmax()])
        kept.append(batch if wanted.all() else batch[wanted])
    return pd.concat(kept, ignore_index=True) if kept else no_variants()
