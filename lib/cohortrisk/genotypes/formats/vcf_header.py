"""This module parses the header of a VCF or BCF."""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from cohortrisk.core.errors import InputError
from cohortrisk.genotypes.formats.builds import build_in_header
from cohortrisk.genotypes.formats.genotype_file import SIMULATED_MARK
from cohortrisk.genotypes.options import Build
from cohortrisk.genotypes.variants import QUALITY_FIELDS

COLUMNS_LINE = b"\n#CHROM"
_FIXED_COLUMNS = 9
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class VcfHeader(NamedTuple):
    samples: list[str]
    # These are the per-person fields that it declares.
    fields: frozenset[str]
    quality_field: str | None
    build: Build | None
    simulated: bool


def starts_a_vcf(text: bytes) -> bool:
    return text.removeprefix(_BYTE_ORDER_MARK).startswith(b"##")


def unreadable(path: Path) -> InputError:
    return InputError(
        f"{path}: has no readable VCF header: it is cut short, or lacks ##fileformat or a tab-separated #CHROM line. "
        "`bcftools view` shows what is wrong."
    )


@lru_cache(maxsize=16)
def _build_of(contigs: bytes) -> Build | None:
    """Find the build. It is cached, since each of thousands of files may list the same thousands of contigs."""
    return build_in_header(contigs.decode(errors="replace"))


def parse_header(path: Path, text: bytes) -> VcfHeader:
    """Read a header that ends with its #CHROM line."""
    about, _, columns = text.rpartition(COLUMNS_LINE)
    if columns.count(b"\t") < _FIXED_COLUMNS - 2 or not starts_a_vcf(about):
        raise unreadable(path)
    try:
        samples = columns.rstrip().decode().split("\t")[_FIXED_COLUMNS:]
    except UnicodeDecodeError:
        raise InputError(f"{path}: a sample's name is not UTF-8 text. Save the file as UTF-8.") from None
    if not samples:
        raise InputError(f"{path}: lists sites but no people. Give a file with genotypes.")
    if "" in samples:
        raise InputError(f"{path}: a column of its #CHROM line has no name. Give each sample an id.")
    fields = frozenset(name.decode() for name in re.findall(rb"\n##FORMAT=<ID=(\w+)", about))
    quality = next((name for name in QUALITY_FIELDS if f"\n##INFO=<ID={name},".encode() in about), None)
    first, last = about.find(b"##contig"), about.rfind(b"##contig")
    contigs = about[first : about.find(b">", last) + 1] if first >= 0 else b""
    return VcfHeader(samples, fields, quality, _build_of(contigs), SIMULATED_MARK.encode() in about)
