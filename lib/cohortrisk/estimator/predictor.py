"""This module says what scoring needs from a fitted model, whichever library made it."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Literal, Protocol, cast

import numpy as np

from cohortrisk.core.model_folder import ModelFolder

LibraryName = Literal["scikit-learn", "torch"]
# It turns float64 inputs of shape (people, inputs) into a score for each person.
Predict = Callable[[np.ndarray], np.ndarray]
_MODULES = {"scikit-learn": "scikit_learn", "torch": "torch_module"}


@dataclass(frozen=True)
class Frozen:
    """A ``Frozen`` model is a fitted one as files and arrays, with no pickle, and the facts that its card states."""

    title: str
    output: str
    attachments: dict[str, bytes]
    weights: dict[str, np.ndarray]
    feature_names: list[str] | None = None
    # These are the inputs for which the model has its own way to handle a missing value.
    takes_missing: tuple[int, ...] = ()
    participant_data: bool = False
    is_probability: bool = False


class Library(Protocol):
    """One module for each library saves its models and loads them again."""

    def freeze(self, name: str, fitted: object, variants: int, variables: int) -> Frozen:
        """Save a model with so many inputs of each kind. Raise ``InputError`` if it cannot be scored rightly."""

    def load(self, folder: ModelFolder) -> Predict:
        """Load what ``freeze`` gave from a model folder."""


def library(name: LibraryName) -> Library:
    """Import the module for a library. Each takes seconds to import, so only the one that is used is loaded."""
    return cast(Library, import_module(f"cohortrisk.estimator.{_MODULES[name]}"))


def first_line(error: Exception) -> str:
    """Shorten another library's error, which may run to pages."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
