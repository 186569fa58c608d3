"""This module grows Extra Trees (Geurts, Ernst and Wehenkel 2006) on sparse expression, by scikit-learn's rules.

A gene is a bit for each cell and the values that are not zero. A node is the words of such bits that hold its cells. So
trying a gene costs an AND for each word and a read for each cell that expresses it, where a dense matrix costs a read
for every cell. Once a node is small, its cells get columns of their own, which stay in the cache for all that is below.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from cohortrisk.cells.models.forest import LEAF, WHOLE, Forest, joined
from cohortrisk.core.compiled import popcount

_ONE = np.uint64(1)
# Nodes of these sizes are worth columns of their own.
_REPACKED = 16, 4_096


class TreeCells(NamedTuple):
    """``TreeCells`` hold expression as columns, and as CSR rows from which to make smaller columns.

    ``bits`` and ``ranks`` are (genes, words). A word's values start in ``values`` at ``starts[gene] + rank``.
    """

    bits: np.ndarray
    ranks: np.ndarray
    starts: np.ndarray
    values: np.ndarray
    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray


@njit(cache=True, nogil=True, inline="always")
def _lowest_bit(word: Any) -> Any:
    return word & ~(word - _ONE)


@njit(cache=True, nogil=True)
def _columns(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, cells: np.ndarray, width: int) -> Any:
    words = (len(cells) + 63) // 64
    bits, ranks = np.zeros((width, words), np.uint64), np.empty((width, words), np.uint32)
    for number, cell in enumerate(cells):
        word, bit = np.uint64(number >> 6), _ONE << np.uint64(number & 63)
        for place in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            bits[np.uint32(indices[place]), word] |= bit
    starts, total = np.empty(width, np.uint64), np.uint64(0)
    for gene in range(width):
        starts[gene] = total
        for each in range(words):
            ranks[gene, each] = total - starts[gene]
            total += np.uint64(popcount(bits[gene, each]))
    values, ends = np.empty(np.int64(total), np.float32), starts.copy()
    for cell in cells:
        for place in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            column = np.uint32(indices[place])
            values[ends[column]] = data[place]
            ends[column] += _ONE
    return bits, ranks, starts, values


def tree_cells(blocks: Iterable[csr_array]) -> TreeCells:
    """Pack blocks of (cells, genes), whose stored values are above zero, for growing trees."""
    data, indices, counts, width = [], [], [], 0
    for block in blocks:
        width = block.shape[1]
        data.append(block.data.astype(np.float32))
        indices.append(block.indices.astype(np.uint16 if width <= 1 << 16 else np.uint32))
        counts.append(np.diff(block.indptr))
    rows = (
        np.concatenate(data),
        np.concatenate(indices),
        np.append(0, np.cumsum(np.concatenate(counts), dtype=np.int64)),
    )
    del data, indices
    return TreeCells._make((*_columns(*rows, np.arange(len(rows[2]) - 1), width), *rows))


@njit(cache=True, nogil=True)
def _as_words(marked: np.ndarray) -> np.ndarray:
    words = np.zeros((len(marked) + 63) // 64, np.uint64)
    for cell in range(len(marked)):
        words[cell >> 6] |= np.uint64(marked[cell]) << np.uint64(cell & 63)
    return words


@njit(cache=True, nogil=True)
def _cells_in(words: np.ndarray, masks: np.ndarray, size: int) -> np.ndarray:
    cells, count = np.empty(size, np.int64), 0
    for place, left in enumerate(masks):
        while left:
            cells[count] = 64 * np.int64(words[place]) + popcount(_lowest_bit(left) - _ONE)
            count, left = count + 1, left & (left - _ONE)
    return cells


@njit(cache=True, nogil=True)
def _place_node(size: int, words: np.ndarray, masks: np.ndarray, first: int) -> int:
    """Write the words of the first ``size`` cells from ``first`` on, and give their end."""
    for word, mask in enumerate(_as_words(np.ones(size, np.bool_))):
        words[first], masks[first], first = word, mask, first + 1
    return first


@njit(cache=True, nogil=True, inline="always")
def _purity(weights: tuple[float, float], size: int, cases: int) -> float:
    """Give the weight of a node, less its weighted Gini impurity."""
    of_controls, of_cases = weights[0] * (size - cases), weights[1] * cases
    return (of_controls * of_controls + of_cases * of_cases) / (of_controls + of_cases)


@njit(cache=True, nogil=True, error_model="numpy")
def _best_split(columns: Any, cases: np.ndarray, node: Any, rules: Any, room: Any, random: Any) -> Any:
    """Try random cuts in random genes. Give the best's purity, gene or -1, cut, and the cells and cases above it."""
    (bits, ranks, starts, values), (words, masks, size, size_cases) = columns, node
    (weights, min_leaf), (order, hits, seen, seen_case) = rules, room
    best, varied, tries = (-1.0, -1, np.float32(0), 0, 0), False, int(math.sqrt(len(order)))
    for drawn in range(len(order)):
        # A gene that is constant here counts as a try, but the search goes on until one is not.
        if drawn >= tries and varied:
            break
        other = np.uint64(drawn + int(random.random() * (len(order) - drawn)))
        order[drawn], order[other] = order[other], order[drawn]
        gene = np.uint64(order[drawn])
        shared = count = np.uint64(0)
        for place in range(np.uint64(len(words))):
            hits[shared] = place
            shared += np.uint64((bits[gene, words[place]] & masks[place]) != 0)
        if not shared:
            continue
        low, high = np.float32(np.inf), np.float32(0)
        for hit in range(shared):
            word = words[hits[hit]]
            expressed, start = bits[gene, word], starts[gene] + ranks[gene, word]
            left = expressed & masks[hits[hit]]
            while left:
                bit = _lowest_bit(left)
                value = values[start + np.uint64(popcount(expressed & (bit - _ONE)))]
                seen[count], seen_case[count] = value, (cases[word] & bit) != 0
                low, high, count, left = min(low, value), max(high, value), count + _ONE, left ^ bit
        if np.int64(count) < size:
            low = np.float32(0)
        if high <= low:
            continue
        varied, cut = True, np.float32(low + random.random() * (high - low))
        cut = cut if cut < high else low
        above = above_cases = 0
        for place in range(count):
            above += seen[place] > cut
            above_cases += (seen[place] > cut) & seen_case[place]
        if min(above, size - above) >= min_leaf:
            purity = _purity(weights, above, above_cases) + _purity(weights, size - above, size_cases - above_cases)
            if purity > best[0]:
                best = purity, order[drawn], cut, above, above_cases
    return best


