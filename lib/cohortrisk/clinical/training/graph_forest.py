"""This module fits MGCN-CalRF (Palmal et al. 2024), a calibrated forest on a graph network's embedding of the SNPs."""

from itertools import pairwise

import numpy as np
import torch
from scipy import sparse
from torch import nn

from cohortrisk.clinical.training.imbalance import Balanced
from cohortrisk.clinical.training.networks import Effort, Settings, dense, fit_module, load_state, output_layer
from cohortrisk.learning import loop

LINKING_CORRELATION, MOST_LINKS = 0.9, 10
WIDTHS, TREES = (200, 150, 100), 100
_BUCKET, _ROUNDS = 512, 12
_FEWEST_IN_A_LEAF = 5
_PEOPLE_AT_ONCE = 4096


def _buckets(vectors: np.ndarray, people: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """Halve people again and again along a random direction, which seldom separates vectors that nearly agree."""
    if len(people) <= _BUCKET:
        return [people]
    along = vectors[people] @ random.standard_normal(vectors.shape[1], np.float32)
    return [
        bucket for half in np.array_split(people[np.argsort(along)], 2) for bucket in _buckets(vectors, half, random)
    ]


def _strongest(pairs: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """List those of the (2, pairs) that are among their first person's strongest. Repeats count once."""
    order = np.unique(pairs[0] * (pairs.max(initial=0) + 1) + pairs[1], return_index=True)[1]
    order = order[np.lexsort((-strength[order], pairs[0, order]))]
    first = pairs[0, order]
    return order[np.arange(len(order)) - np.searchsorted(first, first) < MOST_LINKS]


def link_people(copies: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Link each person to at most ten whose SNPs correlate with theirs at 0.9 or more, as (2, links).

    ``copies`` is (people, variants), with no NaN. People are compared only within buckets, so that neither time nor
    memory grows with their square.
    """
    vectors = (copies - copies.mean(axis=1, keepdims=True)).astype(np.float32)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    pairs, strength = np.zeros((2, 0), np.int64), np.zeros(0, np.float32)
    for _ in range(_ROUNDS if len(vectors) > _BUCKET else 1):
        found, strengths = [pairs], [strength]
        for people in _buckets(vectors, np.arange(len(vectors)), random):
            correlations = vectors[people] @ vectors[people].T
            np.fill_diagonal(correlations, 0)
            within = np.array(np.nonzero(correlations >= LINKING_CORRELATION))
            within = within[:, _strongest(within, correlations[tuple(within)])]
            found.append(people[within])
            strengths.append(correlations[tuple(within)])
        pairs, strength = np.hstack(found), np.concatenate(strengths)
        kept = _strongest(pairs, strength)
        pairs, strength = pairs[:, kept], strength[kept]
    return pairs


def averaging_matrix(links: np.ndarray, training: np.ndarray, people: int) -> sparse.csr_array:
    """Make the matrix that averages each person with their links among the training rows, and with nobody else."""
    first, second = np.hstack([links[:, np.isin(links[1], training)], np.tile(np.arange(people), (2, 1))])
    return sparse.csr_array((1 / np.bincount(first)[first], (first, second)), (people, people), np.float32)


class GraphNetwork(nn.Module):
    """A ``GraphNetwork`` takes people's row numbers, and works on just those within three links of them."""

    snps: torch.Tensor

    def __init__(
        self, snps: np.ndarray, graph: sparse.csr_array, odds: float, dropout: float, random: np.random.Generator
    ) -> None:
        super().__init__()
        self._graph, self.dropout = graph, loop.Dropout(dropout, random)
        self.register_buffer("snps", torch.tensor(snps, dtype=torch.float32), persistent=False)
        self.layers = nn.ModuleList(dense(*sizes, random) for sizes in pairwise((snps.shape[1], *WIDTHS)))
        self.output = output_layer(WIDTHS[-1], odds, random)

    def embed(self, people: np.ndarray) -> torch.Tensor:
        steps = []
        for _ in self.layers:
            block = self._graph[people].tocoo()
            people, sources = np.unique(block.col, return_inverse=True)
            edges = (block.row.astype(np.int64), sources, block.data[:, None])
            steps.append((block.shape[0], *(torch.from_numpy(array).to(self.snps.device) for array in edges)))
        values = self.snps[people]
        for layer, (size, targets, sources, shares) in zip(self.layers, reversed(steps), strict=True):
            averaged = values.new_zeros(size, values.shape[1]).index_add(0, targets, values[sources] * shares)
            values = self.dropout(torch.relu(layer(averaged)))
        return values

    def forward(self, people: torch.Tensor) -> torch.Tensor:
        return self.output(self.embed(people[0].long().cpu().numpy())).T


def graph_forest(
    balanced: Balanced, links: np.ndarray, settings: Settings, effort: Effort, random: np.random.Generator
) -> np.ndarray:
    """Give each row's probability. The forest is calibrated on the validation set."""
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.frozen import FrozenEstimator

    examples, people = balanced.examples, np.arange(len(balanced.examples.is_case))
    assert examples.snps is not None
    graph = averaging_matrix(links, examples.training, len(people))
    network = GraphNetwork(examples.snps, graph, balanced.odds, settings.dropout, random)
    load_state(network, fit_module(network, [people], balanced, settings, effort, random))
    with torch.no_grad():
        pieces = np.split(people, range(_PEOPLE_AT_ONCE, len(people), _PEOPLE_AT_ONCE))
        embedded = torch.cat([network.eval().embed(some) for some in pieces]).cpu().numpy()
    inputs = np.hstack([examples.clinical, embedded], dtype=np.float32)
    forest = RandomForestClassifier(
        TREES, min_samples_leaf=_FEWEST_IN_A_LEAF, class_weight="balanced", random_state=int(random.integers(1 << 31))
    ).fit(inputs[examples.training], examples.is_case[examples.training])
    everyone = np.arange(len(examples.validation))
    calibrated = CalibratedClassifierCV(
        FrozenEstimator(forest), method="sigmoid", cv=[(everyone, everyone)], ensemble=True
    )
    calibrated.fit(inputs[examples.validation], examples.is_case[examples.validation])
    return calibrated.predict_proba(inputs)[:, 1]
