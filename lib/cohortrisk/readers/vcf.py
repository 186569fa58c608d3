"""VCF and BCF files.

cyvcf2 reads headers, BCF, plain gzip, what an index finds, and any unusual record. A pass over plain or BGZF text goes
by the lines' offsets instead, which needs no index and is many times quicker.
"""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice, starmap, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import cyvcf2
import numpy as np
import pandas as pd
import pyarrow as pa

from cohortrisk.errors import InputError, listed
from cohortrisk.readers import delimited, vcf_calls
from cohortrisk.readers.alleles_to_copies import NO_SECOND_ALLELE, REFERENCE_ONLY, Record, encoding_of, quiet
from cohortrisk.readers.blocks import DosageBlock, Encoding
from cohortrisk.readers.builds import build_in_header
from cohortrisk.readers.genotype_file import SIMULATED_MARK, Header
from cohortrisk.readers.record_file import RecordFile
from cohortrisk.readers.variants import (
    LARGEST_POSITION,
    QUALITY_FIELDS,
    Sites,
    as_text,
    chromosome_name,
    keep_wanted,
    variant_table,
)
from cohortrisk.readers.vcf_lines import BGZF_START, DamagedError, VcfLines, has_offsets
from cohortrisk.readers.vcf_sites import site_tables
from cohortrisk.schemas.options import ReadOptions

_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_USUAL_COMPRESSION = 20
_BATCH_RECORDS = 200_000
# A record's key is its offset, with this mark; or, with an index, its position and its rank there; or else its rank.
_BY_OFFSET, _RANK_BITS = 1 << 62, 20
_TEXT_IN_A_PIECE = 256 << 20
_NO_PROBABILITIES = np.zeros(0, np.uint16)
# Nearer than this, reading on is cheaper than a new search of the index.
_NEARBY_BASES = 2_000
# ALT and FORMAT.
_BEFORE_CALLS = re.compile(rb"(?:[^\t]*\t){4}([^\t]*)\t(?:[^\t]*\t){3}(GT(?::[^\t]*)?)(?=\t)")

Keyed = Iterator[tuple[int, Any]]


class _Site(NamedTuple):
    chrom: str
    position: int
    ids: str
    ref: str
    alt: str
    record: int
    span: int
    quality: float


