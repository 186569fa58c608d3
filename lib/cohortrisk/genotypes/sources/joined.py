"""This module joins several genotype files or stores by sample id, as one cohort."""

from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from cohortrisk.core.errors import InputError
from cohortrisk.core.step_spec import StepSpec
from cohortrisk.genotypes.calls.blocks import Encoding
from cohortrisk.genotypes.formats.genotype_file import GenotypeFile, Header
from cohortrisk.genotypes.formats.plink_tables import PlinkFile
from cohortrisk.genotypes.options import Build, ReadOptions
from cohortrisk.genotypes.sources.opening import genotype_files, genotype_paths
from cohortrisk.genotypes.sources.selection import Selection
from cohortrisk.genotypes.store.batch import GenotypeStore
from cohortrisk.io.labels import joined_simulated
from cohortrisk.io.store.people import chosen_people, usable_ids
from cohortrisk.io.store.withdrawals import Withdrawals
from cohortrisk.io.text_columns import as_text

Ids: TypeAlias = "pd.Series | list[str]"


class Subcohort(NamedTuple):
    """A ``Subcohort`` has files that are linked by the people they share, and those people's places in the cohort."""

    files: list[int]
    people: range


def _usable(file: GenotypeFile, header: Header) -> Ids:
    is_plain = file.ids_are_checked or (
        isinstance(header.ids, list) and len(header.ids) == 1 and header.ids[0][0] != "-"
    )
    return header.ids if is_plain else usable_ids(file.path, header.samples)


def _are_equal(first: Ids, second: Ids) -> bool:
    if isinstance(first, list) or isinstance(second, list):
        return False
    return first.array[0] == second.array[0] and first.equals(second)


def _distinct_lists(ids: Sequence[Ids]) -> tuple[list[Ids], list[int]]:
    """Give the different lists of ids, and each file's number among those. Chromosomes' files mostly have one."""
    lists: list[Ids] = []
    numbers, by_length = [], dict[int, int]()
    for each in ids:
        earlier = by_length.get(len(each), -1)
        if earlier < 0 or not _are_equal(each, lists[earlier]):
            earlier = by_length[len(each)] = len(lists)
            lists.append(each)
        numbers.append(earlier)
    return lists, numbers


def _concatenated(lists: Sequence[Ids]) -> pd.Series:
    chunks = []
    for is_list, run in groupby(lists, lambda each: isinstance(each, list)):
        for each in [list(chain.from_iterable(run))] if is_list else run:
            chunks += pa.chunked_array(pa.array(each, pa.large_string())).chunks
    return as_text(pd.array(pa.chunked_array(chunks, pa.large_string()).combine_chunks(), "str"))


