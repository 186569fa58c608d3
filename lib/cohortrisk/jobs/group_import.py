"""What imports do around writing their group."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.jobs.context import Record, StepContext
from cohortrisk.schemas.steps import Import
from cohortrisk.store.commits import commit_group
from cohortrisk.store.groups import StoreGroup, groups_in, open_group
from cohortrisk.store.root import create_store
from cohortrisk.store.withdrawals import Withdrawals


def _is_whole(group: StoreGroup) -> bool:
    try:
        group.verify()
    except InputError:
        return False
    return True


def take_for_import(spec: Import, context: StepContext) -> Withdrawals:
    """Own the store, and give its withdrawals, which cannot change while the step has it."""
    context.take_store()
    withdrawals = Withdrawals.of(context.folder)
    if withdrawals.unfinished:
        # A purge stops at a damaged group, which only --overwrite can mend.
        if not spec.overwrite:
            raise InputError(
                f"{context.folder}: a purge was cut short, so the store may still hold people who have withdrawn. "
                "Give the purge again first."
            )
        # Parts from before the purge have other people in their columns.
        context.discard_other_work()
    return withdrawals


def import_group(spec: Import, context: StepContext, write: Callable[[Path], dict[str, Any]]) -> Record:
    """``write`` fills a folder with the group's arrays, and gives its manifest with any ``notes`` and ``left_out``."""
    withdrawals = take_for_import(spec, context)
    store, fingerprint = context.folder, context.inputs.fingerprint()
    # Importing afresh is how a damaged group is mended.
    if spec.kind in groups_in(store) and not context.afresh:
        existing = open_group(store, spec.kind)
        if existing.manifest["fingerprint"] == fingerprint and _is_whole(existing):
            context.status.state = "reused"
            context.discard_own_work()
            return existing.describe()
        if existing.manifest["fingerprint"] != fingerprint and not context.may_replace:
            raise InputError(
                f"{store}: already holds {spec.kind} data from other files or options. Pass --overwrite to replace it."
            )
    context.begin(fingerprint)
    context.stage("reading")
    try:
        manifest = write(context.work / "group")
    except InputError:
        context.discard_own_work()
        raise
    said = {"notes": manifest.pop("notes", []), "people_left_out": manifest.pop("left_out", 0)}
    context.stage("committing")
    context.finish_reading()
    create_store(store)
    sources = withdrawals.hidden([str(files.locate(name)) for name in spec.sources])
    commit_group(store, spec.kind, manifest | {"fingerprint": fingerprint, "sources": sources}, context.work / "group")
    record = open_group(store, spec.kind).describe() | said
    context.discard_work()
    return record
