"""The table of baseline characteristics: cases against controls, one variable at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from cohortrisk.clinical.variables import FEATURES, Coded


def _measured(classes: list[np.ndarray]) -> dict[str, Any]:
    """Means and SDs, with Welch's t-test."""
    people = np.array(list(map(len, classes)))
    if people.min() < 2:
        return {"people": people, "mean": [np.nan] * 2, "sd": [np.nan] * 2, "p": np.nan}
    mean, sd = np.array([[values.mean(), values.std(ddof=1)] for values in classes]).T
    errors, p = sd**2 / people, np.nan
    if errors.any():
        freedom = errors.sum() ** 2 / np.sum(errors**2 / (people - 1))
        p = 2 * special.stdtr(freedom, -abs(mean[0] - mean[1]) / np.sqrt(errors.sum()))
    return {"people": people, "mean": mean, "sd": sd, "p": p}


def _coded(classes: list[np.ndarray], variable: Coded) -> dict[str, Any]:
    """The count at each level, with Pearson's chi-squared test."""
    counts = np.array([np.bincount(values.astype(int), minlength=len(variable.levels)) for values in classes])
    seen, p = counts[:, counts.any(axis=0)], np.nan
    if seen.shape[1] > 1 and seen.any(axis=1).all():
        expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / seen.sum()
        p = special.chdtrc(seen.shape[1] - 1, np.sum((seen - expected) ** 2 / expected))
    return {"people": counts.sum(axis=1), "levels": variable.levels, "counts": counts, "p": p}


def characteristics(features: Sequence[str], values: np.ndarray, is_case: np.ndarray) -> list[dict[str, Any]]:
    """A row for each feature, whose pairs of figures are for cases and then controls. Missing values are left out."""
    rows = []
    for name, column in zip(features, values.T, strict=True):
        classes, variable = [column[people & ~np.isnan(column)] for people in (is_case, ~is_case)], FEATURES.get(name)
        if isinstance(variable, Coded):
            rows.append({"title": variable.title} | _coded(classes, variable))
        else:
            rows.append({"title": f"{variable.title}, {variable.unit}" if variable else name} | _measured(classes))
    return rows
