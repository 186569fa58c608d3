"""This module scores with all the models that are sums over variants, in one pass over the genotypes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cohortrisk.core.errors import InputError
from cohortrisk.core.executor import Executor
from cohortrisk.core.model import Columns, Model, People
from cohortrisk.core.outcomes import KEY_TAG_MISSING, NO_FREQUENCY, TOO_MUCH_MISSING, column_name
from cohortrisk.core.parts import load_arrays
from cohortrisk.genotypes.hardy_weinberg import FEWEST_PEOPLE, estimated_frequencies
from cohortrisk.genotypes.kernel.terms import fill_from_cohort
from cohortrisk.genotypes.models.inputs import ScannedGenotypes
from cohortrisk.genotypes.models.sum_model import Summed
from cohortrisk.genotypes.sources.allele_counts import count_alleles
from cohortrisk.genotypes.sources.layout import whole_batch
from cohortrisk.genotypes.variants import Y, chromosome_of
from cohortrisk.scoring.frequencies import Counted
from cohortrisk.scoring.matching import MatchedModels
from cohortrisk.scoring.plan import ScorePlan, UsedRows, merge_sums, plan_scoring, renumber_terms

_PEOPLE_AT_ONCE = 1 << 16


class SumBlock(NamedTuple):
    """A ``SumBlock`` has the ``sums`` of one block of people, as (channels, people), and what its tasks counted.

    ``counts`` has the copies and the people called for each used row, or no rows if the tasks counted no alleles.
    """

    sums: np.ndarray
    counts: np.ndarray
    stand_ins: int
    samples: pd.Series


def require_distinct(columns: list[str]) -> None:
    if (clash := Counter(["sample_id", "simulated", *columns]).most_common(1)[0])[1] > 1:
        raise InputError(f"Two columns of the scores would be named {clash[0]!r}. Rename the model's file.")


def _score(matched: MatchedModels, model: Model, sums: np.ndarray) -> Columns:
    people = People(None, range(sums.shape[1]), sums=sums, matched=matched.sums[model])
    return model.score(people, matched.inputs.spec)


def _column_names(matched: MatchedModels) -> list[str]:
    """List the output columns before any task runs, by scoring nobody."""
    names = [
        column_name(model.id, what)
        for model, bound in matched.sums.items()
        for what in _score(matched, model, np.zeros((bound.channels, 0)))
    ]
    if matched.projection:
        names += matched.projection.finish(np.zeros((matched.projection.channels, 0)))
    return names


@dataclass(frozen=True)
class ComputedSums:
    """``ComputedSums`` reads the finished parts of the sum models, and turns them into scores.

    ``rows`` are the cohort's rows that were read, and ``estimated`` marks the rows that were filled at the cohort's own
    frequencies. ``counts`` has the alleles of ``rows``, if they were counted before the scoring tasks ran.
    """

    matched: MatchedModels
    genotypes: ScannedGenotypes
    plan: ScorePlan
    rows: np.ndarray
    estimated: np.ndarray
    counts: np.ndarray | None

    def blocks(self) -> Iterator[SumBlock]:
        done = 0
        for first, *others in self.plan.parts:
            total = load_arrays(first.path)
            for part in others:
                total = merge_sums([total, load_arrays(part.path)])
            samples = self.genotypes.samples.iloc[done : (done := done + total["sums"].shape[1])]
            yield SumBlock(total["sums"], total["counts"], int(total["stand_ins"]), samples)

    def tables(self, block: SumBlock) -> Iterator[pd.DataFrame]:
        """Give the scores of a block, in tables of bounded size."""
        for start in range(0, len(block.samples), _PEOPLE_AT_ONCE):
            sums = block.sums[:, start : start + _PEOPLE_AT_ONCE]
            columns: Columns = {"sample_id": block.samples.array[start : start + _PEOPLE_AT_ONCE]}
            for model, channels in zip(self.matched.sums, self.plan.channels, strict=False):
                results = _score(self.matched, model, sums[channels])
                columns |= {column_name(model.id, what): values for what, values in results.items()}
            if self.matched.projection:
                columns |= self.matched.projection.finish(sums[self.plan.channels[-1]])
            yield pd.DataFrame(columns, copy=False)

    def filled_from(self, counts: np.ndarray) -> Counted:
        """Choose, from the ``counts`` of the rows that were read, those behind the frequencies that filled calls."""
        return Counted(np.flatnonzero(self.estimated), counts[self.estimated[self.rows]])


def sum_reasons(matched: MatchedModels) -> dict[str, str]:
    """Say, for each outcome, why someone has no result from a sum model."""
    too_few = f"the cohort is under {FEWEST_PEOPLE} people, too few to estimate frequencies; pass --reference"
    return {
        TOO_MUCH_MISSING: f"they lack over {1 - matched.inputs.spec.min_coverage:.0%} of the model's weight",
        KEY_TAG_MISSING: "a tag of a major DQ haplotype is missing or absent",
        NO_FREQUENCY: "they have a missing call, and "
        + ("--reference has no frequency for it" if matched.inputs.reference else too_few),
    }


def _frequencies(
    genotypes: ScannedGenotypes, used: UsedRows, executor: Executor, work: Path
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Give the frequency of ALT in each used row, and any counts behind it. Give neither if tasks can count."""
    layout = genotypes.layout
    if not used.fills_from_cohort.any():
        return np.zeros(len(used.rows)), None
    if genotypes.reference:
        return genotypes.reference.frequencies[used.rows], None
    if len(layout.people_blocks()) == 1 and not all(map(whole_batch, layout.subcohorts)):
        return None, None
    counts = count_alleles(layout, used.records, executor, work / "counting")
    return estimated_frequencies(counts, layout.people), counts


def compute_sums(matched: MatchedModels, genotypes: ScannedGenotypes, executor: Executor) -> ComputedSums:
    """Add up the terms of the sum models and of any projection. This uses the terms up, to free their memory."""
    require_distinct(columns := _column_names(matched))
    if genotypes.reference and genotypes.reference.source.is_built:
        has_frequency = (genotypes.reference.frequencies >= 0) & (chromosome_of(genotypes.index.sites) != Y)
        for bound in matched.sums.values():
            fill_from_cohort(bound.terms, has_frequency)
    summed: list[Summed] = [*matched.sums.values(), *filter(None, [matched.projection])]
    used = renumber_terms(summed, genotypes.records)
    # An attempt that scores everyone must not take up the parts of one that scored only the new people.
    work = executor.work if genotypes.samples is genotypes.cohort.samples else executor.work / "new-people"
    frequencies, counts = _frequencies(genotypes, used, executor, work)
    plan = plan_scoring(genotypes, summed, used, frequencies, len(columns), executor, work)
    for model in summed:
        # The plan on disk has them now, and a genome-wide model's are hundreds of megabytes.
        model.terms = model.terms[:0].copy()
    executor.run_parts("scoring", [part for block in plan.parts for part in block], holds_gil=plan.holds_gil)
    return ComputedSums(matched, genotypes, plan, used.rows, used.fills_from_cohort, counts)
