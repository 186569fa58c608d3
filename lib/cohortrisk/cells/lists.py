"""This module applies ``--keep`` and ``--remove`` to cells, where a list may name cells or their donors."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.options import SampleOptions
from cohortrisk.io.sample_list import read_sample_list
from cohortrisk.io.table import as_categories
from cohortrisk.io.text_columns import is_among


def _of_listed_donors(donors: pd.Series, named: pd.Series, name: str) -> np.ndarray:
    codes, names = as_categories(donors)
    exact = names.isin(named)
    if (alike := ~exact & names.str.lstrip("0").isin(named[~named.isin(names)].str.lstrip("0"))).any():
        raise InputError(
            f"{name}: has the donor {names[alike].iloc[0]!r} with other leading zeros, which a spreadsheet may have "
            "dropped. Spell the ids the same way."
        )
    return np.append(exact, False)[codes]


def annotation_naming(annotations: pd.DataFrame, marks: Callable[[pd.Series], np.ndarray]) -> str | None:
    """Find an annotation with a value that ``marks`` takes for someone's id."""
    for column, values in annotations.select_dtypes("category").items():
        names = as_categories(values)[1]
        # Small numbers also name clusters and batches.
        if marks(names[~names.str.fullmatch(r"\d{1,3}")]).any():
            return str(column)
    return None


def listed_cells(
    ids: pd.Series,
    annotations: pd.DataFrame,
    donor: str | None,
    named: pd.Series,
    name: str,
    source: object,
    *,
    keeps: bool,
) -> np.ndarray:
    """Mark the cells that the list ``name`` has ``named``, or whose donors it has."""
    here = is_among(ids, named) | (_of_listed_donors(annotations[donor], named, name) if donor else False)
    if len(named) and not here.any():
        other = annotation_naming(annotations, lambda values: is_among(values, named))
        if keeps or not donor or other:
            state = f"no donor in {donor}" if donor else "the cells' donors are not known"
            if other:
                state += f", but values of {other}"
            raise InputError(
                f"{name}: names no cell of {source}, and {state}. "
                "Spell the ids the same way, or say which annotation names donors: "
                "`cohortrisk import cells STORE --to STORE --overwrite --donor COLUMN`."
            )
    return here


def chosen_cells(
    ids: pd.Series, annotations: pd.DataFrame, donor: str | None, options: SampleOptions, source: object
) -> np.ndarray:
    """Mark which cells are left in. A list that removes nobody is refused unless its people are surely not here."""
    chosen = np.ones(len(ids), bool)
    known = (
        pd.concat([ids, as_categories(annotations[donor])[1]]) if donor and (options.keep or options.remove) else ids
    )
    for name, keeps in ((options.keep, True), (options.remove, False)):
        if name is None:
            continue
        named = read_sample_list(files.locate(name), known)
        chosen &= listed_cells(ids, annotations, donor, named, name, source, keeps=keeps) == keeps
    if not chosen.any():
        raise InputError(f"{options.remove or options.keep}: leaves no cell of {source}. Check the list.")
    return chosen
