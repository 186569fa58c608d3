"""The task of one split. The driver makes these without importing torch or dask-ml, which only the fits need."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cohortrisk.clinical.spec import TrainsOnClinical
from cohortrisk.clinical.training.subsets import deal_parts


@dataclass(frozen=True)
class SplitTask:
    spec: TrainsOnClinical
    features: list[str]
    number: int


def parts_of(data: Mapping[str, np.ndarray], spec: TrainsOnClinical, number: int) -> np.ndarray:
    return deal_parts(
        is_case=data["is_case"],
        labelled=data["labelled"],
        paired=data.get("paired", np.ones(len(data["labelled"]), bool)),
        seen=data["seen"],
        groups=data.get("groups"),
        train_size=spec.train_size,
        seed=[spec.seed, number],
    )
