"""Scoring with the models that are sums over variants, all in one pass."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk.core.executor import Executor
from cohortrisk.core.model import Columns, Model, People, ScoreOptions
from cohortrisk.core.outcomes import KEY_TAG_MISSING, NO_FREQUENCY, TOO_MUCH_MISSING, column_name
from cohortrisk.core.parts import load_arrays
from cohortrisk.genotypes.hardy_weinberg import FEWEST_PEOPLE, estimated_frequencies
from cohortrisk.genotypes.kernel.terms import FROM_COHORT, fill_from_cohort
from cohortrisk.genotypes.matching.frequencies import ReferenceFrequencies, named_rows
from cohortrisk.genotypes.models.inputs import GenotypeInputs
from cohortrisk.genotypes.models.sum_model import BoundModel, Summed
from cohortrisk.genotypes.sources.allele_counts import count_alleles
from cohortrisk.genotypes.sources.layout import whole_batch
from cohortrisk.genotypes.sources.shape import worth_processes
from cohortrisk.genotypes.variants import Y, chromosome_of
from cohortrisk.reference.components import Projection
from cohortrisk.scoring.plan import ScorePlan, merge_sums, score_parts

_PEOPLE_AT_ONCE = 1 << 16


class SumScoring:
    """``outcomes`` are counted as ``tables`` is read."""

    def __init__(
        self,
        inputs: GenotypeInputs,
        bound: dict[Model, BoundModel],
        options: ScoreOptions,
        projection: Projection | None = None,
    ) -> None:
        self._inputs, self._bound, self._projection = inputs, bound, projection
        self._options = options
        self._names = {
            model.id: {what: column_name(model.id, what) for what in self._score(model, np.zeros((each.channels, 0)))}
            for model, each in bound.items()
        }
        self.columns = [name for names in self._names.values() for name in names.values()]
        self.columns += list(projection.finish(np.zeros((projection.channels, 0)))) if projection else []
        self.outcomes = {model.id: Counter[str]() for model in bound}
        self._counts = np.zeros((0, 2))

    @property
    def depends_on_others(self) -> bool:
        """Whether missing calls are filled at the cohort's own frequencies, which change as it grows."""
        fills = any((bound.terms["fill"] == FROM_COHORT).any() for bound in self._bound.values())
        return fills and not self._inputs.reference

    def _frequencies(self, executor: Executor, work: Path) -> np.ndarray | None:
        """Give the frequency of ALT for each row of the plan, or None if tasks can count as they read."""
        inputs, plan = self._inputs, self._plan
        if not plan.fills_from_cohort.any():
            return np.zeros(len(plan.rows))
        if (stated := inputs.reference_frequencies) is not None:
            return stated[plan.rows]
        if len(plan.blocks) == 1 and not all(map(whole_batch, inputs.layout.subcohorts)):
            return None
        self._counts = count_alleles(inputs.layout, plan.records, executor, work / "counting")
        return estimated_frequencies(self._counts, inputs.layout.people)

    def compute(self, executor: Executor) -> None:
        inputs, cohort = self._inputs, self._inputs.cohort
        if inputs.reference and inputs.reference.is_built and (stated := inputs.reference_frequencies) is not None:
            has_frequency = (stated >= 0) & (chromosome_of(inputs.index.sites) != Y)
            for bound in self._bound.values():
                fill_from_cohort(bound.terms, has_frequency)
        summed: list[Summed] = [*self._bound.values(), *filter(None, [self._projection])]
        self._plan = plan = ScorePlan(cohort, inputs.layout, summed, inputs.records, inputs.spec.tasks)
        # An attempt that scores everyone must not take up the parts of one that scored only the new people.
        work = executor.work if inputs.samples is cohort.samples else executor.work / "new-people"
        frequencies = self._frequencies(executor, work)
        with executor.threads() as pool:
            plan.save(work / "plan", frequencies, pool)
        for model in summed:
            # The plan on disk has them now, and a genome-wide model's are hundreds of megabytes.
            model.terms = model.terms[:0].copy()
        chunks = [block.chunk for block in plan.blocks]
        self._parts = score_parts(work, len(plan.pieces), chunks, plan.part_count(len(self.columns)))
        every = [part for block in self._parts for part in block]
        executor.run_parts("scoring", every, holds_gil=worth_processes(cohort, plan.work))

    def tables(self) -> Iterator[pd.DataFrame]:
        """The scores, one block of people at a time."""
        done = 0
        for parts in self._parts:
            total = load_arrays(parts[0].path)
            for part in parts[1:]:
                total = merge_sums([total, load_arrays(part.path)])
            self._counts = total["counts"] if len(total["counts"]) else self._counts
            self._inputs.stand_ins += int(total["stand_ins"])
            for start in range(0, total["sums"].shape[1], _PEOPLE_AT_ONCE):
                sums = total["sums"][:, start : start + _PEOPLE_AT_ONCE]
                yield self._table(self._inputs.samples.iloc[done : done + sums.shape[1]], sums)
                done += sums.shape[1]

    def _score(self, model: Model, sums: np.ndarray) -> Columns:
        return model.score(People(None, range(sums.shape[1]), sums=sums, matched=self._bound[model]), self._options)

    def _table(self, samples: pd.Series, sums: np.ndarray) -> pd.DataFrame:
        columns: dict[str, Any] = {"sample_id": samples.array}
        for number, (model, bound) in enumerate(self._bound.items()):
            id_, first = model.id, self._plan.first_channels[number]
            results = self._score(model, sums[first : first + bound.channels])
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
            rows, counts = np.flatnonzero(estimated), self._counts[estimated[plan.rows]]
            facts = {"build": cohort.build, "people": len(cohort.samples), "simulated": cohort.simulated}
            ReferenceFrequencies.of_cohort(table, rows, counts, **facts).save(folder)

    def reasons(self) -> dict[str, str]:
        """Why someone has no result, for each outcome."""
        too_few = f"the cohort is under {FEWEST_PEOPLE} people, too few to estimate frequencies; pass --reference"
        return {
            TOO_MUCH_MISSING: f"they lack over {1 - self._inputs.spec.min_coverage:.0%} of the model's weight",
            KEY_TAG_MISSING: "a tag of a major DQ haplotype is missing or absent",
            NO_FREQUENCY: "they have a missing call, and "
            + ("--reference has no frequency for it" if self._inputs.reference else too_few),
        }
