"""This module says who is diabetic already, and who is an outlier. A missing value breaks no rule."""

from collections.abc import Callable

import numpy as np

from cohortrisk.clinical.variables import GLUCOSE, HBA1C, KNOWN_DIABETES, LAST_GLUCOSE, LAST_HBA1C

# Gives a variable's values by its name, NaN throughout if the cohort lacks it.
Lookup = Callable[[str], np.ndarray]
DIABETIC_GLUCOSE, DIABETIC_HBA1C = 126, 6.5


def _in_diabetic_range(glucose: np.ndarray, hba1c: np.ndarray) -> np.ndarray:
    return (glucose >= DIABETIC_GLUCOSE) | (hba1c >= DIABETIC_HBA1C)


def diabetic_at_baseline(values: Lookup) -> np.ndarray:
    return _in_diabetic_range(values(GLUCOSE.name), values(HBA1C.name)) | (values(KNOWN_DIABETES.name) == 1)


def diabetic_at_last_visit(values: Lookup) -> np.ndarray:
    return _in_diabetic_range(values(LAST_GLUCOSE.name), values(LAST_HBA1C.name))


def outliers(values: Lookup) -> dict[str, np.ndarray]:
    """Mark the people whom each outlier rule leaves out.

    The rules are those of "Transfer learning prediction of type 2 diabetes with unpaired clinical and genetic data".
    """
    white_cells = values("wbc_per_ul")
    return {
        "with systolic pressure above 200 mmHg": values("sbp") > 200,
        "with ALT above 200 U/L": values("alt_u_l") > 200,
        "with white cells below 2,000 or above 20,000/uL": (white_cells < 2_000) | (white_cells > 20_000),
        "with creatinine above 2 mg/dL": values("creatinine_mg_dl") > 2,
    }
