"""Genotype files that are read one record at a time."""

import numpy as np

from cohortrisk.errors import InputError
from cohortrisk.readers.alleles_to_copies import Record, RecordError
from cohortrisk.readers.blocks import Block, CallBlock, DosageBlock, Encoding, to_fixed_point
from cohortrisk.readers.genotype_file import GenotypeFile


class RecordFile(GenotypeFile):
    holds_gil = True

    def record(self, chrom: str, key: int, people: int, encoding: Encoding) -> tuple[str, Record]:
        """The record's place, for messages, and its fields."""
        raise NotImplementedError

    def read(self, records: np.ndarray, people: int, encoding: Encoding) -> Block:
        shape = (len(records), people)
        copies = np.empty(shape, np.uint8 if encoding.hard_calls else np.uint16)
        heterozygous = np.empty(shape, np.uint16) if encoding.probabilities else None
        current = None
        for row, (chrom, key, alt_index) in enumerate(records[["chrom", "record", "alt_index"]].tolist()):
            if (chrom, key) != current:
                current = chrom, key
                place, record = self.record(chrom.decode(), key, people, encoding)
            try:
                if encoding.hard_calls:
                    copies[row] = record.calls(alt_index, self.options.haploid_copies)
                    continue
                expected, one_copy = record.expected(alt_index, self.options.haploid_copies)
            except RecordError as error:
                raise InputError(f"{self.path}, record {place}: {error}.") from None
            copies[row] = to_fixed_point(expected, encoding.denominator)
            if heterozygous is not None:
                heterozygous[row] = to_fixed_point(one_copy, encoding.denominator)
        if encoding.hard_calls:
            return CallBlock.of(copies)
        return DosageBlock(copies, encoding.denominator, people, heterozygous)
