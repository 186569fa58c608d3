"""Making a job stand alone: absolute paths and one output folder for each step, so that any machine can run it."""

import re
from collections.abc import Iterator
from pathlib import Path

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.models.registry import builtin_names
from cohortrisk.schemas.job import AnyStep, Job
from cohortrisk.schemas.options import IsModel, IsPath

_REFERENCE = re.compile(r"\$\{([^}]*)\}(/.*)?")


def _path_fields(step: AnyStep) -> Iterator[tuple[str, bool]]:
    """The names of the fields that hold paths, and whether each holds models."""
    for name, declared in type(step).model_fields.items():
        if getattr(step, name) and (IsPath in declared.metadata or IsModel in declared.metadata):
            yield name, IsModel in declared.metadata


def _absolute(text: str, base: Path) -> str:
    return str(files.locate(text if "://" in text or text.startswith(("/", "~")) else base / text))


def resolve_job(job: Job, base: Path) -> Job:
    """``job.out`` must be set. Relative paths are taken from ``base``."""
    run = _absolute(job.out or "", base)
    steps: dict[str, AnyStep] = {}

    def resolve(text: str, name: str, *, is_model: bool) -> str:
        if reference := _REFERENCE.fullmatch(text):
            if reference[1] not in steps:
                earlier = ", ".join(steps) or "none"
                raise InputError(f"Step {name}: {text} names no earlier step. The steps before it are: {earlier}.")
            return f"{steps[reference[1]].out}{reference[2] or ''}"
        return text if is_model and text in builtin_names() else _absolute(text, base)

    for name, step in job.steps.items():
        changes: dict[str, str | list[str]] = {"out": str(files.locate(run) / name)}
        if step.run == "report" and not step.sources:
            changes["sources"] = [earlier.out or "" for earlier in steps.values()]
        for field, is_model in _path_fields(step):
            value = getattr(step, field)
            resolved = [
                resolve(text, name, is_model=is_model) for text in (value if isinstance(value, list) else [value])
            ]
            changes[field] = resolved if isinstance(value, list) else resolved[0]
        if other := next((other for other, earlier in steps.items() if earlier.out == changes["out"]), None):
            raise InputError(f"Steps {other} and {name} both write {changes['out']}. Give each its own folder.")
        steps[name] = step.model_copy(update=changes)
    return job.model_copy(update={"out": run, "steps": steps})


def existing_inputs(job: Job) -> list[Path]:
    """The files and folders that the job reads and that are there now."""
    values = [getattr(step, name) for step in job.steps.values() for name, _ in _path_fields(step) if name != "out"]
    names = [name for value in values for name in (value if isinstance(value, list) else [value])]
    paths = [files.locate(name) for name in dict.fromkeys(names) if name not in builtin_names()]
    return [path for path in paths if path.exists()]
