"""This module runs ``impute`` for clinical data, and writes filled values and their masks as a Zarr dataset."""

from functools import partial
from pathlib import Path
from typing import TypedDict

import numpy as np

from cohortrisk.clinical import rules
from cohortrisk.clinical.features import Preparation, in_own_units
from cohortrisk.clinical.model import DIABETIC_RANGE, ClinicalNetwork
from cohortrisk.clinical.store import ClinicalGroup, meaning_of
from cohortrisk.clinical.variables import FEATURES, SEX
from cohortrisk.core import files
from cohortrisk.core.cancelling import CancelMarker
from cohortrisk.core.errors import InputError
from cohortrisk.core.executor import Executor
from cohortrisk.core.model_loading import require_models
from cohortrisk.core.options import SampleOptions, Spec
from cohortrisk.core.parts import Arrays, Part, load_arrays
from cohortrisk.core.run_files import Record
from cohortrisk.io.store.finding import find_group
from cohortrisk.io.store.groups import PEOPLE_PER_CHUNK
from cohortrisk.io.store.people import chosen_people
from cohortrisk.io.store.variables import SAMPLE_ID, Variable
from cohortrisk.io.zarr_output import ZarrOutput, zarr_output


class FilledValues(TypedDict):
    people: int
    values_filled: dict[str, int]
    notes: list[str]


def _array_name(feature: str) -> str:
    """Name a feature's array. A filled sex is a share, so its name says which way it counts."""
    return "sex_male" if feature == SEX.name else feature.replace("/", "_")


def _values(group: ClinicalGroup, names: list[str], rows: np.ndarray) -> np.ndarray:
    return group.matrix(names, range(rows[0], rows[-1] + 1))[rows - rows[0]]


def _fill_block(
    store: Path, work: Path, output: ZarrOutput, fill: dict[str, float], block: int, _: CancelMarker
) -> Arrays:
    group, place = ClinicalGroup(store), slice(block * PEOPLE_PER_CHUNK, (block + 1) * PEOPLE_PER_CHUNK)
    rows = files.load_array(work / "rows.npy")[place]
    columns, filled = {DIABETIC_RANGE: rules.diabetic_at_baseline(lambda name: _values(group, [name], rows)[:, 0])}, []
    for name, values in zip(fill, _values(group, list(fill), rows).T, strict=True):
        missing = np.isnan(values)
        columns |= {_array_name(name): np.where(missing, fill[name], values), f"{_array_name(name)}_mask": missing}
        filled.append(missing.sum())
    for name, values in columns.items():
        output.array(name)[place] = values
    return {"filled": np.array(filled)}


def _variables(features: list[str]) -> list[Variable]:
    values = [Variable(_array_name(name), SAMPLE_ID.dims, "float64", meaning_of(name)) for name in features]
    masks = {f"{each.name}_mask": "Whether the value was missing." for each in values}
    masks[DIABETIC_RANGE] = "Whether measured values, or a diagnosis, show diabetes already."
    return [*values, *(Variable(name, SAMPLE_ID.dims, "bool", meaning) for name, meaning in masks.items())]


def _fitted(group: ClinicalGroup, rows: np.ndarray) -> Preparation:
    from cohortrisk.clinical.training.preparation import fit_preparation

    features = [name for name in FEATURES if group.has_values(name)]
    blocks = np.split(rows, range(PEOPLE_PER_CHUNK, len(rows), PEOPLE_PER_CHUNK))
    return fit_preparation(features, lambda number: _values(group, features, blocks[number]), list(map(len, blocks)))


def clinical_model(names: list[str], spec: Spec) -> ClinicalNetwork | None:
    models = require_models(names, spec)
    if not models:
        return None
    if len(models) > 1 or not isinstance(models[0], ClinicalNetwork):
        raise InputError(f"{names[-1]}: clinical values are filled by one clinical or fusion network. Name just that.")
    return models[0]


def impute_clinical(
    inputs: list[str], model: ClinicalNetwork | None, spec: SampleOptions, executor: Executor, output_name: str
) -> Record:
    """Fill with the means that a model has frozen, or else with this cohort's."""
    group = find_group(inputs, "clinical")
    ids = group.sample_ids()
    rows = np.flatnonzero(chosen_people(ids, spec))
    if record := executor.reuse_or_begin([output_name], groups=["clinical"]):
        return record
    executor.stage("fitting")
    preparation = model.preparation if model else _fitted(group, rows)
    features = list(preparation.features)
    fill = dict(zip(features, in_own_units(preparation.fill, features).tolist(), strict=True))
    output = zarr_output(executor.work / output_name, _variables(features), (len(rows),), (PEOPLE_PER_CHUNK,))
    files.save_array(executor.work / "rows.npy", rows)
    task = partial(_fill_block, group.store, executor.work, output, fill)
    blocks = range(-(-len(rows) // PEOPLE_PER_CHUNK))
    parts = [Part(output.parts / f"{block}.npz", [partial(task, block)]) for block in blocks]
    executor.run_parts("imputing", parts)

    simulated = group.simulated or bool(model and model.folder.card.simulated)
    attributes = {"simulated": simulated, "filled_with": fill}
    output.finish(executor, {SAMPLE_ID.name: (SAMPLE_ID.dims, ids.iloc[rows].to_numpy())}, attributes)
    counts = np.sum([load_arrays(part.path)["filled"] for part in parts], axis=0).tolist()
    filled = dict(zip(features, counts, strict=True))
    notes = [f"{name} was filled in for everyone." for name, count in filled.items() if count == len(rows)]
    return executor.publish({**FilledValues(people=len(rows), values_filled=filled, notes=notes), **attributes})
