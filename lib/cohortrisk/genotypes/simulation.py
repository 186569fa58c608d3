"""This module makes up cohorts on the GRS2 panel, with a disease whose log-odds rise in step with the score."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize

from cohortrisk.core.errors import InputError
from cohortrisk.evaluation.logistic import expit
from cohortrisk.genotypes.calls.packing import MISSING_CALL
from cohortrisk.genotypes.formats.plink_writer import write_plink_files
from cohortrisk.genotypes.hardy_weinberg import genotype_frequencies
from cohortrisk.genotypes.models.haplotype_score import HaplotypeScore
from cohortrisk.genotypes.spec import SimulateGenotypes
from cohortrisk.simulation.study import (
    Simulation,
    SimulationRecord,
    draw_study,
    population_auc,
    simulated_ids,
    study_labels,
)

MODEL = "t1d-grs2"
_STEEPEST_SLOPE = 50
_PEOPLE_TO_CALIBRATE = 400_000


def _linear_rows(model: HaplotypeScore) -> np.ndarray:
    return np.setdiff1d(np.arange(len(model.variants)), model.tag_rows)


@dataclass(frozen=True)
class DiseaseModel:
    intercept: float
    slope: float

    def risk(self, scores: np.ndarray) -> np.ndarray:
        return expit(self.intercept + self.slope * scores)

    @staticmethod
    def with_auc(scores: np.ndarray, mass: np.ndarray, risk: float, auc: float) -> "DiseaseModel":
        """Find the logistic model that gives this mean risk, and this AUC for the score itself."""

        def at(slope: float) -> DiseaseModel:
            intercept = optimize.brentq(lambda start: mass @ expit(start + slope * scores) - risk, -5e3, 5e3)
            return DiseaseModel(intercept, slope)

        def auc_of(slope: float) -> float:
            return population_auc(mass, at(slope).risk(scores))

        if auc >= auc_of(_STEEPEST_SLOPE):
            raise InputError(f"No disease model reaches an AUC of {auc}. Ask for a lower one.")
        return at(0.0 if auc == 0.5 else optimize.brentq(lambda slope: auc_of(slope) - auc, 0, _STEEPEST_SLOPE))


def _draw_people(model: HaplotypeScore, random: np.random.Generator, people: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw the copies of each effect allele, as (variants, people), and give the scores too."""
    copies = np.empty((len(model.variants), people), np.uint8)
    first, second = random.choice(len(model.haplotypes), (2, people), p=model.haplotype_frequencies)
    scores = model.pair_values[first, second]
    for haplotype, row in enumerate(model.tag_rows):
        copies[row] = (first == haplotype).astype(np.uint8) + (second == haplotype)
    for row in _linear_rows(model):
        none, one, _ = genotype_frequencies(model.frequencies[[row]])[0]
        draw = random.random(people, np.float32)
        copies[row] = (draw >= none).astype(np.uint8) + (draw >= none + one)
        scores += model.values[row, 1] * copies[row]
    return copies, scores


@dataclass(frozen=True)
class _BeyondTheScore:
    """GRS2 lacks these effects. They lie on the same SNPs for every seed, so that cohorts share one disease."""

    model: HaplotypeScore
    spec: SimulateGenotypes

    def log_odds(self, copies: np.ndarray) -> np.ndarray:
        rows, frequencies, spec = _linear_rows(self.model), self.model.frequencies, self.spec
        common = np.random.default_rng(0).permutation(rows[np.abs(frequencies[rows] - 0.5) <= 0.3])
        centred = {
            row: copies[row] - 2 * frequencies[row] for row in common[: spec.shifted_snps + 2 * spec.interactions]
        }
        singles, pairs = common[: spec.shifted_snps], common[spec.shifted_snps : len(centred)].reshape(-1, 2)
        terms = [*(centred[row] for row in singles), *(centred[one] * centred[other] for one, other in pairs)]
        return sum((spec.effect * (-1) ** n * term for n, term in enumerate(terms)), np.zeros(copies.shape[1]))

    def keeping_the_risk(self, disease: DiseaseModel) -> DiseaseModel:
        if not self.spec.shifted_snps + self.spec.interactions:
            return disease
        copies, scores = _draw_people(self.model, np.random.default_rng(0), _PEOPLE_TO_CALIBRATE)
        log_odds = disease.slope * scores + self.log_odds(copies)
        intercept = optimize.brentq(lambda start: expit(start + log_odds).mean() - self.spec.risk, -5e3, 5e3)
        return DiseaseModel(intercept, disease.slope)


def _add_labels(labels: pd.DataFrame, spec: SimulateGenotypes, random: np.random.Generator) -> None:
    is_case, scores = labels["case"] == 1, labels["true_score"]
    # As in the external cohort of 'Enhancing Type 1 Diabetes Polygenic Risk Prediction Through Neural Networks and
    # Entropy-Derived Insights', four cases in five have GADA, and more of those with high scores.
    gada = random.random(len(labels)) < expit(1.5 + 0.4 * (scores - scores[is_case].mean()))
    labels["gada"] = gada.astype("Int8").where(is_case)
    if spec.type_2:
        labels["diagnosis"] = np.select([is_case, (~is_case).cumsum() <= spec.type_2], ["type 1", "type 2"], "none")


def simulate_genotypes(spec: SimulateGenotypes, folder: Path) -> Simulation:
    model, random = HaplotypeScore(MODEL), np.random.default_rng(spec.seed)
    beyond = _BeyondTheScore(model, spec)
    disease = beyond.keeping_the_risk(DiseaseModel.with_auc(*model.distribution(), spec.risk, spec.auc))

    def log_odds(copies: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return disease.intercept + disease.slope * scores + beyond.log_odds(copies)

    calls, scores, is_case = draw_study(
        partial(_draw_people, model, random), lambda *people: expit(log_odds(*people)), spec, random
    )
    ids = simulated_ids(spec.seed, spec.samples)
    labels = study_labels(ids, is_case, scores).assign(true_log_odds=log_odds(calls, scores).round(9))
    variants = model.variants.assign(position=model.variants[f"position_{spec.build.lower()}"])
    for row, counts_ref in zip(calls, variants["effect_allele"] == variants["ref"], strict=True):
        row[:] = 2 - row if counts_ref else row
        row[random.random(len(row), np.float32) < spec.missing] = MISSING_CALL
    chosen = np.random.default_rng(1).permutation(_linear_rows(model))
    gappy = random.random(spec.samples) < np.where(is_case, spec.gappy_cases, spec.gappy_controls)
    calls[np.ix_(chosen[::-1][: spec.gappy_snps], gappy)] = MISSING_CALL
    order = np.lexsort((variants["position"], variants["chrom"].astype(int)))
    order = order[~np.isin(order, chosen[: spec.absent_snps])]
    write_plink_files(folder, calls[order], variants.iloc[order], ids, is_case)
    _add_labels(labels, spec, random)
    sizes: SimulationRecord = {"people": spec.samples, "cases": int(is_case.sum()), "variants": len(order)}
    described = {"score": MODEL, "auc": spec.auc, "risk": spec.risk, **vars(disease)}
    return Simulation({"labels": labels}, sizes | {"disease_model": described})
