"""This module fills missing genotypes, and writes them with a mask as an ordinary Zarr dataset."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TypedDict, final

import numpy as np

from cohortrisk.core.errors import InputError
from cohortrisk.core.executor import Executor
from cohortrisk.core.parts import Arrays, load_arrays, task_count
from cohortrisk.core.run_files import Record
from cohortrisk.core.step import BASE_MEMORY, Estimate, Upstream
from cohortrisk.genotypes.calls.blocks import to_copies
from cohortrisk.genotypes.hardy_weinberg import FEWEST_PEOPLE, estimated_frequencies
from cohortrisk.genotypes.models.inputs import (
    GenotypeInputs,
    ScannedGenotypes,
    describe_cohort,
    require_variant_requests,
)
from cohortrisk.genotypes.models.sum_model import VariantRequest
from cohortrisk.genotypes.options import ReadsGenotypes
from cohortrisk.genotypes.sources.block_reader import BlockReader
from cohortrisk.genotypes.sources.read_plan import Piece, plan_reading, records_for
from cohortrisk.genotypes.sources.shape import planned_shape
from cohortrisk.genotypes.store.variables import CALL_DOSAGE, IMPUTED_MASK, VARIANT_VARIABLES
from cohortrisk.genotypes.store.writer import PEOPLE_PER_CHUNK
from cohortrisk.genotypes.variants import POOLED
from cohortrisk.io.store.variables import SAMPLE_ID
from cohortrisk.io.zarr_output import ZarrOutput, zarr_output

OUTPUT = "imputed.zarr"
_ARRAYS = replace(CALL_DOSAGE, dtype="float32"), IMPUTED_MASK
_PASSES_TO_WRITE = 200
_VARIANT_COLUMNS = ("chrom", "position", "id", "ref", "alt")


@final
class FilledCalls(TypedDict):
    variants: int
    calls_filled: int
    notes: list[str]


def _fill_piece(output: ZarrOutput, has_frequencies: bool, piece: Piece) -> Arrays:
    stated = piece.array("frequencies") if has_frequencies else None
    reader, used, filled = piece.reader, [], 0
    dosage, mask = (output.array(variable.name) for variable in _ARRAYS)
    for place, block in piece.blocks():
        frequency = estimated_frequencies(block.counts()) if stated is None else stated[place]
        used.append(np.where(frequency >= 0, frequency, np.nan))
        dosages = block.as_dosages(reader.encoding.denominator)
        copies = to_copies(dosages.dosage[:, : reader.people], dosages.denominator)
        missing, rows = np.isnan(copies), slice(piece.windows[0] + place.start, piece.windows[0] + place.stop)
        dosage[rows], mask[rows] = np.where(missing, 2 * used[-1][:, None], copies), missing
        filled += int(missing[~np.isnan(used[-1])].sum())
    return {"frequencies": np.concatenate(used), "filled": np.array(filled)}


def _wanted_rows(genotypes: ScannedGenotypes, requests: Sequence[VariantRequest]) -> np.ndarray:
    """Give one row for each ALT allele of the records that the models use, or of all records."""
    alt_index = genotypes.index.alt_index
    first_row = np.arange(len(alt_index)) - np.maximum(alt_index, 0)
    used = [request.bind(genotypes.index, genotypes.spec).cohort_rows for request in requests]
    wanted = np.isin(first_row, first_row[np.concatenate(used)]) if used else True
    return np.flatnonzero(wanted & (alt_index != POOLED))


def estimate_imputing(spec: ReadsGenotypes, models: list[str], upstream: Upstream) -> Estimate:
    shape = planned_shape(upstream, spec.inputs, spec)
    rows = min(
        sum(len(model.query) for model in require_variant_requests(upstream.existing(models), spec)) or shape.variants,
        shape.variants,
    )
    return Estimate(
        f"up to {rows:,} variants of {shape.people:,} people",
        tasks=spec.tasks or task_count(shape.work(rows, _PASSES_TO_WRITE)),
        read=shape.stored_bytes,
        scratch=5 * rows * shape.people,
        worker_memory=BASE_MEMORY + 1_000 * shape.people,
    )


def impute_genotypes(spec: ReadsGenotypes, models: list[str], executor: Executor, more_notes: list[str]) -> Record:
    """Fill the variants of ``models``, or all, from the reference or else from the cohort's own frequencies."""
    inputs = GenotypeInputs(spec, require_variant_requests(models, spec))
    cohort = inputs.cohort
    if not inputs.reference and not inputs.estimates_frequencies:
        raise InputError(
            f"{cohort.name}: has under {FEWEST_PEOPLE} people, too few to estimate frequencies. Pass --reference."
        )
    if record := executor.reuse_or_begin([OUTPUT], groups=["genotypes"]):
        return record
    genotypes = inputs.scan(executor, as_listed=True)
    rows, layout, work = _wanted_rows(genotypes, inputs.requests), genotypes.layout, executor.work
    records = records_for(genotypes.records, rows)
    # Each chunk has one writer, since chunks are as tall as the reader's windows and tasks start only where one does.
    height = int(np.diff(BlockReader(layout.without_probabilities()).windows(records))[0])
    plan = plan_reading(work / "plan", layout, records, passes=_PASSES_TO_WRITE, tasks=spec.tasks, step=height)
    if genotypes.reference:
        plan.save_by_row("frequencies", genotypes.reference.frequencies[rows])
    output = zarr_output(work / OUTPUT, _ARRAYS, (len(rows), layout.people), (height, PEOPLE_PER_CHUNK))
    parts = plan.parts(output.parts, partial(_fill_piece, output, genotypes.reference is not None))
    executor.run_parts("imputing", parts, holds_gil=plan.holds_gil)

    results = [load_arrays(part.path) for part in parts]
    used = np.concatenate([result["frequencies"] for result in results])
    table = genotypes.index.table.iloc[rows]
    variables = {VARIANT_VARIABLES[name].name: ("variants", table[name].to_numpy()) for name in _VARIANT_COLUMNS}
    variables |= {SAMPLE_ID.name: ("samples", cohort.samples.to_numpy()), "variant_alt_frequency": ("variants", used)}
    output.finish(executor, variables, {"build": cohort.build or "unknown", "simulated": cohort.simulated})
    unfilled = int(np.isnan(used).sum())
    notes = [f"{unfilled:,} variants have no frequency, so their missing calls stay NaN."] if unfilled else []
    filled = sum(int(result["filled"]) for result in results)
    facts = FilledCalls(variants=len(rows), calls_filled=filled, notes=cohort.notes + notes + more_notes)
    return executor.publish({**describe_cohort(cohort), **facts})
