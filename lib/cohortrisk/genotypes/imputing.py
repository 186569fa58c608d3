"""``impute`` for genotypes: an ordinary Zarr dataset of filled dosages, with a mask."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from cohortrisk.core import files
from cohortrisk.core.cancelling import CancelMarker
from cohortrisk.core.errors import InputError
from cohortrisk.core.executor import Executor
from cohortrisk.core.parts import Arrays, Part, load_arrays, split_rows, task_count
from cohortrisk.core.run_files import Record
from cohortrisk.core.step import BASE_MEMORY, Estimate, Upstream
from cohortrisk.genotypes.calls.blocks import to_copies
from cohortrisk.genotypes.hardy_weinberg import FEWEST_PEOPLE, estimated_frequencies
from cohortrisk.genotypes.models.inputs import GenotypeInputs, describe_cohort, require_genotype_parts
from cohortrisk.genotypes.models.panel import FoundPanel
from cohortrisk.genotypes.options import ReadsGenotypes
from cohortrisk.genotypes.sources.block_reader import BlockReader
from cohortrisk.genotypes.sources.records import load_records, records_for, save_records
from cohortrisk.genotypes.sources.shape import Shape, planned_shape, worth_processes
from cohortrisk.genotypes.store.variables import CALL_DOSAGE, IMPUTED_MASK, VARIANT_VARIABLES
from cohortrisk.genotypes.store.writer import PEOPLE_PER_CHUNK
from cohortrisk.genotypes.variants import POOLED
from cohortrisk.io.store.variables import SAMPLE_ID
from cohortrisk.io.zarr_output import ZarrOutput

OUTPUT = "imputed.zarr"
_ARRAYS = replace(CALL_DOSAGE, dtype="float32"), IMPUTED_MASK
_PASSES_TO_WRITE = 200
_VARIANT_COLUMNS = ("chrom", "position", "id", "ref", "alt")


def _fill_piece(work: Path, piece: int, cancel: CancelMarker) -> Arrays:
    records, stated = load_records(work / "plan", piece), files.load_array(work / "plan" / f"{piece}.frequencies.npy")
    reader, used, filled = BlockReader.load(work / "plan"), [], 0
    windows = reader.windows(records)
    dosage, mask = (ZarrOutput(work / OUTPUT).array(variable.name) for variable in _ARRAYS)
    for start, stop, block in zip(windows[:-1], windows[1:], reader.blocks(records), strict=True):
        cancel.check()
        frequency = (
            stated[start - windows[0] : stop - windows[0]] if len(stated) else estimated_frequencies(block.counts())
        )
        used.append(np.where(frequency >= 0, frequency, np.nan))
        dosages = block.as_dosages(reader.encoding.denominator)
        copies = to_copies(dosages.dosage[:, : reader.people], dosages.denominator)
        missing = np.isnan(copies)
        dosage[start:stop], mask[start:stop] = np.where(missing, 2 * used[-1][:, None], copies), missing
        filled += int(missing[~np.isnan(used[-1])].sum())
    return {"frequencies": np.concatenate(used), "filled": np.array(filled)}


def _wanted_rows(inputs: GenotypeInputs) -> np.ndarray:
    """One row for each ALT allele of the records that the models use, or of all records."""
    alt_index = inputs.index.alt_index
    first_row = np.arange(len(alt_index)) - np.maximum(alt_index, 0)
    bound = [model.bind(inputs.index, inputs.spec) for model in inputs.models]
    used = [each.rows[each.rows >= 0] if isinstance(each, FoundPanel) else each.terms["row"] for each in bound]
    wanted = np.isin(first_row, first_row[np.concatenate(used)]) if used else True
    return np.flatnonzero(wanted & (alt_index != POOLED))


def estimate_imputing(spec: ReadsGenotypes, models: list[str], upstream: Upstream) -> Estimate:
    shape = planned_shape(upstream, spec.inputs, spec)
    rows = min(
        sum(len(model.query) for model in require_genotype_parts(upstream.existing(models), spec)) or shape.variants,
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
    inputs = GenotypeInputs(spec, require_genotype_parts(models, spec))
    cohort = inputs.cohort
    if not inputs.reference and not inputs.estimates_frequencies:
        raise InputError(
            f"{cohort.name}: has under {FEWEST_PEOPLE} people, too few to estimate frequencies. Pass --reference."
        )
    if record := executor.reuse_or_begin([OUTPUT], groups=["genotypes"]):
        return record
    inputs.scan(executor, as_listed=True)
    rows, frequencies, work = _wanted_rows(inputs), inputs.reference_frequencies, executor.work
    records, shape = records_for(inputs.records, rows), Shape.of(cohort)
    inputs.layout.save(work / "plan", probabilities=False)
    # One writer for each chunk: chunks are as tall as the reader's windows, and tasks start only where one does.
    height = int(np.diff(BlockReader.load(work / "plan").windows(records))[0])
    allowed = inputs.layout.allowed_cuts(records) & (np.arange(len(rows)) % height == 0)
    amount = shape.work(len(rows), _PASSES_TO_WRITE)
    pieces = split_rows(len(rows), spec.tasks or task_count(amount), allowed)
    save_records(work / "plan", records, [piece.start for piece in pieces])
    for number, piece in enumerate(pieces):
        stated = np.zeros(0) if frequencies is None else frequencies[rows[piece.start : piece.stop]]
        files.save_array(work / "plan" / f"{number}.frequencies.npy", stated)
    output = ZarrOutput(work / OUTPUT)
    output.declare(_ARRAYS, (len(rows), shape.people), (height, PEOPLE_PER_CHUNK))
    parts = [Part(output.parts / f"{n}.npz", [partial(_fill_piece, work, n)]) for n in range(len(pieces))]
    executor.run_parts("imputing", parts, holds_gil=worth_processes(cohort, amount))

    results = [load_arrays(part.path) for part in parts]
    used = np.concatenate([result["frequencies"] for result in results])
    table = inputs.index.table.iloc[rows]
    variables = {VARIANT_VARIABLES[name].name: ("variants", table[name].to_numpy()) for name in _VARIANT_COLUMNS}
    variables |= {SAMPLE_ID.name: ("samples", cohort.samples.to_numpy()), "variant_alt_frequency": ("variants", used)}
    output.finish(executor, variables, {"build": cohort.build or "unknown", "simulated": cohort.simulated})
    unfilled = int(np.isnan(used).sum())
    notes = [f"{unfilled:,} variants have no frequency, so their missing calls stay NaN."] if unfilled else []
    facts = {"variants": len(rows), "calls_filled": sum(int(result["filled"]) for result in results)}
    return executor.publish(describe_cohort(cohort) | facts | {"notes": cohort.notes + notes + more_notes})
