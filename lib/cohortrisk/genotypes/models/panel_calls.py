"""Everyone's genotypes at a panel's variants, read once and kept by person for the tasks that follow."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from cohortrisk.core import files
from cohortrisk.core.cancelling import CancelMarker
from cohortrisk.core.executor import Executor
from cohortrisk.core.parts import Part, split_rows, task_count
from cohortrisk.genotypes.calls.blocks import to_copies
from cohortrisk.genotypes.models.inputs import GenotypeInputs
from cohortrisk.genotypes.models.panel import FoundPanel
from cohortrisk.genotypes.sources.block_reader import BlockReader
from cohortrisk.genotypes.sources.records import load_records, records_for, save_records
from cohortrisk.genotypes.sources.shape import Shape, worth_processes

_PASSES_TO_UNPACK = 16
_PEOPLE_AT_ONCE = 1 << 12


def _read_piece(folder: Path, piece: int, cancel: CancelMarker) -> list[np.ndarray]:
    reader, dosages = BlockReader.load(folder), []
    for block in reader.blocks(load_records(folder, piece)):
        cancel.check()
        dosages.append(block.as_dosages(reader.encoding.denominator).dosage[:, : reader.people])
    return dosages


def _save_by_person(handle: IO[bytes], dosages: list[np.ndarray]) -> None:
    for start in range(0, dosages[0].shape[1], _PEOPLE_AT_ONCE):
        handle.write(np.hstack([block[:, start : start + _PEOPLE_AT_ONCE].T for block in dosages]).tobytes("C"))


@dataclass(frozen=True)
class PanelCalls:
    folder: Path

    def read(self, inputs: GenotypeInputs, found: FoundPanel, executor: Executor) -> None:
        cohort, rows = inputs.cohort, np.unique(found.rows[found.rows >= 0])
        records, work = records_for(inputs.records, rows), Shape.of(cohort).work(len(rows), _PASSES_TO_UNPACK)
        pieces = split_rows(len(rows), task_count(work), inputs.layout.allowed_cuts(records))
        inputs.layout.save(self.folder, probabilities=False)
        save_records(self.folder, records, [piece.start for piece in pieces])
        plan = {
            "widths": list(map(len, pieces)),
            "denominator": cohort.encoding.denominator,
            "columns": np.where(found.rows >= 0, np.searchsorted(rows, found.rows), -1).tolist(),
            "effect_is_alt": found.effect_is_alt.tolist(),
        }
        files.write_json(self.folder / "panel.json", plan)
        parts = [
            Part(self.folder / "calls" / str(n), [partial(_read_piece, self.folder, n)], save=_save_by_person)
            for n in range(len(pieces))
        ]
        executor.run_parts("reading genotypes", parts, holds_gil=worth_processes(cohort, work))

    def copies(self, people: np.ndarray) -> np.ndarray:
        """Of each effect allele, as (people, variants). NaN where missing or absent, and for a person numbered -1."""
        plan = files.read_json(self.folder / "panel.json")
        pieces = [
            files.read_rows(self.folder / "calls" / str(n), np.maximum(people, 0), 2 * width).view(np.uint16)
            for n, width in enumerate(plan["widths"])
        ]
        columns, denominator = np.array(plan["columns"]), plan["denominator"]
        fixed = np.hstack(pieces).take(columns, axis=1)
        turned = ~np.array(plan["effect_is_alt"]) & (fixed <= 2 * denominator)
        np.subtract(2 * denominator, fixed, out=fixed, where=turned)
        copies = to_copies(fixed, denominator)
        copies[:, columns < 0], copies[people < 0] = np.nan, np.nan
        return copies
