"""The ``purge`` step.

It records the withdrawals first, and then deletes everyone on that record. So whichever purge runs next finishes one
that was cut short, and each group is readable throughout, in its old state or its new one.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cohortrisk import files
from cohortrisk.errors import InputError, listed
from cohortrisk.jobs.context import Record, StepContext
from cohortrisk.jobs.parts import load_table
from cohortrisk.jobs.planning import Upstream
from cohortrisk.jobs.segments import BatchParts, write_segments
from cohortrisk.jobs.shape import BASE_MEMORY, Estimate
from cohortrisk.jobs.work_folder import IMPORTED_PEOPLE, WORK_FOLDER, attempts_in
from cohortrisk.readers import delimited
from cohortrisk.readers.sample_list import read_sample_list
from cohortrisk.readers.table import is_text
from cohortrisk.readers.text_columns import is_among
from cohortrisk.readers.variants import as_text, records_of
from cohortrisk.schemas.genotypes import Purge
from cohortrisk.schemas.options import ReadOptions
from cohortrisk.schemas.variables import SAMPLE_ID
from cohortrisk.store import genotypes_writer as writer
from cohortrisk.store.commits import commit_group, discard_unlisted, drop_group
from cohortrisk.store.genotypes import BATCHES, GROUP, GenotypeStore, Manifest, batches_in
from cohortrisk.store.groups import GROUPS, StoreGroup, groups_in, open_group
from cohortrisk.store.layout import Layout, Member
from cohortrisk.store.people import listed_people
from cohortrisk.store.root import check_store
from cohortrisk.store.withdrawals import Withdrawals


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
    """The name starts as the old one does, so that the job that imported the batch still finds it done."""
    old = batch.manifest.fingerprint
    return f"{writer.import_of(old)}.{files.fingerprint(old, batch.fingerprint(), np.flatnonzero(~kept).tolist())}"


def _plan_batch(context: StepContext, batch: GenotypeStore, draft: Manifest, kept: np.ndarray) -> BatchParts:
    name, people = _name_without(batch, kept), int(kept.sum())
    _, width = writer.chunk_shape(people, draft.encoding, draft.people_per_chunk, None)
    folder = draft.folder and f"{BATCHES}/{name}"
    draft = replace(draft, fingerprint=name, people=people, people_per_chunk=width, folder=folder)
    member = Member(batch, len(kept), draft.encoding, 0, np.flatnonzero(kept))
    records = records_of(batch.variants(None).assign(file=np.int32(0)))
    return BatchParts.plan(context, draft, Layout(batch.options, [[member]]), records)


def _purge_genotypes(context: StepContext, kept: dict[GenotypeStore, np.ndarray], withdrawals: Withdrawals) -> Record:
    """Rewrite the batches that hold someone who has withdrawn, and no others."""
    ids = {batch: _ids_of(batch) for batch in kept}
    facts = {
        "people_left_out": _together([ids[batch][~stay] for batch, stay in kept.items()]).nunique(),
        "people": _together([ids[batch][stay] for batch, stay in kept.items()]).nunique(),
    }
    staying = [batch for batch in kept if kept[batch].any()]
    if not staying:
        drop_group(context.folder, GROUP)
        return facts
    manifests = {batch: batch.manifest for batch in staying}
    for batch, old in manifests.items():
        if (sources := withdrawals.hidden(old.sources)) != old.sources:
            manifests[batch] = replace(old, sources=sources, knows_ref=batch.knows_ref)
    first = staying[0]
    manifests[first] = replace(manifests[first], folder="")
    plans = {b: _plan_batch(context, b, manifests[b], kept[b]) for b in staying if not kept[b].all()}
    files.remove(context.staging)
    if plans:
        write_segments(context, "purging genotypes", list(plans.values()))
    for batch, plan in plans.items():
        manifests[batch], _ = plan.write_tables(context, as_text(ids[batch][kept[batch]]), batch.variants(None))
    if first.manifest.folder and first not in plans:
        manifests[first] = writer.copy_tables(first, context.staging, manifests[first])
    if list(manifests.values()) != [batch.manifest for batch in kept]:
        context.stage("committing genotypes")
        written = [new for batch, new in manifests.items() if batch in plans or new.folder != batch.manifest.folder]
        writer.commit(context.folder, context.staging, list(manifests.values()), written)
    discard_unlisted(context.folder)
    return facts


def _purge_group(context: StepContext, group: StoreGroup, withdrawals: Withdrawals) -> Record:
    context.stage(f"purging {group.name}")
    kept = ~withdrawals.among(group.sample_ids(), group.donors())
    manifest = group.manifest | {"sources": withdrawals.hidden(group.manifest["sources"])}
    if not kept.any():
        drop_group(group.store, group.name)
    elif not kept.all():
        files.remove(context.staging)
        commit_group(group.store, group.name, manifest | group.write_only(context.staging, kept), context.staging)
    elif manifest != group.manifest:
        commit_group(group.store, group.name, manifest)
    return {"people_left_out": int((~kept).sum()), "people": int(kept.sum())}


def _discard_leftovers(context: StepContext, spare: list[str]) -> None:
    """Delete all that is in no finished group and may hold someone's data or id. ``spare`` names our own batches."""
    store = context.folder
    context.discard_other_work(spare=spare)
    for name in set(GROUPS) - set(groups_in(store)):
        drop_group(store, name)
    if context.progress.run.path == store:
        files.remove(context.progress.run.log)
    else:
        context.forget_store_run()
    files.remove_drafts(store, below=True)


def run(spec: Purge, context: StepContext) -> Record:
    store = context.folder
    check_store(store)
    context.take_store()
    names, earlier = groups_in(store), Withdrawals.of(store)
    batches = batches_in(store, ReadOptions()) if GROUP in names else []
    groups = [open_group(store, name) for name in names if name != GROUP]
    new, found = _read_list(spec, store, batches, groups, earlier)
    context.begin()
    context.finish_reading()

    withdrawals = earlier.adding(new)
    kept = {batch: ~withdrawals.among(_ids_of(batch)) for batch in batches}
    replace(withdrawals, unfinished=True).save(store)
    _discard_leftovers(context, [_name_without(batch, stay) for batch, stay in kept.items() if not stay.all()])
    facts = {GROUP: _purge_genotypes(context, kept, withdrawals)} if batches else {}
    facts |= {group.name: _purge_group(context, group, withdrawals) for group in groups}
    replace(withdrawals, unfinished=False).save(store)
    context.discard_work()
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
