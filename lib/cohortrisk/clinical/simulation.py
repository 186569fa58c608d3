"""This module makes up the 18 clinical variables, and a hazard of type 2 diabetes that follows from them.

The figures are chosen to look like a middle-aged screening cohort; they are fitted to nobody.
"""

from typing import Any

import numpy as np
from scipy import optimize, special

from cohortrisk.clinical.spec import SimulateClinical

HORIZON, STUDY_YEARS, LOST_IN_A_YEAR = 5, 12, 0.02
FIXED_SEED, _PEOPLE_TO_SET_THE_RISK = 2, 200_000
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


def draw_clinical(people: int, random: np.random.Generator) -> tuple[dict[str, Any], np.ndarray]:
    """Draw the columns, and give what they add to each person's log hazard."""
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


def baseline_log_hazard(spec: SimulateClinical) -> float:
    random = np.random.default_rng(FIXED_SEED)
    log_hazard = draw_clinical(_PEOPLE_TO_SET_THE_RISK, random)[1]
    log_hazard += spec.genetic_effect * random.standard_normal(len(log_hazard))
    return optimize.brentq(lambda start: horizon_risk(start + log_hazard).mean() - spec.risk, -40, 10)


def horizon_risk(log_hazard: np.ndarray) -> np.ndarray:
    return -special.expm1(-HORIZON * np.exp(log_hazard))
