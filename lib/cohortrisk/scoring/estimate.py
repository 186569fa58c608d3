"""This module estimates what scoring will need, from sizes alone. ``benchmarks/memory.py`` checks it."""

from collections.abc import Sequence

from cohortrisk.core.step import BASE_MEMORY, Estimate
from cohortrisk.genotypes.kernel.scorer import pass_cost
from cohortrisk.genotypes.kernel.terms import TERM
from cohortrisk.genotypes.models.sum_model import ModelSize
from cohortrisk.genotypes.sources.shape import Shape
from cohortrisk.scoring.plan import piece_count

# Measured: a model's row as text and as terms, a cohort's variant, which all models share, and a model's own tables.
_BYTES_PER_ROW, _BYTES_PER_VARIANT, _BYTES_PER_MODEL = 200, 400, 150_000
# The table of scores is made and written for this many people at a time, and up to three such are in hand.
_PEOPLE_IN_A_TABLE, _BYTES_PER_CELL = 1 << 16, 10


def estimate_from_sizes(shape: Shape, models: Sequence[ModelSize], tasks: int | None = None) -> Estimate:
    terms = sum(min(model.rows, shape.variants) for model in models)
    rows, channels = min(terms, shape.variants), sum(model.sums for model in models)
    pieces = piece_count(shape, rows, pass_cost(channels, len(models)) * terms / rows / len(models), channels, tasks)
    people = -(-shape.people // shape.blocks)
    block_sums = 8 * channels * people
    in_hand = min(3 * min(people, _PEOPLE_IN_A_TABLE), shape.people)
    table = _BYTES_PER_CELL * in_hand * sum(model.columns for model in models)
    # A task has its sums side by side and then turned. A part's merge has those of its pieces, and their total.
    task_sums = max(3, 1 + min(-(-pieces // 8), 16)) * block_sums
    # A store is read in groups of four variants, wanted or not.
    read = min(shape.stored_bytes, shape.bytes_of(4 * rows)) if shape.cost < 100 else shape.stored_bytes
    return Estimate(
        f"{len(models)} model(s) on up to {rows:,} variants of {shape.people:,} people",
        tasks=pieces * shape.blocks,
        read=read,
        scratch=terms * TERM.itemsize + rows * 160 + (min(pieces, 8) + 2) * block_sums * shape.blocks,
        worker_memory=BASE_MEMORY + terms * TERM.itemsize // pieces + task_sums + shape.bytes_of(128) // shape.blocks,
        driver_memory=BASE_MEMORY
        + sum(model.rows * _BYTES_PER_ROW + _BYTES_PER_MODEL for model in models)
        + rows * _BYTES_PER_VARIANT
        + max(3 * block_sums, block_sums + table)
        + 100 * shape.people,
    )
