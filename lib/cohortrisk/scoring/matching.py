"""This module matches each model to the cohort, and refuses those that cannot be scored rightly on it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.executor import Executor
from cohortrisk.core.model import Model
from cohortrisk.core.outcomes import ModelRefusedError
from cohortrisk.core.run_files import Record
from cohortrisk.genotypes.matching.match_log import MatchLog
from cohortrisk.genotypes.models.inputs import ScannedGenotypes
from cohortrisk.genotypes.models.sum_model import BoundModel, BoundRequest
from cohortrisk.io.export import marked, write_tables
from cohortrisk.io.scores import ModelFacts
from cohortrisk.reference.components import Projection
from cohortrisk.scoring.centiles import Centiles, Scale, find_projection, scale_of, shared_rows
from cohortrisk.scoring.inputs import ScoreInputs

REFUSED_LOG = "refused_match_log"


@dataclass(frozen=True)
class MatchedModel:
    """A ``MatchedModel`` can be scored on the cohort. ``facts`` are its entry in ``run.json``.

    ``found`` has its variants, if it reads genotypes, and ``input_log`` has its inputs, if it reads another group.
    """

    model: Model
    facts: ModelFacts
    found: BoundRequest | None
    input_log: pd.DataFrame | None
    scale: Scale


@dataclass(frozen=True)
class MatchedModels:
    """These are all the ``models`` that can be scored, by their ids. ``refused`` says why the others cannot.

    The models in ``sums`` share one pass over the genotypes. Any other model is given blocks of people.
    """

    inputs: ScoreInputs
    genotypes: ScannedGenotypes | None
    models: dict[str, MatchedModel]
    sums: dict[Model, BoundModel]
    refused: dict[str, str]
    projection: Projection | None
    centiles: Centiles

    @property
    def facts(self) -> dict[str, ModelFacts]:
        return {id_: each.facts for id_, each in self.models.items()}

    @property
    def match_logs(self) -> dict[str, MatchLog]:
        return {id_: each.found.log for id_, each in self.models.items() if each.found}


def log_tables(logs: dict[str, MatchLog], simulated: bool) -> Iterator[pd.DataFrame]:
    """Give the match logs of several models as one table, in pieces."""
    models = pd.CategoricalDtype(list(logs))
    for number, log in enumerate(logs.values()):
        for table in log.tables():
            table.insert(0, "model", pd.Categorical.from_codes(np.full(len(table), number), dtype=models))
            yield marked(table, simulated)


def _input_summary(log: pd.DataFrame) -> Record:
    return {
        "rows": len(log),
        "rows_used": int(log["used"].sum()),
        "weight_covered": float(log["weight_share"][log["used"]].sum()),
        "row_outcomes": dict(Counter(log["outcome"])),
        "variant_set": files.fingerprint(log["used"].tolist()),
    }


def _find_variants(
    inputs: ScoreInputs, genotypes: ScannedGenotypes | None, model: Model, shared: np.ndarray | None
) -> BoundRequest | None:
    request = model.variant_request
    if not (request and genotypes):
        return None
    if shared is None:
        shared = shared_rows(inputs.spec, inputs.reference, model)
    if shared is not None:
        request = request.limited_to(shared)
    return request.bind(genotypes.index, inputs.spec)


def _matched(inputs: ScoreInputs, model: Model, found: BoundRequest | None) -> MatchedModel:
    group, log = inputs.groups.get(model.group), found.log if found else None
    input_log = model.check(group, inputs.spec) if group else None
    facts = model.describe() | {"fingerprint": model.fingerprint}
    if input_log is not None:
        facts |= _input_summary(input_log)
    if log:
        facts |= log.summary()
    scale = scale_of(inputs.spec, inputs.reference, model, facts, log)
    return MatchedModel(model, cast(ModelFacts, facts | scale.facts), found, input_log, scale)


def match_models(
    inputs: ScoreInputs,
    genotypes: ScannedGenotypes | None,
    executor: Executor,
    shared: Mapping[str, np.ndarray] = {},
) -> MatchedModels:
    """Match the models, and write the match log of any that are refused.

    ``shared`` confines a model to the marked rows of its query.
    """
    executor.stage("matching")
    models, refused, refused_logs = dict[str, MatchedModel](), dict(inputs.refused), {}
    with executor.threads() as pool:
        searches = [pool.submit(_find_variants, inputs, genotypes, m, shared.get(m.id)) for m in inputs.models]
        for model, search in zip(inputs.models, searches, strict=True):
            try:
                models[model.id] = _matched(inputs, model, search.result())
            except ModelRefusedError as error:
                refused[model.id] = " ".join([str(error), *(genotypes.cohort.notes if genotypes else [])])
                if error.log:
                    refused_logs[model.id] = error.log
                    refused[model.id] += f" Every row's outcome is in {executor.folder / REFUSED_LOG}.tsv."
    if refused_logs:
        write_tables(executor.staging / REFUSED_LOG, log_tables(refused_logs, inputs.simulated), ["tsv"])
        executor.publish_now(f"{REFUSED_LOG}.tsv")
    if not models:
        executor.discard_work()
        raise InputError("\n".join(refused.values()))
    sums = {each.model: each.found for each in models.values() if isinstance(each.found, BoundModel)}
    scales = {id_: each.scale for id_, each in models.items()}
    projection, obstacle = find_projection(inputs.spec, inputs.reference, genotypes, scales)
    absent_weights = {model.id: bound.log.lacking_share for model, bound in sums.items()}
    centiles = Centiles(inputs.spec, inputs.reference, scales, absent_weights, obstacle)
    return MatchedModels(inputs, genotypes, models, sums, refused, projection, centiles)
