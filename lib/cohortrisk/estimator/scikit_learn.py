"""This module scores with a scikit-learn estimator.

dask-ml's ``ParallelPostFit`` does not fit here: it would pickle the estimator into every task's graph.
"""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from cohortrisk.core.errors import InputError, listed
from cohortrisk.core.model_folder import ModelFolder
from cohortrisk.estimator import skops_file
from cohortrisk.estimator.predictor import Frozen, Predict

_FILE = "estimator.skops"


def _predict(fitted: Any, inputs: np.ndarray) -> np.ndarray:
    names = getattr(fitted, "feature_names_in_", None)
    # The copy is for steps that change their input in place.
    table = inputs.copy() if names is None else pd.DataFrame(inputs, columns=names)
    # Tasks run side by side, so each keeps to one thread whatever the estimator's n_jobs is.
    with joblib.parallel_config("sequential"):
        return fitted.predict_proba(table)[:, 1] if is_classifier(fitted) else fitted.predict(table)


def _output(name: str, fitted: Any) -> str:
    """Say what the estimator's score is, or raise if it has no single one."""
    if is_regressor(fitted):
        return "The estimator's prediction."
    if not is_classifier(fitted):
        raise InputError(f"{name}: is neither a classifier nor a regressor, so it gives no score. Give one of those.")
    classes = fitted.classes_
    if np.ndim(classes[0]):
        raise InputError(f"{name}: predicts several outcomes, and a model has one score. Fit it to one.")
    if len(classes) != 2:
        raise InputError(f"{name}: has the classes {listed(classes)}, and a score needs exactly two. Fit it to two.")
    if not hasattr(fitted, "predict_proba"):
        raise InputError(f"{name}: gives no probabilities. Fit it inside scikit-learn's CalibratedClassifierCV.")
    return f"The probability of class {str(classes[1])!r}, among people like those it was fitted to. It is not a risk."


def _text_categories(part: Any) -> Iterator[str]:
    """Give the categories of text that any encoder inside an estimator has learnt."""
    if isinstance(part, BaseEstimator):
        for categories in vars(part).get("categories_", []):
            yield from (str(each) for each in categories if isinstance(each, str))
        part = vars(part)
    if isinstance(part, dict | list | tuple):
        for each in part.values() if isinstance(part, dict) else part:
            yield from _text_categories(each)


def _takes_missing(fitted: Any, inputs: int, missing: range) -> bool:
    """Try the estimator on a person who lacks these inputs. A pipeline's tags do not say whether it has an imputer."""
    person = np.ones((1, inputs))
    person[:, missing] = np.nan
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(np.isfinite(_predict(fitted, person)).all())
    except ValueError:
        return False


def freeze(name: str, fitted: Any, variants: int, variables: int) -> Frozen:
    if not isinstance(fitted, BaseEstimator):
        raise InputError(f"{name}: is a {type(fitted).__name__}. Give a scikit-learn estimator or a torch module.")
    # A search predicts with its best estimator, and its other parts need not be saved.
    fitted, inputs = getattr(fitted, "best_estimator_", fitted), variants + variables
    try:
        check_is_fitted(fitted)
    except NotFittedError:
        raise InputError(f"{name}: has not been fitted. Call its fit method first.") from None
    output = _output(name, fitted)
    if (takes := getattr(fitted, "n_features_in_", inputs)) != inputs:
        raise InputError(
            f"{name}: was fitted to {takes:,} inputs, but is given {variants:,} variants and {variables:,} variables. "
            "List each of its inputs once."
        )
    # An encoder may take every number for an unknown category, and say nothing.
    if texts := list(dict.fromkeys(_text_categories(fitted))):
        raise InputError(
            f"{name}: was fitted to text, such as {listed(texts[:2])}, and will be given numbers. Fit it to copies of "
            "the effect alleles and to the store's codes, in which sex is 0 for female and 1 for male."
        )
    try:
        content = skops_file.dumps(fitted)
    except (TypeError, RecursionError) as error:
        raise InputError(f"{name}: cannot be saved without pickle ({error}). Replace that part of it.") from None
    loaded = skops_file.loads(name, content)
    kinds = [range(column, column + 1) for column in range(variants, inputs)]
    # A forest accepts NaN even if it never saw one, so missing calls are left only to an imputer.
    if any(type(part).__name__.endswith("Imputer") for part in fitted.get_params().values()):
        kinds.insert(0, range(variants))
    names = getattr(fitted, "feature_names_in_", None)
    return Frozen(
        f"A scikit-learn {type(fitted).__name__}",
        output,
        {_FILE: content},
        {},
        feature_names=None if names is None else list(names),
        takes_missing=tuple(column for kind in kinds if _takes_missing(loaded, inputs, kind) for column in kind),
        participant_data=skops_file.holds_training_rows(content),
        is_probability=is_classifier(fitted),
    )


def load(folder: ModelFolder) -> Predict:
    return partial(_predict, skops_file.loads(str(folder.path), folder.attachments[_FILE]))
