"""What every import but that of genotypes does around writing its group."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.jobs.context import Record, StepContext
from cohortrisk.schemas.steps import Import
from cohortrisk.store.groups import StoreGroup, commit_group, finish_commits, groups_in, open_group
from cohortrisk.store.root import check_destination, create_store


def _is_whole(group: StoreGroup) -> bool:
    try:
        group.verify()
    except InputError:
        return False
    return True


def import_group(spec: Import, context: StepContext, write: Callable[[Path], dict[str, Any]]) -> Record:
    """``write`` fills a folder with the group's arrays, and gives its manifest with any ``notes`` and ``left_out``."""
    store, fingerprint = context.folder, context.inputs.fingerprint()
    check_destination(store)
    finish_commits(store)
    # Importing afresh is how a damaged group is mended.
    if spec.kind in groups_in(store) and not context.afresh:
        existing = open_group(store, spec.kind)
        if existing.manifest["fingerprint"] == fingerprint and _is_whole(existing):
            context.reuse()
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
        context.discard_work()
        raise
    said = {"notes": manifest.pop("notes", []), "people_left_out": manifest.pop("left_out", 0)}
    context.stage("committing")
    context.finish_reading()
    create_store(store)
    sources = [str(files.locate(name)) for name in spec.sources]
    commit_group(store, spec.kind, context.work / "group", manifest | {"fingerprint": fingerprint, "sources": sources})
    context.discard_work()
    return open_group(store, spec.kind).describe() | said
