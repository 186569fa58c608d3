"""PLINK 1 .bed files."""

import numpy as np
import pandas as pd

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.readers.blocks import Block, CallBlock, Encoding
from cohortrisk.readers.genotype_file import Header
from cohortrisk.readers.packing import pack_bed_rows
from cohortrisk.readers.plink_tables import PlinkFile
from cohortrisk.readers.variants import Sites, keep_wanted

MAGIC = b"\x6c\x1b\x01"
_ROWS_CHECKED_FOR_PADDING = 256


def row_bytes(people: int) -> int:
    return -(-people // 4)


class BedFile(PlinkFile):
    """The first allele of the .bim is taken as ALT, as PLINK 2 does."""

    sample_suffixes = (".fam", ".psam")
    variant_suffixes = (".bim", ".bim.zst", ".bim.gz", ".pvar")

    def header(self) -> Header:
        with self.path.open("rb") as handle:
            if handle.read(3) != MAGIC:
                raise InputError(
                    f"{self.path}: is not a variant-major PLINK .bed file. If it is a very old one, "
                    "rewrite it with `plink2 --make-bed`."
                )
        self._record_count()
        return self.header_with(Encoding())

    def approximate_rows(self, header: Header) -> int:
        return self.stored_bytes() // row_bytes(len(header.samples))

    def _record_count(self) -> int:
        people = len(self.people)
        count, left_over = divmod(self.path.stat().st_size - len(MAGIC), row_bytes(people))
        if left_over or not count or self._padding_holds_calls(count, people):
            raise InputError(
                f"{self.path}: does not hold whole variants for the {people:,} people of {self.sample_path.name}. "
                "One of the files is cut short or belongs to another set; copy them again."
            )
        return count

    def _padding_holds_calls(self, count: int, people: int) -> bool:
        """A .fam that has lost its last one to three people still fits the size of the .bed."""
        if people % 4 == 0:
            return False
        rows = np.arange(min(count, _ROWS_CHECKED_FOR_PADDING))
        padding = files.read_rows(self.path, rows, row_bytes(people), len(MAGIC))[:, -1] >> 2 * (people % 4)
        return bool((padding != padding[0]).any())

    def variants(self, sites: Sites | None) -> pd.DataFrame:
        where = f"for the people of {self.sample_path.name} its size fits"
        table = keep_wanted(self.variant_batches(self._record_count(), where), sites)
        if table["alt_index"].any():
            raise InputError(f"{self.variant_path}: lists several ALT alleles, which a .bed cannot hold. Use a .pgen.")
        return table

    def read(self, records: np.ndarray, people: int, encoding: Encoding) -> Block:
        rows = files.read_rows(self.path, records["record"], row_bytes(people), len(MAGIC))
        block = CallBlock(pack_bed_rows(rows, people), np.arange(len(records)), people)
        return self.with_haploid_copies(block, records)
