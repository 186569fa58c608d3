"""Checking a whole job, and estimating its steps, before any work starts."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.jobs.shape import Estimate, Shape
from cohortrisk.jobs.source_sizes import GroupSize, simulated_size, source_size
from cohortrisk.jobs.store_inputs import find_group, genotype_sources, has_genotypes
from cohortrisk.schemas.job import AnyStep, Job
from cohortrisk.schemas.options import ReadOptions
from cohortrisk.schemas.steps import Import, Simulate, StoreStep
from cohortrisk.store.groups import GENOTYPES, groups_in
from cohortrisk.store.joined import JoinedGenotypes


def step_module(step: AnyStep) -> Any:
    """Imported on use, so that a run loads only the libraries of its own steps."""
    return import_module(f"cohortrisk.jobs.steps.{re.sub('[ -]', '_', step.command())}")


@dataclass
class Upstream:
    """What earlier steps of a job will have written, by their output folders."""

    steps: dict[Path, tuple[AnyStep, Estimate]] = field(default_factory=dict)
    commands: set[tuple[Path, str]] = field(default_factory=set)
    # By store and group. Sizes are worked out on demand, since that may take a pass over a table.
    imports: dict[tuple[Path, str], Callable[[], GroupSize]] = field(default_factory=dict)

    def add(self, step: AnyStep, estimate: Estimate) -> None:
        folder = files.locate(step.out or "")
        self.commands.add((folder, step.command()))
        if isinstance(step, Import) and step.kind != GENOTYPES:
            sources = [self._source(step, name) for name in step.sources]
            self.imports[folder, step.kind] = cache(lambda: sum((size() for size in sources), GroupSize()))
        # Imports of several kinds may share a store, whose genotypes are what later estimates need.
        if folder not in self.steps or estimate.makes:
            self.steps[folder] = step, estimate

    def _source(self, step: Import, name: str) -> Callable[[], GroupSize]:
        if imported := self.imports.get((files.locate(name), step.kind)):
            return imported
        if (maker := self.will_make(name)) and isinstance(maker[0], Simulate):
            return partial(simulated_size, maker[0])
        if step.kind in groups_in(files.locate(name)):
            return lambda: GroupSize.of(find_group([name], step.kind))
        return GroupSize if maker else partial(source_size, step, name)

    def will_make(self, name: str) -> tuple[AnyStep, Estimate] | None:
        path = files.locate(name)
        for folder in (path, *path.parents):
            if folder in self.steps:
                step, estimate = self.steps[folder]
                outputs = getattr(step_module(step), "OUTPUTS", ())
                if path != folder and path.relative_to(folder).parts[0] not in outputs:
                    raise InputError(
                        f"{name}: the {step.run} step does not write that. It writes {', '.join(outputs) or 'a store'}."
                    )
                return step, estimate
        return None

    def existing(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if not self.will_make(name)]

    def coming(self, names: Sequence[str], group: str) -> GroupSize | None:
        """The size of this group of the inputs, if an earlier step has yet to import it."""
        sizes = (self.imports.get((files.locate(name), group)) for name in names)
        return next((size() for size in sizes if size), None)

    def people(self, names: Sequence[str], group: str) -> int:
        """How many people are in this group of the inputs, or at most will be."""
        if coming := self.coming(names, group):
            return coming.people
        if not self.existing(names) and not any(files.locate(name).exists() for name in names):
            raise InputError(f"{names[0]}: no earlier step imports {group} data there. Add one.")
        return find_group(self.existing(names) or names, group).people

    def has_genotypes(self, names: Sequence[str]) -> bool:
        coming = any(maker[1].makes for name in names if (maker := self.will_make(name)))
        return coming or has_genotypes([name for name in names if files.locate(name).exists()])

    def shape(self, names: Sequence[str], options: ReadOptions) -> Shape:
        """The cohort of these inputs, from the headers of those that exist and the estimates of those that will."""
        shapes, existing = [], []
        for name in names:
            if (maker := self.will_make(name)) is None:
                existing.append(name)
            elif (
                maker[1].makes is None
                and isinstance(maker[0], StoreStep)
                and (len(names) > 1 or files.locate(name).exists())
            ):
                existing += [name] * files.locate(name).exists()
            elif maker[1].makes is None:
                raise InputError(
                    f"{name}: a {maker[0].run} step writes no genotypes to read. Name a simulate or import step."
                )
            else:
                shapes.append(maker[1].makes)
        if existing:
            shapes.append(Shape.of(JoinedGenotypes(genotype_sources(existing), options)))
        if not shapes:
            raise InputError(f"{names[0]}: no earlier step imports genotypes there. Add one.")
        if len(shapes) == 1:
            return shapes[0]
        totals: dict[str, Any] = {
            name: sum(getattr(shape, name) for shape in shapes) for name in ("people", "variants", "stored_bytes")
        }
        return replace(shapes[0], blocks=1, **totals)


def plan_job(job: Job) -> dict[str, Estimate]:
    """Raises for the first input that is missing or unusable, naming its step."""
    upstream, estimates = Upstream(), {}
    for name, step in job.steps.items():
        try:
            estimates[name] = step_module(step).estimate(step, upstream)
        except InputError as error:
            raise InputError(f"Step {name}: {error}") from None
        upstream.add(step, estimates[name])
    return estimates
