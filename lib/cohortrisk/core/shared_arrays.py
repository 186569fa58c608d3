"""Tasks such as fits can share read-only arrays. Each that has finished survives a crash."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cohortrisk.core import files
from cohortrisk.core.cancelling import CancelMarker
from cohortrisk.core.executor import Executor
from cohortrisk.core.parts import Arrays, Part, load_arrays

# A function at the top of a module. It is given the shared arrays, its task, and a check to call now and then.
Work = Callable[[Mapping[str, np.ndarray], Any, Callable[[], None]], Arrays]


class SharedArrays(Mapping[str, np.ndarray]):
    """These read-only arrays lie in a step's work folder, and tasks map them as they need them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, **arrays: np.ndarray | None) -> "SharedArrays":
        for name, array in arrays.items():
            if array is not None:
                files.save_array(self._folder / f"{name}.npy", np.ascontiguousarray(array))
        return self

    def __getitem__(self, name: str) -> np.ndarray:
        try:
            return files.load_array(self._folder / f"{name}.npy")
        except FileNotFoundError:
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return (name.removesuffix(".npy") for name in sorted(files.names_in(self._folder)) if name.endswith(".npy"))

    def __len__(self) -> int:
        return len(list(iter(self)))


def share_arrays(executor: Executor, **arrays: np.ndarray | None) -> SharedArrays:
    """Save arrays for tasks. One that is None is left out, so ``get`` gives None for it."""
    return SharedArrays(executor.work / "shared").save(**arrays)


def _run(work: Work, data: SharedArrays, task: Any, cancel: CancelMarker) -> Arrays:
    return work(data, task, cancel.check)


def run_tasks(
    executor: Executor, stage: str, work: Work, data: SharedArrays, tasks: Sequence[Any], *, holds_gil: bool = False
) -> list[Arrays]:
    """Give each task's result. A task is a few settings and never an array. No two calls may share a ``stage``."""
    folder = executor.work / "tasks" / stage.replace(" ", "-")
    parts = [Part(folder / f"{number}.npz", [partial(_run, work, data, task)]) for number, task in enumerate(tasks)]
    executor.run_parts(stage, parts, holds_gil=holds_gil)
    return [load_arrays(part.path) for part in parts]
