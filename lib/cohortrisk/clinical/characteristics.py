"""This module makes the table of baseline characteristics, which compares cases with controls."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from cohortrisk.clinical.variables import FEATURES, Coded


class Characteristic(TypedDict, total=False):
    """A measurement has ``mean`` and ``sd``, and a coded variable ``levels`` and ``counts``. Cases come first."""

    title: str
    people: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    levels: tuple[str, ...]
    counts: np.ndarray
    p: float


def _measured(title: str, classes: list[np.ndarray]) -> Characteristic:
    """Give the means and SDs, with Welch's t-test."""
    from scipy.stats import ttest_ind_from_stats

    people, (mean, sd), p = np.array(list(map(len, classes))), np.full((2, 2), np.nan), np.nan
    if people.min() >= 2:
        mean, sd = np.array([[values.mean(), values.std(ddof=1)] for values in classes]).T
        if sd.any():
            p = ttest_ind_from_stats(mean[0], sd[0], people[0], mean[1], sd[1], people[1], equal_var=False).pvalue
    return Characteristic(title=title, people=people, mean=mean, sd=sd, p=p)


def _coded(variable: Coded, classes: list[np.ndarray]) -> Characteristic:
    """Give the count at each level, with Pearson's chi-squared test."""
    from scipy.stats import chi2_contingency

    counts = np.array([np.bincount(values.astype(int), minlength=len(variable.levels)) for values in classes])
    seen, p = counts[:, counts.any(axis=0)], np.nan
    if seen.shape[1] > 1 and seen.any(axis=1).all():
        p = chi2_contingency(seen, correction=False).pvalue
    return Characteristic(title=variable.title, people=counts.sum(axis=1), levels=variable.levels, counts=counts, p=p)


def characteristics(features: Sequence[str], values: np.ndarray, is_case: np.ndarray) -> list[Characteristic]:
    """Compare cases with controls in each column of ``values``, which is (people, features). NaN is left out."""
    rows = []
    for name, column in zip(features, values.T, strict=True):
        classes, variable = [column[people & ~np.isnan(column)] for people in (is_case, ~is_case)], FEATURES.get(name)
        if isinstance(variable, Coded):
            rows.append(_coded(variable, classes))
        else:
            rows.append(_measured(f"{variable.title}, {variable.unit}" if variable else name, classes))
    return rows
