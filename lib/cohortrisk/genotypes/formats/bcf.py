"""This module reads BCF files through cyvcf2. A record's key is its position and rank there, or else its rank alone."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice, starmap
from typing import Any, NamedTuple

import cyvcf2
import numpy as np
import pandas as pd
import pyarrow as pa

from cohortrisk.core.errors import InputError
from cohortrisk.genotypes.calls.alleles_to_copies import NO_SECOND_ALLELE, Record
from cohortrisk.genotypes.calls.blocks import Encoding
from cohortrisk.genotypes.formats.call_fields import READ_FIELDS, names_a_failure, quiet_nans, record_of
from cohortrisk.genotypes.formats.genotype_file import Header
from cohortrisk.genotypes.formats.record_file import RecordFile
from cohortrisk.genotypes.formats.vcf import (
    USUAL_COMPRESSION,
    estimate_rows,
    header_of,
    invalid,
    record_in_line,
    refuse_without_end_marker,
)
from cohortrisk.genotypes.formats.vcf_header import VcfHeader, parse_header, unreadable
from cohortrisk.genotypes.formats.vcf_index import FoundIndex, find_index
from cohortrisk.genotypes.formats.vcf_lines import DamagedError, VcfLines
from cohortrisk.genotypes.variants import (
    LARGEST_POSITION,
    REF_ONLY,
    Sites,
    chromosome_name,
    keep_wanted,
    qualities,
    variant_table,
)

_BATCH_RECORDS = 200_000
_RANK_BITS = 20
# Nearer than this, reading on is cheaper than a new search of the index.
_NEARBY_BASES = 2_000

Keyed = Iterator[tuple[int, Any]]


class _Site(NamedTuple):
    chrom: str
    position: int
    ids: str
    ref: str
    alt: str
    record: int
    span: int
    quality: str | None


class _TextFieldError(Exception):
    """A field is held as text, and is read as a VCF's is."""


class _BcfFields:
    def __init__(self, record: Any, people: int) -> None:
        self._record, self.names, self.people = record, record.FORMAT, people

    def numbers(self, name: str) -> np.ndarray:
        values = self._record.format(name, int if name in READ_FIELDS else float)
        if values is None:
            raise _TextFieldError
        # htslib marks a missing integer with a negative one.
        return np.where(values < 0, np.nan, values) if name in READ_FIELDS else quiet_nans(values)

    def alleles(self, name: str) -> np.ndarray:
        if name != "GT":
            raise _TextFieldError
        # BCF's own coding, (allele + 1) * 2 + phased, is five times as quick to get as cyvcf2's array of alleles.
        return np.maximum((self._record.format(name, int) >> 1) - 1, NO_SECOND_ALLELE)

    def failed(self) -> np.ndarray:
        raise _TextFieldError


