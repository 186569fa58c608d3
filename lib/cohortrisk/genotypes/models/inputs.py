"""The cohort, models and reference of a step that reads genotypes, loaded and bound to each other."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.executor import Executor
from cohortrisk.core.model import Model
from cohortrisk.core.model_loading import require_models
from cohortrisk.genotypes.hardy_weinberg import FEWEST_PEOPLE
from cohortrisk.genotypes.matching.frequencies import ReferenceFrequencies
from cohortrisk.genotypes.matching.query import Matches, Query
from cohortrisk.genotypes.matching.variant_index import VariantIndex
from cohortrisk.genotypes.models.panel import Panel
from cohortrisk.genotypes.models.sum_model import SumModel
from cohortrisk.genotypes.options import ModelOptions, ReadsGenotypes
from cohortrisk.genotypes.sources.cohort_variants import find_variants
from cohortrisk.genotypes.sources.joined import JoinedGenotypes
from cohortrisk.genotypes.sources.layout import Layout, people_of
from cohortrisk.genotypes.sources.opening import genotype_sources
from cohortrisk.genotypes.store.batch import GenotypeStore
from cohortrisk.io.store.root import GENOTYPES


def wanted_genotypes(models: Sequence[Model], available: bool) -> list[SumModel | Panel]:
    """A model of another group makes do without genotypes, if there are none."""
    needing = [m for m in models if available or m.group == GENOTYPES]
    return [part for model in needing if (part := model.variant_request)]


def limited_to(part: SumModel | Panel, shared: np.ndarray | None) -> SumModel | Panel:
    """A model or panel that uses only the ``shared`` rows of its query."""
    if shared is None:
        return part
    if isinstance(part, Panel):
        return replace(part, query=replace(part.query, shared=shared))
    limited = copy.copy(part)
    limited.query = replace(part.query, shared=shared)
    return limited


def require_genotype_parts(names: list[str], options: ModelOptions) -> list[SumModel | Panel]:
    parts = {model.id: model.variant_request for model in require_models(names, options)}
    if without := [id_ for id_, part in parts.items() if part is None]:
        raise InputError(f"{without[0]}: uses no variants, so it cannot choose any. Leave it out.")
    return [part for part in parts.values() if part]


def stand_in_notes(count: int) -> list[str]:
    return [f"{count:,} genotypes have no dosage in a file of dosages, so their hard calls were used."] if count else []


def describe_cohort(cohort: JoinedGenotypes) -> dict[str, Any]:
    return {
        "inputs": [{"path": str(file.path), "fingerprint": file.fingerprint()} for file in cohort.files],
        "genotype_inputs": len(cohort.files),
        "people": len(cohort.samples),
        "people_left_out": cohort.left_out,
        "build": cohort.build,
        "genotypes": "hard calls" if cohort.encoding.hard_calls else "dosages",
        "haploid_copies": cohort.haploid_copies,
        "simulated": cohort.simulated,
    }


@dataclass
class GenotypeInputs:
    """``layout`` and ``samples`` are of the people to be read, who are everyone unless ``leave_out`` is called."""

    spec: ReadsGenotypes
    models: Sequence[SumModel | Panel]
    reference: ReferenceFrequencies | None = None
    index: VariantIndex = field(init=False)
    records: np.ndarray = field(init=False)
    layout: Layout = field(init=False)

    scanned: bool = field(default=False, init=False)
    lists_only_variants: bool = field(default=False, init=False)
    # This counts the hard calls that were read in place of a dosage.
    stand_ins: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self.cohort = JoinedGenotypes(genotype_sources(self.spec.inputs), self.spec)
        self.samples = self.cohort.samples
        if self.spec.reference and not self.reference:
            self.reference = ReferenceFrequencies.load(files.locate(self.spec.reference))
        self.build, self._genome = self.cohort.build, None
        if self.spec.fasta:
            from cohortrisk.genotypes.formats.fasta import Genome

            self._genome = Genome(files.locate(self.spec.fasta))
            if self._genome.build and (others := self.cohort.stated_builds) and self._genome.build not in others:
                raise InputError(
                    f"{self.spec.fasta}: is {self._genome.build}, but the genotypes are {min(others)}. Give theirs."
                )
            self.build = self.build or self._genome.build

    def scan(self, executor: Executor, *, also: Sequence[Query] | None = (), as_listed: bool = False) -> None:
        """Sets ``index``, ``records`` and ``layout``: for the variants of the models and of ``also``.

        That is all variants if there are none of either, or if ``also`` is None. ``as_listed`` gives the variants at
        those sites as the files list them, where several sources would otherwise answer only what the models ask.
        """
        asks = [*(model.query for model in self.models), *(also or ())]
        at = asks if also is not None and asks else None
        if self.reference and all(query is not self.reference.query() for query in asks):
            # The reference's strand is proved by all its variants, whichever models are scored.
            asks.append(self.reference.query())
        own = as_listed or at is None
        if own and len(self.cohort.stated_builds) > 1:
            raise InputError(
                f"{self.cohort.name}: has both GRCh37 and GRCh38, and this needs one list of variants. Give one build."
            )
        # Where the models ask for as many rows as half of a store, sifting it would cost more than it saves.
        rows = [file.manifest.rows if isinstance(file, GenotypeStore) else math.inf for file in self.cohort.files]
        if not own and 2 * sum(map(len, asks)) >= max(rows):
            at = None
        found = find_variants(
            self.cohort,
            self.spec,
            executor,
            executor.work / f"scan-{len(asks)}",
            at=at,
            asks=[] if as_listed and not also and at else asks,
            own=own,
            genome=self._genome.bases if self._genome else None,
            build=self._genome.build if self._genome else None,
        )
        self.index, self.records, self.layout = found.index, found.records, found.layout
        self.lists_only_variants, self.stand_ins = found.lists_only_variants, found.stand_ins
        self.index.haploid_copies, self.scanned = self.cohort.haploid_copies, True

    def leave_out(self, people: int) -> None:
        """Read nothing more of the first so many people, who share no file with the rest but a gathered one."""
        starts = np.cumsum([0, *map(people_of, self.layout.subcohorts)])
        place = np.searchsorted(starts, people, "right") - 1
        first, *rest = self.layout.subcohorts[place:]
        if done := people - starts[place]:
            first = [member._replace(columns=np.arange(done, member.people)) for member in first]
        self.layout = replace(self.layout, subcohorts=[first, *rest])
        self.samples = self.samples.iloc[people:].reset_index(drop=True)

    @property
    def estimates_frequencies(self) -> bool:
        return self.reference is None and len(self.cohort.samples) >= FEWEST_PEOPLE

    @property
    def notes(self) -> list[str]:
        return self.cohort.notes + stand_in_notes(self.stand_ins)

    @cached_property
    def reference_matches(self) -> Matches | None:
        return self.reference.match(self.index, self.spec) if self.reference else None

    @cached_property
    def reference_frequencies(self) -> np.ndarray | None:
        """The reference's frequency of ALT for each row, NaN where it has none."""
        return self.reference.frequencies(self.index, self.spec, self.reference_matches) if self.reference else None
