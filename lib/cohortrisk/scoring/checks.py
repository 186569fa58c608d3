"""Checking the cohort against its models while their scores go by."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from cohortrisk.core.errors import InputError
from cohortrisk.core.model import Model
from cohortrisk.genotypes.matching.match_log import MatchLog
from cohortrisk.genotypes.models.cohort_check import TRUST_CALLS, CohortCheck
from cohortrisk.genotypes.models.haplotype_score import score_on
from cohortrisk.scoring.spec import Score


class CallsRefusedError(InputError):
    """The cohort's calls fit no population. ``refused`` says why, for each model that reads them."""

    def __init__(self, refused: dict[str, str]) -> None:
        super().__init__("\n".join(refused.values()))
        self.refused = refused


class Checks:
    """``accept`` each model once it is bound, and read the tables of scores through ``over``."""

    def __init__(self, spec: Score) -> None:
        self._spec = spec
        self._checks: dict[str, CohortCheck] = {}
        self._logs: dict[str, MatchLog] = {}
        self.notes: list[str] = []

    def accept(self, model: Model, log: MatchLog | None) -> None:
        if log is None:
            return
        self._logs[model.id] = log
        if score := score_on(log.query):
            self._checks[model.id] = CohortCheck(model.id, score, log)

    def _readers_of(self, cohort_rows: np.ndarray) -> list[str]:
        """The models that use any of these records of the cohort."""
        return [id_ for id_, log in self._logs.items() if np.isin(log.matches.row[log.matches.used], cohort_rows).any()]

    def over(self, tables: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Raises ``CallsRefusedError`` after the last table, since only the whole cohort can be judged."""
        for table in tables:
            for check in self._checks.values():
                table = check.observed(table)
            yield table
        faults = {id_: fault for id_, check in self._checks.items() if (fault := check.fault())}
        if faults and not self._spec.trust_calls:
            refused = {id_: f"{fault.text} {TRUST_CALLS}" for id_, fault in faults.items()}
            for id_, fault in faults.items():
                for reader in self._readers_of(fault.cohort_rows):
                    refused.setdefault(reader, f"{reader}: reads the calls for which {id_} is refused.")
            raise CallsRefusedError(refused)
        self.notes = [fault.text for fault in faults.values()]
        self.notes = self.notes or [note for check in self._checks.values() for note in check.notes()]
