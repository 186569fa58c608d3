"""This module shows a store's genotypes as a lazy xarray dataset, whatever the packing underneath."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from cohortrisk.core import files
from cohortrisk.genotypes.calls.answers import ASSUMED, NO_COPIES
from cohortrisk.genotypes.calls.blocks import DosageBlock, Encoding, to_copies
from cohortrisk.genotypes.options import ReadOptions
from cohortrisk.genotypes.sources.block_reader import BlockReader
from cohortrisk.genotypes.sources.cohort_variants import all_variants
from cohortrisk.genotypes.sources.joined import JoinedGenotypes
from cohortrisk.genotypes.sources.layout import Layout, members_of
from cohortrisk.genotypes.sources.stacks import leaders_of
from cohortrisk.genotypes.store.batch import GenotypeStore, batches_in
from cohortrisk.genotypes.store.variables import CALL_DOSAGE, CALL_HETEROZYGOUS, VARIANT_VARIABLES
from cohortrisk.genotypes.variants import POOLED, records_of
from cohortrisk.io.labels import rows_among
from cohortrisk.io.store.variables import SAMPLE_ID, Variable

# As float32, a chunk of the store would be sixteen times its packed size.
_GENOTYPES_PER_CHUNK = 1 << 24


def _column_chunk(store: GenotypeStore, variable: Variable, block_id: tuple[int]) -> np.ndarray:
    return np.asarray(store.column_chunk(variable, block_id[0]))


def _as_copies(dosages: DosageBlock, variable: Variable) -> np.ndarray:
    fixed = dosages.dosage if variable == CALL_DOSAGE else dosages.heterozygous_or_interpolated()
    return to_copies(fixed[:, : dosages.people], dosages.denominator).astype(np.float32)


def _call_chunk(store: GenotypeStore, variable: Variable, rows: np.ndarray, block: np.ndarray) -> np.ndarray:
    read = store.read_blocks(rows, range(block[0], block[0] + 1), variable == CALL_HETEROZYGOUS)
    return _as_copies(read.as_dosages(store.manifest.denominator), variable)


def _dataset(arrays: dict[Variable, Any], batches: list[GenotypeStore]) -> xr.Dataset:
    encoding = Encoding.covering(batch.manifest.encoding for batch in batches)
    builds = sorted({batch.manifest.build for batch in batches if batch.manifest.build})
    attributes = {"build": " and ".join(builds) or "unknown", "simulated": batches[0].manifest.simulated}
    if not encoding.hard_calls:
        attributes["dosage_denominator"] = encoding.denominator
    if batches[0].manifest.haploid_copies == 1:
        attributes["haploid_copies"] = 1
    variables = {v.name: (v.dims, values, {"comment": v.meaning}) for v, values in arrays.items()}
    return xr.Dataset(variables, attrs=attributes).set_coords(SAMPLE_ID.name).set_xindex(SAMPLE_ID.name)


def _lazy_calls(
    read: Callable[[Variable, np.ndarray, np.ndarray], np.ndarray],
    rows: np.ndarray,
    widths: tuple[int, ...],
    token: str,
    *,
    probabilities: bool,
) -> dict[Variable, Any]:
    chunked = da.from_array(rows, max(_GENOTYPES_PER_CHUNK // max(widths), 1))
    return {
        variable: da.blockwise(
            partial(read, variable),
            "vs",
            *(chunked, "v", da.arange(len(widths), chunks=1), "s"),
            adjust_chunks={"s": widths},
            # The two arrays share no axis, so Dask has no chunks to align.
            align_arrays=False,
            meta=np.empty((0, 0), np.float32),
            name=f"{variable.name}-{token}",
        )
        for variable in ((CALL_DOSAGE, CALL_HETEROZYGOUS) if probabilities else (CALL_DOSAGE,))
    }


def _joined_chunk(
    blocks: list[Layout], records: np.ndarray, variable: Variable, rows: np.ndarray, block: np.ndarray
) -> np.ndarray:
    reader, (start, stop) = BlockReader(blocks[block[0]]), np.searchsorted(records["row"], [rows[0], rows[-1] + 1])
    read = reader.block(records[start:stop], range(rows[0], rows[-1] + 1)).as_dosages(reader.encoding.denominator)
    return _as_copies(read, variable)[rows - rows[0]]


def _join(path: Path) -> tuple[JoinedGenotypes, dict[int, int], pd.DataFrame, np.ndarray]:
    """Give a store's batches as one cohort, the batch that each is read like, their variants, and the records."""
    cohort = JoinedGenotypes([str(path)], ReadOptions())
    leaders, leader_of = leaders_of(cohort, cohort.subcohorts)
    tables = {file: cohort.files[file].variants(None) for each in leaders for file in each.files}
    if len(tables) == 1:
        return cohort, leader_of, tables[0], records_of(tables[0])
    index, records = all_variants(cohort, leaders, tables)
    return cohort, leader_of, index.table, records


