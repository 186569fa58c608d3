"""The one pass over a reference cohort that counts alleles, and keeps common variants' calls for the components."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cohortrisk.core import files
from cohortrisk.core.cancelling import CancelMarker
from cohortrisk.core.executor import Executor
from cohortrisk.core.parts import Arrays, Part, load_arrays, split_rows, task_count
from cohortrisk.genotypes.calls.blocks import Block, CallBlock
from cohortrisk.genotypes.calls.packing import pick_people
from cohortrisk.genotypes.models.inputs import GenotypeInputs
from cohortrisk.genotypes.sources.block_reader import BlockReader
from cohortrisk.genotypes.sources.records import load_records, records_for, save_records
from cohortrisk.genotypes.sources.shape import Shape, worth_processes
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


def _read_piece(folder: Path, piece: int, min_frequency: float, cancel: CancelMarker) -> Arrays:
    records, candidate = load_records(folder, piece), files.load_array(folder / f"{piece}.candidate.npy")
    reader, people = BlockReader.load(folder), files.load_array(folder / "people.npy")
    windows, counts, frequencies = reader.windows(records) - records["row"][0], [], np.full(len(candidate), np.nan)
    with files.atomic(folder / "calls" / str(piece)) as handle:
        for start, block in zip(windows, reader.blocks(records), strict=False):
            cancel.check()
            counts.append(block.counts())
            common = _is_common(counts[-1], reader.people, min_frequency)
            if len(rows := np.flatnonzero(common & candidate[start : start + len(common)])):
                packed, own = pack_by_variant(*_dosages(block, rows, people))
                kept = _is_common(own, len(people), min_frequency)
                handle.write(packed[kept].tobytes())
                frequencies[start + rows[kept]] = own[kept, 0] / (2 * own[kept, 1])
    return {"counts": np.concatenate(counts), "frequencies": frequencies}


@dataclass(frozen=True)
class CommonCalls:
    """Packed calls of ``people``, in files that begin at the common variants numbered ``starts``."""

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
    """``counts`` of ALT copies and people called for each of a cohort's rows, 0 for those not read.

    ``common`` are the rows whose ``calls`` were kept, with the ``frequencies`` among those people.
    """

    counts: np.ndarray
    common: np.ndarray
    frequencies: np.ndarray
    calls: CommonCalls


def count_alleles(
    inputs: GenotypeInputs,
    wanted: np.ndarray,
    candidate: np.ndarray,
    people: np.ndarray,
    min_frequency: float,
    executor: Executor,
) -> Counted:
    """``wanted`` marks rows to count, and ``candidate`` those whose calls of ``people`` to keep if they are common."""
    cohort, folder, rows = inputs.cohort, executor.work / "counting", np.flatnonzero(wanted | candidate)
    records, work = records_for(inputs.records, rows), Shape.of(cohort).work(len(rows), PASSES_TO_REPACK)
    pieces = split_rows(len(rows), inputs.spec.tasks or task_count(work), inputs.layout.allowed_cuts(records))
    inputs.layout.save(folder, probabilities=False)
    files.save_array(folder / "people.npy", people)
    save_records(folder, records, [piece.start for piece in pieces])
    for number, piece in enumerate(pieces):
        files.save_array(folder / f"{number}.candidate.npy", candidate[rows[piece.start : piece.stop]])
    parts = [
        Part(folder / "counts" / f"{number}.npz", [partial(_read_piece, folder, number, min_frequency)])
        for number in range(len(pieces))
    ]
    executor.run_parts("counting alleles", parts, holds_gil=worth_processes(cohort, work))
    results = [load_arrays(part.path) for part in parts]
    counts, frequencies = np.zeros((len(wanted), 2)), np.concatenate([each["frequencies"] for each in results])
    counts[rows], common = np.concatenate([each["counts"] for each in results]), ~np.isnan(frequencies)
    starts = np.append(0, np.cumsum(common))[[piece.start for piece in pieces]]
    calls = CommonCalls(folder / "calls", tuple(starts.tolist()), len(people))
    return Counted(counts, rows[common], frequencies[common], calls)
