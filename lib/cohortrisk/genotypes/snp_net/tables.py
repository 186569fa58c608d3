"""Tables 1 to 3 of the SNP network's paper, from a grid search and its held-out results."""

from typing import Any

import numpy as np
import pandas as pd

from cohortrisk.report.wording import BANDS


def best_by_ratio_and_encoding(grid: pd.DataFrame) -> pd.DataFrame:
    """For each kind of entropy input, ratio and encoding, the best optimiser and learning rate."""
    kept = ["entropy", "ratio", "encoding"]
    best = grid.loc[grid.groupby(kept, sort=False)["cv_auc"].idxmax()]
    best = best.sort_values("entropy", key=lambda kinds: pd.factorize(kinds)[0], kind="stable")
    return best[[*kept, "cv_auc", "optimiser", "learning_rate", "epochs"]]


def paper_tables(grid: pd.DataFrame, result: dict[str, Any]) -> dict[str, pd.DataFrame]:
    bands = {f"{group} (%)": 100 * np.array(counts) / sum(counts) for group, counts in result["bands"].items()}
    return {
        "table_1": best_by_ratio_and_encoding(grid),
        "table_2": pd.DataFrame({"risk": BANDS, **bands}),
        "table_3": pd.DataFrame(result["thresholds"])[["threshold", "sensitivity", "specificity", "ppv", "npv"]],
    }
