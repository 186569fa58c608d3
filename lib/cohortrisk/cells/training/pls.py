"""This module fits partial least squares for one response, from sums over sparse blocks of cells.

This is Dayal and MacGregor's (1997) kernel form of NIPALS. It deflates only X'y, so the cells are never centred or
made dense, and each component costs one pass over them. Fits to other cells or labels, the *lanes*, share those passes.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from cohortrisk.cells.training.products import product, transposed_product

Blocks = Callable[[], Iterable[csr_array]]
_EXHAUSTED = 1e-10
_MOST_STEPS = 100


@dataclass(frozen=True)
class PlsFits:
    """``scores[component, cell, lane]`` is ``(expression - means) @ rotations``, for every cell, trained on or not.

    ``means`` and ``spreads`` are (genes, lanes); ``weights`` and ``rotations`` are (components, genes, lanes);
    ``slopes`` of the label on the scores, and the label's variance ``explained``, are (components, lanes).
    """

    means: np.ndarray
    spreads: np.ndarray
    weights: np.ndarray
    rotations: np.ndarray
    slopes: np.ndarray
    explained: np.ndarray
    scores: np.ndarray

    def predictions(self, lane: int, cells: np.ndarray) -> np.ndarray:
        """Predict the label less its mean from one component, from two, and so on, as (components, cells)."""
        return np.cumsum(self.scores[:, cells, lane] * self.slopes[:, lane, None], axis=0)

    def vip(self, lane: int, components: int) -> np.ndarray:
        """Give each gene's variable importance in projection (VIP). The mean of their squares is 1."""
        explained, weights = self.explained[:components, lane], self.weights[:components, :, lane]
        return np.sqrt(weights.shape[1] * _divided(explained @ weights**2, explained.sum()))


def _divided(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0)


def _with_rows(blocks: Blocks) -> Iterator[tuple[slice, csr_array]]:
    start = 0
    for block in blocks():
        yield slice(start, start + block.shape[0]), block
        start += block.shape[0]


def fit_pls(
    blocks: Blocks, width: int, genes: np.ndarray, is_case: np.ndarray, trains: np.ndarray, components: int
) -> PlsFits:
    """Fit to the standardised ``genes`` among the ``width`` columns of the blocks.

    ``is_case`` and ``trains``, which marks the cells that a lane learns from, are (cells, lanes).
    """
    cells, lanes = trains.shape
    counts = trains.sum(axis=0)
    case_shares = (is_case & trains).sum(axis=0) / counts
    sums, squares = np.zeros((width, 2 * lanes)), np.zeros((width, lanes))
    for rows, block in _with_rows(blocks):
        used = trains[rows].astype(float)
        sums += transposed_product(block, np.hstack([used, used * (is_case[rows] - case_shares)]))
        squares += transposed_product(block, used, squared=True)
    means = sums[genes, :lanes] / counts
    variances = (squares[genes] - counts * means**2) / np.maximum(counts - 1, 1)
    spreads = np.sqrt(np.where(variances > _EXHAUSTED * means**2, variances, 0))
    covariances = _divided(sums[genes, lanes:], spreads)
    smallest = _EXHAUSTED * np.linalg.norm(covariances, axis=0)

    weights, directions, loadings = (np.zeros((components, len(genes), lanes)) for _ in range(3))
    slopes, explained = np.zeros((components, lanes)), np.zeros((components, lanes))
    scores = np.empty((components, cells, lanes))
    for component in range(components):
        length = np.linalg.norm(covariances, axis=0)
        weight = weights[component] = _divided(covariances, length * (length > smallest))
        overlaps = np.einsum("cgl,gl->cl", loadings[:component], weight)
        direction = directions[component] = weight - np.einsum("cgl,cl->gl", directions[:component], overlaps)
        rotation, products = np.zeros((width, lanes)), np.zeros((width, lanes))
        rotation[genes] = _divided(direction, spreads)
        offsets, size = (means * rotation[genes]).sum(axis=0), np.zeros(lanes)
        for rows, block in _with_rows(blocks):
            scores[component, rows] = product(block, rotation) - offsets
            trained = scores[component, rows] * trains[rows]
            size += np.einsum("cl,cl->l", trained, trained)
            if component < components - 1:
                products += transposed_product(block, trained)
        # Training scores add up to zero, so the means drop out of X't.
        loadings[component] = _divided(products[genes], spreads * size)
        slopes[component] = _divided((direction * covariances).sum(axis=0), size)
        explained[component] = slopes[component] ** 2 * size / (counts * case_shares * (1 - case_shares))
        covariances = covariances - loadings[component] * slopes[component] * size
    return PlsFits(means, spreads, weights, _divided(directions, spreads), slopes, explained, scores)


def ridge_logistic(scores: np.ndarray, is_case: np.ndarray, class_weights: tuple[float, float]) -> np.ndarray:
    """Fit the intercept and slopes for ``scores`` of shape (components, cells), with weights for controls and cases.

    The slopes have scikit-learn's usual penalty, half their squares, without which separated classes would have no fit.
    """
    design = np.vstack([np.ones(len(is_case)), scores])
    weights, penalty = np.where(is_case, class_weights[1], class_weights[0]), np.arange(len(design)) > 0
    coefficients, step, best = np.zeros(len(design)), np.zeros(len(design)), np.inf
    for _ in range(_MOST_STEPS):
        trial = coefficients + step
        log_odds = trial @ design
        softened = np.logaddexp(0, log_odds)
        loss = weights @ (softened - log_odds * is_case) + penalty @ trial**2 / 2
        if loss > best * (1 + 1e-12):
            step /= 2
            continue
        chance = np.exp(log_odds - softened)
        curvature = design * (weights * chance * (1 - chance)) @ design.T + np.diag(penalty + 1e-12)
        step = np.linalg.solve(curvature, design @ (weights * (is_case - chance)) - penalty * trial)
        coefficients, best = trial, loss
        if np.abs(step).max() < 1e-6:
            return coefficients + step
    return coefficients
