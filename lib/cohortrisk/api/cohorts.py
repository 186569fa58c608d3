"""This module turns the datasets and AnnData among a call's arguments into inputs that its step can read."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from cohortrisk.api.arguments import is_instance, is_path, wrong_type
from cohortrisk.api.origins import store_of
from cohortrisk.api.scratch import Scratch
from cohortrisk.api.tables import ids_file, sample_ids, sample_variables, table_file
from cohortrisk.core.errors import InputError, listed
from cohortrisk.core.registry import kinds_of
from cohortrisk.core.step_spec import StepSpec
from cohortrisk.core.validation import make_spec
from cohortrisk.engine.commands import run_command
from cohortrisk.genotypes.options import ReadOptions
from cohortrisk.io.store.root import GENOTYPES, read_manifest, write_manifest


@dataclass
class Inputs:
    """``Inputs`` are the ``paths`` for one argument, any ``options`` that those need, and the objects' ``ids``."""

    paths: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    ids: list[pd.Series] = field(default_factory=list)


def group_of(cohort: Any, name: str) -> str:
    """Say which kind of data the object in the argument ``name`` holds."""
    if is_instance(cohort, "anndata", "AnnData"):
        return "cells"
    if not is_instance(cohort, "xarray", "Dataset"):
        raise wrong_type(name, cohort, "paths, xarray datasets or AnnData")
    if "call_dosage" in cohort or "call_genotype" in cohort:
        return GENOTYPES
    if "call_allele" in cohort:
        return "hla"
    if "variants" in cohort.dims or not sample_variables(cohort):
        raise InputError(
            f"<{name}>: has no call_dosage, call_genotype, call_allele or clinical variables. "
            f"It has {listed(cohort.data_vars) or 'no variables'}."
        )
    return "clinical"


def _with_stores_mark(cohort: Any, group: str) -> Any:
    """Say again that a dataset is simulated, if its store is and some operation has dropped its attributes."""
    if group == "cells" or "simulated" in cohort.attrs or not (store := store_of(cohort, group)):
        return cohort
    return cohort.assign_attrs(simulated=read_manifest(store, group)["simulated"])


def _temporary_store(group: str, options: dict[str, Any], facts: dict[str, Any], label: str, scratch: Scratch) -> str:
    """Import a group into a store in the scratch folder, and add these facts to its manifest."""
    store = scratch.path(group, label)
    scratch.date_by_content()
    run_command(make_spec(kinds_of("import")[group], {**options, "out": store}))
    # A store is known by its manifest, which must not name this call's folder.
    write_manifest(store / group, read_manifest(store, group) | facts | {"sources": [label]})
    return str(store)


def _group_input(
    cohort: Any, ids: pd.Series, group: str, label: str, scratch: Scratch, *, may_keep: bool, is_import: bool
) -> tuple[str, dict[str, Any]]:
    """Give a path, and the step's options for it. ``may_keep`` says that the step's ``keep`` is free for this use."""
    from cohortrisk.api.group_objects import source_of, untouched_store

    if store := untouched_store(cohort, ids, group, label):
        keep = {"keep": ids_file(ids, label.strip("<>"), scratch)}
        if may_keep:
            return str(store), keep
        return _temporary_store(group, {"sources": store, **keep}, {}, label, scratch), {}
    source = source_of(cohort, group, label, scratch)
    if is_import:
        return source.path, source.options
    return _temporary_store(group, {"sources": source.path, **source.options}, source.manifest, label, scratch), {}


def cohort_inputs(kind: type[StepSpec], name: str, values: dict[str, Any], scratch: Scratch) -> Inputs:
    """Give the inputs for the argument ``name`` among a call's ``values``."""
    several = isinstance(values[name], list | tuple)
    cohorts, inputs = list(values[name]) if several else [values[name]], Inputs()
    imported = kind.command().removeprefix("import ") if name == "sources" else None
    for number, cohort in enumerate(cohorts):
        own = f"{name}[{number}]" if several else name
        if is_path(cohort):
            inputs.paths.append(str(cohort))
            continue
        if isinstance(cohort, pd.DataFrame) and imported in ("hla", "clinical"):
            inputs.paths.append(table_file(cohort, own, scratch))
            continue
        group, label = group_of(cohort, own), f"<{own}>"
        if imported not in (None, group):
            raise InputError(f"{label}: holds {group} data, and not {imported}. Call import_{group}.")
        inputs.ids.append(ids := sample_ids(cohort, label))
        if ids.empty:
            raise InputError(f"{label}: holds nobody. Check the selection.")
        cohort = _with_stores_mark(cohort, group)
        if group == GENOTYPES:
            from cohortrisk.api.genotype_objects import genotype_files

            step = make_spec(kind, values | {"sources" if imported else "inputs": label, name: label})
            if not isinstance(step, ReadOptions):
                raise InputError(f"{label}: holds genotypes, which {kind.command()} does not read. Leave it out.")
            inputs.paths += map(str, genotype_files(cohort, ids, step, label, scratch, is_alone=len(cohorts) == 1))
            continue
        # A step that reads clinical values would take the store's genotypes too, which the dataset does not hold.
        reads_further = group == "clinical" and issubclass(kind, ReadOptions) and store_of(cohort, GENOTYPES)
        may_keep = len(cohorts) == 1 and name != "match" and values.get("keep") is None and not reads_further
        path, options = _group_input(cohort, ids, group, label, scratch, may_keep=may_keep, is_import=bool(imported))
        inputs.paths.append(path)
        inputs.options |= options
    return inputs
