"""This module names the types that the functions take, and tells them apart without importing their libraries."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

from cohortrisk.core import files
from cohortrisk.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from anndata import AnnData
    from distributed import Client


@runtime_checkable
class SavableModel(Protocol):
    """A ``SavableModel``, such as an ``Estimator``, can write itself as a model folder."""

    @property
    def id(self) -> str: ...

    def save(self, path: Any) -> object: ...


Where: TypeAlias = str | Path
Cohort: TypeAlias = "Where | xr.Dataset | AnnData"
Cohorts: TypeAlias = "Cohort | Sequence[Cohort]"
Table: TypeAlias = "Where | pd.DataFrame | pd.Series | xr.Dataset"
Ids: TypeAlias = "Where | Iterable[str | int] | pd.DataFrame | xr.Dataset"
OneModel: TypeAlias = "Where | pd.DataFrame | SavableModel"
Models: TypeAlias = "OneModel | Sequence[OneModel] | Mapping[str, pd.DataFrame | SavableModel]"
Cluster: TypeAlias = "Where | Client"


def is_instance(value: object, library: str, *classes: str) -> bool:
    """Say whether the value is of one of a library's classes. It cannot be if nobody has imported the library."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in classes))


def is_path(value: object) -> bool:
    """Say whether the value names a file. A path in an object store has the attribute ``fs``."""
    return isinstance(value, str | os.PathLike) or hasattr(type(value), "fs")


def wrong_type(name: str, value: object, wanted: str) -> InputError:
    """Make an error that names the value's type and not the value, which may hold participant data."""
    return InputError(f"{name}: takes {wanted}, and not an object of the type {type(value).__name__}.")


def located(name: str, value: Any) -> Path:
    """Give the absolute path that the argument ``name`` holds."""
    if not is_path(value):
        raise wrong_type(name, value, "a path")
    return files.locate(value)


def checked_cluster(cluster: Any) -> Any:
    """Give a ``Client`` as it is, and a cluster's folder, profile or address as text."""
    if cluster is None or is_instance(cluster, "distributed", "Client"):
        return cluster
    if not is_path(cluster):
        raise wrong_type("cluster", cluster, "a distributed.Client, or a cluster's folder, profile or address")
    return str(cluster)
