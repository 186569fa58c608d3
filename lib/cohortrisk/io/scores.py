"""This module reads scores from a run, or from any table with sample ids and a column for each model."""

import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from cohortrisk.core import files
from cohortrisk.core.errors import InputError, listed
from cohortrisk.io.labels import PeopleTable
from cohortrisk.io.sample_list import SAMPLE_ID_COLUMNS
from cohortrisk.io.table import column_key

METADATA_KEY = "cohortrisk"
MOST_MODELS = 500
# As ``<id>_trained_on``, it marks the people that a trained model was fitted to.
TRAINED_ON_COLUMN = "trained_on"
POPULATION_COLUMN = "reference_group"
_NOT_SCORES = {*SAMPLE_ID_COLUMNS, "fid", "simulated", "allele_ct", "denom", "named_allele_dosage_sum"}
# A reference adds the first columns for each person. After a model's id, the second name its score on another scale.
_OF_A_REFERENCE = re.compile(r"pc\d+|reference_(group|missing|residual)")
_RESCALED = r"_(risk|approximate_european_centile|(z|centile)(_.+)?)"


class ModelFacts(TypedDict, total=False):
    """These are the facts that later steps read of a column of scores. A model's ``describe`` may add others."""

    kind: str
    fingerprint: str
    citation: str
    coding: str
    limits: str
    notes: list[str]
    rows: int
    rows_used: int
    rows_of_unknown_reference: int
    weight_covered: float
    variant_set: str
    strand: str
    row_outcomes: dict[str, int]
    people_outcomes: dict[str, int]
    held_out: bool
    pooling_bias: float
    is_probability: bool
    probability_at: float | None
    horizon_years: float
    published_auc: float
    cuts: dict[str, float]
    expected_auc: float
    expected_sensitivities: list[float]
    reference: str
    risk_at: float
    rescales: str


class RecordedFacts(TypedDict, total=False):
    simulated: bool
    only_simulated: bool
    models: dict[str, ModelFacts]


def scores_file(path: Path) -> Path:
    if path.is_dir() and not (path / "scores.parquet").is_file():
        raise InputError(f"{path}: has no scores.parquet. Name the folder of a score step that has finished.")
    path = path / "scores.parquet" if path.is_dir() else path
    files.require_file(path, "the table of scores")
    return path


def recorded_facts(path: Path) -> RecordedFacts:
    """Read what a run wrote about its scores. Its text copy is described by the Parquet file beside it."""
    described = path.with_name("scores.parquet") if path.name == "scores.tsv" else path
    try:
        with described.open("rb") as handle:
            return json.loads((pyarrow.parquet.read_metadata(handle).metadata or {}).get(METADATA_KEY.encode(), "{}"))
    except (pa.ArrowException, OSError):
        return {}


def _model_behind(column: str, models: Collection[str]) -> str:
    """Name the model that a column rescales, such as ``t1d-grs2`` for ``t1d-grs2_z``, or else the column itself."""
    rescales = (model for model in models if re.fullmatch(re.escape(column_key(model)) + _RESCALED, column_key(column)))
    return column if column in models else max(rescales, key=len, default=column)


class Scores:
    """``models`` has each model's scores, of shape (people,) with NaN for no result, and ``facts`` its run's record.

    ``populations`` has each person's most similar population in a reference, empty for none, if the run had one.
    """

    def __init__(self, where: Path, chosen: Sequence[str] = (), *, not_scores: Collection[str] = ()) -> None:
        self.path = scores_file(where)
        recorded = recorded_facts(self.path)
        self.facts = recorded.get("models", {})
        names = list(chosen or self.facts)
        behind = {name: _model_behind(name, self.facts) for name in names}
        self.facts |= {name: self.facts[model] | {"rescales": model} for name, model in behind.items() if model != name}
        marks = [f"{model}_{TRAINED_ON_COLUMN}" for model in behind.values()]
        people = PeopleTable(self.path, columns=[*names, *marks, POPULATION_COLUMN] if names else None, are_scores=True)
        table, self.ids, self.simulated = people.table, people.ids, people.simulated
        self.only_simulated = recorded.get("only_simulated", self.simulated)
        if not names:
            skipped = _NOT_SCORES | {column_key(name) for name in not_scores}
            numeric = [name for name in table.frame if column_key(name) not in skipped and people.is_numeric(name)]
            if table.find(POPULATION_COLUMN):
                numeric = [name for name in numeric if not _OF_A_REFERENCE.fullmatch(name)]
            # A column named after another is one of that model's sub-scores.
            names = [name for name in numeric if not any(name.startswith(f"{other}_") for other in numeric)]
        if not 0 < len(names) <= MOST_MODELS:
            raise InputError(
                f"{self.path}: has {len(names):,} columns of scores among {listed(table.header)}. "
                f"Name from 1 to {MOST_MODELS} with --model."
            )
        self.models = {name: table.numbers(table.require(name, remedy="Correct --model")) for name in names}
        self.trained_on = {
            name: table.text(column).str.lower().isin(["true", "1"]).to_numpy()
            for name in names
            if (column := table.find(f"{behind.get(name, name)}_{TRAINED_ON_COLUMN}"))
        }
        self.populations = table.text(column) if (column := table.find(POPULATION_COLUMN)) else None

    def restrict(self, kept: np.ndarray) -> None:
        if not kept.all():
            self.ids = self.ids[kept].reset_index(drop=True)
            self.populations = None if self.populations is None else self.populations[kept].reset_index(drop=True)
            self.models = {name: values[kept] for name, values in self.models.items()}
            self.trained_on = {name: marks[kept] for name, marks in self.trained_on.items()}
