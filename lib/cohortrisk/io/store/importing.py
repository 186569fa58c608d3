"""This module does what every import must do before and after it writes its group."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.executor import Executor
from cohortrisk.core.run_files import Record
from cohortrisk.core.step_spec import Import
from cohortrisk.io.store.commits import commit_group
from cohortrisk.io.store.finding import refuse_unpurged
from cohortrisk.io.store.groups import StoreGroup, groups_in, open_group
from cohortrisk.io.store.root import create_store, is_store
from cohortrisk.io.store.withdrawals import Withdrawals, is_rewritten


def _is_whole(group: StoreGroup) -> bool:
    try:
        group.verify()
    except InputError:
        return False
    return True


def take_for_import(spec: Import, executor: Executor) -> Withdrawals:
    """Own the store, and give its withdrawals, which cannot change while the step has it."""
    executor.take_store()
    withdrawals = Withdrawals.of(executor.folder)
    if withdrawals.unfinished:
        # A purge stops at a damaged group, which only --overwrite can mend.
        if not spec.overwrite:
            raise InputError(
                f"{executor.folder}: a purge was cut short, so the store may still hold people who have withdrawn. "
                "Give the purge again first."
            )
        # Parts from before the purge have other people in their columns.
        executor.discard_other_work()
    return withdrawals


def refuse_to_undo_old_purge(spec: Import, store: Path, sources: list[str]) -> None:
    """Refuse to replace a group with these sources unasked, if people may have been purged from it with no record."""
    if not spec.overwrite and is_rewritten(store, sources):
        raise InputError(
            f"{store}: its {spec.kind} data were rewritten in place, as by a purge of version 0.1.0, so this import "
            "may bring back people who have withdrawn. Purge the store with the whole list of withdrawals, and then "
            "pass --overwrite, or in a job `overwrite: true`."
        )


def import_group(spec: Import, executor: Executor, write: Callable[[Path], dict[str, Any]]) -> Record:
    """Import a group, unless the store holds the same import already.

    ``write`` fills a folder with the group's arrays, and gives its manifest with any ``notes`` and ``left_out``.
    """
    withdrawals = take_for_import(spec, executor)
    store, fingerprint = executor.folder, executor.inputs.fingerprint()
    for source in filter(is_store, map(files.locate, spec.sources)):
        refuse_unpurged(source, spec.kind, store)
    # Importing afresh is how a damaged group is mended.
    if spec.kind in groups_in(store) and not executor.afresh:
        existing = open_group(store, spec.kind)
        if existing.manifest["fingerprint"] == fingerprint and _is_whole(existing):
            executor.mark_reused()
            executor.discard_own_work()
            return existing.describe()
        if existing.manifest["fingerprint"] != fingerprint and not executor.may_replace:
            raise InputError(
                f"{store}: already holds {spec.kind} data from other files or options. Pass --overwrite to replace it."
            )
        refuse_to_undo_old_purge(spec, store, existing.manifest["sources"])
    executor.begin(fingerprint)
    executor.stage("reading")
    # A purge must find a store here from the moment that anyone's data are written.
    if is_new := not is_store(store):
        create_store(store)
    try:
        manifest = write(executor.work / "group")
    except InputError:
        if is_new:
            files.remove(store / "zarr.json")
        executor.discard_own_work()
        raise
    said = {"notes": manifest.pop("notes", []), "people_left_out": manifest.pop("left_out", 0)}
    executor.stage("committing")
    executor.finish_reading()
    create_store(store)
    sources = withdrawals.hidden([str(files.locate(name)) for name in spec.sources])
    commit_group(store, spec.kind, manifest | {"fingerprint": fingerprint, "sources": sources}, executor.work / "group")
    record = open_group(store, spec.kind).describe() | said
    executor.discard_work()
    return record
