"""This module counts a haploid call once, as ``--haploid-copies 1`` asks, where a file holds it as two copies."""

import numpy as np

from cohortrisk.genotypes.calls.blocks import Block, CallBlock, DosageBlock
from cohortrisk.genotypes.calls.packing import MISSING_DOSAGE
from cohortrisk.genotypes.variants import POOLED, haploid_chromosome


def haploid_chromosomes(records: np.ndarray) -> np.ndarray:
    """Give ``X``, ``Y``, ``MT`` or 0 for each record, in an array of shape (records,)."""
    names, which = np.unique(records["chrom"], return_inverse=True)
    return np.array([haploid_chromosome(name.decode()) for name in names])[which]


def halved(block: Block, records: np.ndarray, rows: np.ndarray, people: np.ndarray | None = None) -> Block:
    """Halve the copies in a block of these ``records``, where the masks ``rows`` and ``people`` (or everyone) hold."""
    if not rows.any():
        return block
    dosages = block.as_dosages(1) if isinstance(block, CallBlock) else block
    cells = np.ix_(rows, np.ones(block.people, bool) if people is None else people)
    values, pooled = dosages.dosage[cells], records["alt_index"][rows, None] == POOLED
    # A haploid call cannot be heterozygous, and PLINK treats such a hard call as missing.
    unusable = (values == MISSING_DOSAGE) | ((values == 1) & (dosages.denominator == 1))
    dosages.dosage[cells] = np.where(unusable, MISSING_DOSAGE, values // 2 + pooled * dosages.denominator)
    if dosages.heterozygous is not None:
        interpolated = DosageBlock(dosages.dosage[cells], dosages.denominator, 0).heterozygous_or_interpolated()
        dosages.heterozygous[cells] = interpolated
    return dosages if isinstance(block, DosageBlock) else CallBlock.of(dosages.dosage)