@njit(cache=True, nogil=True)
def _divide(columns: Any, gene: int, cut: float, words: np.ndarray, masks: np.ndarray, count: int) -> tuple[int, int]:
    """Turn the first ``count`` words into those of the cells up to the cut and then those above, and give both ends."""
    bits, ranks, starts, values = columns
    moved_words, moved_masks, middle, moved = np.empty(count, np.uint32), np.empty(count, np.uint64), 0, 0
    for place in range(count):
        word, mask, higher = words[place], masks[place], np.uint64(0)
        expressed, start = bits[gene, word], starts[gene] + ranks[gene, word]
        left = expressed & mask
        while left:
            bit = _lowest_bit(left)
            higher |= bit * np.uint64(values[start + np.uint64(popcount(expressed & (bit - _ONE)))] > cut)
            left ^= bit
        words[middle], masks[middle], moved_words[moved], moved_masks[moved] = word, mask ^ higher, word, higher
        middle, moved = middle + (mask != higher), moved + (higher != 0)
    for place in range(moved):
        words[middle + place], masks[middle + place] = moved_words[place], moved_masks[place]
    return middle, middle + moved


@njit(cache=True, nogil=True, error_model="numpy")
def _grow(cells: TreeCells, is_case: np.ndarray, rules: Any, random: Any) -> Any:
    (weights, min_leaf), size, genes = rules, len(is_case), len(cells.bits)
    # The words of the nodes that wait, end to end, the last node's last. No two share a cell, so they fit.
    words, masks = np.empty(size, np.uint32), np.empty(size, np.uint64)
    room = np.arange(genes), np.empty(size + 1, np.uint32), np.empty(size, np.float32), np.empty(size, np.int32)
    gene_of, value_of = np.full(2 * size, LEAF, np.int32), np.empty(2 * size, np.float32)
    skip_of, above_of, decreases = np.zeros(2 * size, np.int32), np.zeros(2 * size, np.uint16), np.zeros(genes)
    whole, cases = cells[:4], _as_words(is_case)
    own, own_cases, nodes = whole, cases, 0
    waiting = [(0, _place_node(size, words, masks, 0), size, is_case.sum(), -1, size <= _REPACKED[1])]
    while waiting:
        first, end, size, size_cases, parent, repacked = waiting.pop()
        node, nodes = nodes, nodes + 1
        if parent >= 0:
            skip_of[parent] = node - parent
        value_of[node] = weights[1] * size_cases / (weights[0] * (size - size_cases) + weights[1] * size_cases)
        if size_cases == 0 or size_cases == size or size < 2 * min_leaf:
            continue
        if not repacked and _REPACKED[0] <= size <= _REPACKED[1]:
            members = _cells_in(words[first:end], masks[first:end], size)
            own = _columns(cells.data, cells.indices, cells.indptr, members, genes)
            end = _place_node(size, words, masks, first)
            own_cases, repacked = _as_words(is_case[members]), True
        columns, held = own if repacked else whole, (words[first:end], masks[first:end], size, size_cases)
        purity, gene, cut, above, above_cases = _best_split(
            columns, own_cases if repacked else cases, held, rules, room, random
        )
        if gene < 0:
            continue
        decreases[gene] += max(purity - _purity(weights, size, size_cases), 0)
        gene_of[node], value_of[node], above_of[node] = gene, cut, round(WHOLE * above / size)
        middle, end = _divide(columns, gene, cut, words[first:], masks[first:], end - first)
        waiting.append((first, first + middle, size - above, size_cases - above_cases, node, repacked))
        waiting.append((first + middle, first + end, above, above_cases, -1, repacked))
    return gene_of[:nodes].copy(), value_of[:nodes].copy(), skip_of[:nodes].copy(), above_of[:nodes].copy(), decreases


def grow_forest(
    cells: TreeCells,
    is_case: np.ndarray,
    class_weights: tuple[float, float],
    seeds: Iterable[Sequence[int]],
    min_leaf: int = 1,
) -> tuple[Forest, np.ndarray]:
    """Grow a tree for each seed, and give each gene's total decrease in weighted impurity too."""
    grown = [_grow(cells, is_case.copy(), (class_weights, min_leaf), np.random.default_rng(seed)) for seed in seeds]
    trees = [Forest(gene, value, skip, above, np.zeros(1, np.int64)) for gene, value, skip, above, _ in grown]
    return joined(trees), np.sum([tree[4] for tree in grown], axis=0)
