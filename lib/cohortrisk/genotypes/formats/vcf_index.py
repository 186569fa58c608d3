"""This module finds where to start reading a BGZF VCF for a position, from its .tbi or .csi index.

htslib would build a table of every bin, which takes longer than reading a model's sites from one person's file.
"""

import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from cohortrisk.genotypes.formats.vcf_lines import DamagedError, VcfLines

_TABIX_SHIFT, _TABIX_DEPTH = 14, 5
# A tabix header has six numbers, and then the length of the contigs' names.
_BEFORE_NAMES = 28


class FoundIndex(NamedTuple):
    """``stale`` says that the only index is older than its file, so it may point at the wrong records."""

    path: Path | None
    stale: bool


def find_index(path: Path) -> FoundIndex:
    stale = False
    for suffix in (".csi", ".tbi"):
        index = path.with_name(path.name + suffix)
        if index.is_file():
            if index.stat().st_mtime >= path.stat().st_mtime:
                return FoundIndex(index, stale=False)
            stale = True
    return FoundIndex(None, stale)


@njit(cache=True, nogil=True)
def _integer(content: np.ndarray, at: int, size: int) -> int:
    if at < 0 or at + size > len(content):
        raise IndexError
    value: Any = 0
    for place in range(size):
        value |= np.int64(content[at + place]) << 8 * place
    return value


@njit(cache=True, nogil=True)
def _start_offsets(
    content: np.ndarray, at: int, is_tabix: bool, shift: int, depth: int, bounds: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """Walk the bins for ``VcfIndex.start_offsets``. A contig without records gives -1."""
    offsets = np.zeros(len(positions), np.int64)
    for contig in range(len(bounds) - 1):
        wanted, found = positions[bounds[contig] : bounds[contig + 1]], offsets[bounds[contig] : bounds[contig + 1]]
        bins, at, first = _integer(content, at, 4), at + 4, -1
        for _ in range(bins):
            number, lowest = _integer(content, at, 4), 0 if is_tabix else _integer(content, at + 4, 8)
            at += 4 if is_tabix else 12
            chunks, at, level, level_start = _integer(content, at, 4), at + 4, 0, 0
            while level <= depth and number >= 8 * level_start + 1:
                level, level_start = level + 1, 8 * level_start + 1
            # The bin beyond the last level holds statistics.
            if level <= depth and chunks:
                first = _integer(content, at, 8) if first < 0 else min(first, _integer(content, at, 8))
                after = np.searchsorted(wanted, number - level_start << shift + 3 * (depth - level), "right")
                if after < len(found):
                    found[after] = max(found[after], lowest)
            at += 16 * chunks
        windows = _integer(content, at, 4) if is_tabix else 0
        for place in range(len(found)):
            if windows:
                found[place] = _integer(content, at + 4 + 8 * min(wanted[place] - 1 >> shift, windows - 1), 8)
            found[place] = -1 if first < 0 else max(found[place], found[place - 1] if place else first)
        at += 4 + 8 * windows if is_tabix else 0
    return offsets


class VcfIndex(NamedTuple):
    contigs: list[str]
    content: np.ndarray
    first_bin: int
    is_tabix: bool
    shift: int
    depth: int

    @staticmethod
    def read(path: Path) -> "VcfIndex":
        """Read the index of a text file, and raise ``DamagedError`` for anything else."""
        content = b"".join(text for _, text in VcfLines(path).blocks(0))
        is_tabix = content.startswith(b"TBI\x01")
        try:
            shift, depth, extra = (
                (_TABIX_SHIFT, _TABIX_DEPTH, 0) if is_tabix else struct.unpack_from("<III", content, 4)
            )
            start = _BEFORE_NAMES + (8 if is_tabix else 16)
            end = start + struct.unpack_from("<I", content, start - 4)[0]
        except struct.error:
            raise DamagedError from None
        if not is_tabix and (not content.startswith(b"CSI\x01") or extra < _BEFORE_NAMES or shift + 3 * depth > 60):
            raise DamagedError
        contigs = content[start:end].decode(errors="replace").split("\0")[:-1]
        first_bin = end if is_tabix else 16 + extra + 4
        return VcfIndex(contigs, np.frombuffer(content, np.uint8), first_bin, is_tabix, shift, depth)

    def start_offsets(self, bounds: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Give, for each position from 1, an offset before which no record reaches it.

        Each of ``contigs`` has the sorted positions between two of ``bounds``.
        """
        try:
            return _start_offsets(*self[1:], bounds, positions)
        except IndexError:
            raise DamagedError from None
