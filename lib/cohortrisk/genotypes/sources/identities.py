"""This module checks that an id means the same person in every file that has it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cohortrisk.core.errors import InputError, listed
from cohortrisk.core.executor import Executor
from cohortrisk.core.parts import Arrays, load_arrays
from cohortrisk.genotypes.calls.answers import ASSUMED
from cohortrisk.genotypes.sources.joined import JoinedGenotypes, Subcohort
from cohortrisk.genotypes.sources.layout import Layout, Member
from cohortrisk.genotypes.sources.read_plan import Piece, plan_reading, records_for

_MOST_ROWS = 2_000
# Among calls that differ or are both heterozygous, two assays of one person differ in up to a tenth, siblings in half,
# and strangers in two thirds. The margin is in standard deviations.
_MOST_ERROR, _MARGIN = 0.15, 2


def shared_records(members: Sequence[Member], records: np.ndarray) -> np.ndarray:
    """Give the records of up to ``_MOST_ROWS`` rows, evenly spread, that several of these files hold."""
    own = records[np.isin(records["file"], [member.records_of for member in members]) & (records["how"] & ASSUMED == 0)]
    rows = np.unique(own["row"][1:][(np.diff(own["row"]) == 0) & (np.diff(own["file"]) != 0)])
    return records_for(own, rows[:: -(-len(rows) // _MOST_ROWS)]) if len(rows) else own[:0]


def _count_conflicts(piece: Piece) -> Arrays:
    piece.reader.conflicts = conflicts = np.zeros((2, piece.reader.people), np.int64)
    for _ in piece.blocks():
        pass
    return {"conflicts": conflicts}


def check_identities(
    cohort: JoinedGenotypes,
    overlaps: Sequence[tuple[Subcohort, list[Member], np.ndarray]],
    executor: Executor,
    folder: Path,
) -> None:
    """Refuse ids whose calls conflict beyond genotyping error, given subcohorts with their ``shared_records``."""
    parts = []
    for number, (_, members, records) in enumerate(overlaps):
        plan = plan_reading(folder / str(number), Layout(cohort.options, [members]), records, tasks=1)
        parts += plan.parts(folder / "conflicts", _count_conflicts, prefix=f"{number}-")
    if parts:
        executor.run_parts("comparing people", parts)
    for (subcohort, members, _), part in zip(overlaps, parts, strict=True):
        conflicts, chances = load_arrays(part.path)["conflicts"]
        allowed = _MOST_ERROR * chances + _MARGIN * np.sqrt(_MOST_ERROR * (1 - _MOST_ERROR) * chances) + 1
        if len(wrong := np.flatnonzero(conflicts > allowed)):
            first, ids = wrong[0], cohort.samples.iloc[subcohort.people.start + wrong]
            names = [each.file.name for each in members if each.columns is None or each.columns[first] >= 0]
            raise InputError(
                f"{listed(ids)}: is not one person in {' and '.join(names[:4])}. Of {chances[first]:,} calls that "
                f"could tell, {conflicts[first]:,} conflict, which is beyond genotyping error. Give each person an id "
                "of their own, or check that those files have the same strand and genome build."
            )
