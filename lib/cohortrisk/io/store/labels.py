"""This module opens what ``--labels`` names: a table, or the columns that a store holds."""

from collections.abc import Collection
from pathlib import Path

from cohortrisk.core.errors import InputError
from cohortrisk.io.labels import PeopleTable
from cohortrisk.io.store.groups import StoreGroup, groups_in, open_group
from cohortrisk.io.store.root import is_store


def _labelled_group(store: Path) -> StoreGroup:
    name = next((name for name in ("clinical", "cells") if name in groups_in(store)), None)
    if name is None:
        raise InputError(f"{store}: holds no clinical columns or cell annotations. Give a table of labels.")
    return open_group(store, name)


def open_labels(path: Path, *, id_column: str | None, columns: Collection[str]) -> PeopleTable:
    if not is_store(path):
        return PeopleTable(path, id_column=id_column, columns=columns)
    group = _labelled_group(path)
    return PeopleTable(path, frame=group.annotations(columns).assign(simulated=group.simulated))
