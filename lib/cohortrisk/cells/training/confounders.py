"""This module checks whether sex, age, batch or study predicts the label, which a classifier could learn instead."""

import re
from collections.abc import Iterable
from typing import TypedDict

import numpy as np
import pandas as pd

from cohortrisk.cells.training.validation import p_value
from cohortrisk.evaluation.discrimination import auc_of
from cohortrisk.io.table import as_categories, column_key

_SUSPECTS = r"(^|_)(sex|gender|age|development_stage|batch|study|dataset|source|assay|chemistry|protocol)(_|$)"
_NUMBERED_CATEGORIES = r"(^|_)(batch|study|dataset|source)(_|$)"
_PERMUTATIONS = 999
_SMALL_P, _STRONG_AUC, _STRONG_EXCESS = 0.05, 0.8, 0.4


class Association(TypedDict):
    annotation: str
    auc: float
    by_chance: float
    p: float
    predicts: bool


def suspects(names: Iterable[str]) -> list[str]:
    return [name for name in names if re.search(_SUSPECTS, column_key(name)) and "ontology" not in name]


def _strength(values: np.ndarray, is_case: np.ndarray, *, numeric: bool) -> float:
    """Give the AUC of a number, in its better direction, or of each category's share of cases."""
    if not numeric:
        values = (np.bincount(values, is_case) / np.maximum(np.bincount(values), 1))[values]
    auc = auc_of(values, is_case)
    return max(auc, 1 - auc)


def association(name: str, values: pd.Series, is_case: np.ndarray, units: np.ndarray) -> Association | None:
    """Measure how well an annotation tells the classes apart among ``units``, or give None if it does not vary.

    ``is_case`` and ``units``, such as donors, are (cells,). Many small categories predict any label, so the AUC is set
    against that of permuted labels.
    """
    codes, names = as_categories(values)
    known = np.append(~names.str.lower().isin(["unknown", "not reported"]), False)[codes]
    numbers = pd.to_numeric(names, errors="coerce").to_numpy(float)[codes[known]]
    numeric = not np.isnan(numbers).any() and not re.search(_NUMBERED_CATEGORIES, column_key(name))
    table = pd.DataFrame(
        {"unit": units[known], "is_case": is_case[known], "value": numbers if numeric else codes[known]}
    )
    if numeric:
        table = table.groupby(["unit", "is_case"], as_index=False).mean()
    else:
        table = table.value_counts().reset_index().drop_duplicates(["unit", "is_case"])
    each, labels = table["value"].to_numpy(), table["is_case"].to_numpy()
    if len(set(each)) < 2 or len(set(labels)) < 2:
        return None
    random = np.random.default_rng(0)
    labellings = [labels, *(random.permutation(labels) for _ in range(_PERMUTATIONS))]
    aucs = np.array([_strength(each, labelling, numeric=numeric) for labelling in labellings])
    auc, chance, p = float(aucs[0]), float(aucs[1:].mean()), p_value(aucs)
    # With few donors no p value is small, so a strong association is enough.
    strong = auc >= _STRONG_AUC and auc - chance > _STRONG_EXCESS * (1 - chance)
    return {"annotation": name, "auc": auc, "by_chance": chance, "p": p, "predicts": bool(p <= _SMALL_P or strong)}
