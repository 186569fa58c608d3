"""This module makes up HLA types from haplotypes, and a disease with allele effects and a term for DR3 with DQ8."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.evaluation.logistic import expit
from cohortrisk.hla.alleles import DP, DR_DQ, agree, known_haplotypes
from cohortrisk.hla.formats import read_haplotypes
from cohortrisk.hla.spec import LOCI, SimulateHla
from cohortrisk.simulation.study import (
    Simulation,
    SimulationRecord,
    draw_study,
    population_auc,
    simulated_ids,
    study_labels,
)

# Log-odds for each copy. They are made up, with the signs of the associations in Zhao et al. 2017.
ALLELE_EFFECTS = {
    "DRB1*03:01": 1.0,
    "DRB1*04:01": 0.5,
    "DRB1*04:02": 0.4,
    "DRB1*04:03": -1.8,
    "DRB1*04:05": 0.9,
    "DRB1*04:07": -0.9,
    "DRB1*07:01": -0.4,
    "DQB1*03:01": -0.7,
    "DQB1*03:02": 1.2,
    "DQB1*05:03": -1.8,
    "DQB1*06:02": -2.4,
    "DQB1*06:03": -0.9,
    "DPB1*03:01": 0.3,
    "DPB1*04:02": -0.5,
}
_DR3, _DQ8 = "DRB1*03:01", "DQB1*03:02"
# For each autoantibody, the cases' log-odds at their mean score, and for each further unit of it.
_AUTOANTIBODIES = {"iaa": (-0.4, 0.0), "gada": (0.5, 0.0), "ia2a": (1.2, 0.25), "znt8a": (0.4, 0.0)}
_PEOPLE_TO_CALIBRATE = 400_000


@dataclass(frozen=True)
class _Population:
    """A ``_Population`` holds tables of haplotypes with their frequencies.

    A person draws two from each, independently.
    """

    tables: list[tuple[pd.DataFrame, np.ndarray]]
    spec: SimulateHla

    def _copies(self, drawn: np.ndarray, values: dict[str, float]) -> np.ndarray:
        """Add up, for each person, the values of the alleles that they carry."""
        total = np.zeros(drawn.shape[1])
        for (table, _), pair in zip(self.tables, drawn.reshape(-1, 2, drawn.shape[1]), strict=True):
            each = table.map(lambda name: sum(value for allele, value in values.items() if agree(name, allele)))
            total += each.sum(axis=1).to_numpy()[pair].sum(axis=0)
        return total

    def draw(self, random: np.random.Generator, people: int) -> tuple[np.ndarray, np.ndarray]:
        drawn = np.vstack([random.choice(len(table), (2, people), p=chances) for table, chances in self.tables])
        both = (self._copies(drawn, {_DR3: 1}) > 0) & (self._copies(drawn, {_DQ8: 1}) > 0)
        return drawn, self.spec.allele_effects * self._copies(drawn, ALLELE_EFFECTS) + self.spec.dr3_dq8 * both

    def columns(self, drawn: np.ndarray) -> dict[str, Any]:
        return {
            f"{locus}_{copy}": table[locus].array.take(haplotypes)
            for (table, _), pair in zip(self.tables, drawn.reshape(-1, 2, drawn.shape[1]), strict=True)
            for locus in table
            for copy, haplotypes in enumerate(pair, 1)
        }


def _haplotype_tables(spec: SimulateHla) -> list[tuple[pd.DataFrame, np.ndarray]]:
    if not spec.haplotypes:
        return [known_haplotypes(DR_DQ), known_haplotypes(DP)]
    table, frequencies = read_haplotypes(files.locate(spec.haplotypes))
    if not set(table) & set(LOCI):
        raise InputError(f"{spec.haplotypes}: has no column for a class II locus. Name them as in DRB1 and DQB1.")
    return [(table, frequencies)]


def simulate_hla(spec: SimulateHla) -> Simulation:
    population, random = _Population(_haplotype_tables(spec), spec), np.random.default_rng(spec.seed)
    # The same people for every seed, so that cohorts of different seeds share one disease.
    scores, counts = np.unique(
        population.draw(np.random.default_rng(0), _PEOPLE_TO_CALIBRATE)[1].round(9), return_counts=True
    )
    mass = counts / counts.sum()
    intercept = optimize.brentq(lambda start: mass @ expit(start + scores) - spec.risk, -100, 100)
    auc = population_auc(mass, expit(intercept + scores))
    drawn, scores, is_case = draw_study(
        lambda people: population.draw(random, people), lambda _, scores: expit(intercept + scores), spec, random
    )
    ids = simulated_ids(spec.seed, spec.samples)
    types = pd.DataFrame({"sample_id": ids, **population.columns(drawn)})
    labels, centre = study_labels(ids, is_case, scores), scores[is_case].mean() if is_case.any() else 0
    for name, (base, slope) in _AUTOANTIBODIES.items():
        positive = random.random(len(ids)) < expit(base + slope * (scores - centre))
        labels[name] = pd.Series(positive, dtype="Int8").where(is_case)
    disease = {"auc": auc, "risk": spec.risk, "intercept": intercept, "dr3_dq8": spec.dr3_dq8}
    facts: SimulationRecord = {"people": spec.samples, "cases": int(is_case.sum()), "disease_model": disease}
    return Simulation({"hla": types, "labels": labels}, facts)
