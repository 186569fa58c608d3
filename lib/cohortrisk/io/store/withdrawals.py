"""This module remembers the people who have withdrawn from a store, by salted digests of their ids."""

import hashlib
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.io.store.root import our_attributes, update_root
from cohortrisk.io.table import as_categories

_HIDDEN_SOURCE = "(withdrawn)"
# An id in a file's name starts and ends where digits, letters or other signs do.
_RUN = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)


class AllWithdrawnError(InputError):
    def __init__(self) -> None:
        super().__init__("Everyone in these files has withdrawn from the store, so there is nobody to import.")


@dataclass(frozen=True)
class Withdrawals:
    """``unfinished`` says that a purge has yet to delete some of these people."""

    salt: str = ""
    digests: frozenset[str] = frozenset()
    unfinished: bool = False

    @staticmethod
    def of(store: Path) -> "Withdrawals":
        recorded = (our_attributes(store) or {}).get("withdrawals")
        if recorded is None:
            return Withdrawals()
        if recorded.pop("checksum", None) != files.fingerprint(recorded):
            raise InputError(f"{store / 'zarr.json'}: its record of withdrawals is damaged. Restore it from a copy.")
        return Withdrawals(recorded["salt"], frozenset(recorded["digests"]), recorded["unfinished"])

    def save(self, store: Path) -> None:
        recorded = {"salt": self.salt, "digests": sorted(self.digests), "unfinished": self.unfinished}
        update_root(store, {"withdrawals": recorded | {"checksum": files.fingerprint(recorded)}})

    def _digest(self, id_: str) -> str:
        return hashlib.sha256(f"{self.salt}{id_}".encode(errors="surrogateescape")).hexdigest()[:32]

    def adding(self, ids: Iterable[str]) -> "Withdrawals":
        salted = replace(self, salt=self.salt or secrets.token_hex(16))
        return replace(salted, digests=self.digests | set(map(salted._digest, ids)))

    def among(self, ids: pd.Series, donors: pd.Series | None = None) -> np.ndarray:
        """Mark the ids that have withdrawn. For cells, mark those whose ``donors`` have too."""
        if not self.digests:
            return np.zeros(len(ids), bool)
        gone = np.array([self._digest(id_) in self.digests for id_ in ids.tolist()], bool)
        if donors is not None:
            codes, names = as_categories(donors)
            gone |= np.append(self.among(names), False)[codes]
        return gone

    def leave_out(
        self, ids: pd.Series, chosen: np.ndarray, notes: list[str], donors: pd.Series | None = None
    ) -> np.ndarray:
        """Give ``chosen`` without those who have withdrawn, and add to ``notes`` how many those are."""
        gone = chosen & self.among(ids, donors)
        if gone.any():
            if gone.sum() == chosen.sum():
                raise AllWithdrawnError
            notes.append(f"Left out: {gone.sum():,} that a purge has withdrawn from this store.")
        return chosen & ~gone

    def hidden(self, sources: list[str]) -> list[str]:
        """Give the paths of sources, with one word for those that name someone who has withdrawn."""

        @cache
        def names_someone(name: str) -> bool:
            cuts = [0, *(run.end() for run in _RUN.finditer(name))]
            return any(self._digest(name[start:stop]) in self.digests for start, stop in combinations(cuts, 2))

        if not self.digests:
            return sources
        shown = (_HIDDEN_SOURCE if any(map(names_someone, path.split("/"))) else path for path in sources)
        return list(dict.fromkeys(shown))
