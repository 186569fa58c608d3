"""This module runs the ``outcomes`` step, which makes labels and checks absolute risk under censoring."""

from typing import Any, TypedDict

import numpy as np
import pandas as pd

from cohortrisk.clinical.follow_up import RiskCalibration, risk_calibration
from cohortrisk.clinical.people import ClinicalPeople, follow_up_columns, read_outcome_table
from cohortrisk.clinical.spec import Outcomes
from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.executor import Executor
from cohortrisk.core.run_files import Record
from cohortrisk.core.step import BASE_MEMORY, Estimate, Upstream
from cohortrisk.evaluation.labelled_scores import LabelledScores, notes_on
from cohortrisk.evaluation.spec import UsesLabels
from cohortrisk.io.export import marked, plain, write_tables
from cohortrisk.io.labels import PeopleTable
from cohortrisk.io.scores import Scores
from cohortrisk.io.store.finding import find_group, planned_people
from cohortrisk.learning.people import check_labels
from cohortrisk.report import wording

OUTPUTS = ("labels.tsv", "labels.parquet", "calibration.tsv")
LABEL = "case"


class OutcomesRecord(TypedDict):
    people: int
    cases: int
    controls: int
    kaplan_meier: float
    left_out: dict[str, int]
    calibration: dict[str, RiskCalibration]


def estimate(spec: Any, upstream: Upstream) -> Estimate:
    people = planned_people(upstream, spec.inputs, "clinical")
    check_labels(spec, upstream, follow_up_columns(spec))
    return Estimate(f"onset within {spec.onset_within:g} years", driver_memory=BASE_MEMORY + 500 * people)


def _calibration(
    spec: Outcomes, scores: Scores, people: ClinicalPeople, labels: PeopleTable
) -> dict[str, RiskCalibration]:
    assert people.follow_up is not None
    joined = LabelledScores(scores, labels)
    # This refuses people whom a model was trained on.
    joined.classes(UsesLabels(run=spec.run, label=LABEL))
    rows, results = joined.aligned(np.arange(len(people.ids)), -1), {}
    for name, risks in scores.models.items():
        known = (rows >= 0) & ~np.isnan(risks)
        horizon = scores.facts.get(name, {}).get("horizon_years", spec.onset_within)
        if not known.any() or risks[known].min() < 0 or risks[known].max() > 1:
            raise InputError(f"{scores.path}: {name} has no risks from 0 to 1 for these people. Choose with --model.")
        if horizon != spec.onset_within:
            raise InputError(f"{scores.path}: {name} is a {horizon:g}-year risk. Pass --onset-within {horizon:g}.")
        results[name] = risk_calibration(risks[known], people.follow_up[rows[known]], spec.onset_within)
    return results


def run(spec: Any, executor: Executor) -> Record:
    group, given = find_group(spec.inputs, "clinical"), read_outcome_table(spec)
    if record := executor.reuse_or_begin(OUTPUTS, groups=["clinical"]):
        return record
    people = ClinicalPeople(spec, group, given)
    assert people.follow_up is not None
    scores = Scores(files.locate(spec.scores), spec.models) if spec.scores else None
    simulated = group.simulated or given.simulated or bool(scores and scores.simulated)
    table = people.as_labels(LABEL, (spec.group, spec.by))
    table["left_out"] = np.select(list(people.unlabelled.values()), list(people.unlabelled), "")
    write_tables(executor.staging / "labels", [marked(table, simulated)], ["tsv", "parquet"])
    results = _calibration(spec, scores, people, PeopleTable(group.path, frame=table)) if scores else {}
    rows = [
        {"model": name, "group": str(number or "everyone"), **row}
        for name, result in results.items()
        for number, row in enumerate([result, *result["groups"]])
    ]
    if rows:
        write_tables(
            executor.staging / "calibration", [marked(pd.DataFrame(rows).drop(columns="groups"), simulated)], ["tsv"]
        )
    facts: OutcomesRecord = {
        "people": len(table),
        "cases": people.is_case.sum(),
        "controls": (people.labelled & ~people.is_case).sum(),
        "kaplan_meier": people.follow_up.kaplan_meier(spec.onset_within)[0],
        "left_out": people.counts_left_out(),
        "calibration": results,
    }
    return executor.publish(plain(facts) | {"simulated": simulated, "notes": notes_on(people.counts_left_out())})


def summary(spec: Outcomes, record: OutcomesRecord) -> str:
    lines = [
        f"{record['cases']:,} cases and {record['controls']:,} controls are in the column {LABEL} of "
        f"{(spec.out or '').rstrip('/')}/labels.tsv.",
        f"Kaplan-Meier's {spec.onset_within:g}-year risk is {wording.percent(record['kaplan_meier'])}, among "
        f"{record['people']:,} people.",
    ]
    lines += [
        f"{name}: mean risk {wording.percent(result['mean_risk'])} against Kaplan-Meier's "
        f"{wording.percent(result['kaplan_meier'])}, in the {result['people']:,} with a result."
        for name, result in record["calibration"].items()
    ]
    return "\n".join(lines)
