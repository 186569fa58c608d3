"""This module fits the imputer and the scaler with dask-ml, a block of people at a time."""

import threading
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import dask
import dask.array as da
import dask.local
import numpy as np
from dask_ml.impute import SimpleImputer
from dask_ml.preprocessing import MinMaxScaler

from cohortrisk.clinical.features import Preparation, on_model_scale
from cohortrisk.core.errors import InputError

# Dask's settings, and the filter of warnings, belong to the whole process.
_SETTINGS_LOCK = threading.Lock()


def _block(read: Callable[[int], np.ndarray], features: Sequence[str], block_id: tuple[int, int]) -> np.ndarray:
    return on_model_scale(read(block_id[0]), features)


def fit_preparation(features: Sequence[str], read: Callable[[int], np.ndarray], sizes: Sequence[int]) -> Preparation:
    """Learn each feature's mean and range, with one block of the training rows in memory at a time.

    ``read`` gives a numbered block as (people, features), with NaN for a missing value.
    """
    values = da.map_blocks(
        partial(_block, read, features), chunks=(tuple(sizes), (len(features),)), meta=np.empty((0, 0)), name="values"
    )
    # In this thread: a fit is itself a task, and must not wait for others on its own cluster.
    with _SETTINGS_LOCK, dask.config.set(scheduler=dask.local.get_sync), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        imputer = SimpleImputer(strategy="mean").fit(values)
        scaler = MinMaxScaler().fit(imputer.transform(values))
    if len(empty := np.flatnonzero(np.isnan(imputer.statistics_))):
        raise InputError(
            f"{features[empty[0]]}: has no value among the people that it is to be learned from. Leave it out."
        )
    return Preparation(features, imputer.statistics_, scaler.data_min_, scaler.data_max_)
