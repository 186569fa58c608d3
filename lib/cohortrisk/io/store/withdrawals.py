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
from cohortrisk.io.sample_list import loose_spelling, possible_iids
from cohortrisk.io.store.root import our_attributes, update_root
from cohortrisk.io.table import as_categories
from cohortrisk.io.text_columns import as_text, is_among

_HIDDEN_SOURCE = "(withdrawn)"
# An id in a file's name starts and ends where digits, letters or other signs do.
_RUN = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)


class AllWithdrawnError(InputError):
    def __init__(self) -> None:
        super().__init__("Everyone in these files has withdrawn from the store, so there is nobody to import.")


@dataclass(frozen=True)
class Withdrawals:
    """``unfinished`` says that a purge has yet to delete some of these people.

    ``last_list`` is the digest of the path of that purge's list.
    ``alike`` has digests of loose spellings, under which one of them may come again, or someone else may.
    """

    salt: str = ""
    digests: frozenset[str] = frozenset()
    unfinished: bool = False
    alike: frozenset[str] = frozenset()
    last_list: str = ""

    @staticmethod
    def of(store: Path) -> "Withdrawals":
        recorded = (our_attributes(store) or {}).get("withdrawals")
        if recorded is None:
            return Withdrawals()
        if recorded.pop("checksum", None) != files.fingerprint(recorded):
            raise InputError(f"{store / 'zarr.json'}: its record of withdrawals is damaged. Restore it from a copy.")
        return Withdrawals(**recorded | {key: frozenset(recorded.get(key, ())) for key in ("digests", "alike")})

    def save(self, store: Path) -> None:
        recorded = vars(self) | {"digests": sorted(self.digests), "alike": sorted(self.alike)}
        update_root(store, {"withdrawals": recorded | {"checksum": files.fingerprint(recorded)}})

    def _digest(self, id_: str) -> str:
        return hashlib.sha256(f"{self.salt}{id_}".encode(errors="surrogateescape")).hexdigest()[:32]

    def _marks(self, ids: pd.Series, digests: frozenset[str]) -> np.ndarray:
        return np.array([self._digest(id_) in digests for id_ in ids.tolist()], bool)

    def adding(self, ids: Iterable[str], alike: Iterable[str] = ()) -> "Withdrawals":
        salted = replace(self, salt=self.salt or secrets.token_hex(16))
        digests, others = (set(map(salted._digest, each)) for each in (ids, alike))
        return replace(salted, digests=self.digests | digests, alike=self.alike | others)

    def begun_from(self, list_path: str) -> "Withdrawals":
        return replace(self, unfinished=True, last_list=self._digest(list_path))

    def was_begun_from(self, list_path: str) -> bool:
        return self.unfinished and self.last_list == self._digest(list_path)

    def resembling(self, ids: pd.Series) -> np.ndarray:
        """Mark the ids that have withdrawn, or may be another spelling of one that has."""
        return self._marks(loose_spelling(ids), self.alike)

    def among(self, ids: pd.Series, donors: pd.Series | None = None) -> np.ndarray:
        """Mark the ids that have withdrawn. For cells, mark those whose ``donors`` have too."""
        if not self.digests:
            return np.zeros(len(ids), bool)
        gone = self._marks(ids, self.digests)
        if donors is not None:
            codes, names = as_categories(donors)
            gone |= np.append(self.among(names), False)[codes]
        return gone

    def _refuse_doubtful(self, ids: pd.Series, gone: pd.Series, notes: list[str]) -> None:
        """Refuse ids that may be withdrawn people's, unless the same files have those under their own, as ``gone``."""
        settled = pd.concat([gone, possible_iids(gone)])
        is_doubtful = self.resembling(ids) & ~is_among(loose_spelling(ids), loose_spelling(settled))
        iids = possible_iids(ids)
        iids = iids[self.among(iids) & ~is_among(iids, settled)]
        # An IID that many families have numbers the people within them, and names nobody by itself.
        is_number = iids.map(iids.value_counts()).to_numpy() > 2
        is_doubtful[iids.index[~is_number]] = True
        if is_doubtful.any():
            raise InputError(
                f"{ids[is_doubtful].iloc[0]!r} differs from the id of someone who has withdrawn from the store only "
                "in leading zeros, letter case or a family id. If it is that person, spell it the same way or leave "
                "it out with --remove. If not, give it another id."
            )
        if is_number.any():
            notes.append(f"Kept: {is_number.sum():,} in several families, whose ids only end with a withdrawn one.")

    def leave_out(
        self, ids: pd.Series, chosen: np.ndarray, notes: list[str], donors: pd.Series | None = None
    ) -> np.ndarray:
        """Give ``chosen`` without those who have withdrawn, and add to ``notes`` how many those are."""
        if not self.digests:
            return chosen
        withdrawn = self.among(ids, donors)
        people = ids if donors is None else donors
        staying, known = (as_text(people[marks].dropna().unique()) for marks in (chosen & ~withdrawn, withdrawn))
        self._refuse_doubtful(staying, known, notes)
        if (gone := chosen & withdrawn).any():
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


def is_rewritten(store: Path, sources: Iterable[str]) -> bool:
    """Say whether a group with these sources was imported from its own store, which is how version 0.1.0 purged."""
    return any(
        files.real_path(path) == files.real_path(store) or (path.name == store.name and not path.exists())
        for path in map(files.locate, sources)
        if files.is_local(path) == files.is_local(store)
    )
