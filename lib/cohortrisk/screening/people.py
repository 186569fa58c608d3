"""This module reads the scores that a screen rests on: a study's cases and controls, a population cohort, or both."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cohortrisk.core import files
from cohortrisk.core.errors import InputError, listed
from cohortrisk.core.outcomes import MISSING_WEIGHT, column_name, filled_share
from cohortrisk.evaluation.assumed_accuracy import AssumedAccuracy, is_european
from cohortrisk.evaluation.labelled_scores import LabelledScores, notes_on, read_labels, read_scores, reference_groups
from cohortrisk.evaluation.study import Categories
from cohortrisk.io.labels import PeopleTable, rows_among
from cohortrisk.io.sample_list import read_sample_list
from cohortrisk.io.scores import POPULATION_COLUMN, Scores
from cohortrisk.io.text_columns import is_among
from cohortrisk.screening.cuts import Sample
from cohortrisk.screening.results import Assumed, Evidence, Provenance, SampleName
from cohortrisk.screening.spec import Screen

# The share of a cohort that may be of other ancestries than the one in which its assumed AUC was measured.
_MOST_OF_OTHER_ANCESTRIES = 0.1


@dataclass(frozen=True)
class ScreenedPeople:
    """These are the cases, the controls or the cohort. ``scores`` has one for each person, or NaN for no result."""

    scores: np.ndarray
    strata: Categories | None

    def only(self, people: np.ndarray) -> "ScreenedPeople":
        return ScreenedPeople(
            self.scores[people], self.strata and Categories(self.strata.codes[people], self.strata.names)
        )

    def by_stratum(self, unnamed: str) -> dict[str, Sample]:
        if self.strata is None:
            return {}
        names = [*enumerate(self.strata.names), (-1, unnamed)]
        return {name: Sample.of(self.scores[self.strata.codes == code], len(self.scores)) for code, name in names}


def _require_same_variants(model: str, study: Scores, cohort: Scores) -> list[str]:
    first, second = (scores.facts.get(model) for scores in (study, cohort))
    if not first or not second:
        return ["These tables do not record their variants: check that study and cohort were scored on the same ones."]
    if first.get("held_out") or second.get("held_out"):
        raise InputError(
            f"{study.path} and {cohort.path}: one holds a model's held-out scores, which may be another fit's than the "
            "saved model's, so one cut may not fit both. Leave out --cohort, or score a study that it never saw."
        )
    if any(first[key] != second[key] for key in ("fingerprint", "variant_set")):
        raise InputError(
            f"{study.path} and {cohort.path}: were scored on different variants or weights of {model} "
            f"({first['rows_used']:,} and {second['rows_used']:,} rows), so one cut does not fit both. "
            "Score both on the variants that they share."
        )
    if first.get("rescales") and first.get("reference") != second.get("reference"):
        raise InputError(
            f"{study.path} and {cohort.path}: have {model} from different references, so one cut does not fit both. "
            "Score both with the same --reference."
        )
    return []


def _similar_populations(*tables: Scores) -> list[Categories | None]:
    """Give the populations that a reference put each table's people in, if all tables have them and they differ."""
    named = [scores.populations for scores in tables if scores.populations is not None]
    if len(named) < len(tables) or pd.concat(named).nunique() < 2:
        return [None] * len(tables)
    return list(reference_groups(named))


def _mean_filled_share(scores: Scores, model: str) -> float:
    """Give the mean share filled in, among people with a result. It is 0 if the table has lost that column."""
    known = scores.facts[model]
    name = column_name(known.get("rescales", model), MISSING_WEIGHT)
    people, scored = PeopleTable(scores.path, columns=[name], are_scores=True), ~np.isnan(scores.models[model])
    if not (column := people.table.find(name)) or not scored.any():
        return 0
    missing = people.table.numbers(column)[rows_among(people.ids, scores.ids)]
    return float(filled_share(missing[scored], 1 - known["weight_covered"]).mean())