class VcfFile(RecordFile):
    cost = 200
    _cursor: Keyed | None = None
    _cursor_at = ("", -1)

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._has_offsets = has_offsets(path)
        if self._has_offsets:
            self.cost, self.holds_gil = 100, False

    @cached_property
    def _lines(self) -> VcfLines:
        return VcfLines(self.path)

    @cached_property
    def _index(self) -> Path | None:
        """An index that is older than its file may point at the wrong records, so it is not used."""
        for suffix in (".csi", ".tbi"):
            index = self.path.with_name(self.path.name + suffix)
            if index.is_file() and index.stat().st_mtime >= self.path.stat().st_mtime:
                return index
        return None

    @property
    def indexed(self) -> bool:
        return self._index is not None

    @property
    def sequential(self) -> bool:
        return not self.indexed and not self._has_offsets

    def _open(self, *, genotypes: bool) -> cyvcf2.VCF:
        # htslib would print its own lines beside our one message.
        cyvcf2.cyvcf2.set_htslib_log_level(0)
        warnings.filterwarnings("ignore", "no intervals found")
        try:
            source = cyvcf2.VCF(str(self.path), samples=None if genotypes else [])
            if self._index:
                source.set_index(str(self._index))
        except Exception:
            raise InputError(f"{self.path}: {self._header_problem()}") from None
        return source

    @cached_property
    def _source(self) -> cyvcf2.VCF:
        return self._open(genotypes=True)

    def _header_problem(self) -> str:
        if self.path.suffix != ".bcf":
            line = next((line for line in delimited.lines(self.path) if not line.startswith("##")), "")
            names = pd.Series(line.rstrip("\n").split("\t")[9:], dtype="str")
            if not names.is_unique:
                return f"names the sample {listed(names[names.duplicated()].unique())} twice. Give each its own id."
        return (
            "has no readable VCF header: it is cut short, or lacks ##fileformat or a tab-separated #CHROM line. "
            "`bcftools view` shows what is wrong."
        )

    def _refuse_if_cut(self) -> None:
        size = self.path.stat().st_size
        with self.path.open("rb") as handle:
            start = handle.read(14)
            handle.seek(max(size - 256, 0))
            end = handle.read()
        if start.startswith(BGZF_START) and start.endswith(b"BC") and not end.endswith(_BGZF_END):
            raise InputError(f"{self.path}: is cut short: it lacks the BGZF end marker. Copy or download it again.")
        if start.startswith(b"##") and not end.endswith(b"\n") and not self._last_line_is_whole():
            raise InputError(
                f"{self.path}: is cut short: its last line is unfinished. Copy it again or, if it is whole, "
                "end it with a line break."
            )

    def _last_line_is_whole(self) -> bool:
        """Without a line break, only a last call such as ``0/1`` cannot be the start of something longer."""
        header = last = ""
        for last in delimited.lines(self.path):
            header = last if last.startswith("#") else header
        cells = last.split("\t")
        return last.count("\t") == header.count("\t") and re.fullmatch(r"[\d.][/|][\d.]", cells[-1]) is not None

    def header(self) -> Header:
        self._refuse_if_cut()
        source = self._open(genotypes=True)
        if not source.samples:
            raise InputError(f"{self.path}: lists sites but no people. Give a file with genotypes.")
        text = source.raw_header
        fields = set(re.findall(r"^##FORMAT=<ID=(\w+)", text, re.MULTILINE))
        encoding = encoding_of(self.path, fields, self.options)
        stale = self._index is None and any(self.path.parent.glob(self.path.name + ".[ct][sb]i"))
        notes = [f"The index of {self.path.name} is older than the file, so it was not used."] if stale else []
        return Header(as_text(source.samples), encoding, build_in_header(text), SIMULATED_MARK in text, notes=notes)

    def approximate_rows(self, header: Header) -> int:
        text_bytes = 4 if header.encoding.hard_calls else 24 if header.encoding.probabilities else 10
        compression = 1 if self.path.suffix in (".vcf", ".gvcf") else _USUAL_COMPRESSION
        return self.stored_bytes() * compression // (len(header.samples) * text_bytes + 50) + 1

    def _keyed(self, records: Iterable[Any]) -> Keyed:
        """Records with their keys; cyvcf2's bare exceptions become a message that says how far it got."""
        place, rank = ("", 0), -1
        try:
            for record in records:
                previous, place = place, (record.CHROM, record.POS)
                rank = 0 if self.indexed and place != previous else rank + 1
                yield (place[1] << _RANK_BITS | rank if self.indexed else rank), record
        except Exception:
            raise self._invalid(f"the record after {place[0]}:{place[1]}" if place[0] else "the first record") from None

    def _invalid(self, where: str) -> InputError:
        return InputError(
            f"{self.path}: {where} is cut short, damaged or not valid VCF. Copy the file again; "
            "`bcftools view` shows what is wrong."
        )

    def _region(self, source: cyvcf2.VCF, chrom: str, start: int, end: int = LARGEST_POSITION) -> Keyed:
        """The records that overlap a region. Keys are right for those that start inside it."""
        return self._keyed(source(f"{chrom}:{max(start, 1)}-{end}"))

    def variants(self, sites: Sites | None) -> pd.DataFrame:
        source = self._open(genotypes=False)
        return keep_wanted(_tables(starmap(_describer(source), self._keyed(source))), sites)

    @property
    def listing_pieces(self) -> int:
        if not self._has_offsets:
            return 0
        return -(-self.stored_bytes() * (_USUAL_COMPRESSION if self._lines.compressed else 1) // _TEXT_IN_A_PIECE)

    def variants_in(self, piece: int, sites: Sites | None) -> pd.DataFrame:
        columns = self._lines.site_columns(piece, self.listing_pieces)
        try:
            return keep_wanted(site_tables(columns, _BY_OFFSET, _quality_field(self._header_text)), sites)
        except DamagedError:
            raise self._invalid("a block") from None
        except pa.ArrowInvalid as error:
            raise self._invalid(f"a record ({str(error)[:150]})") from None

    @cached_property
    def _header_text(self) -> str:
        """Without the people, whose names take htslib long to read."""
        return "".join(takewhile(lambda line: line.startswith("##"), delimited.lines(self.path)))

    @cached_property
    def _declares_floats(self) -> bool:
        declared = re.findall(r"^##FORMAT=<ID=(?:DS|GP),(.*)", self._header_text, re.MULTILINE)
        return bool(declared) and all("Type=Float" in line for line in declared)

    def _line(self, key: int) -> bytes:
        try:
            return self._lines.line(key ^ _BY_OFFSET)
        except DamagedError:
            raise self._invalid("a block") from None

    def fill_quickly(self, block: DosageBlock, row: int, key: int) -> bool:
        line = self._line(key) if key & _BY_OFFSET else b""
        if not (found := _BEFORE_CALLS.match(line)) or found[1].decode() in (".", *REFERENCE_ONLY):
            return False
        layout, text = found[2].split(b":"), np.frombuffer(line, np.uint8, offset=found.end())
        if block.denominator == 1:
            if layout == [b"GT"]:
                return vcf_calls.bare_calls(text, block.dosage[row])
            return vcf_calls.fields(text, 0, 0, 1, block.dosage[row], _NO_PROBABILITIES)
        if b"DS" not in layout or not self._declares_floats:
            return False
        probabilities = layout.index(b"GP") if b"GP" in layout else 0
        one_copy = _NO_PROBABILITIES if block.heterozygous is None else block.heterozygous[row]
        return vcf_calls.fields(
            text, layout.index(b"DS"), probabilities, block.denominator, block.dosage[row], one_copy
        )

    @cached_property
    def _line_parser(self) -> cyvcf2.Writer:
        return cyvcf2.Writer.from_string(os.devnull, self._source.raw_header)

    def _parsed(self, key: int) -> Any:
        line = self._line(key)
        try:
            record = self._line_parser.variant_from_string(line.decode())
            if line.count(b"\t") >= 8 + len(self._line_parser.samples) or line.count(b"\t") == 7:
                return record
        except Exception:
            pass
        raise self._invalid("record " + b":".join(line.split(b"\t", 2)[:2]).decode(errors="replace")[:80])

    def variants_at(self, sites: Sites) -> pd.DataFrame:
        return keep_wanted(_tables(self._search(sites)), sites) if self.indexed else self.variants(sites)

    def _search(self, sites: Sites) -> Iterator[_Site]:
        source = self._open(genotypes=False)
        describe = _describer(source)

        def overlapping(chrom: str, first: int, last: int = LARGEST_POSITION) -> Iterator[_Site]:
            return starmap(describe, self._region(source, chrom, first, last))

        usual = [prefix + chromosome_name(code) for code in range(1, 27) for prefix in ("", "chr") if code != 25]
        for chrom in dict.fromkeys([*source.seqnames, *usual]):
            found = {site.record: site for site in islice(overlapping(chrom, 1), 1)}
            for first, last in sites.runs(chrom, _NEARBY_BASES) if found else ():
                near = list(overlapping(chrom, first, last + 1))
                found |= {site.record: site for site in near if site.position >= first}
                for start in {site.position for site in near if site.position < first}:
                    found |= {site.record: site for site in overlapping(chrom, start, start) if site.position == start}
            # A search ends in silence at a damaged block, but the file then stays unreadable.
            if found and not list(islice(overlapping(chrom, 1), 1)):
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

    def record(self, chrom: str, key: int, people: int, encoding: Encoding) -> tuple[str, Record]:
        record = self._parsed(key) if key & _BY_OFFSET else self._find(chrom, key)
        place, fields = f"{chrom}:{record.POS}", record.FORMAT
        # BCF's own coding, (allele + 1) * 2 + phased, is five times as quick to get as cyvcf2's array of alleles.
        alleles = np.maximum((record.format("GT", int) >> 1) - 1, NO_SECOND_ALLELE) if "GT" in fields else None
        depths = record.format("DP", int) if "DP" in fields and ",".join(record.ALT) in REFERENCE_ONLY else None
        depths = None if depths is None else depths[:, 0]
        numbers = {}
        for name in ("DS", "GP") if not encoding.hard_calls else ():
            if name in fields:
                values = record.format(name, float)
                if values is None:
                    raise InputError(f"{self.path}: {name} is not declared as Float. Correct its ##FORMAT line.")
                numbers[name] = quiet(values)
        return place, Record(people, len(record.ALT), alleles, numbers.get("DS"), numbers.get("GP"), depths)


def _quality_field(header: str) -> str | None:
    declared = set(re.findall(r"^##INFO=<ID=(\w+)", header, re.MULTILINE))
    return next((name for name in QUALITY_FIELDS if name in declared), None)


def _describer(source: cyvcf2.VCF) -> Callable[[int, Any], _Site]:
    """Records are described at once, since a BCF's hold everyone's genotypes."""
    quality_field = _quality_field(source.raw_header)

    def describe(key: int, record: Any) -> _Site:
        alts = ",".join(record.ALT)
        span = record.end - record.start if alts in REFERENCE_ONLY and record.INFO.get("END") else 0
        quality = _lowest(record.INFO.get(quality_field)) if quality_field else np.nan
        return _Site(record.CHROM, record.POS, record.ID or "", record.REF, alts, key, span, quality)

    return describe


def _tables(found: Iterator[_Site]) -> Iterator[pd.DataFrame]:
    while batch := list(islice(found, _BATCH_RECORDS)):
        yield variant_table(**dict(zip(_Site._fields, zip(*batch, strict=True), strict=True)))


def _lowest(quality: Any) -> float:
    """A record with several ALT alleles may give a quality for each."""
    values = quality if isinstance(quality, tuple) else (quality,)
    return min((value for value in values if isinstance(value, int | float)), default=np.nan)
