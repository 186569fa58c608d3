"""This module keeps a forest as plain arrays, and counts its votes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.sparse import csr_array

LEAF, WHOLE = -1, 65_535
_CELLS_AT_ONCE = 128


class Forest(NamedTuple):
    """A ``Forest`` holds the nodes of all its trees. Each tree starts at its entry of ``roots``.

    A cell whose ``gene`` is above ``value`` goes to the next node, and any other ``skip`` nodes on. ``above`` is the
    share of training cells that went the first way, out of 65,535. A leaf's ``value`` is its share of cases.
    """

    gene: np.ndarray
    value: np.ndarray
    skip: np.ndarray
    above: np.ndarray
    roots: np.ndarray


def joined(forests: Sequence[Forest]) -> Forest:
    firsts = np.cumsum([0, *(len(forest.gene) for forest in forests[:-1])])
    shifted = [forest._replace(roots=forest.roots + first) for forest, first in zip(forests, firsts, strict=True)]
    return Forest(*map(np.concatenate, zip(*shifted, strict=True)))


def mdi(decreases: np.ndarray) -> np.ndarray:
    """Scale the genes' decreases in impurity to add up to 1, which gives their mean decrease in impurity (MDI)."""
    return decreases / (decreases.sum() or 1)


def is_sound(forest: Forest, genes: int) -> bool:
    """Say whether every path stays inside the arrays, which compiled code does not check."""
    nodes = len(forest.gene)
    if any(len(array) != nodes for array in forest[:4]) or not len(forest.roots):
        return False
    splits = np.flatnonzero(forest.gene != LEAF)
    places = (forest.gene[splits], genes), (splits + forest.skip[splits], nodes), (forest.roots, nodes)
    return all(((at >= 0) & (at < end)).all() for at, end in places) and bool((forest.skip[splits] > 1).all())


@njit(cache=True, nogil=True)
def _add_votes(forest: Forest, expression: np.ndarray, votes: np.ndarray) -> None:
    gene_of, value_of, skip_of, above_of, roots = forest
    forks = [(0, 0.0) for _ in range(0)]
    for root in roots:
        for cell in range(len(expression)):
            node, share = np.uint64(root), 1.0
            while True:
                while gene_of[node] != LEAF:
                    value = expression[cell, np.uint32(gene_of[node])]
                    if value <= value_of[node]:
                        node += np.uint64(skip_of[node])
                        continue
                    if math.isnan(value):
                        forks.append((np.int64(node) + skip_of[node], share * (1 - above_of[node] / WHOLE)))
                        share *= above_of[node] / WHOLE
                    node += np.uint64(1)
                votes[cell] += share * value_of[node]
                if not forks:
                    break
                fork, share = forks.pop()
                node = np.uint64(fork)


def total_votes(forest: Forest, expression: csr_array, absent: np.ndarray | None = None) -> np.ndarray:
    """Add up the trees' votes for each row of ``expression``, which is (cells, genes).

    At a gene that is ``absent``, a cell goes both ways, as the training cells did.
    """
    votes, expression = np.zeros(expression.shape[0]), expression.astype(np.float32)
    for start in range(0, len(votes), _CELLS_AT_ONCE):
        dense = expression[start : start + _CELLS_AT_ONCE].toarray()
        if absent is not None:
            dense[:, absent] = np.nan
        _add_votes(forest, dense, votes[start : start + _CELLS_AT_ONCE])
    return votes
