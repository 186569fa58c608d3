"""This module copies the genotypes of any xarray dataset to Zarr, a block at a time."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, get_args

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from dask.array.core import slices_from_chunks

from cohortrisk.api import heterozygous
from cohortrisk.api.alt_rows import DROPPED, in_whole_records, stored_alts
from cohortrisk.api.origins import store_of
from cohortrisk.api.scratch import Scratch
from cohortrisk.api.tables import text_of
from cohortrisk.core.errors import InputError
from cohortrisk.genotypes.calls.blocks import LARGEST_DENOMINATOR, to_fixed_point
from cohortrisk.genotypes.calls.packing import MISSING_DOSAGE
from cohortrisk.genotypes.formats import dosage_zarr
from cohortrisk.genotypes.formats.call_fields import DENOMINATOR, USED_FIELDS
from cohortrisk.genotypes.formats.genotype_file import SIMULATED_MARK
from cohortrisk.genotypes.options import Build, ReadOptions
from cohortrisk.genotypes.variants import (
    LARGEST_POSITION,
    QUALITY_FIELDS,
    Sites,
    haploid_chromosome,
    keep_wanted,
    variant_table,
)
from cohortrisk.io.store.root import GENOTYPES

_CALLS = ("variants", "samples")
# Chunks depend on the shape alone, so that equal datasets give equal files however they are chunked.
_CHUNK_CALLS, _CHUNK_PEOPLE = 1 << 21, 1 << 13
# Dosages that were computed from rounded probabilities may lie this far outside their range.
_ROUNDING = 0.01


def _variable(dataset: xr.Dataset, name: str, dims: tuple[str, ...], label: str) -> xr.Variable:
    """Give a variable with these dimensions first. A last dimension of ``...`` may have any name."""
    named = [dim for dim in dims if dim != "..."]
    if name in dataset.variables and "samples" in dataset[name].dims and "samples" not in dims:
        raise InputError(
            f"{label}: {name} is repeated for each person, as xarray's where and concat leave it. Choose people with "
            'sel or isel, use where on the calls alone, and give concat data_vars="minimal".'
        )
    if name not in dataset.variables or dataset[name].ndim != len(dims) or not set(named) <= set(dataset[name].dims):
        raise InputError(f"{label}: needs the variable {name}, with the dimensions ({', '.join(dims)}).")
    return dataset[name].variable.transpose(*named, ...)


def _is_simulated(dataset: xr.Dataset) -> bool:
    return bool(dataset.attrs.get("simulated")) or SIMULATED_MARK in str(dataset.attrs)


def _text(values: Any) -> pd.Series:
    return text_of(np.asarray(values)).fillna("")


def _chromosomes(dataset: xr.Dataset, label: str) -> pd.Series:
    """Give each variant's chromosome. sgkit numbers them, and names them in ``contig_id`` or, earlier, in ``attrs``."""
    contigs = _variable(dataset, "variant_contig", ("variants",), label).to_numpy()
    if contigs.dtype.kind not in "iuf":
        return _text(contigs)
    names = _text(dataset["contig_id"] if "contig_id" in dataset.variables else dataset.attrs.get("contigs", []))
    if not np.isin(contigs, np.arange(len(names))).all():
        raise InputError(
            f"{label}: variant_contig holds numbers that contig_id does not name. Add contig_id, in which they count "
            "from 0, or give variant_contig as text."
        )
    return names.iloc[contigs.astype(np.int64)].reset_index(drop=True)


def _alleles(dataset: xr.Dataset, label: str) -> np.ndarray:
    """Give text of shape (variants, alleles), with REF first and empty text after a variant's last allele."""
    if "variant_ref" in dataset.variables and "variant_allele" not in dataset.variables:
        columns = [_variable(dataset, name, ("variants",), label).to_numpy() for name in ("variant_ref", "variant_alt")]
    else:
        columns = list(_variable(dataset, "variant_allele", ("variants", "..."), label).to_numpy().T)
    return np.column_stack([_text(column).to_numpy(object) for column in columns])


def _sites(dataset: xr.Dataset, label: str) -> pd.DataFrame:
    position = _variable(dataset, "variant_position", ("variants",), label).to_numpy()
    if position.dtype.kind not in "iuf" or not ((position % 1 == 0) & (abs(position) <= LARGEST_POSITION)).all():
        raise InputError(f"{label}: variant_position must hold whole numbers that lie on a chromosome.")
    ids = _text(_variable(dataset, "variant_id", ("variants",), label)) if "variant_id" in dataset.variables else ""
    return pd.DataFrame({"chrom": _chromosomes(dataset, label), "position": position.astype(np.int64), "id": ids})


def _site_table(sites: pd.DataFrame, alleles: np.ndarray, span: Any = 0) -> pd.DataFrame:
    """Give a reader's table of variants without their ALT alleles, so that it has one row for each of the dataset's."""
    return variant_table(
        chrom=sites["chrom"],
        position=sites["position"],
        ids=sites["id"],
        ref=alleles[:, 0].tolist(),
        alt=[""] * len(sites),
        record=np.arange(len(sites)),
        span=span,
    )


