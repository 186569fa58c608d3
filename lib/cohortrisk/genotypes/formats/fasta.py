"""This module reads a genome's FASTA file, for sites where the genotypes say only that everyone has REF."""

from pathlib import Path

import pyfaidx

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.genotypes.formats.builds import build_of_lengths
from cohortrisk.genotypes.variants import chromosome_code, chromosome_of, position_of

_UNREADABLE = pyfaidx.FastaIndexingError, pyfaidx.UnsupportedCompressionFormat, ImportError, OSError, ValueError


class Genome:
    def __init__(self, path: Path) -> None:
        files.require_file(path, "the reference genome")
        try:
            self._fasta = pyfaidx.Fasta(str(path), as_raw=True, sequence_always_upper=True)
        except _UNREADABLE as error:
            raise InputError(f"{path}: cannot be read as uncompressed FASTA with a .fai index ({error}).") from None
        names = list(self._fasta.keys())
        self._names = {chromosome_code(name): name for name in names}
        self.build = build_of_lengths((name, len(self._fasta[name])) for name in names)

    def bases(self, site: int, length: int) -> str:
        name, start = self._names.get(chromosome_of(site)), position_of(site) - 1
        return self._fasta[name][start : start + length] if name and start >= 0 else ""

    def __del__(self) -> None:
        if hasattr(self, "_fasta"):
            self._fasta.close()
