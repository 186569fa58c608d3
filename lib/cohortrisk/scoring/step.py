"""The ``score`` step."""

from collections.abc import Collection
from dataclasses import replace

import pandas as pd

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.executor import Executor
from cohortrisk.core.model_loading import load_models, require_models
from cohortrisk.core.run_files import Record
from cohortrisk.core.step import BASE_MEMORY, Estimate, Upstream
from cohortrisk.genotypes.models.inputs import wanted_genotypes
from cohortrisk.genotypes.models.panel import Panel
from cohortrisk.genotypes.models.polygenic import PolygenicScore
from cohortrisk.genotypes.models.sum_model import SumModel
from cohortrisk.genotypes.sources.shape import planned_shape, will_have_genotypes
from cohortrisk.io.export import marked, write_tables
from cohortrisk.io.store.finding import planned_people
from cohortrisk.io.store.root import GENOTYPES
from cohortrisk.reference.folder import Reference
from cohortrisk.scoring.checks import CallsRefusedError
from cohortrisk.scoring.earlier import BASIS, EarlierScores
from cohortrisk.scoring.estimate import ModelSize, estimate_from_sizes
from cohortrisk.scoring.joined import Scoring
from cohortrisk.scoring.spec import Score

OUTPUTS = (
    *(f"{name}.{kind}" for name in ("scores", "match_log", "input_log") for kind in ("parquet", "tsv")),
    "reference",
)
# A model that scores blocks of people has all its results in memory at once.
_BYTES_PER_BLOCK_RESULT = 100
# What the models that earlier steps have yet to train will read. A network's panel is about 100 variants.
_UNTRAINED_NETWORK = ModelSize(100, sums=4, columns=6)
_RECIPE_GROUPS = {
    "hla-oor": "hla",
    "clinical-net": "clinical",
    "fusion-net": "clinical",
    "cell-plsda": "cells",
    "cell-trees": "cells",
}


def _size_of(part: SumModel | Panel) -> ModelSize:
    if isinstance(part, PolygenicScore):
        return ModelSize(len(part.query), part.most_channels)
    if isinstance(part, Panel):
        return ModelSize(len(part.query), sums=4, columns=6)
    # The built-in panels keep a sum for each tag or chromosome, and write several of them.
    return ModelSize(len(part.query), sums=24, columns=12)


def estimate(spec: Score, upstream: Upstream) -> Estimate:
    models = require_models(upstream.existing(spec.models), spec)
    sizes = [_size_of(part) for part in wanted_genotypes(models, will_have_genotypes(upstream, spec.inputs))]
    recipes = [getattr(maker[0], "recipe", "") for name in spec.models if (maker := upstream.will_make(name))]
    sizes += [_UNTRAINED_NETWORK] * recipes.count("snp-net")
    what = f"{len(sizes)} model(s)"
    if spec.reference and not upstream.will_make(spec.reference):
        reference = Reference.load(files.locate(spec.reference))
        if reference.summaries:
            sizes = [replace(size, columns=size.columns + 6) for size in sizes]
        if sizes and (components := reference.components):
            # Each component costs what a model does.
            sizes += [ModelSize(len(components.rows))] * (1 + len(components.columns))
            what += " and a projection"
    groups = [model.group for model in models if model.group != GENOTYPES]
    groups += [_RECIPE_GROUPS[recipe] for recipe in recipes if recipe in _RECIPE_GROUPS]
    people = {group: planned_people(upstream, spec.inputs, group) for group in set(groups)}
    results = _BYTES_PER_BLOCK_RESULT * sum(map(people.__getitem__, groups))
    if not sizes:
        on = f" on {max(people.values()):,} people" if any(people.values()) else ""
        return Estimate(
            f"{len(spec.models)} model(s){on}",
            driver_memory=BASE_MEMORY + results,
            scores=(max(people.values(), default=0), len(spec.models)),
        )
    shape = planned_shape(upstream, spec.inputs, spec)
    sized = estimate_from_sizes(shape, sizes, spec.tasks)
    summary = f"{what} on {sized.summary.partition(' on ')[2]}"
    return replace(
        sized, summary=summary, driver_memory=sized.driver_memory + results, scores=(shape.people, len(spec.models))
    )


def _write_scores(scoring: Scoring, executor: Executor, formats: Collection[str]) -> None:
    metadata = {"simulated": scoring.simulated, "only_simulated": scoring.only_simulated, "models": scoring.described()}
    write_tables(executor.staging / "scores", executor.one_ahead(scoring.tables()), formats, metadata)
    if scoring.sums:
        scoring.sums.save_frequencies(executor.staging / "reference")
    for each in scoring.blocks:
        for name, table in (each.model.further_tables(each.group, each.scores) if each.group else {}).items():
            write_tables(executor.staging / f"{each.model.id}_{name}", [marked(table, scoring.simulated)], formats)


def _write_logs(scoring: Scoring, executor: Executor, formats: Collection[str]) -> None:
    if scoring.match_logs:
        write_tables(executor.staging / "match_log", scoring.log_tables(scoring.match_logs), formats)
    if scoring.input_logs:
        log = pd.concat(scoring.input_logs, names=["model"]).reset_index("model")
        write_tables(executor.staging / "input_log", [marked(log, scoring.simulated)], formats)


def _score(scoring: Scoring, earlier: EarlierScores | None, working: Executor, executor: Executor) -> None:
    """Compute in the work folder of ``working``, and stage the outputs in that of ``context``."""
    scoring.bind(working)
    if earlier:
        scoring.keep(earlier)
    formats = {"parquet", scoring.spec.format}
    with executor.threads() as pool:
        # The logs are known already, so they are written while the tasks run, unless one thread is all that is allowed.
        logs = pool.submit(_write_logs, scoring, executor, formats)
        if executor.thread_count == 1:
            logs.result()
        scoring.compute(working)
        executor.stage("writing")
        _write_scores(scoring, executor, formats)
        logs.result()


def run(spec: Score, executor: Executor) -> Record:
    executor.stage("reading models")
    with executor.threads() as pool:
        models, refused = load_models(spec.models, spec, pool.map)
    scoring = Scoring(spec, models, refused)
    groups = {GENOTYPES, *(model.group for model in models)}
    others = {name: group.fingerprint() for name, group in scoring.groups.items()}
    basis = files.fingerprint(executor.inputs.fingerprint(without=["inputs"]), others)

    def earlier_scores() -> EarlierScores | None:
        return EarlierScores.find(executor.folder, basis, scoring.genotypes.cohort) if scoring.genotypes else None

    if record := executor.reuse_or_begin(OUTPUTS, groups=groups, extends=bool(earlier_scores())):
        return record
    # They are looked for again, now that no other run can replace them.
    earlier = None if executor.afresh else earlier_scores()
    try:
        _score(scoring, earlier, executor, executor)
    except CallsRefusedError as error:
        # A wrong new plate must not cost the earlier people their scores.
        loses_scores = earlier and not error.refused.keys().isdisjoint(earlier.record["models"])
        if loses_scores or all(model.id in error.refused for model in scoring.models):
            executor.discard_work()
            raise InputError("\n".join((scoring.refused | error.refused).values())) from None
        scoring = Scoring(spec, scoring.models, scoring.refused | error.refused)
        # Parts hold the sums of all their models, so those that are left need a folder of their own.
        files.remove(executor.staging)
        _score(scoring, earlier, executor.apart("others"), executor)
    return executor.publish(scoring.facts() | {"reference": scoring.reference and scoring.reference.card, BASIS: basis})
