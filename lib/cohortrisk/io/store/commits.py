"""This module gives a group of a store a new state. Only the run that owns the store may call these functions.

1. The new arrays are flushed and put in the group's ``incoming`` folder, which is named after the new manifest.
2. The manifest is replaced. This one step is the commit, and readers now look in that folder first.
3. The old arrays are deleted and the new ones moved into their place. After a crash, the next owner does this.

The genotypes' segments and later batches have names of their own, so they are written in place and never move.
"""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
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
# A manifest that lists columns stands for these too.
_BESIDE_COLUMNS = {GENOTYPES: (SEGMENTS, BATCHES), "cells": ("blocks", "gene_symbol", "gene_id")}
_BATCH_NAME = re.compile("[0-9a-f]{20}")


def _arrays_in(folder: Path) -> list[str]:
    return sorted(name for name in files.names_in(folder) if not name.startswith(".") and name != _MANIFEST)


def _our_arrays(group: Path) -> set[str]:
    """Name the arrays in a group that its manifest lists or, if that is gone, those that it has left behind."""
    there = set(_arrays_in(group))
    if not (group / _MANIFEST).is_file():
        return {name for name in there if (group / name / _MANIFEST).is_file()}
    if not (columns := (our_attributes(group) or {}).get("columns")):
        return set()
    return there & {*columns, *(f"{name}_categories" for name in columns), *_BESIDE_COLUMNS.get(group.name, ())}


def _holds_a_file(path: Path) -> bool:
    return path.is_file() or any(_holds_a_file(path / name) for name in files.names_in(path))


def users_files(group: Path) -> set[str]:
    """Name what is in a group and not ours. Empty folders do not count, since some buckets list emptied ones."""
    return {name for name in set(_arrays_in(group)) - _our_arrays(group) if _holds_a_file(group / name)}


def commit_group(store: Path, name: str, manifest: dict[str, Any], staged: Path | None = None) -> None:
    """Give a group a new manifest and, if they change, the arrays that are whole at ``staged`` inside the store."""
    group = store / name
    if staged is not None:
        incoming = incoming_folder(group, manifest)
        files.remove_drafts(staged, below=True)
        if in_the_way := set(_arrays_in(staged)) & users_files(group):
            raise InputError(
                f"{group}: holds {min(in_the_way)}, which cohortrisk has no record of writing. Move it away."
            )
        outgoing = sorted(_our_arrays(group) - {SEGMENTS, BATCHES})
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
    names = _arrays_in(incoming)
    for name in names:
        # In a bucket a move is not one step, and what is there already may be its first half.
        if files.is_local(group):
            files.remove(group / name)
        # The arrays were flushed on their way in, and the last move flushes all their new names.
        if files.is_local(group) and name != names[-1]:
            (incoming / name).replace(group / name)
        else:
            files.move(incoming / name, group / name)


def drop_group(store: Path, name: str) -> None:
    """Delete what is ours of a group, and its folder if that leaves it empty."""
    group = store / name
    arrays = _our_arrays(group) - {SEGMENTS, BATCHES}
    if our_attributes(group):
        files.remove(group / _MANIFEST)
    for array in arrays:
        # Its metadata goes last, since that is what marks it as ours after a crash.
        for inner in files.names_in(group / array) - {_MANIFEST}:
            files.remove(group / array / inner)
        files.remove(group / array)
    if name == GENOTYPES:
        discard_unlisted(store)
    if group.is_dir() and not _holds_a_file(group):
        files.remove(group)


def discard_unlisted(store: Path, *, spare: Collection[str] = ()) -> None:
    """Delete the batches that no manifest lists, but for those whose names start with one of ``spare``."""
    group = store / GENOTYPES
    manifest = read_manifest(store, GENOTYPES) if our_attributes(group) else {}
    later = {batch["fingerprint"] for batch in manifest.get("batches", [])}
    for folder, listed in ((SEGMENTS, {manifest.get("fingerprint"), *later}), (BATCHES, later)):
        for name in files.names_in(group / folder) - listed:
            if _BATCH_NAME.match(name) and not name.startswith(tuple(spare)):
                files.remove(group / folder / name)
    if not files.names_in(group / BATCHES) - {_MANIFEST}:
        files.remove(group / BATCHES)
    if not manifest and not files.names_in(group / SEGMENTS) - {_MANIFEST}:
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
    files.make_folder(store / name)
    _move_into_place(store / intent["staged"], store / name)
    files.remove(store / intent["staged"])
    write_manifest(store / name, intent["manifest"])
    files.remove(moving)
    return True
