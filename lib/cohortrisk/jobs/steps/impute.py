"""The ``impute`` step: an ordinary Zarr dataset of filled dosages or clinical values, for other programs to read."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.genetics.hardy_weinberg import FEWEST_PEOPLE, estimated_frequencies
from cohortrisk.jobs.clinical.imputing import clinical_model, impute_clinical
from cohortrisk.jobs.context import Record, StepContext
from cohortrisk.jobs.genotype_inputs import (
    GenotypeInputs,
    describe_cohort,
    genotype_part,
    require_genotype_parts,
    require_models,
)
from cohortrisk.jobs.parts import Arrays, Part, load_arrays, split_rows, task_count, worth_processes
from cohortrisk.jobs.planning import Upstream
from cohortrisk.jobs.run_folder import CancelMarker
from cohortrisk.jobs.shape import BASE_MEMORY, Estimate, Shape
from cohortrisk.jobs.zarr_output import ZarrOutput
from cohortrisk.models.panel import FoundPanel
from cohortrisk.readers.blocks import to_copies
from cohortrisk.readers.variants import POOLED
from cohortrisk.schemas.impute import Impute
from cohortrisk.schemas.variables import CALL_DOSAGE, IMPUTED_MASK, SAMPLE_ID, VARIANT_VARIABLES
from cohortrisk.store.block_reader import BlockReader
from cohortrisk.store.genotypes_writer import PEOPLE_PER_CHUNK
from cohortrisk.store.groups import GENOTYPES, groups_in
from cohortrisk.store.records import load_records, records_for, save_records

OUTPUT = "imputed.zarr"
OUTPUTS = (OUTPUT,)
_CLINICAL = "clinical"
_ARRAYS = replace(CALL_DOSAGE, dtype="float32"), IMPUTED_MASK
_PASSES_TO_WRITE = 200
_VARIANT_COLUMNS = ("chrom", "position", "id", "ref", "alt")


def _fills_clinical(spec: Impute, upstream: Upstream) -> bool:
    if spec.data:
        return spec.data == _CLINICAL
    held = {group for name in spec.inputs for group in groups_in(files.locate(name))}
    held |= {command.split()[-1] for path, command in upstream.commands if path in map(files.locate, spec.inputs)}
    models = require_models(upstream.existing(spec.models), spec)
    if models and not any(map(genotype_part, models)):
        return _CLINICAL in held
    only_stores = all(upstream.will_make(name) or groups_in(files.locate(name)) for name in spec.inputs)
    return only_stores and _CLINICAL in held and GENOTYPES not in held


def estimate(spec: Impute, upstream: Upstream) -> Estimate:
    if _fills_clinical(spec, upstream):
        clinical_model(upstream.existing(spec.models), spec)
        people = upstream.people(spec.inputs, _CLINICAL)
        return Estimate("clinical values", scratch=200 * people, driver_memory=BASE_MEMORY + 200 * people)
    shape = upstream.shape(spec.inputs, spec)
    rows = min(
        sum(len(model.query) for model in require_genotype_parts(upstream.existing(spec.models), spec))
        or shape.variants,
        shape.variants,
    )
    return Estimate(
        f"up to {rows:,} variants of {shape.people:,} people",
        tasks=spec.tasks or task_count(shape.work(rows, _PASSES_TO_WRITE)),
        read=shape.stored_bytes,
        scratch=5 * rows * shape.people,
        worker_memory=BASE_MEMORY + 1_000 * shape.people,
    )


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


def run(spec: Impute, context: StepContext) -> Record:
    if _fills_clinical(spec, Upstream()):
        return impute_clinical(spec, context, OUTPUT)
    inputs = GenotypeInputs(spec, require_genotype_parts(spec.models, spec))
    cohort = inputs.cohort
    if not inputs.reference and not inputs.estimates_frequencies:
        raise InputError(
            f"{cohort.name}: has under {FEWEST_PEOPLE} people, too few to estimate frequencies. Pass --reference."
        )
    if record := context.reuse_or_begin(OUTPUTS, groups=["genotypes"]):
        return record
    inputs.scan(context, as_listed=True)
    rows, frequencies, work = _wanted_rows(inputs), inputs.reference_frequencies, context.work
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
    context.run_parts("imputing", parts, holds_gil=worth_processes(cohort, amount))

    results = [load_arrays(part.path) for part in parts]
    used = np.concatenate([result["frequencies"] for result in results])
    table = inputs.index.table.iloc[rows]
    variables = {VARIANT_VARIABLES[name].name: ("variants", table[name].to_numpy()) for name in _VARIANT_COLUMNS}
    variables |= {SAMPLE_ID.name: ("samples", cohort.samples.to_numpy()), "variant_alt_frequency": ("variants", used)}
    output.finish(context, variables, {"build": cohort.build or "unknown", "simulated": cohort.simulated})
    unfilled = int(np.isnan(used).sum())
    notes = [f"{unfilled:,} variants have no frequency, so their missing calls stay NaN."] if unfilled else []
    if not spec.data and any(_CLINICAL in groups_in(files.locate(name)) for name in spec.inputs):
        notes.append("Only genotypes were filled. --data clinical fills the clinical values.")
    facts = {"variants": len(rows), "calls_filled": sum(int(result["filled"]) for result in results)}
    return context.publish(describe_cohort(cohort) | facts | {"notes": cohort.notes + notes})


def summary(spec: Impute, record: Record) -> str:
    if filled := record.get("values_filled"):
        return f"Filled {sum(filled.values()):,} values in {len(filled)} variables; see {spec.out}/imputed.zarr."
    return f"Filled {record['calls_filled']:,} calls in {record['variants']:,} variants; see {spec.out}/imputed.zarr."
