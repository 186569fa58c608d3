"""This module makes Tables 1 to 3 of the study behind the SNP network, from a grid search and held-out results.

The study is "Enhancing Type 1 Diabetes Polygenic Risk Prediction Through Neural Networks and Entropy-Derived Insights".
"""

import numpy as np
import pandas as pd

from cohortrisk.evaluation.results import ModelResult
from cohortrisk.report.wording import BANDS


def best_by_ratio_and_encoding(grid: pd.DataFrame) -> pd.DataFrame:
    """Give the best optimiser and learning rate for each kind of entropy input, ratio and encoding."""
    kept = ["entropy", "ratio", "encoding"]
    best = grid.loc[grid.groupby(kept, sort=False)["cv_auc"].idxmax()]
    best = best.sort_values("entropy", key=lambda kinds: pd.factorize(kinds)[0], kind="stable")
    return best[[*kept, "cv_auc", "optimiser", "learning_rate", "epochs"]]


def paper_tables(grid: pd.DataFrame, result: ModelResult) -> dict[str, pd.DataFrame]:
    bands = {f"{name} (%)": 100 * np.array(counts) / sum(counts) for name, counts in result["bands"].items()}
    return {
        "table_1": best_by_ratio_and_encoding(grid),
        "table_2": pd.DataFrame({"risk": BANDS, **bands}),
        "table_3": pd.DataFrame(result["thresholds"])[["threshold", "sensitivity", "specificity", "ppv", "npv"]],
    }
