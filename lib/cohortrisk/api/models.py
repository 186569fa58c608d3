"""This module writes frames of weights and fitted estimators as the files that steps load as models."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from cohortrisk.api.arguments import SavableModel, is_path, wrong_type
from cohortrisk.api.scratch import Scratch
from cohortrisk.api.tables import write_frames
from cohortrisk.core.errors import InputError


def _named(models: Any) -> Iterator[tuple[Any, Any]]:
    """Pair each model with its key in a dictionary, or with None."""
    for each in models if isinstance(models, list | tuple) else [models]:
        yield from each.items() if isinstance(each, Mapping) else [(None, each)]


def _is_file_name(text: Any) -> bool:
    return isinstance(text, str) and text.isprintable() and text.strip(". ") == text != "" and "/" not in text


def _model_file(model: pd.DataFrame | SavableModel, id_: Any, name: str, scratch: Scratch) -> str:
    if not _is_file_name(id_) or len(id_.encode()) > 200:
        raise InputError(f"{name}: {str(id_)[:60]!r} cannot name a model. Give short text that could name a file.")
    label = f"<model {id_}>"
    if isinstance(model, pd.DataFrame):
        return write_frames(scratch.path(f"{id_}.parquet", label), [model], label)
    model.save(folder := scratch.path(id_, label))
    return str(folder)


def model_files(models: Any, name: str, scratch: Scratch) -> list[str]:
    """Give a name or a path for each model of the argument ``name``.

    A key in a dictionary is the model's id. Frames without one are called ``weights``, ``weights2`` and so on.
    """
    found, unnamed = [], 0
    for id_, model in _named(models):
        if is_path(model) and id_ is None:
            found.append(str(model))
        elif is_path(model):
            raise InputError(f"{name}: a file or a built-in model has its own name. Give it outside the dictionary.")
        elif isinstance(model, pd.DataFrame):
            if id_ is None:
                unnamed += 1
                id_ = "weights" if unnamed == 1 else f"weights{unnamed}"
            found.append(_model_file(model, id_, name, scratch))
        elif isinstance(model, SavableModel):
            found.append(_model_file(model, model.id if id_ is None else id_, name, scratch))
        else:
            raise wrong_type(name, model, "names, paths, frames of weights or a cohortrisk.Estimator")
    return found
