"""How much an import of HLA types, clinical values or cells will hold, before it has run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cohortrisk import files
from cohortrisk.readers import delimited
from cohortrisk.readers.table import is_text, table_batches
from cohortrisk.schemas.cells import ImportCells, SimulateCells
from cohortrisk.schemas.hla import ImportHla
from cohortrisk.schemas.steps import Import, Simulate


@dataclass(frozen=True)
class GroupSize:
    """The most ``people`` or cells in a group. Cells also have ``genes``, and ``values`` that are not zero."""

    people: int = 0
    genes: int = 0
    values: int = 0

    @staticmethod
    def of(group: Any) -> "GroupSize":
        """Of a store's group."""
        return GroupSize(group.people, len(getattr(group, "genes", ())), getattr(group, "stored_values", 0))

    def __add__(self, other: "GroupSize") -> "GroupSize":
        return GroupSize(self.people + other.people, max(self.genes, other.genes), self.values + other.values)


def simulated_size(step: Simulate) -> GroupSize:
    if isinstance(step, SimulateCells):
        return GroupSize(step.samples, step.genes, int(step.samples * step.genes * step.density))
    return GroupSize(step.samples)


def _rows_below_header(path: Path) -> int:
    files.require_file(path, "the table")
    if is_text(path):
        return max(sum(1 for _ in delimited.lines(path)) - 1, 1)
    return sum(len(table.frame) for table in table_batches(path, expect=any))


def source_size(step: Import, name: str) -> GroupSize:
    """Of one source that is not a store. Each row of a table is taken for a person.

    Readers are imported on use, so that a job loads only the libraries of its own kinds of data.
    """
    path = files.locate(name)
    if isinstance(step, ImportCells):
        from cohortrisk.jobs.cells.sources import open_cells

        cells = open_cells(path, step.matrix)
        return GroupSize(*cells.shape, cells.stored_values)
    if isinstance(step, ImportHla):
        from cohortrisk.readers.hla_tables import hla_paths

        # Typing programs write a file for each person.
        paths = hla_paths(name)
        return GroupSize(len(paths) if len(paths) > 1 else _rows_below_header(paths[0]))
    from cohortrisk.jobs.steps.import_clinical import SIMULATED_TABLE

    return GroupSize(_rows_below_header(path / SIMULATED_TABLE if path.is_dir() else path))
