"""A resolved job has absolute paths and one output folder for each step, so that any machine can run it."""

import re
from pathlib import Path

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.model_loading import named_model
from cohortrisk.core.step_spec import StepSpec, StoreSpec, path_fields, paths_in
from cohortrisk.engine.job import Job
from cohortrisk.io.store.root import is_store

_REFERENCE = re.compile(r"\$\{([^}]*)\}(/.*)?")


def _absolute(text: str, base: Path) -> str:
    return str(files.locate(text if "://" in text or text.startswith(("/", "~")) else base / text))


def _share_a_store(step: StepSpec, other: StepSpec) -> bool:
    adds_to_it = step.command() != other.command() or step.run == "purge" or getattr(step, "append", False)
    return isinstance(step, StoreSpec) and isinstance(other, StoreSpec) and adds_to_it


def _refuse_outputs_in_stores(run: str, steps: dict[str, StepSpec]) -> None:
    """Refuse an output in a store, where it would be lost with the next import and kept by a purge."""
    stores = {files.real_path(files.locate(step.out or "")) for step in steps.values() if isinstance(step, StoreSpec)}
    outputs = [(step.out or "", isinstance(step, StoreSpec)) for step in steps.values()]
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
    """Resolve a job whose ``out`` is set. Relative paths are taken from ``base``."""
    run = _absolute(job.out or "", base)
    steps: dict[str, StepSpec] = {}
    writers: dict[str, list[str]] = {}

    def resolve(text: str, name: str, *, is_model: bool) -> str:
        if reference := _REFERENCE.fullmatch(text):
            if reference[1] not in steps:
                earlier = ", ".join(steps) or "none"
                raise InputError(f"Step {name}: {text} names no earlier step. The steps before it are: {earlier}.")
            return f"{steps[reference[1]].out}{reference[2] or ''}"
        is_name = named_model(text) or (job.steps[name].is_download(text) and not (base / text).exists())
        return text if is_model and is_name else _absolute(text, base)

    for name, step in job.steps.items():
        changes: dict[str, str | list[str]] = {"out": str(files.locate(run) / name)}
        if step.run == "report" and not paths_in(step, "sources"):
            changes["sources"] = [earlier.out or "" for earlier in steps.values()]
        for field, is_model in path_fields(step):
            resolved = [resolve(text, name, is_model=is_model) for text in paths_in(step, field)]
            changes[field] = resolved if isinstance(getattr(step, field), list) else resolved[0]
        beside = writers.setdefault(str(changes["out"]), [])
        if other := next((other for other in beside if not _share_a_store(step, steps[other])), None):
            raise InputError(f"Steps {other} and {name} both write {changes['out']}. Give each its own folder.")
        beside.append(name)
        steps[name] = step.model_copy(update=changes).with_downloads(steps.values())
    _refuse_outputs_in_stores(run, steps)
    return job.model_copy(update={"out": run, "steps": steps})


def paths_for_workers(job: Job, *, detached: bool) -> list[Path]:
    """List the existing inputs that workers will read: the cohort or, if a worker drives the job, all of them."""
    names = [
        name
        for step in job.steps.values()
        for field, _ in path_fields(step)
        if field != "out" and (detached or (field in ("inputs", "sources", "sample") and step.run != "report"))
        for name in paths_in(step, field)
    ]
    paths = [files.locate(name) for name in dict.fromkeys(names) if not named_model(name)]
    return [path for path in paths if path.exists()]
