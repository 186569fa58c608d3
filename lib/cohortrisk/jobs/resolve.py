"""Making a job stand alone: absolute paths and one output folder for each step, so that any machine can run it."""

import re
from pathlib import Path
from typing import Any

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.jobs.input_files import path_fields, paths_in
from cohortrisk.jobs.store_inputs import genotype_sources
from cohortrisk.models.catalog import fetch_scoring_file, is_catalog_id
from cohortrisk.models.registry import builtin_names
from cohortrisk.schemas.analysis import Report
from cohortrisk.schemas.job import AnyStep, Job
from cohortrisk.schemas.steps import StoreStep
from cohortrisk.store.joined import JoinedGenotypes
from cohortrisk.store.root import is_store

_REFERENCE = re.compile(r"\$\{([^}]*)\}(/.*)?")


def _absolute(text: str, base: Path) -> str:
    return str(files.locate(text if "://" in text or text.startswith(("/", "~")) else base / text))


def _build_of(step: Any, earlier: dict[str, AnyStep]) -> str | None:
    """The genome build of the genotypes that a step reads, as far as is known before the job runs."""
    if step.build:
        return step.build
    names = step.sources if step.run == "import" else step.inputs
    for maker in earlier.values():
        if hasattr(maker, "build") and any(f"{name}/".startswith(f"{maker.out}/") for name in names):
            return _build_of(maker, earlier)
    return JoinedGenotypes(genotype_sources(names), step).build


def _with_downloads(step: AnyStep, earlier: dict[str, AnyStep]) -> AnyStep:
    """Catalog ids become files now, since the machines that run the job may be offline."""
    for field, is_model in path_fields(step):
        value, names = getattr(step, field), paths_in(step, field)
        if is_model and (ids := list(filter(is_catalog_id, names))):
            build = _build_of(step, earlier)
            if build is None:
                raise InputError(
                    f"{ids[0]}: the genotypes do not state their genome build, which picks the file. Pass --build."
                )
            paths = [str(fetch_scoring_file(name, build)) if name in ids else name for name in names]
            step = step.model_copy(update={field: paths if isinstance(value, list) else paths[0]})
    return step


def _share_a_store(step: AnyStep, other: AnyStep) -> bool:
    adds_to_it = step.command() != other.command() or step.run == "purge" or getattr(step, "append", False)
    return isinstance(step, StoreStep) and isinstance(other, StoreStep) and adds_to_it


def _refuse_outputs_in_stores(run: str, steps: dict[str, AnyStep]) -> None:
    """Whatever lay in a store would be lost with the next import, and kept by a purge."""
    stores = {files.real_path(files.locate(step.out or "")) for step in steps.values() if isinstance(step, StoreStep)}
    outputs = [(step.out or "", isinstance(step, StoreStep)) for step in steps.values()]
    # An import or purge that is a command of its own keeps its run in its store until it ends.
    outputs.append((run, len(steps) == 1 and outputs[0] == (run, True)))
    checked = set()
    for out, may_be_one in outputs:
        path = files.locate(files.real_path(files.locate(out)))
        for folder in path.parents if may_be_one else (path, *path.parents):
            if folder not in checked and (str(folder) in stores or _is_readable_store(folder)):
                raise InputError(f"{out}: lies in the store {folder}. Name a folder outside it.")
            checked.add(folder)


def _is_readable_store(folder: Path) -> bool:
    try:
        return is_store(folder)
    except PermissionError:
        # Keys often give access to one prefix of a bucket, and not to what lies above it.
        return False


def resolve_job(job: Job, base: Path) -> Job:
    """``job.out`` must be set. Relative paths are taken from ``base``."""
    run = _absolute(job.out or "", base)
    steps: dict[str, AnyStep] = {}
    writers: dict[str, list[str]] = {}

    def resolve(text: str, name: str, *, is_model: bool) -> str:
        if reference := _REFERENCE.fullmatch(text):
            if reference[1] not in steps:
                earlier = ", ".join(steps) or "none"
                raise InputError(f"Step {name}: {text} names no earlier step. The steps before it are: {earlier}.")
            return f"{steps[reference[1]].out}{reference[2] or ''}"
        is_name = text in builtin_names() or (is_catalog_id(text) and not (base / text).exists())
        return text if is_model and is_name else _absolute(text, base)

    for name, step in job.steps.items():
        changes: dict[str, str | list[str]] = {"out": str(files.locate(run) / name)}
        if isinstance(step, Report) and not step.sources:
            changes["sources"] = [earlier.out or "" for earlier in steps.values()]
        for field, is_model in path_fields(step):
            resolved = [resolve(text, name, is_model=is_model) for text in paths_in(step, field)]
            changes[field] = resolved if isinstance(getattr(step, field), list) else resolved[0]
        beside = writers.setdefault(str(changes["out"]), [])
        if other := next((other for other in beside if not _share_a_store(step, steps[other])), None):
            raise InputError(f"Steps {other} and {name} both write {changes['out']}. Give each its own folder.")
        beside.append(name)
        steps[name] = _with_downloads(step.model_copy(update=changes), steps)
    _refuse_outputs_in_stores(run, steps)
    return job.model_copy(update={"out": run, "steps": steps})


def paths_for_workers(job: Job, *, detached: bool) -> list[Path]:
    """The inputs that exist now and that workers will read: the genotypes or, if a worker drives the job, all."""
    names = [
        name
        for step in job.steps.values()
        for field, _ in path_fields(step)
        if field != "out" and (detached or (field in ("inputs", "sources", "sample") and step.run != "report"))
        for name in paths_in(step, field)
    ]
    paths = [files.locate(name) for name in dict.fromkeys(names) if name not in builtin_names()]
    return [path for path in paths if path.exists()]
