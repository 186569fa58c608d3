"""What every recipe leaves in its model folder: the model, held-out scores, metrics and a report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk import files
from cohortrisk.jobs.context import Record, StepContext
from cohortrisk.jobs.steps.evaluate import evaluate_scores
from cohortrisk.models.folder import CARD, READABLE_CARD, TRAINED_ON, WEIGHTS, ModelFolder
from cohortrisk.readers.labels import PeopleTable
from cohortrisk.readers.scores import Scores
from cohortrisk.report import wording
from cohortrisk.report.export import marked, plain, write_tables
from cohortrisk.schemas.analysis import Evaluate
from cohortrisk.schemas.model import ModelCard
from cohortrisk.schemas.training import Train
from cohortrisk.version import __version__

METRICS, REPORT_DATA = "metrics.json", "report_data.json"
OUTPUTS = (CARD, WEIGHTS, READABLE_CARD, TRAINED_ON, METRICS, REPORT_DATA, "scores.parquet", "report.html", "tables")


@dataclass
class Trained:
    """``held_out`` has ``sample_id``, the model's scores under ``score``, and a column for each model set beside it.

    ``fitted_to`` has ``sample_id`` and ``score``, as scoring gives it, for everyone whom the saved model learned from.
    ``metrics`` may replace ``auc`` and its interval. ``details`` reach the recipe's module in ``report/recipes``.
    ``evaluation`` has options of ``evaluate`` for the held-out scores, and ``results`` replace parts of what that
    gives for the model. ``tables``, and those made of the model's results, are written as text.
    """

    card: ModelCard
    weights: dict[str, np.ndarray]
    held_out: pd.DataFrame
    fitted_to: pd.DataFrame
    metrics: dict[str, Any] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    evaluation: dict[str, Any] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    tables_of_results: Callable[[Record], dict[str, pd.DataFrame]] | None = None
    notes: list[str] = field(default_factory=list)
    # Whether any are real, though the card says simulated. Reports then protect them.
    real_people: bool = False


def _held_out_results(spec: Train, context: StepContext, trained: Trained, labels: PeopleTable, id_: str) -> Record:
    simulated = trained.card.simulated
    scores = trained.held_out.rename(columns={"score": id_})
    facts = {"held_out": True, "kind": spec.recipe, "probability_at": trained.evaluation.get("probability_at")}
    models = dict.fromkeys(scores.columns.drop("sample_id"), facts)
    metadata = {"simulated": simulated, "only_simulated": simulated and not trained.real_people, "models": models}
    write_tables(context.staging / "scores", [marked(scores, simulated)], ["parquet"], metadata)
    shared = spec.model_dump(include={"label", "positive", "negative", "group", "by"})
    options = Evaluate(scores=str(context.folder), labels=str(labels.path), **shared | trained.evaluation)
    return evaluate_scores(options, Scores(context.staging), labels)


def publish_model(spec: Train, context: StepContext, trained: Trained, labels: PeopleTable) -> Record:
    from cohortrisk.report.page import write_report

    context.stage("writing")
    staging, card = context.staging, trained.card
    # A folder named after a model that is set beside it must not take that one's column.
    id_ = context.folder.name + "-trained" * (context.folder.name in set(trained.held_out) - {"score"})
    evaluated = _held_out_results(spec, context, trained, labels, id_)
    own = evaluated["results"][id_]
    own |= plain(trained.results)
    headline = {name: own[name] for name in ("auc", "auc_low", "auc_high", "cases", "controls")}
    beside = {name: result["auc"] for name, result in evaluated["results"].items() if name != id_}
    metrics = plain(
        {"recipe": spec.recipe, **headline, "beside": beside, "simulated": card.simulated} | trained.metrics
    )
    auc = wording.with_interval(wording.fixed, metrics["auc"], metrics["auc_low"], metrics["auc_high"])
    accuracy = f"Held-out AUC {auc}. {card.accuracy}".strip()
    card = card.model_copy(update={"accuracy": accuracy, "cohortrisk_version": __version__})
    write_tables((staging / TRAINED_ON).with_suffix(""), [trained.fitted_to], ["parquet"])
    ModelFolder(staging, card, trained.weights).save()
    for name, table in (trained.tables | (trained.tables_of_results(own) if trained.tables_of_results else {})).items():
        write_tables(staging / name, [marked(table, card.simulated)], ["tsv"])
    files.write_json(staging / METRICS, metrics)
    details = plain(trained.details)
    files.write_json(staging / REPORT_DATA, details)
    facts = evaluated | {"model": id_, "recipe": spec.recipe, "metrics": metrics, "notes": trained.notes}
    facts["scored_with"] = {id_: {"citation": card.citation}} if card.citation else {}
    record = context.record(facts) | {"details": details}
    write_report(staging, {id_: record}, title=f"{id_}: {card.title}", min_count=spec.min_count)
    return context.publish(facts)


def summary(spec: Train, record: Record) -> str:
    metrics = record["metrics"]
    auc = wording.with_interval(wording.fixed, metrics["auc"], metrics["auc_low"], metrics["auc_high"])
    beside = "".join(f"; {name} {wording.fixed(value)}" for name, value in metrics["beside"].items())
    folder = (spec.out or "").rstrip("/")
    return f"Held-out AUC {auc}{beside}.\nThe model is {folder}, and its report {folder}/report.html."
