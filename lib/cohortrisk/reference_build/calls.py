"""This module reads a reference's cohort once, to count alleles and to keep the calls of common variants."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cohortrisk.core import files
from cohortrisk.core.executor import Executor
from cohortrisk.core.parts import Arrays, load_arrays
from cohortrisk.genotypes.calls.blocks import Block, CallBlock
from cohortrisk.genotypes.calls.packing import pick_people
from cohortrisk.genotypes.models.inputs import ScannedGenotypes
from cohortrisk.genotypes.sources.read_plan import Piece, plan_reading, records_for
from cohortrisk.reference.standardised import pack_by_variant

LEAST_CALLED = 0.9
PASSES_TO_REPACK = 16


def _is_common(counts: np.ndarray, people: int, min_frequency: float) -> np.ndarray:
    copies, called = counts.T
    return (called >= LEAST_CALLED * people) & (np.minimum(copies, 2 * called - copies) >= 2 * min_frequency * called)


def _dosages(block: Block, rows: np.ndarray, people: np.ndarray) -> tuple[np.ndarray, int]:
    if isinstance(block, CallBlock):
        packed = block.packed if len(people) == block.people else pick_people(block.packed, people)
        return CallBlock(packed, block.slots[rows], len(people)).as_dosages(1).dosage, 1
    return block.dosage[np.ix_(rows, people)], block.denominator


def _read_piece(min_frequency: float, piece: Piece) -> Arrays:
    candidate, people = piece.array("candidate"), files.load_array(piece.plan / "people.npy")
    counts, frequencies = [], np.full(len(candidate), np.nan)
    with files.atomic(piece.plan / "calls" / str(piece.number)) as handle:
        for place, block in piece.blocks():
            counts.append(block.counts())
            common = _is_common(counts[-1], piece.reader.people, min_frequency)
            if len(rows := np.flatnonzero(common & candidate[place])):
                packed, own = pack_by_variant(*_dosages(block, rows, people))
                kept = _is_common(own, len(people), min_frequency)
                handle.write(packed[kept].tobytes())
                frequencies[place.start + rows[kept]] = own[kept, 0] / (2 * own[kept, 1])
    return {"counts": np.concatenate(counts), "frequencies": frequencies}


@dataclass(frozen=True)
class CommonCalls:
    """These are packed calls of so many ``people``. Their files begin at the common variants numbered ``starts``."""

    folder: Path
    starts: tuple[int, ...]
    people: int

    def read(self, numbers: np.ndarray) -> np.ndarray:
        packed = np.empty((len(numbers), -(-self.people // 4)), np.uint8)
        pieces = np.searchsorted(self.starts, numbers, "right") - 1
        for piece in np.unique(pieces).tolist():
            here = pieces == piece
            packed[here] = files.read_rows(
                self.folder / str(piece), numbers[here] - self.starts[piece], packed.shape[1]
            )
        return packed


@dataclass(frozen=True)
class Counted:
    """``counts`` has the copies of ALT and the people called for each row of a cohort, and 0 for rows not read.

    ``common`` are the rows whose ``calls`` were kept, with the ``frequencies`` among those people.
    """

    counts: np.ndarray
    common: np.ndarray
    frequencies: np.ndarray
    calls: CommonCalls


def count_alleles(
    genotypes: ScannedGenotypes,
    wanted: np.ndarray,
    candidate: np.ndarray,
    people: np.ndarray,
    min_frequency: float,
    executor: Executor,
) -> Counted:
    """Count the rows that ``wanted`` marks, and keep these ``people``'s calls at each common ``candidate`` row."""
    folder, rows = executor.work / "counting", np.flatnonzero(wanted | candidate)
    records = records_for(genotypes.records, rows)
    plan = plan_reading(folder, genotypes.layout, records, passes=PASSES_TO_REPACK, tasks=genotypes.spec.tasks)
    plan.save_by_row("candidate", candidate[rows])
    files.save_array(folder / "people.npy", people)
    parts = plan.parts(folder / "counts", partial(_read_piece, min_frequency))
    executor.run_parts("counting alleles", parts, holds_gil=plan.holds_gil)
    results = [load_arrays(part.path) for part in parts]
    counts, frequencies = np.zeros((len(wanted), 2)), np.concatenate([each["frequencies"] for each in results])
    counts[rows], common = np.concatenate([each["counts"] for each in results]), ~np.isnan(frequencies)
    starts = np.append(0, np.cumsum(common))[[piece.start for piece in plan.pieces]]
    calls = CommonCalls(folder / "calls", tuple(starts.tolist()), len(people))
    return Counted(counts, rows[common], frequencies[common], calls)
