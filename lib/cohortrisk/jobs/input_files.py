"""The files that a step reads, found from the path fields of its specification."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.models.folder import CARD, TRAINED_ON, WEIGHTS
from cohortrisk.models.panel import BUILTIN_FOLDER
from cohortrisk.models.registry import builtin_names, is_model_folder
from cohortrisk.reference.frequencies import CARD as REFERENCE_CARD
from cohortrisk.reference.frequencies import reference_folder
from cohortrisk.schemas.options import IsModel, IsPath, ReadOptions
from cohortrisk.schemas.steps import Step
from cohortrisk.store.groups import GROUPS
from cohortrisk.store.inputs import genotype_paths, is_list_of_files, open_genotypes
from cohortrisk.store.root import is_store

COHORT_FIELDS = ("inputs", "sources", "match")
_INDEXES = {".bgen": (".bgi",), ".bed": (), ".pgen": ()}
_VCF_INDEXES = (".csi", ".tbi")
_MATRICES = (".h5ad", ".h5", ".mtx", ".mtx.gz")
_TABLES = {".tsv", ".csv", ".txt", ".json", ".parquet", ".xlsx"}
_DEEPEST = 8


class InputFile(NamedTuple):
    """A file that a step reads, or would read if it were there.

    ``name`` holds no absolute path, so that results stay valid when their inputs are moved. A ``bulky`` file is too
    large to be known by its whole content. ``group`` is set for the manifest of a store's group.
    """

    field: str
    name: str
    path: Path
    bulky: bool = False
    group: str | None = None


def path_fields(step: Step) -> Iterator[tuple[str, bool]]:
    """The names of the fields that hold paths, and whether each holds models."""
    for name, declared in type(step).model_fields.items():
        if getattr(step, name) and (IsPath in declared.metadata or IsModel in declared.metadata):
            yield name, IsModel in declared.metadata


def paths_in(step: Step, field: str) -> list[str]:
    value = getattr(step, field)
    return value if isinstance(value, list) else [value]


def _manifests(field: str, store: Path) -> list[InputFile]:
    """A manifest holds the checksums of all that its group holds."""
    return [InputFile(field, group, store / group / "zarr.json", group=group) for group in GROUPS]


def _in_folder(field: str, folder: Path, out: Path) -> list[InputFile]:
    is_zarr = bool(files.names_in(folder) & {"zarr.json", ".zgroup"})
    # Other programs leave their reads and alignments beside their results, so only tables are read whole.
    return [
        InputFile(field, f"{folder.name}/{name}", path, is_zarr or _TABLES.isdisjoint(path.suffixes))
        for path in files.files_under(folder, _DEEPEST)
        # Hidden files are runs' logs and the like. A run.json records the time, but nothing that is read.
        if "/." not in f"/{(name := path.relative_to(folder))}" and str(name) != "run.json"
        if out == folder or not path.is_relative_to(out)
    ]


def _genotype_files(field: str, name: str, step: ReadOptions, out: Path) -> Iterator[InputFile]:
    if is_list_of_files(listing := files.locate(name)):
        yield InputFile(field, listing.name, listing)
    for path in genotype_paths([name]):
        if path.is_dir():
            yield from _manifests(field, path) if is_store(path) else _in_folder(field, path, out)
            continue
        yield InputFile(field, path.name, path, bulky=True)
        # An index changes how records are found, and how work is split among parts.
        for suffix in _INDEXES.get(path.suffix.lower(), _VCF_INDEXES):
            yield InputFile(field, suffix, path.with_name(path.name + suffix), bulky=True)
        for companion in open_genotypes(path, step).companions():
            yield InputFile(field, companion.name, companion)


def _beside_a_matrix(path: Path) -> list[Path]:
    prefix = path.name.removesuffix(".gz").removesuffix("matrix.mtx")
    tables = ("barcodes", "features", "genes")
    return [path.with_name(f"{prefix}{table}.tsv{ending}") for table in tables for ending in (".gz", "")]


def _other_files(field: str, path: Path, out: Path) -> list[InputFile]:
    if not path.is_dir():
        beside = _beside_a_matrix(path) if path.name.endswith((".mtx", ".mtx.gz")) else []
        if path.name == "scores.tsv":
            beside = [path.with_suffix(".parquet")]
        return [
            InputFile(field, each.name, each, field == "fasta" or each.name.lower().endswith(_MATRICES))
            for each in (path, *beside)
        ]
    if is_store(path):
        return _manifests(field, path)
    if field in ("scores", "cohort"):
        return [InputFile(field, "scores.parquet", path / "scores.parquet")]
    # Built-in models have tables too, so all their files count.
    if field not in COHORT_FIELDS and is_model_folder(path) and path.parent != BUILTIN_FOLDER:
        return [InputFile(field, f"{path.name}/{name}", path / name) for name in (CARD, WEIGHTS, TRAINED_ON)]
    if field not in COHORT_FIELDS and (reference := reference_folder(path)):
        # The card holds the checksums of the other files.
        return [InputFile(field, REFERENCE_CARD, reference / REFERENCE_CARD)]
    return _in_folder(field, path, out)


def input_files(step: Step) -> list[InputFile]:
    """List the files behind every path of a resolved step. What is wrong with a path is left for the step to say."""
    found: list[InputFile] = []
    out = files.locate(step.out or "")
    for field, is_model in path_fields(step):
        # A report reads the runs that its sources lead to, and declares those itself.
        if field == "out" or step.run == "report":
            continue
        for name in paths_in(step, field):
            try:
                if field in COHORT_FIELDS and isinstance(step, ReadOptions):
                    found += _genotype_files(field, name, step, out)
                else:
                    path = BUILTIN_FOLDER / name if is_model and name in builtin_names() else files.locate(name)
                    found += _other_files(field, path, out)
            except InputError:
                found.append(InputFile(field, "unusable", files.locate(name), bulky=True))
    return found
