"""A store as a lazy xarray dataset, whatever the packing underneath."""

from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr

from cohortrisk.readers.blocks import to_copies
from cohortrisk.readers.variants import POOLED
from cohortrisk.schemas.options import ReadOptions
from cohortrisk.schemas.variables import CALL_DOSAGE, CALL_HETEROZYGOUS, SAMPLE_ID, VARIANT_VARIABLES, Variable
from cohortrisk.store.genotypes import GenotypeStore

# As float32, a chunk of the store would be sixteen times its packed size.
_GENOTYPES_PER_CHUNK = 1 << 24


def _column_chunk(store: GenotypeStore, variable: Variable, block_id: tuple[int]) -> np.ndarray:
    return np.asarray(store.column_chunk(variable, block_id[0]))


def _call_chunk(store: GenotypeStore, variable: Variable, rows: np.ndarray, block: np.ndarray) -> np.ndarray:
    read = store.read_blocks(rows, range(block[0], block[0] + 1), variable == CALL_HETEROZYGOUS)
    dosages = read.as_dosages(store.manifest.denominator)
    fixed = dosages.dosage if variable == CALL_DOSAGE else dosages.heterozygous_or_interpolated()
    return to_copies(fixed[:, : dosages.people], dosages.denominator).astype(np.float32)


def genotype_dataset(path: Path) -> xr.Dataset:
    """One row for each ALT allele. ``call_dosage`` is float32, and NaN where the call is missing."""
    store = GenotypeStore(path, ReadOptions())
    manifest, token = store.manifest, store.fingerprint()
    shown = store.column(VARIANT_VARIABLES["alt_index"]) != POOLED
    arrays = {SAMPLE_ID: np.asarray(store.column(SAMPLE_ID))}
    for variable in VARIANT_VARIABLES.values():
        dtype = object if variable.dtype == "str" else variable.dtype
        column = da.map_blocks(
            partial(_column_chunk, store, variable),
            chunks=da.core.normalize_chunks(manifest.variants_per_column_chunk, (manifest.rows,)),
            meta=np.empty(0, dtype),
            name=f"{variable.name}-{token}",
        )
        arrays[variable] = column if shown.all() else column[shown]
    rows = da.from_array(np.flatnonzero(shown), max(_GENOTYPES_PER_CHUNK // manifest.people_per_chunk, 1))
    widths = tuple(map(len, store.blocks))
    for variable in (CALL_DOSAGE, CALL_HETEROZYGOUS) if manifest.probabilities else (CALL_DOSAGE,):
        arrays[variable] = da.blockwise(
            partial(_call_chunk, store, variable),
            "vs",
            *(rows, "v", da.arange(len(widths), chunks=1), "s"),
            adjust_chunks={"s": widths},
            meta=np.empty((0, 0), np.float32),
            name=f"{variable.name}-{token}",
        )
    attributes = {"build": manifest.build or "unknown", "simulated": manifest.simulated}
    variables = {v.name: (v.dims, values, {"comment": v.meaning}) for v, values in arrays.items()}
    return xr.Dataset(variables, attrs=attributes).set_coords(SAMPLE_ID.name).set_xindex(SAMPLE_ID.name)
