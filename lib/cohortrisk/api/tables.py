"""This module writes data frames and lists of ids as the tables that steps read."""

from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk.api.arguments import is_instance, wrong_type
from cohortrisk.api.scratch import Scratch
from cohortrisk.core.errors import InputError, listed
from cohortrisk.io.export import write_tables
from cohortrisk.io.sample_list import SAMPLE_ID_COLUMNS
from cohortrisk.io.table import column_key


def _spelled(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    return str(int(value) if isinstance(value, float | np.floating) and float(value).is_integer() else value)


def text_of(values: Any) -> pd.Series:
    """Give values of any type as text, NaN where missing. The number 7.0 is spelled 7."""
    values = pd.Series(values).reset_index(drop=True)
    if pd.api.types.infer_dtype(values) not in ("string", "integer"):
        values = values.astype(object).map(_spelled, na_action="ignore")
    return values.astype("str")


def checked_ids(values: Any, label: str) -> pd.Series:
    """Give sample ids as text, and refuse values that cannot be ids."""
    if pd.api.types.infer_dtype(values) == "boolean":
        raise InputError(f"{label}: holds True and False where sample ids are needed. Give the ids that those choose.")
    ids = text_of(values)
    if len(empty := np.flatnonzero(ids.fillna("") == "")):
        raise InputError(f"{label}: has no sample id at position {empty[0]:,}. Fill it in, or leave that person out.")
    return ids


def sample_ids(dataset: Any, label: str) -> pd.Series:
    """Give the ids of a dataset's people, or the names of the cells of an AnnData."""
    if is_instance(dataset, "anndata", "AnnData"):
        return checked_ids(dataset.obs_names, label)
    if "sample_id" not in dataset.variables or dataset["sample_id"].dims != ("samples",):
        raise InputError(
            f"{label}: needs the variable sample_id, along the dimension samples. "
            "To choose one person, select with a list of one."
        )
    return checked_ids(dataset["sample_id"].to_numpy(), label)


def sample_variables(dataset: Any) -> list[str]:
    """Name a dataset's variables that have one value for each person, apart from the ids."""
    return [name for name, each in dataset.variables.items() if each.dims == ("samples",) and name != "sample_id"]


def people_table(dataset: Any, label: str) -> pd.DataFrame:
    """Give a dataset's ids and ``sample_variables`` as a table, which says so if the people are simulated."""
    columns = {name: dataset[name].to_numpy() for name in sample_variables(dataset)}
    table = pd.DataFrame({"sample_id": sample_ids(dataset, label), **columns})
    return table.assign(simulated=True) if dataset.attrs.get("simulated") else table


def _with_index_as_column(frame: pd.DataFrame) -> pd.DataFrame:
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    return frame.reset_index(drop=True)


def write_frames(path: Path, frames: Iterable[pd.DataFrame], label: str, facts: dict[str, Any] | None = None) -> str:
    """Write frames one after another as a Parquet file. A named index becomes a column."""

    def plain(frame: pd.DataFrame) -> pd.DataFrame:
        frame = _with_index_as_column(frame).rename(columns=str)
        if frame.columns.has_duplicates:
            repeated = frame.columns[frame.columns.duplicated()]
            raise InputError(f"{label}: has several columns named {listed(repeated)}. Rename all but one.")
        # Parquet holds one type in a column, while a frame may have the chromosomes 1 and "X" side by side.
        mixed = [
            name
            for name, values in frame.items()
            if values.dtype.kind in "OS" and pd.api.types.infer_dtype(np.asarray(values)) != "boolean"
        ]
        return frame.assign(**{name: text_of(frame[name]) for name in mixed})

    write_tables(path.with_suffix(""), map(plain, frames), ["parquet"], facts)
    return str(path)


def table_file(table: Any, name: str, scratch: Scratch) -> str:
    """Write the table of the argument ``name``. A frame of scores keeps what its run recorded about the models."""
    label = f"<{name}>"
    if is_instance(table, "xarray", "Dataset"):
        table = people_table(table, label)
    elif isinstance(table, pd.Series):
        table = table.to_frame()
    elif not isinstance(table, pd.DataFrame):
        raise wrong_type(name, table, "a path or a data frame")
    has_ids = any(column_key(str(column)) in SAMPLE_ID_COLUMNS for column in table.columns)
    if not has_ids and table.index.names == [None] and pd.api.types.is_string_dtype(table.index):
        table = table.rename_axis("sample_id")
    described = table.attrs.get("run", {}).get("models", {})
    models = {model: facts for model, facts in described.items() if model in table}
    return write_frames(scratch.path(f"given_{name}.parquet", label), [table], label, {"models": models})


def ids_file(ids: Any, name: str, scratch: Scratch) -> str:
    """Write the sample ids of the argument ``name``, which may also be a table or a dataset."""
    label = f"<{name}>"
    if isinstance(ids, pd.DataFrame):
        return table_file(ids, name, scratch)
    if is_instance(ids, "xarray", "Dataset") or is_instance(ids, "anndata", "AnnData"):
        ids = sample_ids(ids, label)
    elif isinstance(ids, Mapping | bytes) or not isinstance(ids, Iterable) or getattr(ids, "ndim", 1) != 1:
        raise wrong_type(name, ids, "a path, or a list or one-dimensional array of sample ids")
    text = checked_ids(np.asarray(ids) if hasattr(ids, "__array__") else list(ids), label)
    # A set has another order in each process, and an equal one must give the same file.
    text = text.sort_values() if isinstance(ids, Set) else text
    return write_frames(scratch.path(f"given_{name}.parquet", label), [text.to_frame("sample_id")], label)
