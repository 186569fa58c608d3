"""This module finds which of a step's inputs hold which kind of data."""

from collections.abc import Sequence
from typing import Any

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.step import Upstream
from cohortrisk.io.store.groups import groups_in, open_group


def find_group(inputs: Sequence[str], name: str) -> Any:
    """Open the group of this name, which exactly one of the inputs must hold."""
    stores = [path for path in dict.fromkeys(map(files.locate, inputs)) if name in groups_in(path)]
    if not stores:
        state = "does not exist" if not files.locate(inputs[0]).exists() else f"is not a store with {name} data"
        raise InputError(f"{inputs[0]}: {state}. `cohortrisk import {name} FILE --to STORE` makes one.")
    if len(stores) > 1:
        raise InputError(f"{stores[0]} and {stores[1]}: both hold {name} data. Name one, or import both into a store.")
    return open_group(stores[0], name)


def planned_people(upstream: Upstream, names: Sequence[str], group: str) -> int:
    """Count the people who are in this group of the inputs, or at most will be."""
    if coming := upstream.coming(names, group):
        return coming.people
    if not upstream.existing(names) and not any(files.locate(name).exists() for name in names):
        raise InputError(f"{names[0]}: no earlier step imports {group} data there. Add one.")
    return find_group(upstream.existing(names) or names, group).people
