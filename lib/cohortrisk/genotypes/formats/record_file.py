"""This module holds what the readers share that decode one record at a time."""

import numpy as np

from cohortrisk.core.errors import InputError
from cohortrisk.genotypes.calls.alleles_to_copies import Record, RecordError
from cohortrisk.genotypes.calls.blocks import Block, CallBlock, DosageBlock, Encoding, to_fixed_point
from cohortrisk.genotypes.calls.haploid import halved, haploid_chromosomes
from cohortrisk.genotypes.calls.packing import MISSING_CALL, MISSING_DOSAGE
from cohortrisk.genotypes.formats.genotype_file import GenotypeFile
from cohortrisk.genotypes.variants import MT, Y, haploid_chromosome


class RecordFile(GenotypeFile):
    holds_gil = True

    def record(self, chrom: str, key: int, people: int, encoding: Encoding) -> Record:
        """Read a record's fields, or raise ``RecordError``."""
        raise NotImplementedError

    def position(self, chrom: str, key: int) -> int | str:
        """Give the position of a record, for a message."""
        raise NotImplementedError

    def fill_quickly(self, block: DosageBlock, row: int, key: int) -> bool:
        """Write a record with one ALT by a shorter way than ``record``, if there is one for it, and say so."""
        return False

    def fill(
        self, block: DosageBlock, cells: int | tuple[np.ndarray, int], record: Record, chrom: str, alt: int
    ) -> None:
        """Write the copies of the ALT allele numbered ``alt`` into a row, or other ``cells``, of a block."""
        # Y and MT are halved afterwards, since a file may write their calls as diploid.
        haploid_copies = 2 if haploid_chromosome(chrom) in (Y, MT) else self.options.haploid_copies
        if block.denominator == 1:
            calls = record.calls(alt, haploid_copies)
            block.dosage[cells] = np.where(calls == MISSING_CALL, np.uint16(MISSING_DOSAGE), calls)
            return
        expected, one_copy, stand_ins = record.expected(alt, haploid_copies)
        block.dosage[cells] = to_fixed_point(expected, block.denominator)
        if block.heterozygous is not None:
            block.heterozygous[cells] = to_fixed_point(one_copy, block.denominator)
        self.stand_ins += stand_ins

    def finished(self, block: DosageBlock, records: np.ndarray) -> Block:
        """Count haploid calls as the options ask, and pack hard calls."""
        packed = CallBlock.of(block.dosage) if block.denominator == 1 else block
        if self.options.haploid_copies == 2:
            return packed
        return halved(packed, records, np.isin(haploid_chromosomes(records), (Y, MT)))

    def read(self, records: np.ndarray, people: int, encoding: Encoding) -> Block:
        block, current = DosageBlock.empty(len(records), people, encoding), None
        for row, (chrom, key, alt_index) in enumerate(records[["chrom", "record", "alt_index"]].tolist()):
            try:
                if alt_index == 0 and self.fill_quickly(block, row, key):
                    continue
                if (chrom, key) != current:
                    current, record = (chrom, key), self.record(chrom.decode(), key, people, encoding)
                self.fill(block, row, record, chrom.decode(), alt_index)
            except RecordError as error:
                place = f"{chrom.decode()}:{self.position(chrom.decode(), key)}"
                raise InputError(f"{self.path}, record {place}: {error}.") from None
        return self.finished(block, records)
