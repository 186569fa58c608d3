"""This module registers the steps, the models and the store group of single cells."""

from cohortrisk.cells.spec import ImportCells, SimulateCells, TrainCellPlsda, TrainCellTrees
from cohortrisk.core.registry import Plugin

PLUGIN = Plugin(
    steps={
        SimulateCells: "cohortrisk.cells.steps.simulate_cells",
        ImportCells: "cohortrisk.cells.steps.import_cells",
        TrainCellPlsda: "cohortrisk.cells.steps.train_cell_plsda",
        TrainCellTrees: "cohortrisk.cells.steps.train_cell_trees",
    },
    model_kinds={
        "cell-plsda": "cohortrisk.cells.models.plsda:CellPls",
        "cell-trees": "cohortrisk.cells.models.extra_trees:CellTrees",
    },
    groups={"cells": "cohortrisk.cells.store:CellsGroup"},
    reports={"cell-plsda": "cohortrisk.cells.report", "cell-trees": "cohortrisk.cells.report"},
)
