"""This module runs the ``purge`` step.

It records the withdrawals first, and then deletes everyone on that record. So whichever purge runs next finishes one
that was cut short, and each group is readable throughout, in its old state or its new one.
"""

from dataclasses import replace
from pathlib import Path
from typing import TypedDict

import numpy as np
import pandas as pd

from cohortrisk.cohort.spec import Purge
from cohortrisk.core import files
from cohortrisk.core.errors import InputError, listed
from cohortrisk.core.executor import Executor
from cohortrisk.core.parts import load_table
from cohortrisk.core.run_files import IMPORTED_PEOPLE, WORK_FOLDER, Record, attempts_in
from cohortrisk.core.step import BASE_MEMORY, Estimate, Upstream
from cohortrisk.genotypes.options import ReadOptions
from cohortrisk.genotypes.sources.layout import Layout, Member
from cohortrisk.genotypes.sources.segments import BatchParts, write_segments
from cohortrisk.genotypes.store import writer
from cohortrisk.genotypes.store.batch import GenotypeStore, Manifest, batches_in
from cohortrisk.genotypes.variants import records_of
from cohortrisk.io import delimited
from cohortrisk.io.sample_list import read_sample_list
from cohortrisk.io.store.commits import commit_group, discard_unlisted, drop_group
from cohortrisk.io.store.groups import GROUPS, StoreGroup, groups_in, open_group
from cohortrisk.io.store.people import listed_people
from cohortrisk.io.store.root import BATCHES, GENOTYPES, check_store
from cohortrisk.io.store.variables import SAMPLE_ID
from cohortrisk.io.store.withdrawals import Withdrawals
from cohortrisk.io.table import is_text
from cohortrisk.io.text_columns import as_text, is_among

OUTPUTS = ()


class _Purged(TypedDict):
    """These are the numbers of people who were deleted from one group, and who are left in it."""

    people_left_out: int
    people: int


def estimate(spec: Purge, upstream: Upstream) -> Estimate:
    for store in upstream.existing([spec.out or ""]):
        check_store(files.locate(store))
    for name in upstream.existing([spec.remove]):
        files.require_file(files.locate(name), "the list of samples")
    return Estimate("withdrawn people out of a store", driver_memory=BASE_MEMORY)


def _ids_of(batch: GenotypeStore) -> pd.Series:
    return as_text(batch.column(SAMPLE_ID))


def _together(ids: list[pd.Series]) -> pd.Series:
    return as_text(pd.concat([as_text([]), *ids]))


def _read_list(
    spec: Purge, store: Path, batches: list[GenotypeStore], groups: list[StoreGroup], earlier: Withdrawals
) -> tuple[pd.Series, int]:
    """Give the listed ids that have not withdrawn before, and how many of those the store holds."""
    path, attempts = files.locate(spec.remove), attempts_in(store / WORK_FOLDER)
    files.require_file(path, "the list of samples")
    unfinished = [load_table(each / IMPORTED_PEOPLE)["id"] for each in attempts if (each / IMPORTED_PEOPLE).is_file()]
    genotyped = _together(list(map(_ids_of, batches)))
    held = _together([genotyped, *unfinished, *(group.known_ids() for group in groups)])
    # The store's ids settle how a list is read, and it must be read the same way once they are gone.
    lines = as_text([line.strip() for line in delimited.lines(path)] if is_text(path) else [])
    cells = _together([lines, as_text(lines.str.split(r"[\s,;]", regex=True).str[0].tolist())])
    named = read_sample_list(path, _together([held, cells[earlier.among(cells)]])).drop_duplicates()
    new = named[~earlier.among(named)]
    # These refuse a list that seems to spell someone's id in another way.
    listed_people(genotyped, new, spec.remove, keeps=False)
    for group in groups:
        group.listed(new, spec.remove)
    found = int(is_among(new, held).sum())
    if not found and len(new) == len(named):
        remedy = ", or first finish the import that was cut short" if len(attempts) > len(unfinished) else ""
        raise InputError(
            f"{path}: lists none of the people of {store}, so nothing was deleted. It has "
            f"{listed(named[:3]) or 'no ids'}; the store has {listed(held[:3]) or 'nobody'}. "
            f"Spell the ids the same way{remedy}."
        )
    return new, found


def _name_without(batch: GenotypeStore, kept: np.ndarray) -> str:
    """Name a purged batch. The name starts as the old one does, so that the job that imported it finds it done."""
    old = batch.manifest.fingerprint
    return f"{writer.import_of(old)}.{files.fingerprint(old, batch.fingerprint(), np.flatnonzero(~kept).tolist())}"


