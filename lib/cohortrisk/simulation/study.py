"""This module draws a population, or a case-control study from one, for any kind of data."""

from collections.abc import Callable
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
import pandas as pd

from cohortrisk.simulation.spec import SimulateStudy

_BATCH = 50_000
# Makes this many people: an array with a column for each, and their true scores.
Draw = Callable[[int], tuple[np.ndarray, np.ndarray]]


class SimulationRecord(TypedDict):
    people: int
    cases: int
    variants: NotRequired[int]
    genotyped: NotRequired[int]
    share_not_zero: NotRequired[float]
    disease_model: NotRequired[dict[str, Any]]


class Simulation(NamedTuple):
    """A ``Simulation`` holds the tables to write, by name, and the facts for the run's record."""

    tables: dict[str, pd.DataFrame]
    facts: SimulationRecord


def draw_study(
    draw: Draw, risk: Callable[[np.ndarray, np.ndarray], np.ndarray], spec: SimulateStudy, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw people until there are enough, or enough of each class.

    Give their values as (values, people), and their scores and who is a case as (people,).
    """
    wanted = {True: spec.cases, False: spec.samples - spec.cases} if spec.cases is not None else None
    batches, total = [], 0
    while total < spec.samples:
        people, scores = draw(_BATCH if wanted else min(_BATCH, spec.samples - total))
        is_case = random.random(len(scores)) < risk(people, scores)
        kept = np.arange(len(scores))
        if wanted:
            taken = {status: np.flatnonzero(is_case == status)[:count] for status, count in wanted.items()}
            wanted = {status: count - len(taken[status]) for status, count in wanted.items()}
            kept = np.concatenate(list(taken.values()))
        batches.append((people[:, kept], scores[kept], is_case[kept]))
        total += len(kept)
    order = random.permutation(total)
    people, scores, is_case = (
        np.concatenate(arrays, axis=-1).take(order, axis=-1) for arrays in zip(*batches, strict=True)
    )
    return people, scores, is_case


def population_auc(mass: np.ndarray, risks: np.ndarray) -> float:
    """Give the AUC of a score whose values, in rising order, have these probabilities and these risks."""
    cases = mass * risks
    controls = mass - cases
    return float(cases @ (np.cumsum(controls) - controls / 2) / (cases.sum() * controls.sum()))


def simulated_ids(seed: int, people: int) -> pd.Series:
    return f"sim{seed}-" + pd.Series(np.arange(1, people + 1)).astype("str")


def study_labels(ids: pd.Series, is_case: np.ndarray, scores: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"sample_id": ids, "case": is_case.astype(int), "true_score": scores.round(9)})
