"""What the models that are sums over variants offer."""

from typing import Any, Protocol

import numpy as np

from cohortrisk.genotypes.matching.match_log import MatchLog
from cohortrisk.genotypes.matching.query import Query
from cohortrisk.genotypes.matching.variant_index import VariantIndex
from cohortrisk.genotypes.options import MatchOptions


class Summed(Protocol):
    """What the scorer adds up."""

    terms: np.ndarray
    channels: int


class BoundModel(Summed, Protocol):
    """A model with its variants found in one cohort."""

    log: MatchLog

    def finish(self, sums: np.ndarray) -> dict[str, Any]:
        """Output columns for a block of people, from sums of shape (channels, people). The score is under ``""``."""


class Model(Protocol):
    id: str
    query: Query

    @property
    def fingerprint(self) -> str: ...

    def describe(self) -> dict[str, Any]:
        """Facts for ``inspect`` and ``run.json``."""

    def bind(self, index: VariantIndex, options: MatchOptions) -> BoundModel:
        """Raises ``ModelRefusedError`` if the cohort has too little of the model."""
