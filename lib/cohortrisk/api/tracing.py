"""This module finds out whether a Dask array only selects from another, and what it selects. It reads no values.

The array's graph is run on stand-ins for the source's blocks, which know their positions and can only be indexed.
"""

from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.local import get_sync
from dask.optimization import cull

# These layers of a graph index each axis on its own.
_INDEXING_LAYERS = ("getitem-", "shuffle-")


@dataclass(frozen=True, eq=False)
class _StandIn:
    """A ``_StandIn`` takes the place of a block. It has the source's ``positions`` along each of its axes."""

    positions: tuple[np.ndarray, ...]

    def __getitem__(self, key: tuple[Any, ...]) -> "_StandIn":
        return _StandIn(tuple(axis[index] for axis, index in zip(self.positions, key, strict=True)))

    def _with(self, axis: int, positions: np.ndarray) -> "_StandIn":
        return _StandIn((*self.positions[:axis], positions, *self.positions[axis + 1 :]))

    def __array_function__(self, function: Any, types: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        axis = options["axis"]
        if function is np.concatenate:
            return self._with(axis, np.concatenate([each.positions[axis] for each in arguments[0]]))
        return self._with(axis, self.positions[axis][arguments[1]]) if function is np.take else NotImplemented


def _indexing_tasks(array: da.Array, source: da.Array) -> dict[Any, Any] | None:
    """Give the tasks that lead from the source to the array, or None if any of them does more than index."""
    graph, name, tasks = array.dask, array.name, dict[Any, Any]()
    while name != source.name:
        if not name.startswith(_INDEXING_LAYERS) or len(graph.dependencies.get(name, ())) != 1:
            return None
        tasks |= dict(graph.layers[name])
        (name,) = graph.dependencies[name]
    return tasks


def selected_positions(array: Any, source: da.Array) -> list[np.ndarray] | None:
    """Give, for each axis, the positions in ``source`` of the array's values; or None if it is no plain selection."""
    if not isinstance(array, da.Array) or array.ndim != source.ndim or not array.size:
        return None
    if (tasks := _indexing_tasks(array, source)) is None:
        return None
    blocks = [np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]) for sizes in source.chunks]
    for index in np.ndindex(source.numblocks):
        tasks[source.name, *index] = _StandIn(tuple(each[n] for each, n in zip(blocks, index, strict=True)))
    found = []
    for axis, count in enumerate(array.numblocks):
        # The first row of blocks shows all the columns, and the first column shows all the rows.
        keys = [(array.name, *(n if other == axis else 0 for other in range(array.ndim))) for n in range(count)]
        try:
            results = get_sync(cull(tasks, keys)[0], keys)
        except (AttributeError, KeyError, TypeError, ValueError):
            # Dask asked for something that a stand-in cannot do, such as adding an axis.
            return None
        found.append(np.concatenate([each.positions[axis] for each in results]))
    return found if tuple(map(len, found)) == array.shape else None
