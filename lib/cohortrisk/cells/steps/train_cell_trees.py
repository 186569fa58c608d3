"""This module runs the ``train cell-trees`` step."""

from dataclasses import replace

import numpy as np

from cohortrisk.cells.models.forest import Forest, joined, mdi
from cohortrisk.cells.spec import TrainCellTrees
from cohortrisk.cells.training.fits import fit_plsda, grow_trees, permuted_trees
from cohortrisk.cells.training.preparation import prepare
from cohortrisk.cells.training.recipe import CellTraining, estimate
from cohortrisk.cells.training.results import OUTPUTS, Fitted, publish, summary
from cohortrisk.core.executor import Executor
from cohortrisk.core.run_files import Record
from cohortrisk.core.shared_arrays import run_tasks

__all__ = ["OUTPUTS", "estimate", "run", "summary"]

# A task grows trees on about this many cells in all. Gathering its cells costs as much as two trees.
_CELLS_IN_A_TASK, _FEWEST_TREES = 2_500_000, 25


def run(spec: TrainCellTrees, executor: Executor) -> Record:
    training = CellTraining(spec)
    if record := executor.reuse_or_begin(OUTPUTS, groups=["cells"]):
        return record
    prepared = prepare(training, executor)
    fits = prepared.fits(min_leaf=spec.min_leaf)
    size, trees = max(_CELLS_IN_A_TASK // len(training.rows), _FEWEST_TREES), range(spec.trees)
    batches = [trees[start : start + size] for start in trees[::size]]
    tasks = [replace(fit, batch=batch) for fit in fits for batch in batches]
    grown = run_tasks(executor, "growing trees", grow_trees, prepared.shared, tasks)
    by_fit = [grown[start : start + len(batches)] for start in range(0, len(grown), len(batches))]
    importance = [mdi(np.sum([batch["decreases"] for batch in each], axis=0)) for each in by_fit]
    forest = joined([Forest(*(batch.pop(name) for name in Forest._fields)) for batch in by_fit[-1]])
    # Trees have no components to plot, so PLS draws the cells, and gives the other ranking.
    first, final = run_tasks(executor, "ranking by PLS", fit_plsda, prepared.shared, [fits[0], fits[-1]])
    fitted = Fitted(
        title="Extra Trees",
        output="The share of the trees' votes that a cell is a case. It is not a risk.",
        measure="MDI",
        scores=[np.sum([batch["votes"] for batch in each], axis=0) / spec.trees for each in by_fit],
        importance=importance,
        weight_shares=importance[-1],
        weights={f"tree_{name}": array for name, array in forest._asdict().items()},
        plotted=first["plotted"],
        other=("VIP", "PLS-DA on the same cells", final["importance"]),
        test=prepared.permutation_test(executor, permuted_trees, fits[0]),
        metrics={"trees": spec.trees, "nodes": len(forest.gene)},
    )
    return publish(prepared, executor, fitted)