def _linked(lists: np.ndarray, persons: np.ndarray) -> np.ndarray:
    """Number the sets of lists that people link, as they first appear. The arguments pair each list with its people."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, first_lists = lists[-1] + 1, np.zeros(persons.max() + 1, np.int64)
    first_lists[persons[::-1]] = lists[::-1]
    links = coo_array((np.ones(len(lists), bool), (lists, first_lists[persons])), (count, count))
    return pd.factorize(connected_components(links, directed=False)[1])[0]


class JoinedGenotypes:
    """``JoinedGenotypes`` reads the headers of a cohort's files, and checks them. It reads no variants.

    Each batch of a store is a file here. ``columns`` gives each file's column for each person of its subcohort, or -1,
    and is None where they are the same. A file with nobody left in it is in no subcohort.
    """

    def __init__(self, names: Sequence[str], options: ReadOptions, withdrawals: Withdrawals | None = None) -> None:
        self._withdrawals = withdrawals or Withdrawals()
        # A step is a ReadOptions with more fields, which tasks have no use for.
        self.options = ReadOptions(**options.model_dump(include=set(ReadOptions.model_fields)))
        self.files: list[GenotypeFile] = []
        self.headers: list[Header] = []
        self.paths = genotype_paths(names)
        for file in chain.from_iterable(genotype_files(path, self.options) for path in self.paths):
            self.files.append(file)
            self.headers.append(file.header())
            file.close()
        batches = (file.batch if isinstance(file, Selection) else file for file in self.files)
        self.stores: list[Path] = list(dict.fromkeys(each.path for each in batches if isinstance(each, GenotypeStore)))
        # An opened dataset shows a store as it is, but no step works on people whom a purge has yet to delete.
        recorded = map(Withdrawals.of, self.stores if isinstance(options, StepSpec) else [])
        self._being_purged = [each for each in recorded if each.unfinished]
        self.notes = _first_notes(self.headers)
        self.encoding = Encoding.covering(header.encoding for header in self.headers)
        marks = {header.simulated for header in self.headers}
        self.simulated = marks == {True} or (
            True in marks
            and joined_simulated(
                [(f.path, h.samples, h.simulated) for f, h in zip(self.files, self.headers, strict=True)]
            )
        )
        self.builds = self._builds()
        # Beside a file that knows REF, one that does not is no list of variant sites, but the sites that were typed.
        any_knows_ref = any(file.knows_ref for file in self.files)
        self.is_array = [any_knows_ref and not file.knows_ref for file in self.files]
        self.haploid_copies, *others = {file.haploid_copies() for file in self.files}
        if others:
            raise InputError(
                f"{self.name}: a store was imported with --haploid-copies 1. Pass it for the other inputs too."
            )
        self._join_people([_usable(file, header) for file, header in zip(self.files, self.headers, strict=True)])

    def _withdrawals_as_spelled_here(self, numbers: Iterable[int]) -> Withdrawals:
        """Add the ids of those in these files who withdrew under their IID alone, or under their FID_IID."""
        withdrawals = self._withdrawals
        for number in numbers if withdrawals.digests else ():
            if isinstance(file := self.files[number], PlinkFile):
                others = file.other_ids()
                gone = others.index[self._withdrawals.among(others)]
                withdrawals = withdrawals.adding(self.headers[number].samples[gone])
        return withdrawals

    def _builds(self) -> list[Build | None]:
        """Give each file's build. ``--build`` is for the files that do not prove their own."""
        stated, given = [header.build for header in self.headers], self.options.build
        if given and given not in stated and None not in stated:
            raise InputError(f"{self.files[0].path} says {stated[0]}, but --build says {given}. Leave out --build.")
        return [build or given for build in stated]

    def _join_people(self, ids: list[Ids]) -> None:
        withdrawn = max(len(header.ids) - len(usable) for header, usable in zip(self.headers, ids, strict=True))
        if withdrawn:
            self.notes.append(f"Left out: {withdrawn:,} withdrawn, with negative ids.")
        lists, list_of_file = _distinct_lists(ids)
        sizes = np.array(list(map(len, lists)))
        everyone = as_text(lists[0]) if len(lists) == 1 else _concatenated(lists)
        list_of_id, persons = np.repeat(np.arange(len(lists)), sizes), np.arange(len(everyone))
        if len(lists) > 1 and not self._are_apart():
            persons, distinct = pd.factorize(everyone)
            everyone = as_text(distinct)
        chosen = chosen_people(everyone, self.options)
        if self.options.keep or self.options.remove:
            self.notes.append(f"Left out: {int((~chosen).sum()):,} by --keep or --remove.")
        for purge in self._being_purged:
            if (gone := chosen & purge.among(everyone)).any():
                self.notes.append(f"Left out: {gone.sum():,} withdrawn, whom an unfinished purge has yet to delete.")
                chosen &= ~gone
        if not chosen.any():
            raise InputError(f"{self.name}: everyone has withdrawn, and an unfinished purge has yet to delete them.")
        withdrawals = self._withdrawals_as_spelled_here({own: n for n, own in enumerate(list_of_file)}.values())
        chosen = withdrawals.leave_out(everyone, chosen, self.notes)
        self.left_out = withdrawn + int((~chosen).sum())

        sets = np.arange(len(lists)) if len(everyone) == len(persons) else _linked(list_of_id, persons)
        set_of_person = np.empty(len(everyone), np.int64)
        set_of_person[persons] = sets[list_of_id]
        order = np.flatnonzero(chosen)
        if len(everyone) < len(persons):
            order = order[np.argsort(set_of_person[order], stable=True)]
        self.samples = everyone if chosen.all() and len(everyone) == len(persons) else as_text(everyone.take(order))
        places = np.full(len(everyone), -1)
        places[order] = np.arange(len(order))
        bounds = np.cumsum([0, *np.bincount(set_of_person[order], minlength=sets.max() + 1)]).tolist()
        starts, members = np.cumsum([0, *sizes]).tolist(), dict[int, list[int]]()
        self.columns: list[np.ndarray | None] = [None] * len(self.files)
        is_plain = self.samples is everyone and not withdrawn
        for number, (own, header) in enumerate(zip(list_of_file, self.headers, strict=True)):
            which = int(sets[own])
            if not is_plain:
                found = places[persons[starts[own] : starts[own + 1]]] - bounds[which]
                kept, columns = found >= 0, np.full(bounds[which + 1] - bounds[which], -1)
                if not kept.any():
                    continue
                each = ids[number]
                columns[found[kept]] = (np.arange(len(each)) if isinstance(each, list) else each.index.to_numpy())[kept]
                self.columns[number] = None if np.array_equal(columns, np.arange(len(header.ids))) else columns
            members.setdefault(which, []).append(number)
        self.subcohorts = [Subcohort(members[n], range(bounds[n], bounds[n + 1])) for n in sorted(members)]

    def _are_apart(self) -> bool:
        """Say whether the files are known to share nobody, which spares comparing a biobank's ids with a plate's."""
        return len(self.paths) == 1 and all(file.shares_nobody for file in self.files)

    @property
    def name(self) -> str:
        others = len(self.paths) - 1
        return str(self.paths[0]) + (f" and {others:,} more" if others else "")

    @property
    def stated_builds(self) -> set[Build]:
        return {build for subcohort in self.subcohorts for file in subcohort.files if (build := self.builds[file])}

    @property
    def build(self) -> Build | None:
        """Give the build of all files that state one, if that is the same."""
        return min(builds) if len(builds := self.stated_builds) == 1 else None


def _first_notes(headers: Sequence[Header], most: int = 5) -> list[str]:
    notes = list(dict.fromkeys(note for header in headers for note in header.notes))
    return notes[:most] + ([f"{len(notes) - most:,} more notes like those are left out."] if len(notes) > most else [])
