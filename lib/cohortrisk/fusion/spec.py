"""This module holds the specification of ``train fusion-net``."""

from typing import Literal

from cohortrisk.clinical.spec import (
    CLINICAL_ONLY,
    GRAPH_FOREST,
    LOGISTIC,
    NO_TRANSFER,
    PLAIN_NETWORK,
    XGBOOST,
    TrainsOnClinical,
)
from cohortrisk.genotypes.spec import TrainsOnGenotypes


class TrainFusionNet(TrainsOnClinical, TrainsOnGenotypes):  # type: ignore[misc]
    """A pre-trained clinical branch and a convolutional branch over SNPs, fused."""

    recipe: Literal["fusion-net"] = "fusion-net"

    def baselines(self) -> tuple[list[str], list[str]]:
        return [CLINICAL_ONLY, LOGISTIC], [NO_TRANSFER, XGBOOST, PLAIN_NETWORK, GRAPH_FOREST]
