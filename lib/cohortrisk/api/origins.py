"""This module opens a group of a store as an object that remembers the store."""

from pathlib import Path
from typing import Any

from cohortrisk.api.arguments import is_instance
from cohortrisk.core import files
from cohortrisk.io.store.groups import groups_in, open_group
from cohortrisk.io.store.root import GENOTYPES

_STORE = "cohortrisk_store"


def opened(store: Path, group: str) -> Any:
    """Open the group lazily. xarray and AnnData hand the store's path on to every subset."""
    if group == GENOTYPES:
        from cohortrisk.genotypes.sources.dataset import genotype_dataset

        cohort = genotype_dataset(store)
    else:
        cohort = open_group(store, group).dataset()
    if is_instance(cohort, "anndata", "AnnData"):
        cohort.uns[_STORE] = str(store)
    else:
        cohort.encoding[_STORE] = str(store)
        for variable in cohort.variables.values():
            variable.encoding["source"] = str(store)
    return cohort


def store_of(cohort: Any, group: str) -> Path | None:
    """Give the store that this object was opened from, if that still has the group. The values may have changed."""
    if is_instance(cohort, "anndata", "AnnData"):
        names = [cohort.uns.get(_STORE)]
    else:
        names = [cohort.encoding.get(_STORE), *(each.encoding.get("source") for each in cohort.variables.values())]
    stores = (files.locate(name) for name in dict.fromkeys(names) if isinstance(name, str))
    return next((store for store in stores if group in groups_in(store)), None)
