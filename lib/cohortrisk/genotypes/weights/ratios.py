"""This module finds the weights that are odds or hazard ratios, which add up only as logarithms."""

import re

import numpy as np
import pandas as pd

from cohortrisk.core.errors import InputError
from cohortrisk.genotypes.weights.layouts import LOG_WEIGHTS, ScoreRows
from cohortrisk.io.table import column_key

_RATIO = r"(?i)(?<![a-z])(or|hr|rr|(odds|hazards?|risk).?ratio|relative.?risk)s?(?![a-z])"
_EXPONENTIAL = r"(?i)(?<![a-z])exp\W*(b|beta|coef)(?![a-z])"
_LOGARITHM = r"(?i)log(?!istic|.?additive)|(?<![a-z])ln|beta"
# Ratios lie around 1. Their logarithms lie around 0, even where every effect allele is the risk allele.
_LEAST_MEDIAN_RATIO = 0.5


def _names_a_ratio(text: str) -> bool:
    return bool(re.search(_EXPONENTIAL, text) or (re.search(_RATIO, text) and not re.search(_LOGARITHM, text)))


def _declared(score: ScoreRows, weight_types: pd.Series | None) -> tuple[np.ndarray, str]:
    """Mark the rows that are said to hold ratios, and give the words that describe the weights."""
    column, rows = score.weight_column or "", len(score.table.frame)
    # The Catalog's weight_type describes effect_weight, and no column whose name gives its scale.
    if column_key(column) in LOG_WEIGHTS or _names_a_ratio(column):
        return np.full(rows, _names_a_ratio(column)), column
    declaration = score.metadata.get("weight_type", column)
    if weight_types is None:
        return np.full(rows, _names_a_ratio(declaration)), declaration
    codes, names = pd.factorize(weight_types)
    declared = np.array([_names_a_ratio(name or declaration) for name in names])[codes]
    return declared, names[codes[declared.argmax()]] or declaration


def rows_to_log(
    score: ScoreRows, weights: list[np.ndarray], weight_types: pd.Series | None, choice: str | None
) -> tuple[np.ndarray, list[str]]:
    """Mark the rows whose ``weights`` are ratios, given the user's ``choice``, and give notes for the run.

    All arrays have the shape (rows,), and NaN is no weight. Many files say OR and hold its logarithm, so a declaration
    counts only with values that fit it.
    """
    declared, declaration = _declared(score, weight_types)
    path, no_rows = score.table.path, np.zeros_like(declared)
    says_logarithm = re.search(_LOGARITHM, declaration) or declaration.lower() in LOG_WEIGHTS
    if choice == "as-written" or not (declared.any() or (choice == "log" and not says_logarithm)):
        return no_rows, []
    rows = declared if declared.any() else ~no_rows
    values = np.concatenate([each[rows & ~np.isnan(each)] for each in weights])
    least_median = -np.inf if _names_a_ratio(score.weight_column or "") else _LEAST_MEDIAN_RATIO
    # A whole negative number, such as -9, may be a code for no value, and so does not show a logarithm.
    values = values[(values >= 0) | (values % 1 != 0)]
    if not len(values) or values.min() < 0 or np.median(values) <= least_median:
        return no_rows, [f"{path.name}: the weights do not look like ratios, and are used as written."]
    if choice is None:
        raise InputError(
            f"{path}: its weights are declared as {declaration!r} and look like odds or hazard ratios "
            f"(median {np.median(values):.3g}), which add up only as logarithms. Pass "
            "--ratio-weights log; or, if they are logarithms already, --ratio-weights as-written."
        )
    return rows, [f"{path.name}: the weights are ratios, and their natural logarithms were used."]
