"""Scoring with a model that takes a block of people at a time."""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk.core import files
from cohortrisk.core.cancelling import CancelMarker
from cohortrisk.core.executor import Executor
from cohortrisk.core.model import Model, People
from cohortrisk.core.model_folder import TRAINED_ON
from cohortrisk.core.model_loading import load_model
from cohortrisk.core.parts import Part, load_table, save_table
from cohortrisk.genotypes.models.call_evidence import evidence_in
from cohortrisk.genotypes.models.haplotype_score import HaplotypeScore, score_on
from cohortrisk.genotypes.models.inputs import GenotypeInputs
from cohortrisk.genotypes.models.panel import FoundPanel
from cohortrisk.genotypes.models.panel_calls import PanelCalls
from cohortrisk.io.labels import rows_among
from cohortrisk.io.scores import TRAINED_ON_COLUMN
from cohortrisk.io.store.chunks import people_blocks
from cohortrisk.io.store.groups import StoreGroup, open_group
from cohortrisk.learning.training_overlap import was_trained_on
from cohortrisk.scoring.spec import Score

_GENOTYPES_IN_A_BLOCK = 1 << 21


@lru_cache(maxsize=2)
def _loaded(folder: str, fingerprint: str) -> Any:
    return load_model(folder)


@lru_cache(maxsize=2)
def _score_on_panel(folder: str, fingerprint: str) -> HaplotypeScore | None:
    """Give the built-in score on the same variants, against which a cohort is checked."""
    return score_on(_loaded(folder, fingerprint).variant_request.query)


def _score_block(
    model: tuple[str, str],
    store: Path | None,
    work: Path,
    with_genotypes: bool,
    rows: range,
    options: Score,
    _: CancelMarker,
) -> pd.DataFrame:
    loaded: Model = _loaded(*model)
    group, copies = open_group(store, loaded.group) if store else None, None
    if with_genotypes:
        people = (
            files.load_array(work / "genotyped.npy")[rows.start : rows.stop]
            if store
            else np.arange(rows.start, rows.stop)
        )
        copies = PanelCalls(work).copies(people)
    columns = loaded.score(People(group, rows, copies), options)
    if copies is not None and (score := _score_on_panel(*model)):
        columns |= evidence_in(score, copies)
    return pd.DataFrame({"sample_id": group.sample_ids(rows), **columns} if group else columns, copy=False)


@dataclass
class BlockScoring:
    """``group`` is None for a model of the people with genotypes; ``found`` is its panel among those, if it has one."""

    model: Model
    options: Score
    group: StoreGroup | None
    inputs: GenotypeInputs | None
    found: FoundPanel | None

    def compute(self, executor: Executor) -> None:
        work = executor.work / "blocks" / files.fingerprint(self.model.id, self.inputs and len(self.inputs.samples))
        blocks = self.group.blocks if self.group else []
        if self.inputs and self.found:
            samples = self.inputs.samples
            PanelCalls(work).read(self.inputs, self.found, executor)
            if self.group:
                files.save_array(work / "genotyped.npy", rows_among(samples, self.group.sample_ids()))
            else:
                blocks = people_blocks(len(samples), max(_GENOTYPES_IN_A_BLOCK // len(self.found.rows), 1))
        model = self.model.source, self.model.fingerprint
        task = partial(_score_block, model, self.group.store if self.group else None, work, self.found is not None)
        self._parts = [
            Part(work / "scores" / f"{rows.start}.arrow", [partial(task, rows, self.options)], save=save_table)
            for rows in blocks
        ]
        executor.run_parts("scoring", self._parts)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """``sample_id`` and the model's columns, indexed by the row in the group."""
        scores = pd.concat([load_table(part.path) for part in self._parts], ignore_index=True)
        if self.inputs and not self.group:
            scores.insert(0, "sample_id", self.inputs.samples)
        elif self.group and (self.options.keep or self.options.remove):
            scores = scores[self.group.chosen(self.options)]
        if (seen := files.locate(self.model.source) / TRAINED_ON).is_file():
            scores[TRAINED_ON_COLUMN] = was_trained_on(seen, scores["sample_id"], scores[""].to_numpy())
        return scores
