"""This module finds the different genotypes, so that each is worked on once, however many people have it."""

import numpy as np
import pandas as pd

_LARGEST_KEY = 1 << 62


def distinct_columns(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the different columns of (rows, columns) codes in order of appearance, and which of them each is."""
    key, span = np.zeros(codes.shape[1], np.int64), 1
    for row in codes:
        size = int(row.max(initial=0)) + 1
        if span * size > _LARGEST_KEY:
            key, span = pd.factorize(key)[0], len(key)
        key, span = key * size + row, span * size
    which, different = pd.factorize(key)
    first = np.empty(len(different), np.int64)
    first[which[::-1]] = np.arange(len(which))[::-1]
    return codes[:, first], which