def _in_blocks(variable: xr.Variable) -> xr.Variable:
    width = min(variable.sizes["samples"], _CHUNK_PEOPLE)
    height = min(variable.sizes["variants"], _CHUNK_CALLS // width)
    return variable.chunk(dict.fromkeys(variable.dims, -1) | {"variants": height, "samples": width})


def _store(group: zarr.Group, name: str, array: da.Array) -> None:
    """Write a lazy array. One that was persisted on a cluster is fetched from there, a block at a time."""
    target = group.create_array(name, shape=array.shape, chunks=tuple(map(int, array.chunksize)), dtype=array.dtype)
    # A client's workers might not see this folder, so this process writes every block.
    if "distributed" in sys.modules and sys.modules["distributed"].futures_of(array):
        for index, place in zip(np.ndindex(array.numblocks), slices_from_chunks(array.chunks), strict=True):
            target[place] = array.blocks[index].compute()
    else:
        da.store(array, target, lock=False, scheduler="threads")  # type: ignore[arg-type]


def _store_whole(group: zarr.Group, name: str, values: np.ndarray) -> None:
    is_text = values.dtype.kind in "OSUT"
    array = group.create_array(name, shape=values.shape, dtype=str if is_text else values.dtype)
    array[...] = _text(values.ravel()).to_numpy(object).reshape(values.shape) if is_text else values


def _allele_numbers(label: str, calls: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    calls = np.where(np.isnan(calls), -1, calls) if calls.dtype.kind == "f" else calls
    if ((calls < -2) | (calls > np.iinfo(np.int16).max) | (calls % 1 != 0)).any():
        raise InputError(f"{label}: call_genotype must hold the numbers of alleles, -1 if missing, and -2 for none.")
    if mask is not None and ((mask == 1) & (calls >= 0)).any():
        raise InputError(
            f"{label}: call_genotype_mask hides calls that call_genotype has. Set those to -1, or drop the mask."
        )
    return calls.astype(np.int16)


def _copy_calls(dataset: xr.Dataset, ids: pd.Series, path: Path, label: str) -> None:
    """Write VCF Zarr, so that alleles, ploidy and read depths mean what they do in a file."""
    sites = _sites(dataset, label)
    group = zarr.create_group(path, attributes={"source": SIMULATED_MARK if _is_simulated(dataset) else ""})
    contigs, names = pd.factorize(sites["chrom"])
    tables = {
        "sample_id": ids.to_numpy(object),
        "contig_id": names.to_numpy(object),
        "variant_contig": contigs,
        "variant_position": sites["position"].to_numpy(),
        "variant_id": sites["id"].to_numpy(object),
        "variant_allele": _alleles(dataset, label),
    }
    if {"contig_id", "contig_length"} <= dataset.variables.keys():
        lengths = dict(zip(_text(dataset["contig_id"]), dataset["contig_length"].to_numpy(), strict=True))
        tables["contig_length"] = np.nan_to_num([lengths.get(name, 0) for name in names]).astype(np.int64)
    further = ["filter_id", *(f"variant_{name}" for name in ("filter", "END", *QUALITY_FIELDS))]
    tables |= {name: dataset[name].to_numpy() for name in further if name in dataset.variables}
    for name, values in tables.items():
        _store_whole(group, name, values)
    names_of_calls = [name for name in ("call_genotype", "call_genotype_mask") if name in dataset]
    calls = [_variable(dataset, name, (*_CALLS, "..."), label) for name in names_of_calls]
    _store(group, "call_genotype", _mapped(partial(_allele_numbers, label), calls, np.int16))
    for name in (f"call_{field}" for field in USED_FIELDS if f"call_{field}" in dataset):
        field = _in_blocks(dataset[name].variable.transpose(*_CALLS, ...)).data
        _store(group, name, field.astype(np.dtypes.StringDType()) if field.dtype.kind in "OSU" else field)


def _mapped(function: Callable[..., np.ndarray], variables: list[xr.Variable], dtype: type) -> da.Array:
    arrays = [_in_blocks(variable).data for variable in variables]
    return da.map_blocks(function, *arrays, meta=np.empty((0,) * arrays[0].ndim, dtype))


def _fixed_dosages(label: str, denominator: int, copies: np.ndarray) -> np.ndarray:
    copies = copies.astype(np.float64)
    if (outside := np.abs(copies - 1) > 1 + _ROUNDING).any():
        raise InputError(
            f"{label}: call_dosage has the value {copies[outside][0]:g}. Give copies of ALT from 0 to 2, "
            "and NaN for a missing call."
        )
    return to_fixed_point(copies.clip(0, 2), denominator)


def _dosage_variants(dataset: xr.Dataset, options: ReadOptions, label: str) -> pd.DataFrame:
    sites, alleles = _sites(dataset, label), _alleles(dataset, label)
    if alleles.shape[1] < 2 or (alleles[:, 2:] != "").any():
        raise InputError(
            f"{label}: call_dosage counts one ALT allele, but some variants do not list exactly one. Give a row "
            "for each ALT allele, or drop call_dosage and give call_genotype."
        )
    counts_once = 1 in (options.haploid_copies, dataset.attrs.get("haploid_copies"))
    if counts_once and any(map(haploid_chromosome, sites["chrom"].unique())):
        raise InputError(
            f"{label}: call_dosage does not say whose calls on X, Y or MT are haploid, so those cannot count once. "
            "Leave out those variants, or give call_genotype."
        )
    defaults = {"alt_index": 0, "span": 0, "quality": np.nan}
    further = {
        name: _variable(dataset, f"variant_{name}", ("variants",), label).to_numpy()
        for name in defaults
        if f"variant_{name}" in dataset.variables
    }
    site = _site_table(sites, alleles)["site"]
    return sites.assign(site=site, ref=alleles[:, 0], alt=alleles[:, 1], **defaults | further)


def _chances(
    dataset: xr.Dataset, dosage: xr.Variable, variants: pd.DataFrame, ids: pd.Series, label: str
) -> xr.Variable | None:
    """Give the chances of exactly one copy, if the dataset has any."""
    if "call_heterozygous" in dataset:
        chance = _in_blocks(_variable(dataset, "call_heterozygous", _CALLS, label))
        return heterozygous.without_stale(chance, dosage, variants, ids, store_of(dataset, GENOTYPES))
    if "call_genotype_probability" not in dataset:
        return None
    probabilities = _in_blocks(_variable(dataset, "call_genotype_probability", (*_CALLS, "..."), label))
    return heterozygous.from_probabilities(probabilities, dosage) if probabilities.shape[2] > 2 else None


def _copy_dosages(
    dataset: xr.Dataset, ids: pd.Series, options: ReadOptions, wanted: Sites | None, path: Path, label: str
) -> None:
    variants, dosage = _dosage_variants(dataset, options, label), _variable(dataset, "call_dosage", _CALLS, label)
    if dosage.dtype.kind not in "biuf":
        raise InputError(f"{label}: call_dosage must hold numbers.")
    dosage = _in_blocks(dosage)
    chance = _chances(dataset, dosage, variants, ids, label)
    variants = in_whole_records(variants, stored_alts(store_of(dataset, GENOTYPES), wanted))
    if not np.array_equal(rows := variants.index.to_numpy(), np.arange(len(dosage))):
        dosage = dosage[rows].where(xr.Variable("variants", (variants["alt"] != DROPPED).to_numpy()))
        chance = None if chance is None else chance[rows]
    # A multiple of the store's own unit keeps exact every dosage that the user has not changed.
    unit = dataset.attrs.get("dosage_denominator", DENOMINATOR)
    denominator = LARGEST_DENOMINATOR // unit * unit
    group = zarr.create_group(path)
    _store(group, dosage_zarr.DOSAGE, _mapped(partial(_fixed_dosages, label, denominator), [dosage], np.uint16))
    written = da.from_zarr(group[dosage_zarr.DOSAGE])
    are_whole = ((written % denominator == 0) | (written == MISSING_DOSAGE)).all().compute(scheduler="threads")
    if chance is not None:
        fixed = partial(heterozygous.fixed_chances, label, denominator)
        _store(group, dosage_zarr.HETEROZYGOUS, _mapped(fixed, [chance, dosage], np.uint16))
    facts = dosage_zarr.Facts(
        denominator=denominator,
        hard_calls=bool(are_whole) and chance is None,
        build=next((build for build in get_args(Build) if build == dataset.attrs.get("build")), None),
        simulated=_is_simulated(dataset),
    )
    dosage_zarr.write_tables(path, ids, variants.reset_index(drop=True), facts)


def _at_sites(dataset: xr.Dataset, wanted: Sites, label: str) -> xr.Dataset:
    """Keep the variants that a reader of the whole copy would keep."""
    table = _site_table(_sites(dataset, label), _alleles(dataset, label), dataset.get("variant_span", 0))
    rows = keep_wanted([table], wanted)["record"].to_numpy()
    return dataset if len(rows) == len(table) else dataset.isel(variants=rows)


def copy_genotypes(
    dataset: xr.Dataset, ids: pd.Series, options: ReadOptions, wanted: Sites | None, label: str, scratch: Scratch
) -> Path:
    """Copy ``call_dosage``; or ``call_genotype``, if there is no dosage or the options ask for hard calls."""
    if not dataset.sizes.get("variants"):
        raise InputError(f"{label}: has no variants. Select at least one, with a list or a slice.")
    # A gVCF's reference block covers sites that its position does not show.
    if wanted and "variant_END" not in dataset.variables:
        dataset = _at_sites(dataset, wanted, label)
    if "call_genotype" in dataset and (options.hard_calls or "call_dosage" not in dataset):
        _copy_calls(dataset, ids, path := scratch.path("genotypes.vcz", label), label)
    else:
        path = scratch.path(f"genotypes{dosage_zarr.SUFFIX}", label)
        _copy_dosages(dataset, ids, options, wanted, path, label)
    return path
