"""These small tools serve the loops that numba compiles."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic


def read_only(array: np.ndarray) -> np.ndarray:
    """Give a read-only view, since numba would compile a routine again for a writable array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@intrinsic
def popcount(_context: Any, _word: Any) -> Any:
    return types.int64(types.uint64), lambda _context, builder, _signature, args: builder.ctpop(args[0])
