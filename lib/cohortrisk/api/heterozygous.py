"""This module keeps a dataset's chances of exactly one copy only where they still belong to its dosages."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from cohortrisk.core.errors import InputError
from cohortrisk.genotypes.calls.blocks import to_fixed_point
from cohortrisk.genotypes.sources.dataset import genotype_dataset

# A dosage and three probabilities that were each rounded to two decimals agree this closely.
_ROUNDING = 0.03
# A store's float32 values keep this precision through arithmetic.
_PRECISION = 1e-6


def _fits(copies: xr.Variable, earlier: xr.Variable, tolerance: float) -> xr.Variable:
    """Mark the dosages that are as they were, or that count the other allele, which leaves the chance as it is."""
    return abs(abs(copies - 1.0) - abs(earlier - 1.0)) <= tolerance


def from_probabilities(probabilities: xr.Variable, copies: xr.Variable) -> xr.Variable:
    """Give the chance in probabilities of shape (variants, samples, genotypes), or NaN if the dosage is another."""
    one, two = probabilities[:, :, 1], probabilities[:, :, 2]
    return one.where(_fits(copies, one + 2 * two, _ROUNDING))


def without_stale(
    chance: xr.Variable, copies: xr.Variable, variants: pd.DataFrame, ids: pd.Series, store: Path | None
) -> xr.Variable:
    """Put NaN wherever the dosage is no longer the store's, but the chance still is."""
    if store is None or "call_heterozygous" not in (whole := genotype_dataset(store)):
        return chance
    names = {"chrom": "variant_contig", "position": "variant_position", "ref": "variant_ref", "alt": "variant_alt"}
    stored = pd.DataFrame({key: whole[name].to_numpy() for key, name in names.items()})
    rows = variants.merge(stored.drop_duplicates().reset_index(), "left", list(names))["index"].fillna(-1).to_numpy(int)
    columns = whole.indexes["sample_id"].get_indexer(pd.Index(ids))
    earlier_chance, earlier = (whole[name].variable[rows, columns] for name in ("call_heterozygous", "call_dosage"))
    is_sound = (chance != earlier_chance) | _fits(copies, earlier, _PRECISION)
    return chance.where(is_sound | xr.Variable("variants", rows < 0) | xr.Variable("samples", columns < 0))


def fixed_chances(label: str, denominator: int, chance: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Give a block of chances in fixed point. One that is NaN is interpolated from its dosage."""
    # No distribution with this mean has a greater chance of one copy.
    most = 1 - np.abs(copies.astype(np.float64).clip(0, 2) - 1)
    if (chance > most + 2 * _ROUNDING).any():
        raise InputError(f"{label}: call_heterozygous is too high for call_dosage. Drop it if you changed the dosages.")
    return to_fixed_point(np.minimum(np.fmin(chance, most), most).clip(0), denominator)