class BcfFile(RecordFile):
    cost = 200
    _cursor: Keyed | None = None
    _cursor_at = ("", -1)

    @cached_property
    def _index(self) -> FoundIndex:
        return find_index(self.path)

    @property
    def indexed(self) -> bool:
        return self._index.path is not None

    @property
    def sequential(self) -> bool:
        return not self.indexed

    def _open(self, *, genotypes: bool) -> cyvcf2.VCF:
        # htslib would print its own lines beside our one message.
        cyvcf2.cyvcf2.set_htslib_log_level(0)
        warnings.filterwarnings("ignore", "no intervals found")
        try:
            source = cyvcf2.VCF(str(self.path), samples=None if genotypes else [])
            if self.indexed:
                source.set_index(str(self._index.path))
        except Exception:
            raise unreadable(self.path) from None
        return source

    @cached_property
    def _source(self) -> cyvcf2.VCF:
        return self._open(genotypes=True)

    @cached_property
    def _header(self) -> VcfHeader:
        """Read the header's text, which follows the format's name and version and its own length."""
        lines, text = VcfLines(self.path), bytearray()
        refuse_without_end_marker(self.path, lines)
        try:
            for _, block in lines.blocks(0):
                text += block
                if len(text) >= (end := 9 + int.from_bytes(text[5:9], "little")):
                    return parse_header(self.path, bytes(text[9:end]).rstrip(b"\0"))
        except DamagedError:
            pass
        raise unreadable(self.path)

    def header(self) -> Header:
        return header_of(self.path, self._header, self.options, stale_index=self._index.stale)

    def approximate_rows(self, header: Header) -> int:
        return estimate_rows(self.stored_bytes() * USUAL_COMPRESSION, header)

    def _keyed(self, records: Iterable[Any]) -> Keyed:
        """Give records with their keys. cyvcf2's bare exceptions become a message that says how far it got."""
        place, rank = ("", 0), -1
        try:
            for record in records:
                previous, place = place, (record.CHROM, record.POS)
                rank = 0 if self.indexed and place != previous else rank + 1
                yield (place[1] << _RANK_BITS | rank if self.indexed else rank), record
        except Exception:
            where = f"the record after {place[0]}:{place[1]}" if place[0] else "the first record"
            raise invalid(self.path, where) from None

    def _region(self, source: cyvcf2.VCF, chrom: str, start: int, end: int = LARGEST_POSITION) -> Keyed:
        """Give the records that overlap a region. Keys are right for those that start inside it."""
        return self._keyed(source(f"{chrom}:{max(start, 1)}-{end}"))

    def variants(self, sites: Sites | None) -> pd.DataFrame:
        source = self._open(genotypes=False)
        return keep_wanted(_tables(starmap(_site_reader(self._header.quality_field), self._keyed(source))), sites)

    def variants_at(self, sites: Sites) -> pd.DataFrame:
        return keep_wanted(_tables(self._search(sites)), sites) if self.indexed else self.variants(sites)

    def _search(self, sites: Sites) -> Iterator[_Site]:
        source = self._open(genotypes=False)
        describe = _site_reader(self._header.quality_field)

        def overlapping(chrom: str, first: int, last: int = LARGEST_POSITION) -> Iterator[_Site]:
            return starmap(describe, self._region(source, chrom, first, last))

        usual = [prefix + chromosome_name(code) for code in range(1, 27) for prefix in ("", "chr") if code != 25]
        for chrom in dict.fromkeys([*source.seqnames, *usual]):
            found = {site.record: site for site in islice(overlapping(chrom, 1), 1)}
            if not found:
                continue
            for first, last in sites.runs(chrom, _NEARBY_BASES):
                near = list(overlapping(chrom, first, last + 1))
                found |= {site.record: site for site in near if site.position >= first}
                for start in {site.position for site in near if site.position < first}:
                    found |= {site.record: site for site in overlapping(chrom, start, start) if site.position == start}
            # A search ends in silence at a damaged block, but the file then stays unreadable.
            if not list(islice(overlapping(chrom, 1), 1)):
                raise InputError(f"{self.path}: is damaged on chromosome {chrom}. Copy or download it again.")
            yield from (found[key] for key in sorted(found))

    def _find(self, chrom: str, key: int) -> Any:
        at_chrom, at_key = self._cursor_at
        position = key >> _RANK_BITS
        far = self.indexed and (chrom != at_chrom or position - (at_key >> _RANK_BITS) > _NEARBY_BASES)
        if self._cursor is None or far or key <= at_key:
            if self.indexed:
                self._cursor = self._region(self._source, chrom, position)
            else:
                self._cursor = self._keyed(self._open(genotypes=True))
        for found, record in self._cursor:
            if found == key:
                self._cursor_at = chrom, key
                return record
            if found > key:
                break
        raise InputError(f"{self.path}: has changed, is damaged, or does not fit its index. Index it again.")

    def record(self, chrom: str, key: int, people: int, encoding: Encoding) -> Record:
        record = self._find(chrom, key)
        filtered = people == 1 and names_a_failure(record.FILTER or "")
        try:
            fields = _BcfFields(record, people)
            return record_of(fields, chrom, ",".join(record.ALT), dosages=not encoding.hard_calls, filtered=filtered)
        except _TextFieldError:
            return record_in_line(str(record).encode(), chrom, people, encoding, self.options)

    def position(self, chrom: str, key: int) -> int:
        return self._find(chrom, key).POS


def _site_reader(quality_field: str | None) -> Callable[[int, Any], _Site]:
    """Make a function that takes the site from a record, so that everyone's genotypes can be dropped at once."""

    def describe(key: int, record: Any) -> _Site:
        alts = ",".join(record.ALT)
        span = record.end - record.start if alts in REF_ONLY and record.INFO.get("END") else 0
        quality = record.INFO.get(quality_field) if quality_field else None
        listed = ",".join(map(str, quality)) if isinstance(quality, tuple) else str(quality)
        return _Site(record.CHROM, record.POS, record.ID or "", record.REF, alts, key, span, quality_field and listed)

    return describe


def _tables(found: Iterator[_Site]) -> Iterator[pd.DataFrame]:
    while batch := list(islice(found, _BATCH_RECORDS)):
        columns: dict[str, Any] = dict(zip(_Site._fields, zip(*batch, strict=True), strict=True))
        yield variant_table(**columns | {"quality": qualities(pa.array(columns["quality"], pa.string()))})
