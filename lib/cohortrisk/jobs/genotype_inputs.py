"""The cohort, models and reference of a step that reads genotypes, loaded and bound to each other."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.genetics.alleles import VariantIndex
from cohortrisk.genetics.hardy_weinberg import FEWEST_PEOPLE, estimated_frequencies
from cohortrisk.genetics.query import Matches, Query
from cohortrisk.jobs.context import StepContext
from cohortrisk.jobs.scan import scan_variants
from cohortrisk.jobs.store_inputs import genotype_sources
from cohortrisk.models.block_model import BlockModel
from cohortrisk.models.panel import Panel
from cohortrisk.models.protocol import Model
from cohortrisk.models.registry import AnyModel, models_named
from cohortrisk.readers.variants import variant_table
from cohortrisk.reference.frequencies import Reference
from cohortrisk.schemas.options import ModelOptions
from cohortrisk.schemas.scoring import ReadsGenotypes
from cohortrisk.store.block_reader import ALL_REFERENCE
from cohortrisk.store.groups import GENOTYPES
from cohortrisk.store.joined import JoinedGenotypes


def _models_or_refusal(options: ModelOptions, name: str) -> Sequence[AnyModel] | str:
    try:
        return models_named(name, options)
    except InputError as error:
        return str(error)


def load_models(
    names: list[str], options: ModelOptions, each: Callable[..., Iterable[Any]] = map
) -> tuple[list[AnyModel], dict[str, str]]:
    """The models that load, and for each name that does not, why. ``each`` may be an executor's ``map``."""
    models: dict[str, AnyModel] = {}
    names, refused = list(dict.fromkeys(names)), {}
    for name, loaded in zip(names, each(partial(_models_or_refusal, options), names), strict=True):
        if isinstance(loaded, str):
            refused[name] = loaded
            continue
        for model in loaded:
            if models.setdefault(model.id, model).fingerprint != model.fingerprint:
                raise InputError(
                    f"{name}: has the id {model.id!r}, as an earlier model does. Rename one, or score them apart."
                )
    return list(models.values()), refused


def require_models(names: list[str], options: ModelOptions) -> list[AnyModel]:
    models, refused = load_models(names, options)
    if refused:
        raise InputError("\n".join(refused.values()))
    return models


def genotype_part(model: AnyModel) -> Model | Panel | None:
    """What a model asks of the genotypes, if anything."""
    return model.panel if isinstance(model, BlockModel) else model


def wanted_genotypes(models: Sequence[AnyModel], available: bool) -> list[Model | Panel]:
    """A model of another group makes do without genotypes, if there are none."""
    needing = [m for m in models if available or not isinstance(m, BlockModel) or m.group == GENOTYPES]
    return [part for model in needing if (part := genotype_part(model))]


def limited_to(part: Model | Panel, shared: np.ndarray | None) -> Model | Panel:
    """A model or panel that uses only the ``shared`` rows of its query."""
    if shared is None:
        return part
    if isinstance(part, Panel):
        return replace(part, query=replace(part.query, shared=shared))
    limited = copy.copy(part)
    limited.query = replace(part.query, shared=shared)
    return limited


def require_genotype_parts(names: list[str], options: ModelOptions) -> list[Model | Panel]:
    parts = {model.id: genotype_part(model) for model in require_models(names, options)}
    if without := [id_ for id_, part in parts.items() if part is None]:
        raise InputError(f"{without[0]}: uses no variants, so it cannot choose any. Leave it out.")
    return [part for part in parts.values() if part]


def describe_cohort(cohort: JoinedGenotypes) -> dict[str, Any]:
    return {
        "inputs": [{"path": str(file.path), "fingerprint": file.fingerprint()} for file in cohort.files],
        "people": len(cohort.samples),
        "people_left_out": cohort.left_out,
        "build": cohort.build,
        "genotypes": "hard calls" if cohort.encoding.hard_calls else "dosages",
        "haploid_copies": cohort.haploid_copies,
        "simulated": cohort.simulated,
    }


@dataclass
class GenotypeInputs:
    spec: ReadsGenotypes
    models: Sequence[Model | Panel]
    reference: Reference | None = None
    index: VariantIndex = field(init=False)
    records: np.ndarray = field(init=False)

    scanned: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self.cohort = JoinedGenotypes(genotype_sources(self.spec.inputs), self.spec)
        if self.spec.reference and not self.reference:
            self.reference = Reference.load(files.locate(self.spec.reference))
        self.build, self._genome = self.cohort.build, None
        if self.spec.fasta:
            from cohortrisk.readers.fasta import Genome

            self._genome = Genome(files.locate(self.spec.fasta))
            if len({self.build, self._genome.build} - {None}) > 1:
                raise InputError(
                    f"{self.spec.fasta}: is {self._genome.build}, but the genotypes are {self.build}. Give theirs."
                )
            self.build = self.build or self._genome.build

    def scan(self, context: StepContext, *, also: Sequence[Query] | None = ()) -> None:
        """Sets ``index`` and ``records``: for the variants of the models and of ``also``.

        That is all variants if there are none of either, or if ``also`` is None.
        """
        queries = [] if also is None else [*(model.query for model in self.models), *also]
        # The reference's strand is proved by all its variants, whichever models are scored.
        queries += [self.reference.query()] if self.reference and queries else []
        # Where the models ask for as many rows as half of a store, sifting it would cost more than it saves.
        if self.cohort.whole_store and 2 * sum(map(len, queries)) >= self.cohort.whole_store.manifest.rows:
            queries = []
        # Arrow's allocator keeps what reading text has freed, and numpy, which comes next, cannot use it.
        pa.default_memory_pool().release_unused()
        variants, self.records = scan_variants(self.cohort, queries or None, context)
        pa.default_memory_pool().release_unused()
        if self.spec.min_quality and variants["quality"].isna().all():
            raise InputError(
                f"{self.cohort.name}: gives no imputation quality (R2, DR2 or INFO). Leave out --min-quality."
            )
        assumed_row = len(variants) if self.spec.absent_as_reference and self.spec.run != "impute" else None
        if assumed_row is not None:
            nowhere = variant_table(chrom=[""], position=[0], ids=[""], ref=[""], alt=[""], record=[0])
            variants = pd.concat([variants, nowhere.assign(copies=0, called=0)], ignore_index=True)
            self.records = np.append(self.records, np.zeros(1, self.records.dtype))
            self.records[["row", "file"]][-1] = assumed_row, ALL_REFERENCE
        self.index = VariantIndex(variants, self.build, self._genome.bases if self._genome else None, assumed_row)
        self.scanned = True

    @property
    def estimates_frequencies(self) -> bool:
        return self.reference is None and len(self.cohort.samples) >= FEWEST_PEOPLE

    def recorded_counts(self) -> np.ndarray | None:
        return self.index.table[["copies", "called"]].to_numpy(np.float64) if self.cohort.whole_store else None

    @cached_property
    def reference_matches(self) -> Matches | None:
        return self.reference.match(self.index, self.spec) if self.reference else None

    def frequencies(self) -> np.ndarray | None:
        """The frequency of ALT for each row, NaN where there is none; None if tasks must count as they read."""
        if self.reference:
            return self.reference.frequencies(self.index, self.spec, self.reference_matches)
        if not self.estimates_frequencies:
            return np.full(len(self.index.table), np.nan)
        counts = self.recorded_counts()
        return None if counts is None else estimated_frequencies(counts)
