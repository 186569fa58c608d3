"""This module registers the steps and the model that fuse clinical values and genotypes."""

from cohortrisk.clinical.spec import SimulateClinical
from cohortrisk.core.registry import Plugin
from cohortrisk.fusion.spec import TrainFusionNet

PLUGIN = Plugin(
    steps={
        SimulateClinical: "cohortrisk.fusion.steps.simulate_clinical",
        TrainFusionNet: "cohortrisk.fusion.steps.train_fusion_net",
    },
    model_kinds={"fusion-net": "cohortrisk.fusion.model:FusionNetwork"},
    reports={"fusion-net": "cohortrisk.fusion.report"},
)
