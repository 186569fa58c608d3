"""This module keeps the answers of some files of one person each in a work folder, as one file of many people."""

from pathlib import Path

import numpy as np

from cohortrisk.core import files
from cohortrisk.genotypes.calls.answers import compacted
from cohortrisk.genotypes.calls.blocks import Block, CallBlock, DosageBlock, Encoding
from cohortrisk.genotypes.formats.genotype_file import GenotypeFile


def save_gathered(path: Path, block: Block) -> None:
    """Write packed calls, or else dosages and then any probabilities of one copy."""
    if isinstance(block, CallBlock):
        files.save_array(path, np.ascontiguousarray(compacted(block)))
    else:
        files.save_array(path, np.stack([each for each in (block.dosage, block.heterozygous) if each is not None]))
    # The part that vouches for this file has a checksum, but the file has none.
    files.flush(path)


class GatheredFile(GenotypeFile):
    """A record's key is its row."""

    def read(self, records: np.ndarray, people: int, encoding: Encoding) -> Block:
        held, rows = files.load_array(self.path), records["record"]
        if encoding.hard_calls:
            groups, places = np.unique(rows // 4, return_inverse=True)
            return CallBlock(held[groups], 4 * places + rows % 4, people)
        one_copy = held[1, rows] if encoding.probabilities and len(held) > 1 else None
        return DosageBlock(held[0, rows], encoding.denominator, people, one_copy)
