"""This module is the ``evaluate`` step."""

import math
from typing import Final

import numpy as np
import pandas as pd

from cohortrisk.core.errors import InputError
from cohortrisk.core.executor import Executor
from cohortrisk.core.options import comma_separated
from cohortrisk.core.run_files import Record
from cohortrisk.core.step import Estimate, Upstream
from cohortrisk.evaluation.calibration import BAND_PREVALENCE, ScoreScale
from cohortrisk.evaluation.covariates import Covariate
from cohortrisk.evaluation.estimate import check_inputs, memory_for
from cohortrisk.evaluation.labelled_scores import (
    LabelledScores,
    categorical_columns,
    notes_on,
    read_labels,
    read_scores,
)
from cohortrisk.evaluation.results import Evaluation, ModelResult
from cohortrisk.evaluation.score_scales import pools_folds, recorded_scale
from cohortrisk.evaluation.spec import Evaluate
from cohortrisk.evaluation.study import Study, compare_models, evaluate_model
from cohortrisk.io.export import plain, write_tables
from cohortrisk.io.labels import NEITHER, PeopleTable
from cohortrisk.io.scores import Scores
from cohortrisk.io.table import column_key

OUTPUTS = ("evaluation.tsv", "thresholds.tsv")
_SUMMARY: Final = (
    "auc", "auc_low", "auc_high", "cases", "controls", "cases_without_result", "controls_without_result",
    "average_precision", "simulated",
)  # fmt: skip
# These cuts come from the same study as the risk bands.
_BAND_THRESHOLDS = [0.1, 0.35, 0.5, 0.65, 0.9]
_MOST_CODES = 30


def estimate(spec: Evaluate, upstream: Upstream) -> Estimate:
    size = check_inputs(spec, upstream)
    return Estimate(f"scores against {spec.label}", read=size, driver_memory=memory_for(spec, upstream))


def _covariates(spec: Evaluate, joined: LabelledScores) -> list[Covariate]:
    labels, covariates = joined.labels, []
    coded = set(map(column_key, (*comma_separated(spec.categorical), *categorical_columns(labels.path))))
    for name in spec.covariate_columns:
        column = labels.table.require(name, remedy="Check the name")
        if categorical := column_key(column) in coded or not labels.is_numeric(column):
            codes = labels.categories(column)[0]
            values = np.where(codes < 0, np.nan, codes)
        else:
            values = labels.table.numbers(column)
        covariates.append(Covariate(name, joined.aligned(values, np.nan), categorical))
    return covariates


def _may_be_codes(covariate: Covariate) -> bool:
    """Say whether a covariate is a few whole numbers. Two values give the same fit as a line and as categories."""
    values = pd.Series(covariate.values).dropna().unique()
    return not covariate.categorical and 2 < len(values) <= _MOST_CODES and bool((values % 1 == 0).all())


def _study(spec: Evaluate, joined: LabelledScores) -> tuple[Study, dict[str, int]]:
    labels = joined.labels
    is_case, is_control, left_out = joined.classes(spec)
    clusters, covariates = joined.clusters(spec.group) if spec.group else None, _covariates(spec, joined)
    markers = {
        name: joined.aligned(labels.classes(name, remedy="Code a marker as 0/1 or yes/no"), NEITHER)
        for name in spec.markers
    }
    if spec.markers_among == "cases":
        markers = {name: np.where(is_case, values, NEITHER) for name, values in markers.items()}
    by = joined.groups(spec.by) if spec.by else None
    return Study(is_case, is_control, joined.groups(spec.label), by, clusters, covariates, markers), left_out


