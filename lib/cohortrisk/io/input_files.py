"""This module finds the files that a step reads, from the path fields of its specification."""

from pathlib import Path

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.model_folder import CARD, TRAINED_ON, WEIGHTS
from cohortrisk.core.model_loading import folder_beside, is_model_folder, named_model
from cohortrisk.core.step_spec import COHORT_FIELDS, InputFile, StepSpec, path_fields, paths_in
from cohortrisk.io.store.groups import GROUPS
from cohortrisk.io.store.root import is_store

_TABLES = {".tsv", ".csv", ".txt", ".json", ".parquet", ".xlsx"}
_DEEPEST = 8


def manifests(field: str, store: Path) -> list[InputFile]:
    """List a store's manifests. Each holds the checksums of everything in its group."""
    return [InputFile(field, group, store / group / "zarr.json", group=group) for group in GROUPS]


def files_in_folder(field: str, folder: Path, out: Path) -> list[InputFile]:
    is_zarr = bool(files.names_in(folder) & {"zarr.json", ".zgroup"})
    # Other programs leave their reads and alignments beside their results, so only tables are read whole.
    return [
        InputFile(field, f"{folder.name}/{name}", path, is_zarr or _TABLES.isdisjoint(path.suffixes))
        for path in files.files_under(folder, _DEEPEST)
        # Hidden files are runs' logs and the like. A run.json records the time, but nothing that is read.
        if "/." not in f"/{(name := path.relative_to(folder))}" and str(name) != "run.json"
        if out == folder or not path.is_relative_to(out)
    ]


def _model_files(field: str, folder: Path, out: Path) -> list[InputFile]:
    """List a model's files. A trained model's card has checksums of the rest, but a model of tables has none."""
    card = files.read_json(folder / CARD)
    if not isinstance(card, dict) or "weights_sha256" in card:
        return [InputFile(field, f"{folder.name}/{name}", folder / name) for name in (CARD, WEIGHTS, TRAINED_ON)]
    folders = [folder, *([folder_beside(folder, str(card["variants_of"]))] if "variants_of" in card else [])]
    # Runs may be kept in folders beside the tables.
    return [file for each in folders for file in files_in_folder(field, each, out) if file.path.parent == each]


def _other_files(field: str, path: Path, out: Path, *, is_named_model: bool) -> list[InputFile]:
    if not path.is_dir():
        beside = [path.with_suffix(".parquet")] if path.name == "scores.tsv" else []
        return [InputFile(field, each.name, each) for each in (path, *beside)]
    if is_store(path):
        return manifests(field, path)
    if field in ("scores", "cohort"):
        return [InputFile(field, "scores.parquet", path / "scores.parquet")]
    # Built-in models have tables too, so all their files count.
    if field not in COHORT_FIELDS and is_model_folder(path) and not is_named_model:
        return _model_files(field, path, out)
    return files_in_folder(field, path, out)


def input_files(step: StepSpec) -> list[InputFile]:
    """List the files behind every path of a resolved step. What is wrong with a path is left for the step to say."""
    found: list[InputFile] = []
    out = files.locate(step.out or "")
    for field, is_model in path_fields(step):
        # A report reads the runs that its sources lead to, and declares those itself.
        if field == "out" or step.run == "report":
            continue
        for name in paths_in(step, field):
            try:
                named = named_model(name) if is_model else None
                own = None if named else step.files_behind(field, name)
                path = named or files.locate(name)
                found += _other_files(field, path, out, is_named_model=bool(named)) if own is None else own
            except InputError:
                found.append(InputFile(field, "unusable", files.locate(name), bulky=True))
    return found