def _assumed(spec: Screen, scores: Scores, model: str) -> Assumed:
    """Give the accuracy that stands in for labels. A published one belongs to the whole model."""
    known = scores.facts.get(model, {})
    if spec.auc:
        return {"auc": spec.auc}
    if "expected_auc" in known:
        complete = AssumedAccuracy(known["expected_auc"], known["expected_sensitivities"])
        accuracy = complete.with_calls_filled(_mean_filled_share(scores, model))
        assumed: Assumed = {"auc": accuracy.auc, "assumed_sensitivities": accuracy.sensitivities}
        if known["rows_used"] < known["rows"]:
            assumed["derived_for"] = [known["rows_used"], known["rows"]]
        if accuracy.auc < complete.auc:
            assumed["auc_with_all_calls"] = complete.auc
        return assumed
    if "published_auc" not in known:
        raise InputError(
            f"{scores.path}: {model} has no published AUC. Give --labels and --label, or state one with --auc."
        )
    if known["rows_used"] < known["rows"]:
        raise InputError(
            f"{scores.path}: has {known['rows_used']} of {model}'s {known['rows']} variants, and the published AUC is "
            "that of them all. Score the cohort again, which derives the AUC of the part, or state one with --auc."
        )
    return {"auc": known["published_auc"]}


def _require_europeans(spec: Screen, scores: Scores, model: str, strata: Categories) -> None:
    """Refuse a cohort with many people of other ancestries than the European one of the model's AUC.

    Strata are taken for ancestries if they are a reference's populations, or if one is named as European.
    """
    if spec.by not in (None, POPULATION_COLUMN) and not any(map(is_european, strata.names)):
        return
    others = {code: name for code, name in enumerate(strata.names) if not is_european(name)}
    if (share := np.isin(strata.codes, list(others)).mean()) > _MOST_OF_OTHER_ANCESTRIES:
        raise InputError(
            f"{scores.path}: {share:.0%} of these people are in {listed(others.values())}, and {model}'s AUC was "
            "measured in Europeans. Give --labels and --label, state an AUC with --auc, or --keep the Europeans."
        )


def _read_cohort(spec: Screen, model: str, study: pd.Series) -> tuple[Scores, list[str]]:
    """Read the cohort, with notes. ``--keep`` picks its people too, unless it names only those of the ``study``."""
    cohort = read_scores(spec.model_copy(update={"keep": None}), spec.cohort or "", [model])
    if spec.keep is None:
        return cohort, []
    kept = is_among(
        cohort.ids, read_sample_list(files.locate(spec.keep), pd.concat([study, cohort.ids]).drop_duplicates())
    )
    if not (kept & ~is_among(cohort.ids, study)).any():
        return cohort, ["--keep names only the study's people, so the whole population cohort is used."]
    cohort.restrict(kept)
    return cohort, []


def load_people(spec: Screen) -> tuple[dict[SampleName, ScreenedPeople], Evidence]:
    scores = read_scores(spec, spec.scores or "", [spec.model] if spec.model else [])
    if len(scores.models) > 1:
        raise InputError(f"{scores.path}: has the models {listed(scores.models)}. Choose one with --model.")
    [(model, values)] = scores.models.items()
    labels = read_labels(spec) if spec.labels else None
    joined = LabelledScores(scores, labels) if labels else None
    strata = joined.groups(spec.by) if joined and spec.by else _similar_populations(scores)[0]
    everyone = ScreenedPeople(values, strata)
    source: Provenance = {
        "model": model,
        "simulated": scores.simulated or bool(labels and labels.simulated),
        "scored_with": scores.facts,
        "only_simulated": scores.only_simulated,
    }
    if not (labels and joined and spec.label):
        assumed = _assumed(spec, scores, model)
        if everyone.strata and not spec.auc:
            _require_europeans(spec, scores, model, everyone.strata)
        return {"cohort": everyone}, {**source, "route": "assumed AUC", "notes": [], **assumed}
    is_case, is_control, left_out = joined.classes(spec)
    if not spec.cohort:
        facts: Evidence = {**source, "route": "study", "auc": None, "notes": notes_on(left_out)}
        return {"cases": everyone.only(is_case), "controls": everyone.only(is_control)}, facts
    cohort, notes = _read_cohort(spec, model, scores.ids[is_case | is_control])
    notes += notes_on(left_out) + _require_same_variants(model, scores, cohort)
    if spec.by:
        of_cohort: Categories | None = LabelledScores(cohort, labels).groups(spec.by)
    else:
        strata, of_cohort = _similar_populations(scores, cohort)
    source["simulated"] |= cohort.simulated
    source["only_simulated"] &= cohort.only_simulated
    cases, population = ScreenedPeople(values, strata).only(is_case), ScreenedPeople(cohort.models[model], of_cohort)
    return {"cases": cases, "cohort": population}, {**source, "route": "study and cohort", "auc": None, "notes": notes}
