"""This module makes up cohorts with clinical values and SNPs, whose effects are the same for every seed."""

from pathlib import Path

import numpy as np
import pandas as pd

from cohortrisk.clinical.simulation import (
    FIXED_SEED,
    HORIZON,
    LOST_IN_A_YEAR,
    STUDY_YEARS,
    baseline_log_hazard,
    draw_clinical,
    horizon_risk,
)
from cohortrisk.clinical.spec import SimulateClinical
from cohortrisk.clinical.variables import FEATURES
from cohortrisk.core import files
from cohortrisk.genotypes.calls.packing import MISSING_CALL
from cohortrisk.genotypes.formats.plink_writer import write_plink_files
from cohortrisk.simulation.study import Simulation, SimulationRecord, simulated_ids


def _draw_genotypes(spec: SimulateClinical, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw the calls of those who are genotyped, as (SNPs, people), and everyone's standardised score."""
    frequencies, effects = np.random.default_rng(FIXED_SEED).random((spec.snps, 2)).T
    # A few large effects among many small ones, of either sign.
    frequencies, effects = 0.1 + 0.8 * frequencies, np.sign(effects - 0.5) * -np.log(np.abs(2 * effects - 1))
    calls, score = np.empty((spec.snps, spec.people_with_genotypes), np.uint8), np.zeros(spec.samples)
    for row, frequency, effect in zip(calls, frequencies, effects, strict=True):
        copies = (random.random((2, spec.samples), np.float32) < frequency).sum(axis=0)
        score += effect * (copies - 2 * frequency)
        row[:] = np.where(random.random(len(row), np.float32) < spec.missing, MISSING_CALL, copies[: len(row)])
    return calls, score / np.sqrt(np.sum(2 * frequencies * (1 - frequencies) * effects**2))


def _write_genotypes(folder: Path, calls: np.ndarray, ids: pd.Series) -> None:
    numbers = np.arange(len(calls))
    names = [f"simsnp{number + 1}" for number in numbers]
    places = {"chrom": 1 + numbers * 22 // len(calls), "id": names, "position": 1_000_000 + 5_000 * numbers}
    write_plink_files(folder, calls, pd.DataFrame(places | {"alt": "G", "ref": "A"}), ids[: calls.shape[1]])
    files.write_text(folder / "panel.txt", "\n".join([*names, ""]))


def simulate_clinical(spec: SimulateClinical, folder: Path) -> Simulation:
    """Write the genotypes and ``panel.txt``, and give the clinical table and the labels.

    ``case`` is onset within five years, known for everyone; ``diabetes`` and ``follow_up_years`` are what a study sees.
    """
    random = np.random.default_rng(spec.seed)
    columns, log_hazard = draw_clinical(spec.samples, random)
    calls, score = _draw_genotypes(spec, random)
    log_hazard += baseline_log_hazard(spec) + spec.genetic_effect * score
    onset = random.exponential(np.exp(-log_hazard))
    onset = random.permutation(onset) if spec.shuffle_labels else onset
    last_visit = np.minimum(random.exponential(1 / LOST_IN_A_YEAR, spec.samples), STUDY_YEARS)
    for name in columns.keys() - {"sex", "age"}:
        blanks = np.random.default_rng([spec.seed, list(FEATURES).index(name)]).random(spec.samples) < spec.missing
        columns[name][blanks] = np.nan
    ids = simulated_ids(spec.seed, spec.samples)
    _write_genotypes(folder, calls, ids)
    outcomes = {
        "case": (onset <= HORIZON).astype(int),
        "diabetes": (onset <= last_visit).astype(int),
        "follow_up_years": np.ceil(1000 * np.minimum(onset, last_visit)) / 1000,
    }
    truth = np.full(spec.samples, spec.risk) if spec.shuffle_labels else horizon_risk(log_hazard).round(9)
    table = pd.DataFrame({"sample_id": ids, **{name: columns[name] for name in FEATURES}, **outcomes})
    labels = pd.DataFrame({"sample_id": ids, "true_risk": truth, **outcomes})
    cases, genotyped = int(labels["case"].sum()), spec.people_with_genotypes
    facts = SimulationRecord(people=spec.samples, genotyped=genotyped, variants=spec.snps, cases=cases)
    return Simulation({"clinical": table, "labels": labels}, facts)
