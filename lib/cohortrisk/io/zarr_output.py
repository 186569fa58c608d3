"""This module writes an ordinary Zarr dataset, which a step makes for other programs to read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from cohortrisk.core import files
from cohortrisk.core.executor import Executor
from cohortrisk.io.store.variables import Variable


@dataclass(frozen=True)
class ZarrOutput:
    """A ``ZarrOutput`` is a dataset that ``zarr_output`` has begun. Tasks write whole chunks of its arrays."""

    path: Path

    @property
    def parts(self) -> Path:
        """Name the folder for the parts that record which chunks are written."""
        return self.path.with_suffix(".parts")

    def array(self, name: str) -> zarr.Array:
        return zarr.open_array(str(self.path / name), mode="r+", config={"write_empty_chunks": True})

    def finish(self, executor: Executor, variables: Mapping[str, Any], attributes: Mapping[str, Any]) -> None:
        """Add small ``variables``, as xarray takes them, and stage the whole."""
        xr.Dataset(variables, attrs=attributes).to_zarr(str(self.path), mode="a", consolidated=False)
        files.make_folder(executor.staging)
        files.move(self.path, executor.staging / self.path.name)


def zarr_output(
    path: Path, variables: Sequence[Variable], shape: tuple[int, ...], chunks: tuple[int, ...]
) -> ZarrOutput:
    """Declare the arrays, unless an earlier attempt has. A lost chunk will read as NaN, or as true in a mask."""
    output = ZarrOutput(path)
    if (path / variables[-1].name / "zarr.json").is_file():
        return output
    files.remove(output.parts)
    for variable in variables:
        zarr.create_array(
            str(path / variable.name),
            shape=shape,
            chunks=tuple(map(min, chunks, shape)),
            dtype=variable.dtype,
            fill_value=True if variable.dtype == "bool" else np.nan,
            dimension_names=variable.dims,
            attributes={"comment": variable.meaning},
            overwrite=True,
        )
    return output
