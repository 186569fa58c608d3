"""VCF Zarr, as bio2zarr writes it. It leaves out chunks that are all zero, so a lost chunk cannot be told from one."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import zarr

from cohortrisk import files
from cohortrisk.errors import CohortriskError, InputError
from cohortrisk.readers.alleles_to_copies import REFERENCE_ONLY, Record, encoding_of, quiet
from cohortrisk.readers.blocks import Encoding
from cohortrisk.readers.builds import build_of_lengths
from cohortrisk.readers.genotype_file import SIMULATED_MARK, Header
from cohortrisk.readers.record_file import RecordFile
from cohortrisk.readers.variants import QUALITY_FIELDS, Sites, as_text, keep_wanted, variant_table

_FIELDS = {"GT": "call_genotype", "DS": "call_DS", "GP": "call_GP", "DP": "call_DP"}
_BATCH_RECORDS = 200_000
_HELD_BYTES = 256 << 20


class VcfZarrFile(RecordFile):
    cost = 60
    holds_gil = False
    _held_rows = range(0)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except CohortriskError:
            raise
        except Exception as error:
            raise InputError(f"{self.path}: is not a whole VCF Zarr ({error!r}). Convert or copy it again.") from None

    @cached_property
    def _group(self) -> Any:
        return zarr.open_group(self.path, mode="r")

    @cached_property
    def _sizes(self) -> list[tuple[str, int, float]]:
        found = ((path, path.stat()) for path in sorted(self.path.rglob("*")) if path.is_file())
        return [(str(path.relative_to(self.path)), status.st_size, status.st_mtime) for path, status in found]

    def fingerprint(self) -> str:
        return files.fingerprint(self._sizes)

    def stored_bytes(self) -> int:
        return sum(size for _, size, _ in self._sizes)

    def approximate_rows(self, header: Header) -> int:
        return self._group["variant_position"].shape[0]

    def header(self) -> Header:
        with self._translating_errors():
            group = self._group
            encoding = encoding_of(self.path, {name for name, array in _FIELDS.items() if array in group}, self.options)
            lengths = group["contig_length"][:].tolist() if "contig_length" in group else []
            build = build_of_lengths(zip(group["contig_id"][:].tolist(), lengths, strict=False))
            if not group["sample_id"].size:
                raise InputError(f"{self.path}: lists sites but no people. Give a file with genotypes.")
            return Header(
                as_text(group["sample_id"][:].tolist()), encoding, build, SIMULATED_MARK in str(dict(group.attrs))
            )

    def variants(self, sites: Sites | None) -> pd.DataFrame:
        with self._translating_errors():
            starts = range(0, self._group["variant_position"].shape[0], _BATCH_RECORDS)
            return keep_wanted((self._variant_batch(slice(start, start + _BATCH_RECORDS)) for start in starts), sites)

    def _variant_batch(self, rows: slice) -> pd.DataFrame:
        group = self._group
        alleles, position = group["variant_allele"][rows].tolist(), group["variant_position"][rows].astype(np.int64)
        alt = as_text([",".join(filter(None, each[1:])) for each in alleles])
        span, quality = np.zeros(len(position)), np.full(len(position), np.nan)
        if "variant_END" in group:
            end = group["variant_END"][rows]
            span = np.where(alt.isin(REFERENCE_ONLY) & (end > 0), end - position + 1, 0)
        if field := next((name for name in QUALITY_FIELDS if f"variant_{name}" in group), None):
            quality = np.fmin.reduce(quiet(group[f"variant_{field}"][rows]).reshape(len(position), -1), axis=1)
        return variant_table(
            chrom=group["contig_id"][:][group["variant_contig"][rows]].tolist(),
            position=position,
            ids=group["variant_id"][rows].tolist() if "variant_id" in group else [""] * len(position),
            ref=[each[0] for each in alleles],
            alt=alt,
            record=rows.start + np.arange(len(position)),
            span=span,
            quality=quality,
        )

    def _hold(self, row: int, encoding: Encoding) -> None:
        """Read on to the end of the row's chunk, as far as memory allows."""
        group = self._group
        names = ["GT", *(["DS", "GP"] * (not encoding.hard_calls)), *(["DP"] * ("variant_END" in group))]
        arrays = {name: group[_FIELDS[name]] for name in names if _FIELDS[name] in group}
        height = next(iter(arrays.values())).chunks[0]
        affordable = _HELD_BYTES // sum(array.nbytes // array.shape[0] for array in arrays.values())
        self._held_rows = range(row, min(row // height * height + height, row + max(affordable, 1)))
        arrays |= {"alleles": group["variant_allele"], "position": group["variant_position"]}
        self._held = {name: array[row : self._held_rows.stop] for name, array in arrays.items()}

    def record(self, chrom: str, key: int, people: int, encoding: Encoding) -> tuple[str, Record]:
        if key not in self._held_rows:
            with self._translating_errors():
                self._hold(key, encoding)
        values = {name: array[key - self._held_rows.start] for name, array in self._held.items()}
        alts = list(filter(None, values["alleles"][1:].tolist()))
        alleles = values["GT"].astype(np.int32) if "GT" in values else None
        dosages = quiet(values["DS"]).reshape(people, -1)[:, : len(alts)] if "DS" in values else None
        probabilities = quiet(values["GP"]) if "GP" in values else None
        depths = values.get("DP") if ",".join(alts) in REFERENCE_ONLY else None
        return f"{chrom}:{values['position']}", Record(people, len(alts), alleles, dosages, probabilities, depths)
