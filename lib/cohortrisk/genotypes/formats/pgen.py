"""This module reads PLINK 2 .pgen files through pgenlib."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import pgenlib

from cohortrisk.core.errors import InputError
from cohortrisk.genotypes.calls.blocks import Block, CallBlock, DosageBlock, Encoding, to_fixed_point
from cohortrisk.genotypes.formats.genotype_file import Header
from cohortrisk.genotypes.formats.plink_tables import PlinkFile
from cohortrisk.genotypes.options import ReadOptions
from cohortrisk.genotypes.variants import POOLED, Sites

DENOMINATOR = 16384

# The format's specification gives these storage modes, and the bits of a record's type that announce its content.
_FIXED_WIDTH_CALLS, _FIXED_WIDTH_DOSAGES, _VARIABLE_WIDTH = (0x02,), (0x03, 0x04), (0x10, 0x11)
_DOSAGE_BITS, _MULTIALLELIC_BIT = 0x60, 0x08
_RECORDS_PER_BLOCK = 1 << 16
_CALLS_READ_AT_ONCE = 1 << 19


class PgenFile(PlinkFile):
    cost = 4
    sample_suffixes = (".psam", ".fam")
    variant_suffixes = (".pvar", ".pvar.zst", ".pvar.gz", ".bim")

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, struct.error) as error:
            cause = str(error).strip().rstrip(".")
            raise InputError(f"{self.path}: is cut short or damaged ({cause}). Copy it again.") from None

    @cached_property
    def _fingerprint(self) -> str:
        return self.fingerprint()

    @cached_property
    def _reader(self) -> pgenlib.PgenReader:
        # Allele counts live in the .pvar, which is too slow to read for files that have no use for them.
        multiallelic = self._record_types & _MULTIALLELIC_BIT
        offsets = _allele_offsets(self.path, self._fingerprint) if multiallelic else None
        return pgenlib.PgenReader(bytes(self.path), allele_idx_offsets=offsets)

    @cached_property
    def _record_types(self) -> int:
        """Join the bits of all records' types. pgenlib does not give them, and misreads unless it is told them."""
        with self.path.open("rb") as handle:
            magic, mode, records, _, layout = struct.unpack("<2sBIIB", handle.read(12))
            if magic != b"\x6c\x1b" or mode not in (*_FIXED_WIDTH_CALLS, *_FIXED_WIDTH_DOSAGES, *_VARIABLE_WIDTH):
                raise InputError(f"{self.path}: is not a self-contained .pgen. Rewrite it with `plink2 --make-pgen`.")
            if mode not in _VARIABLE_WIDTH or layout & 8:
                return _DOSAGE_BITS if mode in _FIXED_WIDTH_DOSAGES else 0
            starts, whole_bytes, seen = range(0, records, _RECORDS_PER_BLOCK), layout & 4, 0
            handle.seek(8 * len(starts), 1)
            for start in starts:
                count = min(_RECORDS_PER_BLOCK, records - start)
                types = np.frombuffer(handle.read(count if whole_bytes else -(-count // 2)), np.uint8)
                seen |= int(np.bitwise_or.reduce(types))
                lengths, allele_counts = (layout & 3) + 1, layout >> 4 & 3
                handle.seek(count * (lengths + allele_counts) + (-(-count // 8) if layout >> 6 == 3 else 0), 1)
        return seen if whole_bytes else (seen | seen >> 4) & 15

    def header(self) -> Header:
        with self._translating_errors():
            dosages = self._record_types & _DOSAGE_BITS and not self.options.hard_calls
            people = self._reader.get_raw_sample_ct()
            # A cut shows only on reading past it, and the wanted variants may all come before.
            last = self._reader.get_variant_ct() - 1
            self._reader.read_alleles(last, np.empty(2 * people, np.int32))
        if people != len(self.people):
            raise InputError(
                f"{self.path}: holds {people:,} people, but {self.sample_path.name} lists {len(self.people):,}. "
                "One of the files is cut short or belongs to another set; copy them again."
            )
        return self.header_with(Encoding(DENOMINATOR) if dosages else Encoding())

    def approximate_rows(self, header: Header) -> int:
        return self._reader.get_variant_ct()

    def variants(self, sites: Sites | None) -> pd.DataFrame:
        with self._translating_errors():
            return self.placed_variants(self._reader.get_variant_ct(), "holds", sites)

    def read(self, records: np.ndarray, people: int, encoding: Encoding) -> Block:
        with self._translating_errors():
            block = self._calls(records, people) if encoding.hard_calls else self._dosages(records, people)
        return self.with_haploid_copies(block, records)

    def _calls(self, records: np.ndarray, people: int) -> CallBlock:
        # A few rows are read at a time, so that the unpacked calls never leave the processor's cache.
        step = 4 * max(1, _CALLS_READ_AT_ONCE // (4 * people))
        packed = []
        for start in range(0, len(records), step):
            some = records[start : start + step]
            calls = np.empty((len(some), people), np.int8)
            plain = some["alt_index"] == 0
            if plain.any():
                self._reader.read_list(some["record"][plain].astype(np.uint32), calls[: plain.sum()])
            if not plain.all():
                calls[plain] = calls[: plain.sum()].copy()
            for row in np.flatnonzero(~plain):
                calls[row] = self._copies_in_multiallelic(some[row], people)
            packed.append(CallBlock.of(calls).packed)
        return CallBlock(np.concatenate(packed), np.arange(len(records)), people)

    def _dosages(self, records: np.ndarray, people: int) -> DosageBlock:
        dosage, copies = np.empty((len(records), people), np.uint16), np.empty(people, np.float32)
        for row, record in enumerate(records):
            # The format has no dosages for multiallelic records.
            if record["alt_index"] and self._is_multiallelic(record):
                copies[:] = self._copies_in_multiallelic(record, people)
            else:
                self._reader.read_dosages(int(record["record"]), copies)
            dosage[row] = to_fixed_point(np.where(copies < 0, np.nan, copies), DENOMINATOR)
        return DosageBlock(dosage, DENOMINATOR, people)

    def _is_multiallelic(self, record: np.void) -> bool:
        """Say whether a record has several ALTs. If haploid calls count once, a pooled row does not show that."""
        if self.options.haploid_copies == 2:
            return True
        offsets = _allele_offsets(self.path, self._fingerprint)
        return offsets[record["record"] + 1] - offsets[record["record"]] > 2

    def _copies_in_multiallelic(self, record: np.void, people: int) -> np.ndarray:
        alleles = np.empty((people, 2), np.int32)
        self._reader.read_alleles(int(record["record"]), alleles.ravel())
        counted = alleles > 0 if record["alt_index"] == POOLED else alleles == record["alt_index"]
        return np.where(alleles[:, 0] < 0, -9, counted.sum(axis=1))


@lru_cache(maxsize=2)
def _allele_offsets(path: Path, _fingerprint: str) -> np.ndarray:
    """Find where each record's alleles start, in a list of them all."""
    with path.open("rb") as handle:
        records = struct.unpack("<I", handle.read(7)[3:])[0]
    alleles = np.ones(records, np.uintp)
    for table in PgenFile(path, ReadOptions()).variant_batches(records, "holds"):
        counted = table["record"][table["alt_index"] != POOLED].to_numpy()
        np.add.at(alleles, counted[counted < records], 1)
    return np.append(np.uintp(0), np.cumsum(alleles))
