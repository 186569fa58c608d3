"""The ``score`` step."""

from collections.abc import Collection
from dataclasses import replace

import pandas as pd

from cohortrisk import files
from cohortrisk.cluster.compute import thread_count
from cohortrisk.genetics.scorer import pass_cost
from cohortrisk.genetics.terms import TERM
from cohortrisk.jobs.context import Record, StepContext
from cohortrisk.jobs.genotype_inputs import load_models, require_models, wanted_genotypes
from cohortrisk.jobs.planning import Upstream
from cohortrisk.jobs.scoring.joined import Scoring
from cohortrisk.jobs.scoring.plan import piece_count
from cohortrisk.jobs.shape import BASE_MEMORY, Estimate, Shape
from cohortrisk.models.block_model import BlockModel
from cohortrisk.reference.frequencies import Reference
from cohortrisk.report.export import marked, write_tables
from cohortrisk.schemas.scoring import Score
from cohortrisk.store.groups import GENOTYPES

OUTPUTS = (
    *(f"{name}.{kind}" for name in ("scores", "match_log", "input_log") for kind in ("parquet", "tsv")),
    "reference",
)
# Measured: a model's row as text and as terms, and a cohort's variant, which all models share.
_DRIVER_BYTES_PER_ROW, _DRIVER_BYTES_PER_VARIANT = 250, 450


def estimate(spec: Score, upstream: Upstream) -> Estimate:
    models = require_models(upstream.existing(spec.models), spec)
    projected: list[int] = []
    if spec.reference and not upstream.will_make(spec.reference):
        components = Reference.load(files.locate(spec.reference)).components
        # Each component costs what a model does.
        projected = [len(components.rows)] * (1 + len(components.columns)) if components else []
    groups = {model.group for model in models if isinstance(model, BlockModel)} - {GENOTYPES}
    people = [upstream.people(spec.inputs, group) for group in groups]
    if rows := [len(part.query) for part in wanted_genotypes(models, upstream.has_genotypes(spec.inputs))]:
        sized = estimate_from_sizes(upstream.shape(spec.inputs, spec), rows + projected, spec.tasks)
        what = f"{len(rows)} model(s)" + " and a projection" * bool(projected)
        return replace(sized, summary=f"{what} on {sized.summary.partition(' on ')[2]}")
    return Estimate(f"{len(spec.models)} model(s)" + (f" on {max(people):,} people" if any(people) else ""))


def estimate_from_sizes(shape: Shape, model_rows: list[int], tasks: int | None = None) -> Estimate:
    terms = sum(min(rows, shape.variants) for rows in model_rows)
    rows, channels = min(terms, shape.variants), sum(2 if rows > 100 else 24 for rows in model_rows)
    pieces = piece_count(
        shape, rows, pass_cost(channels, len(model_rows)) * terms / rows / len(model_rows), channels, tasks
    )
    block_sums = 8 * channels * -(-shape.people // shape.blocks)
    # A store is read in groups of four variants, wanted or not.
    read = min(shape.stored_bytes, shape.bytes_of(4 * rows)) if shape.cost < 100 else shape.stored_bytes
    return Estimate(
        f"{len(model_rows)} model(s) on up to {rows:,} variants of {shape.people:,} people",
        tasks=pieces * shape.blocks,
        read=read,
        scratch=terms * TERM.itemsize + rows * 160 + (min(pieces, 8) + 2) * block_sums * shape.blocks,
        worker_memory=BASE_MEMORY
        + terms * TERM.itemsize // pieces
        + (3 + min(pieces, 16)) * block_sums
        + shape.bytes_of(128) // shape.blocks,
        driver_memory=BASE_MEMORY
        + sum(model_rows) * _DRIVER_BYTES_PER_ROW
        + rows * _DRIVER_BYTES_PER_VARIANT
        + 9 * block_sums
        + 100 * shape.people,
    )


def _write_scores(scoring: Scoring, context: StepContext, formats: Collection[str]) -> None:
    metadata = {"simulated": scoring.simulated, "only_simulated": scoring.only_simulated, "models": scoring.described()}
    write_tables(context.staging / "scores", context.one_ahead(scoring.tables()), formats, metadata)
    if scoring.sums:
        scoring.sums.save_frequencies(context.staging / "reference")
    for each in scoring.blocks:
        for name, table in (each.model.further_tables(each.group, each.scores) if each.group else {}).items():
            write_tables(context.staging / f"{each.model.id}_{name}", [marked(table, scoring.simulated)], formats)


def _write_logs(scoring: Scoring, context: StepContext, formats: Collection[str]) -> None:
    if scoring.match_logs:
        write_tables(context.staging / "match_log", scoring.log_tables(scoring.match_logs), formats)
    if scoring.input_logs:
        log = pd.concat(scoring.input_logs, names=["model"]).reset_index("model")
        write_tables(context.staging / "input_log", [marked(log, scoring.simulated)], formats)


def run(spec: Score, context: StepContext) -> Record:
    context.stage("reading models")
    with context.threads() as pool:
        models, refused = load_models(spec.models, spec, pool.map)
    scoring = Scoring(spec, models, refused)
    groups = {GENOTYPES, *(model.group for model in models if isinstance(model, BlockModel))}
    if record := context.reuse_or_begin(OUTPUTS, groups=groups):
        return record
    scoring.bind(context)
    formats = {"parquet", spec.format}
    with context.threads() as pool:
        # The logs are known already, so they are written while the tasks run, unless one thread is all that is allowed.
        logs = pool.submit(_write_logs, scoring, context, formats)
        if thread_count(context.compute) == 1:
            logs.result()
        scoring.compute(context)
        context.stage("writing")
        _write_scores(scoring, context, formats)
        logs.result()
    return context.publish(scoring.facts() | {"reference": scoring.reference and scoring.reference.card})
