"""This module finds the known relatives, who are left out of a reference."""

import numpy as np
import pandas as pd

from cohortrisk.io.table import NO_VALUE
from cohortrisk.io.text_columns import is_among

# PLINK's 0 and -9, however a spreadsheet has spelled them.
_NO_PARENT = r"(0+|-9)([.,]0*)?(e[+-]?0+)?"


def relatives_in(ids: pd.Series, parents: list[pd.Series], families: pd.Series) -> np.ndarray:
    """Mark whoever has a parent among ``ids``, or shares one with an earlier person who stays.

    ``parents`` has the father's and the mother's id. A parent who is not there is named only within a family.
    """
    # A column of numbers with gaps is often saved as 1001.0.
    parents = [
        parent.where(is_among(parent, ids), parent.str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True))
        for parent in parents
    ]
    known = [
        ~(text.isin(NO_VALUE) | text.str.fullmatch(_NO_PARENT) | (parent == ids)).to_numpy()
        for parent, text in ((parent, parent.str.lower()) for parent in parents)
    ]
    related = np.zeros(len(ids), bool)
    for parent, named in zip(parents, known, strict=True):
        related |= named & is_among(parent, ids)
    for parent, named in zip(parents, known, strict=True):
        children = np.flatnonzero(named & ~related)
        related[children] = pd.DataFrame({"family": families, "parent": parent}).iloc[children].duplicated()
    return related
