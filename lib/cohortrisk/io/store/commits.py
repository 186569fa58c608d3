"""This module gives a group of a store a new state. Only the run that owns the store may call these functions.

1. The new arrays are flushed and put in the group's ``incoming`` folder, which is named after the new manifest.
2. The manifest is replaced. This one step is the commit, and readers now look in that folder first.
3. The old arrays are deleted and the new ones moved into their place. After a crash, the next owner does this.

The genotypes' segments and later batches have names of their own, so they are written in place and never move.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from cohortrisk.core import files
from cohortrisk.io.store.chunks import INCOMING
from cohortrisk.io.store.groups import GROUPS
from cohortrisk.io.store.root import (
    BATCHES,
    GENOTYPES,
    SEGMENTS,
    incoming_folder,
    our_attributes,
    read_manifest,
    write_manifest,
)

_MANIFEST = "zarr.json"
# This file lists the old arrays for as long as they have yet to be deleted.
_OUTGOING = ".outgoing.json"


def _arrays_in(folder: Path) -> list[str]:
    return sorted(name for name in files.names_in(folder) if not name.startswith(".") and name != _MANIFEST)


def commit_group(store: Path, name: str, manifest: dict[str, Any], staged: Path | None = None) -> None:
    """Give a group a new manifest and, if they change, the arrays that are whole at ``staged`` inside the store."""
    group = store / name
    if staged is not None:
        incoming = incoming_folder(group, manifest)
        files.remove_drafts(staged, below=True)
        outgoing = _arrays_in(staged if name == GENOTYPES else group)
        files.make_folder(group)
        files.move(staged, incoming)
        files.write_json(incoming / _OUTGOING, outgoing)
    write_manifest(group, manifest)
    _settle(group)


def _settle(group: Path) -> None:
    """Move committed arrays into place, and delete any that were never committed. Each step may be done twice."""
    for folder in [group / name for name in files.names_in(group) if name.startswith(INCOMING)]:
        if our_attributes(group) and folder == incoming_folder(group, read_manifest(group.parent, group.name)):
            _move_into_place(folder, group)
        files.remove(folder)


def _move_into_place(incoming: Path, group: Path) -> None:
    if (incoming / _OUTGOING).is_file():
        for name in files.read_json(incoming / _OUTGOING):
            files.remove(group / name)
        # A move is flushed, so the list cannot come back after a loss of power and delete the new arrays.
        files.move(incoming / _OUTGOING, incoming / ".gone.json")
    for name in _arrays_in(incoming):
        # In a bucket a move is not one step, and what is there already may be its first half.
        if files.is_local(group):
            files.remove(group / name)
        files.move(incoming / name, group / name)


def drop_group(store: Path, name: str) -> None:
    files.remove(store / name / _MANIFEST)
    files.remove(store / name)


def discard_unlisted(store: Path, *, spare: Collection[str] = ()) -> None:
    """Delete the batches that no manifest lists, but for those whose names start with one of ``spare``."""
    group = store / GENOTYPES
    manifest = read_manifest(store, GENOTYPES) if our_attributes(group) else {}
    later = {batch["fingerprint"] for batch in manifest.get("batches", [])}
    for folder, listed in ((SEGMENTS, {manifest.get("fingerprint"), *later}), (BATCHES, later)):
        for name in files.names_in(group / folder) - {*listed, _MANIFEST}:
            if not name.startswith(tuple(spare)):
                files.remove(group / folder / name)
    if not files.names_in(group / BATCHES) - {_MANIFEST}:
        files.remove(group / BATCHES)
    if not manifest and not spare:
        files.remove(group / SEGMENTS)


def finish_commits(store: Path) -> bool:
    """Finish or clear every commit that a crash cut short, and say whether that replaced a manifest."""
    replaced = [_finish_genotypes_of_version_1(store / GENOTYPES)]
    for name in GROUPS:
        replaced.append(_finish_group_of_version_1(store, name))
        _settle(store / name)
    return any(replaced)


def _finish_genotypes_of_version_1(group: Path) -> bool:
    """Finish a commit of version 1, whose tables in ``.pending`` were whole once that folder had a manifest."""
    pending = group / ".pending"
    if manifest := our_attributes(pending):
        files.remove(group / _MANIFEST)
        for name, entries in manifest["columns"].items():
            for staged in files.files_under(pending / name, depth=2):
                target = group / str(staged.relative_to(pending))
                files.make_folder(target.parent)
                files.move(staged, target)
            for stale in files.names_in(group / name / "c") - set(map(str, range(len(entries)))):
                files.remove(group / name / "c" / stale)
        files.move(pending / _MANIFEST, group / _MANIFEST)
    files.remove(pending)
    return bool(manifest)


def _finish_group_of_version_1(store: Path, name: str) -> bool:
    """Finish a commit of version 1, which noted its intent and renamed the note once the old group was gone."""
    replacing, moving = store / f".replacing-{name}.json", store / f".moving-{name}.json"
    if replacing.is_file():
        drop_group(store, name)
        files.move(replacing, moving)
    if not moving.is_file():
        return False
    intent = files.read_json(moving)
    if (store / intent["staged"]).exists():
        files.move(store / intent["staged"], store / name)
    write_manifest(store / name, intent["manifest"])
    files.remove(moving)
    return True
