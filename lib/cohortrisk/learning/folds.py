"""The one splitter. Classes are spread evenly, and a family or a donor's cells stay together."""

from collections.abc import Sequence

import numpy as np

from cohortrisk.core.errors import InputError

Seed = int | Sequence[int]


def split(is_case: np.ndarray, groups: np.ndarray | None, shares: Sequence[float], seed: Seed) -> np.ndarray:
    """Each person's part, numbered as ``shares`` are. Every part gets cases and controls, or the split is refused.

    Groups with a case and groups without are each dealt out by these shares.
    """
    member = np.arange(len(is_case)) if groups is None else np.unique(groups, return_inverse=True)[1]
    has_case = np.bincount(member, is_case) > 0
    edges, random = np.cumsum(shares)[:-1] / np.sum(shares), np.random.default_rng(seed)
    parts = np.empty(len(has_case), np.int64)
    for stratum in (np.flatnonzero(has_case), np.flatnonzero(~has_case)):
        parts[random.permutation(stratum)] = np.searchsorted(
            edges, (np.arange(len(stratum)) + 0.5) / max(len(stratum), 1)
        )
    for name, people in (("cases", is_case), ("controls", ~is_case)):
        if not np.bincount(parts[member][people], minlength=len(shares)).all():
            units = name if groups is None else f"groups with {name}"
            raise InputError(
                f"{len(np.unique(member[people])):,} {units} are too few to divide into {len(shares)} parts that each "
                "have some. Use more people, or fewer --folds."
            )
    return parts[member]


def assign_folds(is_case: np.ndarray, groups: np.ndarray | None, folds: int, seed: Seed) -> np.ndarray:
    return split(is_case, groups, [1] * folds, seed)


def families_of(groups: np.ndarray | None, people: np.ndarray) -> np.ndarray | None:
    return None if groups is None else groups[people]
