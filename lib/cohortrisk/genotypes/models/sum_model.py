"""What the models that are sums over variants offer."""

from abc import abstractmethod
from typing import Any, Protocol, Self

import numpy as np

from cohortrisk.core.model import Columns, Model, People, ScoreOptions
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


class SumModel(Model):
    """A model that is a sum over variants. All such models share one pass over the genotypes."""

    query: Query

    @property
    def variant_request(self) -> Self:
        return self

    @abstractmethod
    def bind(self, index: VariantIndex, options: MatchOptions) -> BoundModel:
        """Find its variants in a cohort, or raise ``ModelRefusedError`` if that has too little of it."""

    def score(self, people: People, options: ScoreOptions) -> Columns:
        return people.matched.finish(people.sums)
