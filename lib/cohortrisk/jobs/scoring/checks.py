"""Checking the cohort against its models while their scores go by."""

from collections.abc import Iterable, Iterator

import pandas as pd

from cohortrisk.errors import InputError
from cohortrisk.models.cohort_check import CohortCheck
from cohortrisk.models.haplotype_score import HaplotypeScore
from cohortrisk.models.match_log import MatchLog
from cohortrisk.models.registry import AnyModel
from cohortrisk.models.snp_network import SnpNetwork
from cohortrisk.schemas.scoring import Score


class Checks:
    """``accept`` each model once it is bound, and read the tables of scores through ``over``."""

    def __init__(self, spec: Score) -> None:
        self._spec = spec
        self._checks: list[CohortCheck] = []
        self.notes: list[str] = []

    def accept(self, model: AnyModel, log: MatchLog | None) -> None:
        score = model.panel_score if isinstance(model, SnpNetwork) else model
        if log and isinstance(score, HaplotypeScore):
            self._checks.append(CohortCheck(model.id, score, log))

    def over(self, tables: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Raises after the last table. The fault is in the genotypes, so no model's scores are kept."""
        for table in tables:
            for check in self._checks:
                table = check.observed(table)
            yield table
        faults = [fault for check in self._checks if (fault := check.fault())]
        if faults and not self._spec.trust_calls:
            raise InputError("\n".join(faults))
        self.notes = faults or [note for check in self._checks for note in check.notes()]