def _joined_dataset(path: Path) -> xr.Dataset:
    cohort, leader_of, table, records = _join(path)
    blocks = Layout(cohort.options, [members_of(cohort, each, leader_of) for each in cohort.subcohorts]).people_blocks()
    rows = np.flatnonzero(table["alt_index"] != POOLED)
    token = files.fingerprint([file.fingerprint() for file in cohort.files])
    read, widths = partial(_joined_chunk, blocks, records), tuple(block.people for block in blocks)
    calls = _lazy_calls(read, rows, widths, token, probabilities=cohort.encoding.probabilities)
    counted = {
        "copies": da.nansum(calls[CALL_DOSAGE], 1, np.float64),
        "called": da.isfinite(calls[CALL_DOSAGE]).sum(1, np.int32),
    }
    arrays = {SAMPLE_ID: np.asarray(cohort.samples)}
    for name, variable in VARIANT_VARIABLES.items():
        dtype = object if variable.dtype == "str" else variable.dtype
        arrays[variable] = counted[name] if name in counted else table[name].to_numpy(dtype)[rows]
    return _dataset(arrays | calls, batches_in(path, cohort.options))


def genotype_dataset(path: Path) -> xr.Dataset:
    """Give ``call_dosage`` as float32 of shape (ALT alleles, people), with NaN where the call is missing.

    The batches of a store that has several are joined, so their variants are read at once.
    """
    store, *later = batches_in(path, ReadOptions())
    if later:
        return _joined_dataset(path)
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
    read, widths = partial(_call_chunk, store), tuple(map(len, store.blocks))
    calls = _lazy_calls(read, np.flatnonzero(shown), widths, token, probabilities=manifest.probabilities)
    return _dataset(arrays | calls, [store])


class Place(NamedTuple):
    """A ``Place`` says where a subset lies in a batch: its ``records`` or all, and each person's column or -1."""

    batch: GenotypeStore
    records: np.ndarray | None
    columns: np.ndarray


def _records_in_batches(path: Path, batches: list[GenotypeStore], rows: np.ndarray) -> list[np.ndarray]:
    if len(batches) == 1:
        return [np.flatnonzero(batches[0].column(VARIANT_VARIABLES["alt_index"]) != POOLED)[rows]]
    _, leader_of, table, records = _join(path)
    records = records[np.isin(records["row"], np.flatnonzero(table["alt_index"] != POOLED)[rows])]
    # Such a record speaks for other variants too, so to select it would bring back some that were left out.
    if (records["how"] & (ASSUMED | NO_COPIES)).any():
        records = records[:0]
    return [records["record"][records["file"] == leader_of[number]] for number in range(len(batches))]


def places_in_batches(path: Path, rows: np.ndarray | None, ids: np.ndarray) -> list[Place]:
    """Find these people and ``rows`` of a store's dataset in its batches. The list is empty if that cannot be done."""
    batches = batches_in(path, ReadOptions())
    records = [None] * len(batches) if rows is None else _records_in_batches(path, batches, rows)
    wanted = pd.Series(ids, dtype="str")
    places = [
        Place(batch, own, rows_among(batch.header().samples, wanted))
        for batch, own in zip(batches, records, strict=True)
    ]
    places = [place for place in places if (place.columns >= 0).any()]
    return places if all(place.records is None or len(place.records) for place in places) else []
