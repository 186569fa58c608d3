"""Which of a reference cohort's variants are used: the models', those for components, and ``--match``."""

from collections.abc import Sequence

import numpy as np

from cohortrisk.core.errors import InputError
from cohortrisk.core.executor import Executor
from cohortrisk.core.outcomes import ModelRefusedError
from cohortrisk.genotypes.matching.frequencies import named_rows
from cohortrisk.genotypes.matching.query import Matches
from cohortrisk.genotypes.matching.variant_index import VariantIndex
from cohortrisk.genotypes.models.inputs import GenotypeInputs
from cohortrisk.genotypes.models.panel import Panel
from cohortrisk.genotypes.models.sum_model import SumModel
from cohortrisk.reference.folder import Reference
from cohortrisk.reference_build.calls import Counted, count_alleles
from cohortrisk.reference_build.components import candidate_rows
from cohortrisk.reference_build.spec import BuildReference
from cohortrisk.scoring.spec import Score

# Below this, a variant is mostly filled in, and would not vary in the reference as it does in a cohort.
_LEAST_CALLED = 0.5


def matched_cohort(spec: BuildReference, options: Score, parts: Sequence[SumModel | Panel]) -> GenotypeInputs | None:
    """The cohort of ``--match``. The options that describe the reference's own files do not apply to it."""
    own = dict.fromkeys(("keep", "remove", "sample", "build"))
    return GenotypeInputs(options.model_copy(update={"inputs": spec.match, **own}), parts) if spec.match else None


def _listing(index: VariantIndex, rows: np.ndarray) -> Reference:
    return Reference.of_cohort(index.table, rows, np.zeros((len(rows), 2)), build=index.build)


def _matches(part: SumModel | Panel, inputs: GenotypeInputs) -> Matches:
    try:
        return part.bind(inputs.index, inputs.spec).log.matches
    except ModelRefusedError as error:
        raise InputError(f"{inputs.cohort.name}: {error}") from None


class ReferenceVariants:
    """After ``count``, ``shared`` marks the rows of each model's query to use, and ``model_rows`` the cohort's rows."""

    def __init__(self, spec: BuildReference, inputs: GenotypeInputs, other: GenotypeInputs | None) -> None:
        self._spec, self._inputs, self._other = spec, inputs, other

    def _scan(self, executor: Executor) -> np.ndarray:
        """Gives the rows that components may use."""
        spec, inputs, other = self._spec, self._inputs, self._other
        apart = executor.apart("match")
        if other:
            other.scan(apart, also=None if spec.components else ())
        if not spec.components:
            inputs.scan(executor)
            return np.zeros(len(inputs.index.table), bool)
        # Listing all variants of a sequenced cohort takes gigabytes, which is spared if the other one names its own.
        lists_all = other and not other.lists_only_variants
        theirs = np.flatnonzero(named_rows(other.index)) if other and lists_all else None
        also = [_listing(other.index, theirs).query()] if other and theirs is not None else None
        inputs.scan(executor, also=also, as_listed=True)
        candidate = candidate_rows(inputs.index, spec.min_quality)
        if other and candidate.any():
            rows = np.flatnonzero(candidate)
            listing = _listing(inputs.index, rows)
            if other.lists_only_variants:
                other.scan(apart, also=[listing.query()])
            candidate[rows] = listing.match(other.index, other.spec).used
        return candidate

    def count(self, people: np.ndarray, executor: Executor) -> Counted:
        """``people`` are those who make the components."""
        inputs, candidate = self._inputs, self._scan(executor)
        executor.stage("matching")
        found = {part.id: _matches(part, inputs) for part in inputs.models}
        self.shared = {
            part.id: found[part.id].used & (_matches(part, self._other).used if self._other else True)
            for part in inputs.models
        }
        self.model_rows = np.zeros(len(candidate), bool)
        for id_, shared in self.shared.items():
            self.model_rows[found[id_].row[shared]] = True
        # With no models and no candidates there is still a first row to read.
        wanted = self.model_rows | (np.arange(len(candidate)) == 0) * (not self.model_rows.any())
        counted = count_alleles(inputs, wanted, candidate, people, self._spec.min_frequency, executor)
        called = counted.counts[:, 1] >= _LEAST_CALLED * len(inputs.cohort.samples)
        for id_, shared in self.shared.items():
            shared &= called[found[id_].row]
        self.model_rows &= called & named_rows(inputs.index)
        return counted
