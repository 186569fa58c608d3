"""Made-up cohorts for type 2 diabetes: the 18 clinical variables, SNPs, and ten years of follow-up.

The figures are chosen to look like a middle-aged screening cohort; they are fitted to nobody. The SNPs, their effects
and the disease are the same for every seed, so that one cohort can test a model of another.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from cohortrisk import files
from cohortrisk.readers.packing import MISSING_CALL
from cohortrisk.schemas.clinical import SimulateClinical
from cohortrisk.schemas.clinical_variables import FEATURES
from cohortrisk.simulate.plink_files import write_plink_files
from cohortrisk.simulate.study import Simulation, simulated_ids

HORIZON, STUDY_YEARS, LOST_IN_A_YEAR = 5, 12, 0.02
_FIXED_SEED, _PEOPLE_TO_SET_THE_RISK = 2, 200_000
# Median, SD of the logarithm, loadings on body size and on blood sugar, shift in men, limits, and decimals. The limits
# keep everyone out of the diabetic range and inside the outlier rules.
_MEASURES = {
    "glucose_mg_dl": (91, 0.09, 0.3, 0.7, 0.3, (60, 125), 0),
    "hba1c_pct": (5.5, 0.06, 0.2, 0.7, 0, (4, 6.4), 1),
    "triglycerides_mg_dl": (105, 0.52, 0.45, 0.1, 0.4, (20, 1500), 0),
    "bmi": (23.8, 0.12, 0.85, 0, 0.2, (14, 50), 1),
    "sbp": (121, 0.12, 0.4, 0.1, 0.3, (80, 200), 0),
    "dbp": (76, 0.13, 0.4, 0, 0.3, (45, 130), 0),
    "age": (52, 0.16, 0.1, 0.25, 0, (30, 85), 0),
    "wbc_per_ul": (5700, 0.26, 0.25, 0.05, 0.3, (2000, 20_000), -2),
    "alt_u_l": (19, 0.48, 0.4, 0.05, 0.5, (4, 200), 0),
    "creatinine_mg_dl": (0.8, 0.16, 0.05, 0, 1.4, (0.4, 2), 2),
    "waist_cm": (81, 0.1, 0.85, 0.05, 0.7, (55, 140), 1),
}
# The loadings and the shift as above, and where the levels part, in SDs.
_CODED = {
    "hypertension": (0.35, 0.15, 0.1, [0.9]),
    "hyperlipidaemia": (0.25, 0.1, 0, [1.3]),
    "exercise": (-0.1, 0, 0.1, [-0.1, 0.5]),
    "smoking": (0, 0, 1.8, [0.8, 1.4]),
    "alcohol": (0, 0, 1, [0, 0.9, 1.6]),
    "family_history": (0.05, 0.2, 0, [0.9]),
}
# The log hazard ratio for one SD of each.
_EFFECTS = {
    "glucose_mg_dl": 0.55,
    "hba1c_pct": 0.55,
    "triglycerides_mg_dl": 0.2,
    "bmi": 0.2,
    "waist_cm": 0.1,
    "age": 0.1,
    "alt_u_l": 0.15,
    "wbc_per_ul": 0.08,
    "hypertension": 0.1,
    "smoking": 0.1,
    "exercise": -0.05,
    "family_history": 0.2,
}


def _draw_clinical(people: int, random: np.random.Generator) -> tuple[dict[str, Any], np.ndarray]:
    """The columns, and their part of the log hazard."""
    size, sugar = random.standard_normal((2, people))
    male, columns, standard = random.random(people) < 0.45, {}, {}

    def draw(on_size: float, on_sugar: float, in_men: float) -> np.ndarray:
        own = np.sqrt(1 - on_size**2 - on_sugar**2) * random.standard_normal(people)
        return on_size * size + on_sugar * sugar + in_men * (male - 0.45) + own

    for name, (median, spread, on_size, on_sugar, in_men, limits, decimals) in _MEASURES.items():
        columns[name] = np.clip(median * np.exp(spread * draw(on_size, on_sugar, in_men)), *limits).round(decimals)
        standard[name] = np.log(columns[name] / median) / spread
    # The two pressures are drawn apart, and no one's diastolic is above their systolic.
    columns["dbp"] = np.minimum(columns["dbp"], columns["sbp"])
    for name, (on_size, on_sugar, in_men, cuts) in _CODED.items():
        columns[name] = np.searchsorted(cuts, draw(on_size, on_sugar, in_men)).astype(float)
        standard[name] = columns[name] / (0.4 * len(cuts))
    # Risk climbs faster as glucose nears the diabetic range, which a linear model misses.
    bend = 0.15 * np.maximum(standard["glucose_mg_dl"] - 1, 0) ** 2
    log_hazard = sum(effect * standard[name] for name, effect in _EFFECTS.items()) + bend
    return columns | {"sex": np.where(male, "M", "F")}, log_hazard


def _baseline_log_hazard(spec: SimulateClinical) -> float:
    random = np.random.default_rng(_FIXED_SEED)
    log_hazard = _draw_clinical(_PEOPLE_TO_SET_THE_RISK, random)[1]
    log_hazard += spec.genetic_effect * random.standard_normal(len(log_hazard))
    return optimize.brentq(lambda start: _risk(start + log_hazard).mean() - spec.risk, -40, 10)


def _risk(log_hazard: np.ndarray) -> np.ndarray:
    return -special.expm1(-HORIZON * np.exp(log_hazard))


def _draw_genotypes(spec: SimulateClinical, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The calls of those who are genotyped, as (SNPs, people), and everyone's standardised score."""
    frequencies, effects = np.random.default_rng(_FIXED_SEED).random((spec.snps, 2)).T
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
    columns, log_hazard = _draw_clinical(spec.samples, random)
    calls, score = _draw_genotypes(spec, random)
    log_hazard += _baseline_log_hazard(spec) + spec.genetic_effect * score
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
    truth = np.full(spec.samples, spec.risk) if spec.shuffle_labels else _risk(log_hazard).round(9)
    table = pd.DataFrame({"sample_id": ids, **{name: columns[name] for name in FEATURES}, **outcomes})
    labels = pd.DataFrame({"sample_id": ids, "true_risk": truth, **outcomes})
    sizes = {"people": spec.samples, "genotyped": spec.people_with_genotypes, "variants": spec.snps}
    return Simulation({"clinical": table, "labels": labels}, sizes | {"cases": int(labels["case"].sum())})