def _scale_of(spec: Evaluate, scores: Scores, name: str) -> tuple[ScoreScale, list[str]]:
    """Decide whether a model's scores are probabilities, and give any notes on that."""
    recorded, low, high = recorded_scale(scores, name), np.nanmin(scores.models[name]), np.nanmax(scores.models[name])
    if not spec.probability_at:
        # A frame keeps what its run recorded even after its scores are transformed.
        if low < 0 or high > 1:
            return ScoreScale(), []
        unsure = f"{name} is treated as a raw score. If it is a probability, say so with --probability-at."
        return recorded or ScoreScale(), [] if recorded else [unsure]
    if low < 0 or high > 1:
        raise InputError(
            f"{spec.scores}: {name} runs from {low:g} to {high:g}, so it is no probability. Leave out --probability-at."
        )
    if recorded and recorded.prevalence and not math.isclose(recorded.prevalence, spec.probability_at, rel_tol=0.05):
        raise InputError(
            f"{spec.scores}: {name} is a probability at a prevalence of {recorded.prevalence:.3g}, not "
            f"{spec.probability_at:g}. Leave out --probability-at; --prevalence states that of PPV and NPV."
        )
    return ScoreScale(True, spec.probability_at), []


def _evaluated(spec: Evaluate, study: Study, scores: Scores, name: str) -> tuple[ModelResult, list[str]]:
    """Give one model's results, and any notes on them."""
    for people, kind in ((study.is_case, "case"), (study.is_control, "control")):
        if np.isnan(scores.models[name][people]).all():
            raise InputError(f"{spec.scores}: no {kind} has a result for {name}. Choose other models with --model.")
    scale, notes = _scale_of(spec, scores, name)
    # Few people reach the bands' cuts in a risk of a rare disease.
    usual = _BAND_THRESHOLDS if spec.probability_at or scale.prevalence == BAND_PREVALENCE else []
    result = evaluate_model(
        study, scores.models[name], scale, thresholds=spec.thresholds or usual, prevalence=spec.prevalence
    )
    if result["auc"] < 0.5:
        notes.append(
            f"{name} is lower in cases than in controls. It was not turned round; check the labels and alleles."
        )
    if pools_folds(scores, name):
        notes.append(
            f"{name} pools the scores of several folds, so its AUC here may be biased low. "
            "The mean of the folds' AUCs is in the model's report and its metrics.json."
        )
    if study.covariates and "auc_gain" not in result["adjusted"]:
        notes.append(
            f"{name} could not be adjusted: the covariates repeat each other, separate the classes or are missing."
        )
    return result, notes


def compute(spec: Evaluate) -> Record:
    return dict(evaluate_scores(spec, read_scores(spec, spec.scores, spec.models), read_labels(spec)))


def evaluate_scores(spec: Evaluate, scores: Scores, labels: PeopleTable) -> Evaluation:
    study, left_out = _study(spec, LabelledScores(scores, labels))
    notes, simulated = notes_on(left_out), scores.simulated or labels.simulated
    notes += [
        f"{covariate.name} is fitted as a straight line. If its numbers are codes, pass --categorical {covariate.name}."
        for covariate in filter(_may_be_codes, study.covariates)
    ]
    results: dict[str, ModelResult] = {}
    comparisons = compare_models(study, scores.models)
    for name in scores.models:
        result, more = _evaluated(spec, study, scores, name)
        results[name] = result | {"comparisons": comparisons[name], "simulated": simulated}
        notes += more
    return {
        "results": plain(results),
        "left_out": left_out,
        "simulated": simulated,
        "only_simulated": scores.only_simulated,
        "scored_with": scores.facts,
        "notes": notes,
    }


def summary_table(record: Record) -> pd.DataFrame:
    results: dict[str, ModelResult] = record["results"]
    return pd.DataFrame([{"model": name} | {key: each[key] for key in _SUMMARY} for name, each in results.items()])


def run(spec: Evaluate, executor: Executor) -> Record:
    if record := executor.reuse_or_begin(OUTPUTS):
        return record
    executor.stage("evaluating")
    record = compute(spec)
    write_tables(executor.staging / "evaluation", [summary_table(record)], ["tsv"])
    results: dict[str, ModelResult] = record["results"]
    thresholds = [
        pd.DataFrame({"model": name, **result["thresholds"], "simulated": result["simulated"]})
        for name, result in results.items()
    ]
    write_tables(executor.staging / "thresholds", [pd.concat(thresholds)], ["tsv"])
    return executor.publish(record)
