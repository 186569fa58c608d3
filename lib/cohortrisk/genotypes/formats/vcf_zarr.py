"""This module reads bio2zarr's VCF Zarr. That leaves out chunks of zeros, so a lost chunk cannot be told from one."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import zarr

from cohortrisk.core import files
from cohortrisk.core.errors import CohortriskError, InputError
from cohortrisk.genotypes.calls.alleles_to_copies import Record, RecordError
from cohortrisk.genotypes.calls.blocks import Encoding
from cohortrisk.genotypes.formats.builds import build_of_lengths
from cohortrisk.genotypes.formats.call_fields import (
    DOSAGE_FIELDS,
    USED_FIELDS,
    encoding_of,
    names_a_failure,
    quiet_nans,
    record_of,
)
from cohortrisk.genotypes.formats.genotype_file import SIMULATED_MARK, Header
from cohortrisk.genotypes.formats.record_file import RecordFile
from cohortrisk.genotypes.formats.vcf_cells import TextFields
from cohortrisk.genotypes.variants import QUALITY_FIELDS, REF_ONLY, Sites, keep_wanted, variant_table
from cohortrisk.io.text_columns import as_text

_ARRAYS = {name: f"call_{name}" for name in USED_FIELDS} | {"GT": "call_genotype"}
_BATCH_RECORDS = 200_000
_HELD_BYTES = 256 << 20


class _ZarrFields:
    """Every record has every array, so a field that is missing for everyone is one that the record does not have."""

    def __init__(self, values: dict[str, np.ndarray], people: int, alts: int) -> None:
        self._values, self.people, self._alts = values, people, alts
        self.names = [name for name in values if not self._is_empty(name)]

    def _is_empty(self, name: str) -> bool:
        values = self._values[name]
        if name == "GT":
            return bool((values[:, 0] == -1).all()) and "LGT" in self._values
        return values.dtype.kind in "if" and bool(np.isnan(self.numbers(name)).all())

    def numbers(self, name: str) -> np.ndarray:
        values = self._values[name].reshape(self.people, -1)
        if values.dtype.kind not in "if":
            raise RecordError(f"{name} is not held as numbers. Correct the VCF's ##FORMAT line, and convert it again")
        values = quiet_nans(values) if values.dtype.kind == "f" else np.where(values < 0, np.nan, values)
        return values[:, : max(self._alts, 1)] if name == "DS" else values

    def alleles(self, name: str) -> np.ndarray:
        if name == "GT":
            return self._values[name].astype(np.int32)
        cells = "\t".join(["", *self._values[name].ravel().tolist()]).encode()
        return TextFields(name.encode(), np.frombuffer(cells, np.uint8), self.people).alleles(name)

    def failed(self) -> np.ndarray:
        return np.array(list(map(names_a_failure, self._values["FT"].reshape(self.people, -1)[:, 0].tolist())))


class _Rows(NamedTuple):
    keys: range
    fields: dict[str, np.ndarray]
    alleles: np.ndarray
    filtered: np.ndarray


class VcfZarrFile(RecordFile):
    cost = 60
    holds_gil = False
    _held: _Rows | None = None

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
        if self.path.is_dir():
            return zarr.open_group(self.path, mode="r")
        # An archive holds the group itself, or the folder that was zipped.
        with zipfile.ZipFile(self.path) as archive:
            top = min((name for name in archive.namelist() if name.endswith(("zarr.json", ".zgroup"))), key=len)
        return zarr.open_group(zarr.storage.ZipStore(self.path, mode="r"), path=top.rpartition("/")[0], mode="r")

    def close(self) -> None:
        if "_group" in vars(self):
            vars(self).pop("_fields", None)
            vars(self).pop("_group").store.close()

    @cached_property
    def _sizes(self) -> list[tuple[str, int, float]]:
        found = ((path, path.stat()) for path in sorted([self.path, *self.path.rglob("*")]) if path.is_file())
        return [(str(path.relative_to(self.path)), status.st_size, status.st_mtime) for path, status in found]

    @cached_property
    def _fields(self) -> dict[str, Any]:
        arrays = dict(self._group.arrays())
        return {name: arrays[array] for name, array in _ARRAYS.items() if array in arrays}

    def fingerprint(self) -> str:
        return files.fingerprint(self._sizes)

    def stored_bytes(self) -> int:
        return sum(size for _, size, _ in self._sizes)

    def approximate_rows(self, header: Header) -> int:
        return self._group["variant_position"].shape[0]

    def header(self) -> Header:
        with self._translating_errors():
            group = self._group
            encoding = encoding_of(self.path, self._fields, self.options)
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
        span: Any = 0
        quality: Any = np.nan
        if "variant_END" in group:
            end = group["variant_END"][rows]
            span = np.where(alt.isin(REF_ONLY) & (end > 0), end - position + 1, 0)
        if field := next((name for name in QUALITY_FIELDS if f"variant_{name}" in group), None):
            quality = quiet_nans(group[f"variant_{field}"][rows]).reshape(len(position), -1)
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

    def _read_rows(self, row: int, encoding: Encoding) -> _Rows:
        """Read on to the end of the row's chunk, as far as memory allows."""
        group = self._group
        unused = DOSAGE_FIELDS if encoding.hard_calls and "DP" not in self._fields else ()
        arrays = {name: array for name, array in self._fields.items() if name not in unused}
        height = next(iter(arrays.values())).chunks[0]
        affordable = _HELD_BYTES // sum(array.nbytes // array.shape[0] for array in arrays.values())
        stop = min(row // height * height + height, row + max(affordable, 1))
        fields = {name: array[row:stop] for name, array in arrays.items()}
        alleles = group["variant_allele"][row:stop]
        filtered = np.zeros(len(alleles), bool)
        if group["sample_id"].size == 1 and "variant_filter" in group:
            failures = list(map(names_a_failure, group["filter_id"][:].tolist()))
            filtered = group["variant_filter"][row:stop][:, failures].any(axis=1)
        return _Rows(range(row, stop), fields, alleles, filtered)

    def record(self, chrom: str, key: int, people: int, encoding: Encoding) -> Record:
        if self._held is None or key not in self._held.keys:
            with self._translating_errors():
                self._held = self._read_rows(key, encoding)
        held, row = self._held, key - self._held.keys.start
        alts = list(filter(None, held.alleles[row, 1:].tolist()))
        fields = _ZarrFields({name: array[row] for name, array in held.fields.items()}, people, len(alts))
        return record_of(fields, chrom, ",".join(alts), dosages=not encoding.hard_calls, filtered=held.filtered[row])

    def position(self, chrom: str, key: int) -> int:
        return int(self._group["variant_position"][key])
