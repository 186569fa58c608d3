"""This module standardises hard calls that are held by variant, four people to a byte, and prunes them by LD."""

from collections.abc import Iterable

import numpy as np
from numba import njit

from cohortrisk.genotypes.calls.packing import MISSING_CALL, MISSING_DOSAGE

WINDOW_BASES = 1_000_000
# Pruned human variants come to under this many in a window, and the bound keeps the cost linear.
WINDOW_VARIANTS = 128


def standard_values(frequency: np.ndarray) -> np.ndarray:
    """Give (copies - 2p) / sqrt(2p(1-p)) at 0, 1 and 2 copies, as (variants, 3)."""
    frequency = np.asarray(frequency, np.float64)[:, None]
    return (np.arange(3) - 2 * frequency) / np.sqrt(2 * frequency * (1 - frequency))


@njit(cache=True, nogil=True)
def pack_by_variant(dosage: np.ndarray, denominator: int) -> tuple[np.ndarray, np.ndarray]:
    """Pack fixed-point dosages of shape (variants, people) as the nearest calls, and count them.

    The counts have the shape (variants, 2), and are the copies and the people called. ``MISSING_DOSAGE`` marks a
    missing call.
    """
    variants, people = dosage.shape
    packed, counts = np.zeros((variants, (people + 3) // 4), np.uint8), np.zeros((variants, 2))
    codes = np.full(4 * packed.shape[1], MISSING_CALL, np.uint8)
    for row in range(variants):
        copies = called = 0
        for person in range(people):
            value = dosage[row, person]
            code = (2 * value > denominator) + (2 * value >= 3 * denominator)
            seen = value != MISSING_DOSAGE
            codes[person] = code if seen else MISSING_CALL
            copies, called = copies + code * seen, called + seen
        for byte in range(packed.shape[1]):
            four = codes[4 * byte : 4 * byte + 4]
            packed[row, byte] = four[0] | four[1] << 2 | four[2] << 4 | four[3] << 6
        counts[row, 0], counts[row, 1] = copies, called
    return packed, counts


@njit(cache=True, nogil=True)
def _decode(packed: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Decode two people at a time, through a table of the sixteen pairs of values."""
    out, pairs = np.empty((len(packed), 2 * packed.shape[1]), np.uint64), np.empty((16, 2), np.float32)
    words = pairs.reshape(-1).view(np.uint64)
    for row in range(len(packed)):
        for pair in range(16):
            pairs[pair, 0], pairs[pair, 1] = values[row, pair & 3], values[row, pair >> 2]
        source, target = packed[row], out[row]
        for byte in range(len(source)):
            target[2 * byte], target[2 * byte + 1] = words[source[byte] & 15], words[source[byte] >> 4]
    return out.view(np.float32)


def standardised(packed: np.ndarray, frequency: np.ndarray, people: int) -> np.ndarray:
    """Give standardised genotypes as float32 of shape (variants, people). A missing call is 0."""
    return _decode(packed, np.pad(standard_values(frequency), ((0, 0), (0, 1))))[:, :people]


def ld_prune(blocks: Iterable[tuple[np.ndarray, np.ndarray]], people: int, max_r2: float) -> np.ndarray:
    """Mark each variant of one chromosome that varies, and is not in LD with one that was marked shortly before.

    Each block has standardised genotypes of shape (variants, people), and their positions, which must rise.
    """
    recent, recent_positions = np.zeros((WINDOW_VARIANTS, people), np.float32), np.zeros(WINDOW_VARIANTS, np.int64)
    kept, count = [], 0
    for genotypes, positions in blocks:
        lengths = np.sqrt(np.einsum("ij,ij->i", genotypes, genotypes))
        unit = genotypes / np.maximum(lengths, np.float32(1e-6))[:, None]
        kept.append(_prune_block(unit, lengths > 0, positions, recent, recent_positions, count, max_r2))
        count += int(kept[-1].sum())
    return np.concatenate(kept)


@njit(cache=True, nogil=True, fastmath=True)
def _prune_block(
    unit: np.ndarray,
    varies: np.ndarray,
    positions: np.ndarray,
    recent: np.ndarray,
    recent_positions: np.ndarray,
    count: int,
    max_r2: float,
) -> np.ndarray:
    kept = varies.copy()
    for row in range(len(unit)):
        ours = unit[row]
        # The nearest is the likeliest to be in LD, and ends the search soonest.
        for earlier in range(count - 1, max(count - len(recent), 0) - 1, -1):
            slot = earlier % len(recent)
            if not kept[row] or positions[row] - recent_positions[slot] > WINDOW_BASES:
                break
            theirs, correlation = recent[slot], np.float32(0)
            for person in range(len(ours)):
                correlation += ours[person] * theirs[person]
            kept[row] = correlation * correlation <= max_r2
        if kept[row]:
            recent[count % len(recent)], recent_positions[count % len(recent)] = ours, positions[row]
            count += 1
    return kept
