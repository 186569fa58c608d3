"""Scoring with the models that are sums over variants, all in one pass."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk.genetics.hardy_weinberg import FEWEST_PEOPLE
from cohortrisk.genetics.terms import fill_from_cohort
from cohortrisk.jobs.context import StepContext
from cohortrisk.jobs.genotype_inputs import GenotypeInputs
from cohortrisk.jobs.parts import load_arrays, worth_processes
from cohortrisk.jobs.scoring.plan import ScorePlan, merge_sums, score_parts
from cohortrisk.models.protocol import KEY_TAG_MISSING, NO_FREQUENCY, TOO_MUCH_MISSING, BoundModel, Summed, column_name
from cohortrisk.reference.components import Projection
from cohortrisk.reference.frequencies import Reference, named_rows

_PEOPLE_AT_ONCE = 1 << 16


class SumScoring:
    """``outcomes`` are counted as ``tables`` is read."""

    def __init__(
        self, inputs: GenotypeInputs, bound: dict[str, BoundModel], projection: Projection | None = None
    ) -> None:
        self._inputs, self._bound, self._projection = inputs, bound, projection
        self._names = {
            id_: {what: column_name(id_, what) for what in model.finish(np.zeros((model.channels, 0)))}
            for id_, model in bound.items()
        }
        self.columns = [name for names in self._names.values() for name in names.values()]
        self.columns += list(projection.finish(np.zeros((projection.channels, 0)))) if projection else []
        self.outcomes = {id_: Counter[str]() for id_ in bound}
        self._counts = np.zeros((0, 2))

    def compute(self, context: StepContext) -> None:
        inputs, cohort, index = self._inputs, self._inputs.cohort, self._inputs.index
        frequencies = inputs.frequencies() if inputs.reference and inputs.reference.is_built else None
        if frequencies is not None:
            for bound in self._bound.values():
                fill_from_cohort(bound.terms, frequencies >= 0)
        summed: list[Summed] = [*self._bound.values(), *filter(None, [self._projection])]
        self._plan = plan = ScorePlan(cohort, summed, inputs.records, inputs.spec.tasks)
        if frequencies is None:
            frequencies = inputs.frequencies() if plan.fills_from_cohort.any() else np.zeros(len(index.table))
        with context.threads() as pool:
            plan.save(context.work / "plan", frequencies, pool)
        for model in summed:
            # The plan on disk has them now, and a genome-wide model's are hundreds of megabytes.
            model.terms = model.terms[:0].copy()
        blocks = range(len(cohort.whole_store.blocks)) if cohort.whole_store else [None]
        self._parts = score_parts(context.work, len(plan.pieces), blocks, plan.part_count(len(self.columns)))
        every = [part for block in self._parts for part in block]
        context.run_parts("scoring", every, holds_gil=worth_processes(cohort, plan.work))

    def tables(self) -> Iterator[pd.DataFrame]:
        """The scores, one block of people at a time."""
        done = 0
        for parts in self._parts:
            total = load_arrays(parts[0].path)
            for part in parts[1:]:
                total = merge_sums([total, load_arrays(part.path)])
            self._counts = total["counts"]
            for start in range(0, total["sums"].shape[1], _PEOPLE_AT_ONCE):
                sums = total["sums"][:, start : start + _PEOPLE_AT_ONCE]
                yield self._table(self._plan.cohort.samples.iloc[done : done + sums.shape[1]], sums)
                done += sums.shape[1]

    def _table(self, samples: pd.Series, sums: np.ndarray) -> pd.DataFrame:
        columns: dict[str, Any] = {"sample_id": samples.array}
        for number, (id_, model) in enumerate(self._bound.items()):
            first = self._plan.first_channels[number]
            results = model.finish(sums[first : first + model.channels])
            outcome = results["outcome"]
            self.outcomes[id_].update(dict(zip(outcome.categories, np.bincount(outcome.codes).tolist(), strict=False)))
            columns |= {self._names[id_][what]: values for what, values in results.items()}
        if self._projection:
            first = self._plan.first_channels[len(self._bound)]
            columns |= self._projection.finish(sums[first : first + self._projection.channels])
        return pd.DataFrame(columns, copy=False)

    def save_frequencies(self, folder: Path) -> None:
        """Keep those that were estimated from the cohort, if any were, as a reference. ``tables`` comes first."""
        inputs, plan, cohort, table = self._inputs, self._plan, self._inputs.cohort, self._inputs.index.table
        estimated = plan.fills_from_cohort & named_rows(inputs.index)
        if estimated.any() and inputs.estimates_frequencies:
            rows, recorded = np.flatnonzero(estimated), inputs.recorded_counts()
            counts = self._counts[estimated[plan.rows]] if recorded is None else recorded[rows]
            facts = {"build": cohort.build, "people": len(cohort.samples), "simulated": cohort.simulated}
            Reference.of_cohort(table, rows, counts, **facts).save(folder)

    def reasons(self) -> dict[str, str]:
        """Why someone has no result, for each outcome."""
        too_few = f"the cohort is under {FEWEST_PEOPLE} people, too few to estimate frequencies; pass --reference"
        return {
            TOO_MUCH_MISSING: f"they lack over {1 - self._inputs.spec.min_coverage:.0%} of the model's weight",
            KEY_TAG_MISSING: "a tag of a major DQ haplotype is missing or absent",
            NO_FREQUENCY: "they have a missing call, and "
            + ("--reference has no frequency for it" if self._inputs.reference else too_few),
        }