def _plan_batch(executor: Executor, batch: GenotypeStore, draft: Manifest, kept: np.ndarray) -> BatchParts:
    name, people = _name_without(batch, kept), int(kept.sum())
    _, width = writer.chunk_shape(people, draft.encoding, draft.people_per_chunk, None)
    folder = draft.folder and f"{BATCHES}/{name}"
    draft = replace(draft, fingerprint=name, people=people, people_per_chunk=width, folder=folder)
    member = Member(batch, len(kept), draft.encoding, 0, np.flatnonzero(kept))
    records = records_of(batch.variants(None).assign(file=np.int32(0)))
    return BatchParts.plan(executor, draft, Layout(batch.options, [[member]]), records)


def _purge_genotypes(executor: Executor, kept: dict[GenotypeStore, np.ndarray], withdrawals: Withdrawals) -> _Purged:
    """Rewrite the batches that hold someone who has withdrawn, and no others."""
    ids = {batch: _ids_of(batch) for batch in kept}
    facts: _Purged = {
        "people_left_out": _together([ids[batch][~stay] for batch, stay in kept.items()]).nunique(),
        "people": _together([ids[batch][stay] for batch, stay in kept.items()]).nunique(),
    }
    staying = [batch for batch in kept if kept[batch].any()]
    if not staying:
        drop_group(executor.folder, GENOTYPES)
        return facts
    manifests = {batch: batch.manifest for batch in staying}
    for batch, old in manifests.items():
        if (sources := withdrawals.hidden(old.sources)) != old.sources:
            manifests[batch] = replace(old, sources=sources, knows_ref=batch.knows_ref)
    first = staying[0]
    manifests[first] = replace(manifests[first], folder="")
    plans = {b: _plan_batch(executor, b, manifests[b], kept[b]) for b in staying if not kept[b].all()}
    files.remove(executor.staging)
    if plans:
        write_segments(executor, "purging genotypes", list(plans.values()))
    for batch, plan in plans.items():
        manifests[batch], _ = plan.write_tables(executor, as_text(ids[batch][kept[batch]]), batch.variants(None))
    if first.manifest.folder and first not in plans:
        manifests[first] = writer.copy_tables(first, executor.staging, manifests[first])
    if list(manifests.values()) != [batch.manifest for batch in kept]:
        executor.stage("committing genotypes")
        written = [new for batch, new in manifests.items() if batch in plans or new.folder != batch.manifest.folder]
        writer.commit(executor.folder, executor.staging, list(manifests.values()), written)
    discard_unlisted(executor.folder)
    return facts


def _purge_group(executor: Executor, group: StoreGroup, withdrawals: Withdrawals) -> _Purged:
    executor.stage(f"purging {group.name}")
    kept = ~withdrawals.among(group.sample_ids(), group.donors())
    manifest = group.manifest | {"sources": withdrawals.hidden(group.manifest["sources"])}
    if not kept.any():
        drop_group(group.store, group.name)
    elif not kept.all():
        files.remove(executor.staging)
        commit_group(group.store, group.name, manifest | group.write_only(executor.staging, kept), executor.staging)
    elif manifest != group.manifest:
        commit_group(group.store, group.name, manifest)
    return {"people_left_out": int((~kept).sum()), "people": int(kept.sum())}


def _discard_leftovers(executor: Executor, spare: list[str]) -> None:
    """Delete all that is in no finished group and may hold someone's data or id. ``spare`` names our own batches."""
    store = executor.folder
    executor.discard_other_work(spare=spare)
    for name in set(GROUPS) - set(groups_in(store)):
        drop_group(store, name)
    executor.forget_store_run()
    files.remove_drafts(store, below=True)


def run(spec: Purge, executor: Executor) -> Record:
    store = executor.folder
    check_store(store)
    executor.take_store()
    names, earlier = groups_in(store), Withdrawals.of(store)
    batches = batches_in(store, ReadOptions()) if GENOTYPES in names else []
    groups = [open_group(store, name) for name in names if name != GENOTYPES]
    new, found = _read_list(spec, store, batches, groups, earlier)
    executor.begin()
    executor.finish_reading()

    withdrawals = earlier.adding(new)
    kept = {batch: ~withdrawals.among(_ids_of(batch)) for batch in batches}
    replace(withdrawals, unfinished=True).save(store)
    _discard_leftovers(executor, [_name_without(batch, stay) for batch, stay in kept.items() if not stay.all()])
    facts = {GENOTYPES: _purge_genotypes(executor, kept, withdrawals)} if batches else {}
    facts |= {group.name: _purge_group(executor, group, withdrawals) for group in groups}
    replace(withdrawals, unfinished=False).save(store)
    executor.discard_work()
    notes = []
    if len(new) and not found:
        notes.append("The store holds none of the list's new ids. Check their spelling; later imports leave them out.")
    return {"groups": facts, "notes": notes}


def summary(spec: Purge, record: Record) -> str:
    lines = [
        f"Deleted {facts['people_left_out']:,} from the {group} of {spec.out}, which now has {facts['people']:,}."
        for group, facts in record["groups"].items()
    ]
    return "\n".join(lines) or f"{spec.out} holds nobody."
