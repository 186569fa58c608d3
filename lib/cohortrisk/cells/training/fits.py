"""This module holds the tasks that fit classifiers of cells.

They read the shared arrays that ``preparation.py`` saves: the log expression of every fit's genes, in blocks;
``genes-<fit>``, which has the fit's columns; and the design.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from cohortrisk.cells.models.forest import total_votes
from cohortrisk.cells.training.pls import fit_pls, ridge_logistic
from cohortrisk.cells.training.trees import grow_forest, tree_cells
from cohortrisk.cells.training.validation import UNUSED, class_weights
from cohortrisk.evaluation.discrimination import auc_of
from cohortrisk.evaluation.logistic import expit

Shared = Mapping[str, np.ndarray]
Check = Callable[[], None]
SAMPLE = "sample"
PLOTTED_COMPONENTS, USUAL_COMPONENTS = 2, 3
PERMUTED_TREES, COMPARED_TREES = 10, 200


@dataclass(frozen=True)
class Fit:
    """A ``Fit`` chooses among these numbers of ``components``. ``batch`` numbers one task's trees or labellings."""

    number: int
    seed: int
    balance: str
    components: range = range(1, USUAL_COMPONENTS + 1)
    batch: range = range(0)
    min_leaf: int = 1
    is_final: bool = False


def matrix_arrays(name: object, matrix: csr_array) -> dict[str, Any]:
    """Pack a matrix as one array, since a fit opens every block several times and each file has a cost."""
    sizes = np.array([*matrix.shape, matrix.nnz, 0], np.int32)
    arrays = sizes, matrix.data.view(np.int32), matrix.indices, matrix.indptr
    return {f"expression-{name}": np.concatenate(arrays, dtype=np.int32)}


def shared_matrix(shared: Shared, name: object) -> csr_array:
    packed = shared[f"expression-{name}"]
    cells, width, count, _ = packed[:4].tolist()
    matrix = csr_array((cells, width))
    # Set directly, as the constructor would copy slices of a larger array.
    data, matrix.indices, matrix.indptr = np.split(packed[4:], [2 * count, 3 * count])
    matrix.data = data.view(np.float64)
    return matrix


def shared_blocks(shared: Shared, check: Check = lambda: None) -> Iterator[csr_array]:
    for number in range(len(shared["starts"]) - 1):
        check()
        yield shared_matrix(shared, number)


def _targets(shared: Shared, fit: Fit) -> np.ndarray:
    """Mark the cells that a fit scores: those held out or, for the final model, all."""
    return (shared["folds"] == fit.number).any(axis=1) | fit.is_final


def fit_plsda(shared: Shared, fit: Fit, check: Check) -> dict[str, np.ndarray]:
    """Fit PLS-DA in the first lane. Each other lane holds out an inner fold, to choose the number of components."""
    roles, is_case, genes = shared["roles"][fit.number], shared["is_case"], shared[f"genes-{fit.number}"]
    trains, most = roles != UNUSED, max(fit.components[-1], PLOTTED_COMPONENTS)
    inner = [roles == fold for fold in range(roles.max() + 1) if roles.max() > 0 and len(fit.components) > 1]
    lanes = np.column_stack([trains, *(trains & ~fold for fold in inner)])
    fits = fit_pls(lambda: shared_blocks(shared, check), len(shared["chosen"]), genes, is_case[:, None], lanes, most)
    aucs = [[auc_of(each, is_case[fold]) for each in fits.predictions(n, fold)] for n, fold in enumerate(inner, 1)]
    inner_aucs = np.mean(aucs, axis=0)[np.subtract(fit.components, 1)] if inner else np.zeros(0)
    count = fit.components[int(inner_aucs.round(9).argmax()) if inner else 0]
    scores, targets = fits.scores[:, :, 0], _targets(shared, fit)
    line = ridge_logistic(scores[:count, trains], is_case[trains], class_weights(is_case[trains], fit.balance))
    return {
        "scores": expit(line[0] + line[1:] @ scores[:count, targets]),
        "importance": fits.vip(0, count),
        "plotted": scores[:PLOTTED_COMPONENTS, targets & shared["plotted"]].T,
        "inner_aucs": inner_aucs,
        "explained": fits.explained[:count, 0],
        "means": fits.means[:, 0],
        "spreads": fits.spreads[:, 0],
        "rotations": fits.rotations[:count, :, 0].T,
        "line": line,
    }


