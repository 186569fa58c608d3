"""Integer codes for alleles and variant ids, so that millions of them compare and join as numbers."""

import numpy as np
import pandas as pd
import pyarrow as pa
from numba import njit

BLANK = 0


@njit(cache=True, nogil=True)
def _codes(offsets: np.ndarray, content: np.ndarray) -> np.ndarray:
    codes = np.zeros(len(offsets) - 1, np.uint64)
    for row in range(len(codes)):
        code = np.uint64(0)
        for index in range(offsets[row], offsets[row + 1]):
            letter = content[index] - 32 if 97 <= content[index] <= 122 else content[index]
            code *= np.uint64(0x9E3779B97F4A7C15)
            code = (code ^ code >> np.uint64(32)) + np.uint64(letter)
        codes[row] = code
    return codes.view(np.int64)


def text_codes(texts: pd.Series) -> np.ndarray:
    """A 64-bit hash of each text, whatever its letter case. One letter gives its capital's ASCII code, none 0."""
    array = pa.chunked_array(pa.array(texts, pa.large_string())).combine_chunks()
    if not len(array):
        return np.zeros(0, np.int64)
    _, offsets, content = array.buffers()
    bounds = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
    return _codes(bounds.copy(), np.frombuffer(content or b"", np.uint8).copy())
