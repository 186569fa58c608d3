"""This module draws missing genotypes under Hardy-Weinberg equilibrium, so that a filled call looks like any other.

A mean would not: where cases have more missing calls than controls, a network can read the label from the fractions.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

MISSING = -1


def hard_calls(copies: np.ndarray) -> np.ndarray:
    """Round copies to int8, with ``MISSING`` for NaN. A drawn whole number would stand out among dosages."""
    calls = np.fmax(copies, MISSING)
    return np.rint(calls, out=calls).astype(np.int8)


@njit(cache=True, nogil=True)
def _fill(calls: np.ndarray, uniforms: np.ndarray, frequencies: np.ndarray, tags: np.ndarray, untagged: float) -> None:
    """Fill one person's calls in place. There is a uniform number for each variant, and then one for each haplotype."""
    called, unseen = 0, 0.0
    for tag in tags:
        called += max(calls[tag], 0)
        unseen += frequencies[tag] * (calls[tag] == MISSING)
    first = second = MISSING
    for haplotype in range(called, 2):
        left, first, second = uniforms[len(calls) + haplotype] * (unseen + untagged), second, MISSING
        for tag in tags:
            if calls[tag] == MISSING and left >= 0:
                left -= frequencies[tag]
                second = tag if left < 0 else MISSING
    for tag in tags:
        if calls[tag] == MISSING:
            calls[tag] = (tag == first) + (tag == second)
    for variant in range(len(calls)):
        if calls[variant] == MISSING:
            frequency, uniform = frequencies[variant], uniforms[variant]
            calls[variant] = (uniform > (1 - frequency) ** 2) + (uniform > 1 - frequency**2)


@njit(cache=True, nogil=True)
def _fill_each(
    calls: np.ndarray, uniforms: np.ndarray, frequencies: np.ndarray, tags: np.ndarray, untagged: float
) -> None:
    for person in range(len(calls)):
        _fill(calls[person], uniforms[person], frequencies, tags, untagged)


@njit(cache=True, nogil=True)
def _completions(
    calls: np.ndarray, draws: np.ndarray, frequencies: np.ndarray, tags: np.ndarray, untagged: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    room = len(calls) * len(draws)
    rows, owners, shares = np.empty((room, calls.shape[1]), np.int8), np.empty(room, np.int64), np.zeros(room)
    count, places = 0, np.empty(calls.shape[1] + 1, np.int64)
    for person in range(len(calls)):
        start, own, missing = count, calls[person], 0
        for variant in range(len(own)):
            rows[count, variant], places[missing] = own[variant], variant
            missing += own[variant] == MISSING
        if not missing:
            owners[count], shares[count], count = person, 1, count + 1
            continue
        gaps = places[:missing]
        for draw in range(len(draws)):
            row, owners[count] = rows[count], person
            for variant in range(len(own)):
                row[variant] = own[variant]
            _fill(rows[count], draws[draw], frequencies, tags, untagged)
            # Most draws repeat an earlier one, which then counts again.
            for same in range(start, count + 1):
                differs = False
                for gap in gaps:
                    differs |= rows[same, gap] != rows[count, gap]
                if not differs:
                    break
            shares[same] += 1 / len(draws)
            count += same == count
    return rows[:count], owners[:count], shares[:count]


@dataclass(frozen=True)
class Frequencies:
    """``alleles`` has each effect allele's frequency. ``tags`` mark haplotypes, of which a person has two in all."""

    alleles: np.ndarray
    tags: np.ndarray

    @staticmethod
    def of(calls: np.ndarray, tags: np.ndarray, fallback: np.ndarray) -> "Frequencies":
        """Count calls of shape (people, variants), and use ``fallback`` for a variant at which all are ``MISSING``.

        Half a copy is added, which keeps each frequency away from 0 and 1.
        """
        called = (calls != MISSING).sum(axis=0)
        counted = (np.maximum(calls, 0).sum(axis=0) + 0.5) / (2 * called + 1)
        return Frequencies(np.where((called == 0) & ~np.isnan(fallback), fallback, counted), tags)

    @property
    def untagged(self) -> float:
        # Imperfect tags can add up to more than one.
        return max(1 - float(self.alleles[self.tags].sum()), 1e-3)

    @property
    def uniforms_needed(self) -> int:
        return len(self.alleles) + 2

    def drawn(self, calls: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draw each ``MISSING`` call once and independently, for training. ``calls`` is (people, variants)."""
        gappy = np.flatnonzero((calls == MISSING).any(axis=1))
        filled, some = calls.copy(), calls[gappy]
        _fill_each(some, random.random((len(some), self.uniforms_needed)), self.alleles, self.tags, self.untagged)
        filled[gappy] = some
        return filled

    def fixed_draws(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Give a Latin hypercube for scoring, so that a few draws give each genotype its share."""
        strata = np.tile(np.arange(count)[:, None], self.uniforms_needed)
        return (random.permuted(strata, axis=0) + 0.5) / count

    def completions(self, calls: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the different genotypes that the fixed draws give each person, whose they are, and their shares.

        ``calls`` is (people, variants), and the genotypes are (completions, variants).
        """
        return _completions(np.ascontiguousarray(calls), draws, self.alleles, self.tags, self.untagged)
