"""This module keeps the top of a cohort store, which marks a folder as a store and holds its format version."""

from pathlib import Path
from typing import Any

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.io.store.chunks import INCOMING, declare_group
from cohortrisk.io.store.variables import STORE_FORMAT_VERSION

OUR_ATTRIBUTE = "cohortrisk"
GENOTYPES = "genotypes"
SEGMENTS, BATCHES = "segments", "batches"


def our_attributes(group: Path) -> dict[str, Any] | None:
    """Read what we recorded on a Zarr group, or give None if there is no such group or it is not ours."""
    metadata = group / "zarr.json"
    return files.read_json(metadata).get("attributes", {}).get(OUR_ATTRIBUTE) if metadata.is_file() else None


def is_store(path: Path) -> bool:
    return path.is_dir() and "format_version" in (our_attributes(path) or {})


def check_store(path: Path) -> None:
    if not is_store(path):
        state = "is not a cohort store" if path.exists() else "does not exist"
        raise InputError(f"{path}: {state}. `cohortrisk import` makes one.")
    files.check_version(path, "store", (our_attributes(path) or {})["format_version"], STORE_FORMAT_VERSION)


def read_manifest(store: Path, group: str) -> dict[str, Any]:
    check_store(store)
    recorded = our_attributes(store / group)
    if recorded is None:
        raise InputError(f"{store}: holds no finished import of {group}. Run `cohortrisk import {group}`.")
    if recorded.pop("checksum", None) != files.fingerprint(recorded):
        raise InputError(f"{store / group / 'zarr.json'}: is damaged. Restore it from a copy, or import again.")
    return recorded


def write_manifest(group: Path, manifest: dict[str, Any]) -> None:
    """Write a manifest, whose keys must be text at every depth. Attributes that are not ours stay."""
    others = files.read_json(group / "zarr.json").get("attributes", {}) if (group / "zarr.json").is_file() else {}
    declare_group(group, others | {OUR_ATTRIBUTE: {**manifest, "checksum": files.fingerprint(manifest)}})


def incoming_folder(group: Path, manifest: dict[str, Any]) -> Path:
    """Name the folder in which the arrays of this manifest wait while it is committed."""
    return group / f"{INCOMING}{files.fingerprint(manifest)}"


def arrays_folder(group: Path, manifest: dict[str, Any]) -> Path:
    """Give the folder in which a reader first looks for the arrays of this manifest."""
    incoming = incoming_folder(group, manifest)
    return incoming if incoming.is_dir() else group


def check_destination(path: Path) -> None:
    """Refuse a place that holds something other than a store."""
    if is_store(path):
        check_store(path)
    elif path.is_file() or any(not name.startswith(".") for name in files.names_in(path)):
        raise InputError(f"{path}: exists and is not a cohort store. Choose another place for it.")


def create_store(path: Path) -> None:
    """Make a store, or mark an older one as of this version, which it needs no other change to be."""
    check_destination(path)
    if (our_attributes(path) or {}).get("format_version") != STORE_FORMAT_VERSION:
        update_root(path, {})


def update_root(store: Path, changes: dict[str, Any]) -> None:
    """Change some of what we record at a store's top, and mark it as of this version."""
    attributes = files.read_json(store / "zarr.json")["attributes"] if is_store(store) else {}
    ours = attributes.get(OUR_ATTRIBUTE, {}) | changes | {"format_version": STORE_FORMAT_VERSION}
    declare_group(store, attributes | {OUR_ATTRIBUTE: ours})
