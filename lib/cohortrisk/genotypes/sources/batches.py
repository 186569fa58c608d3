"""This module plans an import's batches. Each source gets one, and so keeps its own variants, alleles and blocks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cohortrisk.genotypes.options import Build
from cohortrisk.genotypes.sources.joined import JoinedGenotypes, Subcohort
from cohortrisk.genotypes.sources.layout import Layout, Member, members_of
from cohortrisk.genotypes.sources.stacks import build_of, stacks_of
from cohortrisk.io.text_columns import as_text


@dataclass
class PlannedBatch:
    """A ``PlannedBatch`` is read from these ``files``. The tables of the ``listed`` files give its variants."""

    listed: list[int]
    files: list[int]
    subcohorts: list[list[Member]]
    people: list[pd.Series]
    build: Build | None
    shares_people: bool

    def layout(self, cohort: JoinedGenotypes) -> Layout:
        return Layout(cohort.options, self.subcohorts)

    def samples(self) -> pd.Series:
        return as_text(pd.concat(self.people))

    def variants(self, tables: Mapping[int, pd.DataFrame]) -> pd.DataFrame:
        return pd.concat([tables[file].assign(file=np.int32(file)) for file in self.listed], ignore_index=True)


def _only(members: list[Member], samples: pd.Series) -> tuple[list[Member], pd.Series]:
    """Leave out the people of a subcohort whom none of these files holds."""
    columns = [member.columns for member in members if member.columns is not None]
    if len(columns) < len(members):
        return members, samples
    held = np.max(columns, axis=0) >= 0
    return [member._replace(columns=own[held]) for member, own in zip(members, columns, strict=True)], samples[held]


def _sources(
    cohort: JoinedGenotypes, subcohort: Subcohort, leader_of: Mapping[int, int], tables: Mapping[int, pd.DataFrame]
) -> Iterator[PlannedBatch]:
    members = dict(zip(subcohort.files, members_of(cohort, subcohort, leader_of), strict=True))
    stacks = stacks_of(cohort, subcohort, {file: tables[leader_of[file]] for file in subcohort.files})
    everyone = cohort.samples.iloc[subcohort.people.start : subcohort.people.stop]
    for stack in stacks:
        own, samples = _only([members[file] for file in stack], everyone)
        listed = [leader_of[file] for file in stack]
        yield PlannedBatch(listed, stack, [own], [samples], build_of(cohort, stack), len(stacks) > 1)


def plan_batches(
    cohort: JoinedGenotypes, leader_of: Mapping[int, int], tables: Mapping[int, pd.DataFrame]
) -> list[PlannedBatch]:
    """Plan a batch for each source. Plates that follow each other and have the same variants share one."""
    batches: list[PlannedBatch] = []
    for subcohort in cohort.subcohorts:
        for batch in _sources(cohort, subcohort, leader_of, tables):
            last = batches[-1] if batches else None
            is_alike = last and last.listed == batch.listed and not last.shares_people
            if last and is_alike and last.subcohorts[0][0].encoding == batch.subcohorts[0][0].encoding:
                last.files += batch.files
                last.subcohorts += batch.subcohorts
                last.people += batch.people
            else:
                batches.append(batch)
    return batches
