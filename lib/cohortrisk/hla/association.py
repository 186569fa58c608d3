"""This module describes a case-control study gene by gene, with frequencies and each genotype's association."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from cohortrisk.evaluation.logistic import expit, logit
from cohortrisk.hla.profiles import distinct_columns
from cohortrisk.hla.similarity import shared_alleles

MOST_ALLELES = 30
_SIMILARITIES = np.array([0, 0.5, 1])
_NEWTON_STEPS = 30


class LocusSummary(TypedDict):
    """Counts have a last axis of training cases, training controls, test cases and test controls."""

    people: np.ndarray
    alleles: dict[str, np.ndarray]
    genotypes: dict[str, np.ndarray]


def trend_tests(cases: np.ndarray, people: np.ndarray) -> dict[str, np.ndarray]:
    """Fit a logistic regression on similarities of 0, 0.5 and 1 for each row of (exemplars, 3) counts.

    Z is Wald's. Where similarity separates the classes there is no finite coefficient, and Z is the score test's.
    """
    share = cases.sum(axis=1) / people.sum(axis=1)
    line = np.column_stack([logit(share), np.zeros(len(share))])
    for step in range(_NEWTON_STEPS):
        chance = expit(line[:, :1] + line[:, 1:] * _SIMILARITIES)
        weights, residuals = people * chance * (1 - chance) + 1e-300, cases - people * chance
        centre = weights @ _SIMILARITIES / weights.sum(axis=1)
        centred = _SIMILARITIES - centre[:, None]
        information, gradient = np.maximum((weights * centred**2).sum(axis=1), 1e-12), (residuals * centred).sum(axis=1)
        if step == 0:
            score_z = gradient / np.sqrt(information)
        change = np.clip(gradient / information, -2, 2)
        line += np.column_stack([np.clip(residuals.sum(axis=1) / weights.sum(axis=1), -2, 2) - centre * change, change])
    finite = (np.abs(change) < 1e-8) & (information > 1e-6)
    coefficient, error = (np.where(finite, values, np.nan) for values in (line[:, 1], 1 / np.sqrt(information)))
    return {"coefficient": coefficient, "se": error, "z": np.where(finite, coefficient / error, score_z)}


def describe_locus(alleles: Sequence[str], pairs: np.ndarray, is_case: np.ndarray, is_test: np.ndarray) -> LocusSummary:
    """Count the commonest alleles and their genotypes, and test each genotype in the training set.

    ``pairs`` is (2, people) numbers among ``alleles``.
    """
    strata = 2 * is_test + ~is_case
    genotypes, which = distinct_columns(pairs)
    counts = np.bincount(4 * which + strata, minlength=4 * genotypes.shape[1]).reshape(-1, 4)
    copies, carriers = np.zeros((len(alleles), 4), np.int64), np.zeros((len(alleles), 4), np.int64)
    for row, new in zip(genotypes, (True, genotypes[0] != genotypes[1]), strict=True):
        np.add.at(copies, row, counts)
        np.add.at(carriers, row, counts * np.reshape(new, (-1, 1)))
    common = np.argsort(-copies.sum(axis=1), kind="stable")[: min(MOST_ALLELES, copies.any(axis=1).sum())]
    shown = np.flatnonzero(np.isin(genotypes, common).all(axis=0))
    names = np.array(alleles)[genotypes[:, shown]]
    shared = shared_alleles(alleles, genotypes, names)
    by_level = np.array([counts[:, :2].T @ (shared == level) for level in range(3)]).T
    return {
        "people": counts.sum(axis=0),
        "alleles": {"name": np.array(alleles)[common], "copies": copies[common], "carriers": carriers[common]},
        "genotypes": {"names": names.T, "people": counts[shown], **trend_tests(by_level[:, 0], by_level.sum(axis=1))},
    }


def cluster_rows(similarity: np.ndarray, smallest: int) -> list[np.ndarray]:
    """Divide the rows of (people, exemplars) into clusters of at least ``smallest``.

    Each cluster is halved along its first principal component, again and again. Figures show these clusters, since one
    person's similarities would give their genotype away.
    """
    clusters, pending = [], [np.arange(len(similarity))]
    while pending:
        rows = pending.pop()
        if len(rows) < 2 * smallest:
            clusters.append(rows)
            continue
        centred = similarity[rows] - similarity[rows].mean(axis=0)
        along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
        cut = np.clip(np.count_nonzero(along < 0), smallest, len(rows) - smallest)
        pending += np.split(rows[np.argsort(along, kind="stable")], [cut])
    return clusters
