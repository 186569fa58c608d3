"""This module registers the steps, the models and the store group of HLA types."""

from pathlib import Path

from cohortrisk.core.registry import Plugin
from cohortrisk.hla.spec import ImportHla, Similarity, SimulateHla, TrainHlaOor

PLUGIN = Plugin(
    steps={
        SimulateHla: "cohortrisk.hla.steps.simulate_hla",
        ImportHla: "cohortrisk.hla.steps.import_hla",
        Similarity: "cohortrisk.hla.steps.similarity",
        TrainHlaOor: "cohortrisk.hla.steps.train_hla_oor",
    },
    model_kinds={"hla-oor": "cohortrisk.hla.model:HlaExemplars"},
    models=Path(__file__).parent / "builtin",
    groups={"hla": "cohortrisk.hla.store:HlaGroup"},
    reports={"hla-oor": "cohortrisk.hla.report"},
)