def _seeds(fit: Fit, trees: range, check: Check) -> Iterator[list[int]]:
    """Give each tree a seed that depends on its number, and not on the task that grows it."""
    for tree in trees:
        check()
        yield [fit.seed, fit.number, 5, tree]


def grow_trees(shared: Shared, fit: Fit, check: Check) -> dict[str, np.ndarray]:
    """Grow a batch of a fit's trees, and add up their votes. Only the final model's trees are kept."""
    trains, genes = shared["roles"][fit.number] != UNUSED, shared[f"genes-{fit.number}"]

    def expression(cells: np.ndarray) -> Iterator[csr_array]:
        for block, chosen in zip(shared_blocks(shared, check), np.split(cells, shared["starts"][1:-1]), strict=True):
            if chosen.any():
                yield block[chosen][:, genes]

    is_case, seeds = shared["is_case"][trains], _seeds(fit, fit.batch, check)
    weights = class_weights(is_case, fit.balance)
    forest, decreases = grow_forest(tree_cells(expression(trains)), is_case, weights, seeds, fit.min_leaf)
    votes = np.concatenate([total_votes(forest, block) for block in expression(_targets(shared, fit))])
    return {"votes": votes, "decreases": decreases} | (forest._asdict() if fit.is_final else {})


def _sampled(shared: Shared, fit: Fit) -> tuple[csr_array, np.ndarray, np.ndarray]:
    """Give the sample's expression of a fit's genes, its held-out cells, and its labels in each labelling."""
    cells = shared["sampled"]
    labels = (
        shared["labellings"][fit.batch][:, shared["donors"][cells]].T if fit.batch else shared["is_case"][cells, None]
    )
    matrix = shared_matrix(shared, SAMPLE)[:, shared[f"genes-{fit.number}"]]
    return matrix, shared["folds"][cells, 0] == fit.number, labels


def permuted_plsda(shared: Shared, fit: Fit, check: Check) -> dict[str, np.ndarray]:
    """Give one fold's AUC under each of some labellings."""
    matrix, held_out, labels = _sampled(shared, fit)
    trains, width = np.broadcast_to(~held_out[:, None], labels.shape), matrix.shape[1]
    fits = fit_pls(lambda: [matrix], width, np.arange(width), labels, trains, fit.components[-1])
    aucs = [auc_of(fits.predictions(lane, held_out)[-1], labels[held_out, lane]) for lane in range(len(fit.batch))]
    return {"aucs": np.array(aucs)}


def permuted_trees(shared: Shared, fit: Fit, check: Check) -> dict[str, np.ndarray]:
    matrix, held_out, labels = _sampled(shared, fit)
    cells, tested, aucs = tree_cells([matrix[~held_out]]), matrix[held_out], []
    for is_case, truth in zip(labels[~held_out].T, labels[held_out].T, strict=True):
        seeds = _seeds(fit, range(PERMUTED_TREES), check)
        forest, _ = grow_forest(cells, is_case, class_weights(is_case, fit.balance), seeds, fit.min_leaf)
        aucs.append(auc_of(total_votes(forest, tested), truth))
    return {"aucs": np.array(aucs)}


def compared_trees(shared: Shared, fit: Fit, check: Check) -> dict[str, np.ndarray]:
    """Grow a small forest on the sample, for a ranking to set beside that of PLS."""
    matrix, _, labels = _sampled(shared, fit)
    is_case, seeds = labels[:, 0], _seeds(fit, range(COMPARED_TREES), check)
    return {"decreases": grow_forest(tree_cells([matrix]), is_case, class_weights(is_case, fit.balance), seeds)[1]}
