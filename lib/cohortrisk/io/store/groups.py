"""This module defines what each group of a store offers, other than ``genotypes``."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar, TypedDict

import numpy as np
import pandas as pd

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.options import SampleOptions
from cohortrisk.core.registry import registered
from cohortrisk.io.store import chunks
from cohortrisk.io.store.chunks import people_blocks
from cohortrisk.io.store.people import chosen_people, listed_people
from cohortrisk.io.store.root import GENOTYPES, arrays_folder, is_store, our_attributes, read_manifest
from cohortrisk.io.store.variables import SAMPLE_ID, Variable
from cohortrisk.io.text_columns import as_text

GROUPS = (GENOTYPES, "hla", "clinical", "cells")
PEOPLE_PER_CHUNK = 1 << 16


class StoreGroup(ABC):
    """A ``StoreGroup`` reads one kind of data in a store. For cells, each cell counts as a person.

    Its manifest has at least ``fingerprint`` (of the import), ``sources``, ``simulated`` and the ``WrittenColumns``.
    """

    name: ClassVar[str]

    def __init__(self, store: Path) -> None:
        self.store, self.manifest = store, read_manifest(store, self.name)
        self.path = arrays_folder(store / self.name, self.manifest)
        self.people: int = self.manifest["people"]
        self.simulated: bool = self.manifest["simulated"]

    def fingerprint(self) -> str:
        """Fingerprint the content, wherever it was imported from."""
        return files.fingerprint({k: v for k, v in self.manifest.items() if k not in ("fingerprint", "sources")})

    @property
    def blocks(self) -> list[range]:
        """List the ranges of people that are read and scored together."""
        return people_blocks(self.people, self.manifest["people_per_chunk"])

    def column(self, name: str, rows: range | None = None) -> chunks.Values:
        """Read and verify a column, of shape (rows,), for consecutive people or by default for everyone."""
        rows, size = range(self.people) if rows is None else rows, self.manifest["people_per_chunk"]
        recorded = self.manifest["columns"][name]
        variable, first = Variable(name, SAMPLE_ID.dims, recorded["dtype"], ""), rows.start // size
        read = [
            chunks.read_column_chunk(self.path, variable, index, recorded["chunks"][index])
            for index in range(first, -(-rows.stop // size))
        ]
        return chunks.joined(read)[rows.start - first * size : rows.stop - first * size]

    def sample_ids(self, rows: range | None = None) -> pd.Series:
        return as_text(self.column(SAMPLE_ID.name, rows))

    def annotations(self, columns: Collection[str]) -> pd.DataFrame:
        """Give a table of labels, with ``sample_id`` and at least those of these columns that the group has."""
        return pd.DataFrame({SAMPLE_ID.name: self.sample_ids()})

    def chosen(self, options: SampleOptions) -> np.ndarray:
        """Mark the people whom ``keep`` and ``remove`` leave in, in an array of shape (people,)."""
        return chosen_people(self.sample_ids(), options)

    def donors(self) -> pd.Series | None:
        """Give the person behind each row, where the rows are not people themselves."""
        return None

    def known_ids(self) -> pd.Series:
        """Give every id by which a list may name some of the rows."""
        return self.sample_ids()

    def listed(self, named: pd.Series, name: str) -> np.ndarray:
        """Mark the rows that the list ``name`` would remove, and refuse one that seems to spell them otherwise."""
        return listed_people(self.sample_ids(), named, name, keeps=False)

    @abstractmethod
    def write_only(self, staged: Path, kept: np.ndarray) -> dict[str, Any]:
        """Write the group with only the ``kept`` rows, and give what changes in its manifest."""

    def verify(self) -> None:
        """Read every chunk, and raise for the first that is missing or damaged."""
        for name in self.manifest["columns"]:
            for rows in people_blocks(self.people, self.manifest["people_per_chunk"]):
                self.column(name, rows)

    def describe(self) -> dict[str, Any]:
        """Give the facts that ``inspect`` shows."""
        return {key: self.manifest[key] for key in ("people", "sources", "simulated")}

    @abstractmethod
    def dataset(self) -> Any:
        """Make the lazy dataset that ``open_cohort`` gives, which is read through the checksums."""


class WrittenColumns(TypedDict):
    people: int
    people_per_chunk: int
    columns: dict[str, Any]


def write_columns(staged: Path, columns: dict[Variable, pd.Series]) -> WrittenColumns:
    """Write arrays with one value for each person, and give their entries in the manifest."""
    people = len(next(iter(columns.values())))
    size = chunks.even_chunk(people, PEOPLE_PER_CHUNK)
    recorded = {
        variable.name: {"dtype": variable.dtype, "chunks": chunks.write_column(staged, variable, values, size)}
        for variable, values in columns.items()
    }
    return {"people": people, "people_per_chunk": size, "columns": recorded}


def groups_in(store: Path) -> list[str]:
    """List the finished groups. There are none if the path is not a store."""
    return [name for name in GROUPS if our_attributes(store / name)] if is_store(store) else []


def open_group(store: Path, name: str) -> StoreGroup:
    if name not in GROUPS:
        raise InputError(f"{name!r} is not a group of a store. Name one of {', '.join(GROUPS)}.")
    return registered("groups", name)(store)
