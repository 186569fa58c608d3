"""Compiled routines that bring genotypes into the two-bit layout, and count them there.

A byte holds four variants of one person, the first in the lowest bits. A code is the number of ALT copies, or 3 for a
missing call. A row of bytes is one group of four variants; rows are padded with zeros to a multiple of 8 people.
"""

import numpy as np
from numba import njit

from cohortrisk.core.compiled import popcount

MISSING_CALL = 3
MISSING_DOSAGE = 0xFFFF


def padded(people: int) -> int:
    return -(-people // 8) * 8


@njit(cache=True, nogil=True)
def pack_bed_rows(rows: np.ndarray, people: int) -> np.ndarray:
    """Rows of a PLINK 1 .bed, where a byte is four people of one variant, in our layout."""
    count, row_bytes = rows.shape
    words = np.empty(((count + 3) // 4, (people + 7) // 8 * 2), np.uint32)
    for group in range(len(words)):
        last = count - 1
        first, second = rows[4 * group], rows[min(4 * group + 1, last)]
        third, fourth = rows[min(4 * group + 2, last)], rows[min(4 * group + 3, last)]
        out = words[group]
        for byte in range(row_bytes):
            word = np.uint32(first[byte] | second[byte] << 8 | third[byte] << 16 | fourth[byte] << 24)
            # Two exchanges transpose the 4 x 4 square of codes.
            moved = np.uint32((word ^ (word >> 6)) & 0x00CC00CC)
            word = np.uint32(word ^ moved ^ (moved << 6))
            moved = np.uint32((word ^ (word >> 12)) & 0x0000F0F0)
            word = np.uint32(word ^ moved ^ (moved << 12))
            # PLINK's 00, 01, 10 and 11 mean two copies of its first allele, missing, one copy and none.
            out[byte] = (~word & 0xAAAAAAAA) | ((word ^ (word >> 1)) & 0x55555555)
    packed = words.view(np.uint8)
    packed[:, people:] = 0
    return packed


@njit(cache=True, nogil=True)
def pack_calls(calls: np.ndarray) -> np.ndarray:
    """Pack integer calls of shape (variants, people). A missing call is any value whose lowest two bits are set."""
    count, people = calls.shape
    packed = np.zeros(((count + 3) // 4, (people + 7) // 8 * 8), np.uint8)
    for group in range(len(packed)):
        last = count - 1
        first, second = calls[4 * group], calls[min(4 * group + 1, last)]
        third, fourth = calls[min(4 * group + 2, last)], calls[min(4 * group + 3, last)]
        out = packed[group]
        for person in range(people):
            out[person] = (
                first[person] & 3 | (second[person] & 3) << 2 | (third[person] & 3) << 4 | (fourth[person] & 3) << 6
            )
    return packed


@njit(cache=True, nogil=True)
def unpack_calls(packed: np.ndarray, slots: np.ndarray, people: int, denominator: int) -> np.ndarray:
    """The calls in ``slots`` (4 x group + place in the byte) as fixed-point dosages."""
    dosage = np.empty((len(slots), people), np.uint16)
    for row, slot in enumerate(slots):
        source, shift, out = packed[slot // 4], 2 * (slot % 4), dosage[row]
        for person in range(people):
            code = source[person] >> shift & 3
            out[person] = MISSING_DOSAGE if code == MISSING_CALL else code * denominator
    return dosage


@njit(cache=True, nogil=True)
def pick_people(packed: np.ndarray, picked: np.ndarray) -> np.ndarray:
    """The columns ``picked`` of packed calls; -1 gives a person whose calls are all missing."""
    out = np.zeros((len(packed), (len(picked) + 7) // 8 * 8), np.uint8)
    for group in range(len(packed)):
        source, target = packed[group], out[group]
        for person, column in enumerate(picked):
            target[person] = source[np.uint64(column)] if column >= 0 else 0xFF
    return out


@njit(cache=True, nogil=True)
def count_calls(packed: np.ndarray) -> np.ndarray:
    """ALT copies and missing calls for every slot, of shape (slots, 2)."""
    counts = np.empty((4 * len(packed), 2), np.int64)
    for group in range(len(packed)):
        words = packed[group].view(np.uint64)
        for place in range(4):
            mask = np.uint64(0x0101010101010101) << np.uint64(2 * place)
            low = high = both = 0
            for index in range(len(words)):
                low_bits, high_bits = words[index] & mask, words[index] >> np.uint64(1) & mask
                low += popcount(low_bits)
                high += popcount(high_bits)
                both += popcount(low_bits & high_bits)
            counts[4 * group + place, 0] = low + 2 * high - 3 * both
            counts[4 * group + place, 1] = both
    return counts


@njit(cache=True, nogil=True)
def count_dosages(dosage: np.ndarray, people: int) -> np.ndarray:
    """The fixed-point sum of ALT dosages and the missing calls for every row, of shape (rows, 2)."""
    counts = np.empty((len(dosage), 2), np.int64)
    for row in range(len(dosage)):
        values = dosage[row]
        total = missing = 0
        for person in range(people):
            total += values[person]
            missing += values[person] == MISSING_DOSAGE
        counts[row, 0] = total - missing * MISSING_DOSAGE
        counts[row, 1] = missing
    return counts
