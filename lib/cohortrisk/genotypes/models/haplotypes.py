"""This module calls each person's two haplotypes from tag SNPs, and gives their term in a score such as GRS2."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class HaplotypeCalls:
    """These arrays have an entry for each person. A haplotype is its tag's number, or the number of tags for X."""

    first: np.ndarray
    second: np.ndarray
    term: np.ndarray
    # This counts the haplotypes that the tags call, which may be more than two.
    called: np.ndarray
    # This marks, as (tags, people), the tags without a call that could hide one of the person's haplotypes.
    unseen: np.ndarray


def call_haplotypes(dosages: np.ndarray, pair_values: np.ndarray, frequencies: np.ndarray) -> HaplotypeCalls:
    """Call haplotypes from tag dosages of shape (tags, people), NaN where missing, with tags in tie-break order.

    ``pair_values`` and ``frequencies`` have a last entry for X. A haplotype that is not called is X if every tag was
    seen. Otherwise the term is averaged over X and the unseen tags, in proportion to their frequencies.
    """
    tags, people = dosages.shape
    missing = np.isnan(dosages)
    first, second, called = np.full(people, tags, np.int8), np.full(people, tags, np.int8), np.zeros(people, np.int8)
    for tag in range(tags):
        # Rounding twice keeps an exact half exact, whichever allele the file counts.
        copies = np.rint(np.round(np.where(missing[tag], 0, dosages[tag]), 9)).astype(np.int8)
        first[(called == 0) & (copies > 0)] = tag
        second[(called < 2) & (called + copies >= 2)] = tag
        called += copies
    unseen = missing & (called < 2)
    term = pair_values[first, second]
    unsure = np.flatnonzero(unseen.any(axis=0))
    chances = np.vstack([unseen[:, unsure], np.ones(len(unsure), bool)]).T * frequencies
    chances /= chances.sum(axis=1, keepdims=True)
    other = np.where(called[unsure, None] == 1, pair_values[first[unsure]], chances @ pair_values)
    term[unsure] = (other * chances).sum(axis=1)
    return HaplotypeCalls(first, second, term, called, unseen)
