"""This module gives the size of a cohort and of the work on it, from metadata alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.step import Upstream
from cohortrisk.core.step_spec import StoreSpec
from cohortrisk.genotypes.calls.blocks import Encoding
from cohortrisk.genotypes.formats.genotype_file import GenotypeFile
from cohortrisk.genotypes.options import ReadOptions
from cohortrisk.genotypes.sources.joined import JoinedGenotypes
from cohortrisk.genotypes.sources.opening import genotype_sources, has_genotypes
from cohortrisk.genotypes.store.batch import GenotypeStore

# What a variant costs however few the people are, mostly in building its lookup table.
_WORK_PER_ROW = 1_000
# Starting processes takes about a second.
_WORK_WORTH_PROCESSES = 10 << 30


@dataclass(frozen=True)
class Shape:
    people: int
    variants: int
    encoding: Encoding
    # These are the blocks of people that can be read apart, the work to decode a byte, and the bytes of all variants.
    blocks: int = 1
    cost: float = 1
    stored_bytes: int = 0

    @staticmethod
    def of(cohort: JoinedGenotypes) -> "Shape":
        counts = [file.approximate_rows(header) for file, header in zip(cohort.files, cohort.headers, strict=True)]
        genotypes = sum(count * len(header.ids) for count, header in zip(counts, cohort.headers, strict=True))
        everyone = len(cohort.samples) + cohort.left_out
        return Shape(
            len(cohort.samples),
            max(genotypes // everyone, 1),
            cohort.encoding,
            max(
                len(file.blocks) if isinstance(file, GenotypeStore) and not cohort.left_out else 1
                for file in cohort.files
            ),
            max(file.cost for file in cohort.files),
            sum(file.stored_bytes() for file in cohort.files),
        )

    def bytes_of(self, rows: int) -> int:
        return int(rows * self.people * self.encoding.bytes_per_genotype)

    def work(self, rows: int, passes: float = 0) -> float:
        """Estimate the work to read so many ``rows``, and to make that many passes of the kernel over them."""
        return self.bytes_of(rows) * (self.cost + passes) + rows * self.blocks * _WORK_PER_ROW


def worth_processes(readers: Sequence[GenotypeFile], work: float) -> bool:
    """Say whether the readers hold the GIL for long enough to repay starting processes."""
    return work > _WORK_WORTH_PROCESSES and any(file.holds_gil for file in readers)


def will_have_genotypes(upstream: Upstream, names: Sequence[str]) -> bool:
    coming = any(maker[1].makes for name in names if (maker := upstream.will_make(name)))
    return coming or has_genotypes([name for name in names if files.locate(name).exists()])


def planned_shape(upstream: Upstream, names: Sequence[str], options: ReadOptions) -> Shape:
    """Size the cohort of these inputs, from the headers of those that exist and the estimates of those that will."""
    shapes, existing = [], []
    for name in names:
        if (maker := upstream.will_make(name)) is None:
            existing.append(name)
        elif (
            maker[1].makes is None
            and isinstance(maker[0], StoreSpec)
            and (len(names) > 1 or files.locate(name).exists())
        ):
            if files.locate(name).exists():
                existing.append(name)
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
