"""The ``evaluate`` step."""

from typing import Any

import numpy as np
import pandas as pd

from cohortrisk.errors import InputError
from cohortrisk.evaluation.study import Study, compare_models, evaluate_model
from cohortrisk.jobs.context import Record, StepContext
from cohortrisk.jobs.labelled_scores import (
    LabelledScores,
    check_inputs,
    notes_on,
    read_labels,
    read_scores,
)
from cohortrisk.jobs.planning import Upstream
from cohortrisk.jobs.shape import BASE_MEMORY, Estimate
from cohortrisk.readers.labels import NEITHER, PeopleTable
from cohortrisk.readers.scores import Scores
from cohortrisk.report.export import plain, write_tables
from cohortrisk.schemas.analysis import Evaluate

OUTPUTS = ("evaluation.tsv", "thresholds.tsv")
SUMMARY = (
    "auc",
    "auc_low",
    "auc_high",
    "cases",
    "controls",
    "cases_without_result",
    "controls_without_result",
    "average_precision",
)
_MEMORY_PER_BYTE = 15


def estimate(spec: Evaluate, upstream: Upstream) -> Estimate:
    size = check_inputs(spec, upstream)
    return Estimate(f"scores against {spec.label}", read=size, driver_memory=BASE_MEMORY + _MEMORY_PER_BYTE * size)


def _study(spec: Evaluate, joined: LabelledScores) -> tuple[Study, dict[str, int]]:
    labels = joined.labels
    is_case, is_control, left_out = joined.classes(spec)
    clusters, covariates = joined.clusters(spec.group) if spec.group else None, None
    if spec.covariates:
        covariates = joined.aligned(np.hstack([labels.design_columns(name) for name in spec.covariate_columns]), np.nan)
    markers = {
        name: joined.aligned(labels.classes(name, remedy="Code a marker as 0/1 or yes/no"), NEITHER)
        for name in spec.markers
    }
    if spec.markers_among == "cases":
        markers = {name: np.where(is_case, values, NEITHER) for name, values in markers.items()}
    by = joined.groups(spec.by) if spec.by else None
    return Study(is_case, is_control, joined.groups(spec.label), by, clusters, covariates, markers), left_out


def _check_model(spec: Evaluate, study: Study, name: str, values: np.ndarray) -> list[str]:
    """Raise if a model cannot be evaluated; otherwise give notes on it."""
    for people, kind in ((study.is_case, "case"), (study.is_control, "control")):
        if np.isnan(values[people]).all():
            raise InputError(f"{spec.scores}: no {kind} has a result for {name}. Choose other models with --model.")
    low, high = np.nanmin(values), np.nanmax(values)
    if spec.probability_at and (low < 0 or high > 1):
        raise InputError(
            f"{spec.scores}: {name} runs from {low:g} to {high:g}, so it is no probability. Leave out --probability-at."
        )
    if not spec.probability_at and low >= 0 and high <= 1:
        return [f"{name} is treated as a raw score. If it is a probability, --probability-at judges its calibration."]
    return []


def compute(spec: Evaluate) -> Record:
    return evaluate_scores(spec, read_scores(spec, spec.scores, spec.models), read_labels(spec))


def evaluate_scores(spec: Evaluate, scores: Scores, labels: PeopleTable) -> Record:
    study, left_out = _study(spec, LabelledScores(scores, labels))
    notes = notes_on(left_out) + [note for each in scores.models.items() for note in _check_model(spec, study, *each)]
    simulated = scores.simulated or labels.simulated
    options: dict[str, Any] = spec.model_dump(include={"thresholds", "prevalence", "probability_at"})
    comparisons = compare_models(study, scores.models)
    results: dict[str, Record] = {
        name: evaluate_model(study, values, **options) | {"comparisons": comparisons[name], "simulated": simulated}
        for name, values in scores.models.items()
    }
    for name, result in results.items():
        if result["auc"] < 0.5:
            notes.append(
                f"{name} is lower in cases than in controls. It was not turned round; check the labels and alleles."
            )
        if "auc_gain" not in result.get("adjusted", {"auc_gain": None}):
            notes.append(
                f"{name} could not be adjusted: the covariates repeat each other, separate the classes or are missing."
            )
    return {
        "results": plain(results),
        "left_out": left_out,
        "simulated": simulated,
        "only_simulated": scores.only_simulated,
        "scored_with": scores.facts,
        "notes": notes,
    }


def summary_table(record: Record) -> pd.DataFrame:
    rows = [
        {"model": name, **{key: result[key] for key in (*SUMMARY, "simulated")}}
        for name, result in record["results"].items()
    ]
    return pd.DataFrame(rows)


def run(spec: Evaluate, context: StepContext) -> Record:
    if record := context.reuse_or_begin(OUTPUTS):
        return record
    context.stage("evaluating")
    record = compute(spec)
    write_tables(context.staging / "evaluation", [summary_table(record)], ["tsv"])
    thresholds = [
        pd.DataFrame({"model": name, **result["thresholds"], "simulated": record["simulated"]})
        for name, result in record["results"].items()
    ]
    write_tables(context.staging / "thresholds", [pd.concat(thresholds)], ["tsv"])
    return context.publish(record)
