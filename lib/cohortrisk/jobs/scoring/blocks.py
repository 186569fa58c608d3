"""Scoring with a model that takes a block of people at a time."""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk import files
from cohortrisk.jobs.context import StepContext
from cohortrisk.jobs.genotype_inputs import GenotypeInputs
from cohortrisk.jobs.panel_calls import PanelCalls
from cohortrisk.jobs.parts import Part, load_table, save_table
from cohortrisk.jobs.run_folder import CancelMarker
from cohortrisk.models.block_model import BlockModel, People
from cohortrisk.models.call_evidence import evidence_in
from cohortrisk.models.folder import TRAINED_ON
from cohortrisk.models.panel import FoundPanel
from cohortrisk.models.registry import load_model
from cohortrisk.models.training_overlap import was_trained_on
from cohortrisk.readers.labels import rows_among
from cohortrisk.readers.scores import TRAINED_ON_COLUMN
from cohortrisk.schemas.options import ModelOptions
from cohortrisk.schemas.scoring import Score
from cohortrisk.store.genotypes import people_blocks
from cohortrisk.store.groups import StoreGroup, open_group

_GENOTYPES_IN_A_BLOCK = 1 << 21


@lru_cache(maxsize=2)
def _loaded(folder: str, fingerprint: str) -> Any:
    return load_model(folder, ModelOptions())


def _score_block(
    model: tuple[str, str],
    store: Path | None,
    work: Path,
    with_genotypes: bool,
    rows: range,
    options: Score,
    _: CancelMarker,
) -> pd.DataFrame:
    loaded: BlockModel = _loaded(*model)
    group, copies = open_group(store, loaded.group) if store else None, None
    if with_genotypes:
        people = (
            files.load_array(work / "genotyped.npy")[rows.start : rows.stop]
            if store
            else np.arange(rows.start, rows.stop)
        )
        copies = PanelCalls(work).copies(people)
    columns = loaded.score(People(group, rows, copies), options)
    if copies is not None and loaded.panel_score:
        columns |= evidence_in(loaded.panel_score, copies)
    return pd.DataFrame({"sample_id": group.sample_ids(rows), **columns} if group else columns, copy=False)


@dataclass
class BlockScoring:
    """``group`` is None for a model of the people with genotypes; ``found`` is its panel among those, if it has one."""

    model: BlockModel
    options: Score
    group: StoreGroup | None
    inputs: GenotypeInputs | None
    found: FoundPanel | None

    def compute(self, context: StepContext) -> None:
        work = context.work / "blocks" / files.fingerprint(self.model.id, self.inputs and len(self.inputs.samples))
        blocks = self.group.blocks if self.group else []
        if self.inputs and self.found:
            samples = self.inputs.samples
            PanelCalls(work).read(self.inputs, self.found, context)
            if self.group:
                files.save_array(work / "genotyped.npy", rows_among(samples, self.group.sample_ids()))
            else:
                blocks = people_blocks(len(samples), max(_GENOTYPES_IN_A_BLOCK // len(self.found.rows), 1))
        model = str(self.model.folder.path), self.model.fingerprint
        task = partial(_score_block, model, self.group.store if self.group else None, work, self.found is not None)
        self._parts = [
            Part(work / "scores" / f"{rows.start}.arrow", [partial(task, rows, self.options)], save=save_table)
            for rows in blocks
        ]
        context.run_parts("scoring", self._parts)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """``sample_id`` and the model's columns, indexed by the row in the group."""
        scores = pd.concat([load_table(part.path) for part in self._parts], ignore_index=True)
        if self.inputs and not self.group:
            scores.insert(0, "sample_id", self.inputs.samples)
        elif self.group and (self.options.keep or self.options.remove):
            scores = scores[self.group.chosen(self.options)]
        if (seen := self.model.folder.path / TRAINED_ON).is_file():
            scores[TRAINED_ON_COLUMN] = was_trained_on(seen, scores["sample_id"], scores[""].to_numpy())
        return scores
