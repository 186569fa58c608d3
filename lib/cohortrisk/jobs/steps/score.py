"""The ``score`` step."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.genetics.hardy_weinberg import FEWEST_PEOPLE
from cohortrisk.genetics.scorer import pass_cost
from cohortrisk.genetics.terms import TERM
from cohortrisk.jobs.context import Record, StepContext
from cohortrisk.jobs.genotype_inputs import GenotypeInputs, describe_cohort, load_models, require_models
from cohortrisk.jobs.parts import Part, load_arrays, worth_processes
from cohortrisk.jobs.planning import Upstream
from cohortrisk.jobs.score_plan import ScorePlan, merge_sums, piece_count, score_parts
from cohortrisk.jobs.shape import BASE_MEMORY, Estimate, Shape
from cohortrisk.models.match_log import MatchLog
from cohortrisk.models.protocol import KEY_TAG_MISSING, NO_FREQUENCY, TOO_MUCH_MISSING, BoundModel, ModelRefusedError
from cohortrisk.readers.variants import NO_SITE
from cohortrisk.reference.frequencies import Reference
from cohortrisk.report.export import write_tables
from cohortrisk.schemas.steps import Score

OUTPUTS = ("scores.parquet", "scores.tsv", "match_log.parquet", "match_log.tsv", "reference")
REFUSED_LOG = "refused_match_log"
_PEOPLE_AT_ONCE = 1 << 16
# Measured: a model's row as text, as a query and as terms, with the cohort's variant beside it.
_DRIVER_BYTES_PER_ROW = 700


def estimate(spec: Score, upstream: Upstream) -> Estimate:
    models = require_models(spec.models, spec)
    if spec.reference and not upstream.will_make(spec.reference):
        Reference.load(files.locate(spec.reference))
    return estimate_from_sizes(upstream.shape(spec.inputs, spec), [len(model.query) for model in models], spec.tasks)


def estimate_from_sizes(shape: Shape, model_rows: list[int], tasks: int | None = None) -> Estimate:
    terms = sum(min(rows, shape.variants) for rows in model_rows)
    rows, channels = min(terms, shape.variants), sum(2 if rows > 100 else 24 for rows in model_rows)
    pieces = piece_count(shape, rows, pass_cost(channels) * terms / rows / len(model_rows), tasks)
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
        driver_memory=BASE_MEMORY + sum(model_rows) * _DRIVER_BYTES_PER_ROW + 9 * block_sums + 100 * shape.people,
    )


def _log_tables(logs: dict[str, MatchLog], simulated: bool) -> Iterator[pd.DataFrame]:
    for number, log in enumerate(logs.values()):
        for table in log.tables():
            table.insert(0, "model", pd.Categorical.from_codes(np.full(len(table), number), list(logs)))
            yield table.assign(simulated=True) if simulated else table


def _bind(inputs: GenotypeInputs, refused: dict[str, str], context: StepContext) -> dict[str, BoundModel]:
    """The models that the cohort can be scored with. The others join ``refused``, and their match log is written."""
    bound, logs = {}, {}
    for model in inputs.models:
        try:
            bound[model.id] = model.bind(inputs.index, inputs.spec)
        except ModelRefusedError as error:
            refused[model.id] = " ".join([str(error), *inputs.cohort.notes])
            if error.log:
                logs[model.id] = error.log
                refused[model.id] += f" Every row's outcome is in {context.folder / REFUSED_LOG}.tsv."
    files.remove(context.folder / f"{REFUSED_LOG}.tsv")
    if logs:
        write_tables(context.folder / REFUSED_LOG, _log_tables(logs, inputs.cohort.simulated), ["tsv"])
    if not bound:
        context.discard_work()
        raise InputError("\n".join(refused.values()))
    return bound


def _column_names(bound: dict[str, BoundModel]) -> dict[str, dict[str, str]]:
    names = {
        id_: {what: f"{id_}_{what}" if what else id_ for what in model.finish(np.zeros((model.channels, 0)))}
        for id_, model in bound.items()
    }
    every = Counter(["sample_id", "simulated", *(name for columns in names.values() for name in columns.values())])
    if (clash := every.most_common(1)[0])[1] > 1:
        raise InputError(f"Two columns of the scores would be named {clash[0]!r}. Rename the model's file.")
    return names


class _Totals:
    """Turns the parts into tables of scores, one block of people at a time, and keeps count as it goes."""

    def __init__(self, plan: ScorePlan, bound: dict[str, BoundModel]) -> None:
        self._plan, self._bound = plan, bound
        self.names = _column_names(bound)
        self.outcomes = {id_: Counter[str]() for id_ in bound}
        self.counts = np.zeros((0, 2))

    def tables(self, blocks: list[list[Part]]) -> Iterator[pd.DataFrame]:
        done = 0
        for parts in blocks:
            total = load_arrays(parts[0].path)
            for part in parts[1:]:
                total = merge_sums([total, load_arrays(part.path)])
            self.counts = total["counts"]
            for start in range(0, total["sums"].shape[1], _PEOPLE_AT_ONCE):
                sums = total["sums"][:, start : start + _PEOPLE_AT_ONCE]
                yield self._table(self._plan.cohort.samples.iloc[done : done + sums.shape[1]], sums)
                done += sums.shape[1]

    def _table(self, samples: pd.Series, sums: np.ndarray) -> pd.DataFrame:
        columns: dict[str, Any] = {"sample_id": samples.array}
        for number, (id_, model) in enumerate(self._bound.items()):
            first = self._plan.first_channels[number]
            results = model.finish(sums[first : first + model.channels])
            outcome = results["outcome"]
            self.outcomes[id_].update(dict(zip(outcome.categories, np.bincount(outcome.codes).tolist(), strict=False)))
            columns |= {self.names[id_][what]: values for what, values in results.items()}
        if self._plan.cohort.simulated:
            columns["simulated"] = True
        return pd.DataFrame(columns, copy=False)


def _notes_on_people(id_: str, outcomes: Counter[str], inputs: GenotypeInputs) -> Iterator[str]:
    no_frequency = f"the cohort is under {FEWEST_PEOPLE} people, too few to estimate frequencies; pass --reference"
    reasons = {
        TOO_MUCH_MISSING: f"they lack over {1 - inputs.spec.min_coverage:.0%} of the model's weight",
        KEY_TAG_MISSING: "a tag of a major DQ haplotype is missing or absent",
        NO_FREQUENCY: "they have a missing call, and "
        + ("--reference has no frequency for it" if inputs.reference else no_frequency),
    }
    return (f"{id_}: no result for {outcomes[name]:,}: {reason}." for name, reason in reasons.items() if outcomes[name])


def run(spec: Score, context: StepContext) -> Record:
    context.stage("reading models")
    models, refused = load_models(spec.models, spec)
    if not models:
        raise InputError("\n".join(refused.values()))
    inputs = GenotypeInputs(spec, models)
    cohort = inputs.cohort
    if record := context.reuse_or_begin(files.fingerprint(inputs.fingerprint(), refused), OUTPUTS):
        return record
    inputs.scan(context)
    context.stage("matching")
    bound = _bind(inputs, refused, context)
    plan = ScorePlan(cohort, list(bound.values()), inputs.records, spec.tasks)
    # A row that only says "reference" names no variant whose frequency could be kept.
    estimated = plan.fills_from_cohort & (inputs.index.sites != NO_SITE) & (inputs.index.table["span"] == 0).to_numpy()
    estimated |= plan.fills_from_cohort & (inputs.index.table["id"] != "").to_numpy()
    totals, needs_frequencies = _Totals(plan, bound), plan.fills_from_cohort.any()
    plan.save(context.work / "plan", inputs.frequencies() if needs_frequencies else np.zeros(len(inputs.index.table)))
    for model in bound.values():
        # The plan on disk has them now, and a genome-wide model's are hundreds of megabytes.
        model.terms = model.terms[:0].copy()
    blocks = range(len(cohort.whole_store.blocks)) if cohort.whole_store else [None]
    parts = score_parts(context.work, len(plan.pieces), blocks, sum(map(len, totals.names.values())) / plan.channels)
    holds_gil = worth_processes(cohort, plan.work)
    context.run_parts("scoring", [part for block in parts for part in block], holds_gil=holds_gil)

    context.stage("writing")
    formats, summaries = {"parquet", spec.format}, {id_: model.log.summary() for id_, model in bound.items()}
    described = {
        model.id: model.describe() | {"fingerprint": model.fingerprint} for model in models if model.id in bound
    }
    described = {id_: facts | summaries[id_] for id_, facts in described.items()}
    metadata = {"simulated": cohort.simulated, "models": described}
    write_tables(context.staging / "scores", totals.tables(parts), formats, metadata)
    logs = {id_: model.log for id_, model in bound.items()}
    write_tables(context.staging / "match_log", _log_tables(logs, cohort.simulated), formats)
    if estimated.any() and inputs.estimates_frequencies:
        rows, recorded = np.flatnonzero(estimated), inputs.recorded_counts()
        counts = totals.counts[estimated[plan.rows]] if recorded is None else recorded[rows]
        facts = {"build": cohort.build, "people": len(cohort.samples), "simulated": cohort.simulated}
        Reference.of_cohort(inputs.index.table, rows, counts, **facts).save(context.staging / "reference")
    notes = cohort.notes + [note for facts in described.values() for note in facts.get("notes", [])]
    notes += [note for id_, outcomes in totals.outcomes.items() for note in _notes_on_people(id_, outcomes, inputs)]
    return context.publish(
        {
            **describe_cohort(cohort),
            "reference": inputs.reference and inputs.reference.card,
            "models": {
                id_: facts | {"people_outcomes": dict(+totals.outcomes[id_])} for id_, facts in described.items()
            },
            "refused": refused,
            "notes": notes,
        }
    )
