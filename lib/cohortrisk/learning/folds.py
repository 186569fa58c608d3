"""This module splits people into sets. Classes are spread evenly, and a family or a donor's cells stay together."""

from collections.abc import Sequence

import numpy as np

from cohortrisk.core.errors import InputError

Seed = int | Sequence[int]


def split(is_case: np.ndarray, families: np.ndarray | None, shares: Sequence[float], seed: Seed) -> np.ndarray:
    """Give the number of each person's set. Every set gets cases and controls, or the split is refused.

    ``is_case`` and ``families`` are (people,). Families with a case and families without are each dealt out by
    ``shares``.
    """
    member = np.arange(len(is_case)) if families is None else np.unique(families, return_inverse=True)[1]
    has_case = np.bincount(member, is_case) > 0
    edges, random = np.cumsum(shares)[:-1] / np.sum(shares), np.random.default_rng(seed)
    sets = np.empty(len(has_case), np.int64)
    for stratum in (np.flatnonzero(has_case), np.flatnonzero(~has_case)):
        sets[random.permutation(stratum)] = np.searchsorted(
            edges, (np.arange(len(stratum)) + 0.5) / max(len(stratum), 1)
        )
    for name, people in (("cases", is_case), ("controls", ~is_case)):
        if not np.bincount(sets[member][people], minlength=len(shares)).all():
            units = name if families is None else f"groups with {name}"
            raise InputError(
                f"{len(np.unique(member[people])):,} {units} are too few to divide into {len(shares)} parts that each "
                "have some. Use more people, or fewer --folds."
            )
    return sets[member]


def assign_folds(is_case: np.ndarray, families: np.ndarray | None, folds: int, seed: Seed) -> np.ndarray:
    """Give each person's fold, as ``split`` does with equal shares."""
    return split(is_case, families, [1] * folds, seed)


def families_of(families: np.ndarray | None, people: np.ndarray) -> np.ndarray | None:
    return None if families is None else families[people]
