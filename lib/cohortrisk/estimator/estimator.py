"""This module turns a user's fitted estimator into a model folder."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk.core import files
from cohortrisk.core.errors import InputError, listed
from cohortrisk.core.garbage import collecting_rarely
from cohortrisk.core.model_card import ModelCard
from cohortrisk.core.model_folder import VARIANTS, ModelFolder
from cohortrisk.estimator.inputs import check_feature_names, variants_file
from cohortrisk.estimator.model import Settings
from cohortrisk.estimator.predictor import LibraryName, library
from cohortrisk.genotypes.formats.builds import build_named
from cohortrisk.io.table import column_key


def _fill_values(name: str, variables: list[str], given: Mapping[str, float]) -> list[float | None]:
    if len({column_key(variable) for variable in variables}) < len(variables):
        raise InputError(f"{name}: variables names a column twice. List each input once.")
    if unknown := [variable for variable in given if variable not in variables]:
        raise InputError(f"{name}: fill_values has {listed(unknown)}, which variables does not. Correct the name.")
    if not np.isfinite(pd.to_numeric(list(given.values()), errors="coerce")).all():
        raise InputError(f"{name}: fill_values must be finite numbers. Leave out a variable that has none.")
    return [float(given[variable]) if variable in given else None for variable in variables]


class Estimator:
    """An ``Estimator`` lets ``score`` use a fitted scikit-learn estimator or torch module.

    The model is copied at once, so it is never changed, and later changes to it do not count. Its inputs are the
    variants in their order, and then the variables in theirs.

    Parameters
    ----------
    name
        The name of the column of scores. It is kept as ``id``.
    fitted
        A classifier of two classes, whose score is the probability of the second; a regressor; a pipeline that ends in
        either; or a torch module that turns a tensor of shape (people, inputs) into one number for each person.
    variants
        A frame with a row for each variant, and the columns ``chr_name``, ``chr_position``, ``effect_allele`` and
        ``other_allele``. The input is the number of copies of the effect allele. ``rsID`` may be given too. A missing
        call is filled as for a scoring file: from a built reference, the column ``allelefrequency_effect``, or else
        a saved reference or the cohort.
    variables
        The names of numeric columns in the store's clinical group.
    fill_values
        For some or all of the variables, the number that takes the place of a missing value.
    build
        The genome build of the variants' positions, such as ``GRCh38``.
    simulated
        Whether the model was fitted to simulated people. Every output then says so.
    """

    @collecting_rarely()
    def __init__(
        self,
        name: str,
        fitted: Any,
        *,
        variants: pd.DataFrame | None = None,
        variables: Sequence[str] | None = None,
        fill_values: Mapping[str, float] | None = None,
        build: str | None = None,
        simulated: bool = False,
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"\w([\w .+-]*\w)?", name):
            raise InputError("An estimator's name comes first, and must suit a folder. Use letters, digits, - and _.")
        columns = [variables] if isinstance(variables, str) else list(map(str, () if variables is None else variables))
        if variants is None and not columns:
            raise InputError(f"{name}: has no inputs. Give variants, variables or both.")
        if build and not build_named(build):
            raise InputError(f"{name}: {build!r} is no genome build. Give GRCh37 or GRCh38.")
        fills = _fill_values(name, columns, {} if fill_values is None else dict(fill_values))
        attachments, query, labels = {}, None, []
        if variants is not None:
            attachments[VARIANTS], query = variants_file(name, variants, build)
            labels = list(variants.index)
        # Whoever holds a torch module has imported torch already.
        is_module = "torch" in sys.modules and isinstance(fitted, sys.modules["torch"].nn.Module)
        made_with: LibraryName = "torch" if is_module else "scikit-learn"
        frozen = library(made_with).freeze(name, fitted, len(labels), len(columns))
        check_feature_names(name, frozen.feature_names or (), query, [*labels, *columns])
        settings = Settings(
            library=made_with,
            variables=columns,
            fill_values=fills,
            takes_missing=frozen.takes_missing,
            is_probability=frozen.is_probability,
        )
        card = ModelCard(
            kind="estimator",
            title=frozen.title,
            output=frozen.output,
            trained_on="It was fitted outside cohortrisk.",
            limits="cohortrisk has not measured its accuracy, and does not know whom it was fitted to.",
            simulated=simulated,
            participant_data=frozen.participant_data,
            settings=dict(settings),
        )
        self.id = name
        self._folder = ModelFolder(Path(name), card, frozen.weights, attachments | frozen.attachments)

    def __repr__(self) -> str:
        return f"Estimator({self.id!r}: {self._folder.card.title})"

    def save(self, path: str | Path) -> Path:
        """Write a model folder without pickle, and give its path. The folder's name then names its scores.

        The folder must be new or empty, unless it holds this same model already.
        """
        folder = replace(self._folder, path=files.locate(path))
        if not folder.is_saved():
            if folder.path.is_file() or files.names_in(folder.path):
                raise InputError(f"{folder.path}: exists, and is not this model. Delete it, or name another folder.")
            folder.save()
        return folder.path
