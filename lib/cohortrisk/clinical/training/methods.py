"""This module fits each method of the comparison to one split's examples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cohortrisk.clinical import networks
from cohortrisk.clinical.networks import Weights
from cohortrisk.clinical.training.imbalance import Examples, balance
from cohortrisk.clinical.training.networks import Effort, Settings, fit_network
from cohortrisk.evaluation.calibration import log_odds_of
from cohortrisk.evaluation.discrimination import auc_of

_CLINICAL, _FUSION = Settings(), Settings(learning_rate=1e-3, patience=4)
_GRAPH = Settings(learning_rate=0.05, patience=4, weight_decay=0, optimiser="sgd")
_MOST_TREES, _TREE_PATIENCE = 500, 20


@dataclass(frozen=True)
class Fit:
    """``log_odds`` is given rows of the examples. Above 0, the method calls someone a case."""

    log_odds: Callable[[np.ndarray], np.ndarray]
    weights: Weights = field(default_factory=dict)


@dataclass(frozen=True)
class Methods:
    """Each method has a grid of settings. It uses the first or, with ``tune``, the one of best validation AUC."""

    examples: Examples
    effort: Effort
    tune: bool
    random: np.random.Generator

    def _best(self, fit: Callable[[Any], Fit], grid: Sequence[Any]) -> Fit:
        def validation_auc(each: Fit) -> float:
            rows = self.examples.validation
            return auc_of(each.log_odds(rows), self.examples.is_case[rows])

        return max(map(fit, grid), key=validation_auc) if self.tune else fit(grid[0])

    def network(self, imbalance_method: str, start: Weights | None) -> Fit:
        """Fit the fusion network if the examples have SNPs, else the clinical one."""
        examples, balanced = self.examples, balance(self.examples, imbalance_method, self.random)

        def fit(settings: Settings) -> Fit:
            weights, snps = fit_network(balanced, start, settings, self.effort, self.random), examples.snps
            return Fit(
                lambda rows: networks.log_odds(weights, examples.clinical[rows], None if snps is None else snps[rows]),
                weights,
            )

        usual = _CLINICAL if examples.snps is None else _FUSION
        rates = usual.learning_rate, usual.learning_rate / 3
        return self._best(
            fit, [replace(usual, learning_rate=rate, dropout=dropout) for rate in rates for dropout in (0.5, 0.2)]
        )

    def plain_network(self, imbalance_method: str) -> Fit:
        """Fit the clinical network's layers, on clinical inputs and SNPs side by side."""
        side_by_side = replace(self.examples, clinical=self.examples.together, snps=None)
        return replace(self, examples=side_by_side).network(imbalance_method, None)

    def logistic(self) -> Fit:
        """Fit a logistic regression with a light ridge. It calls a case whoever is above the training set's share."""
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        inputs, rows = self.examples.together, self.examples.training

        def fit(strength: float) -> Fit:
            model = make_pipeline(StandardScaler(), LogisticRegression(C=strength, solver="newton-cholesky"))
            model.fit(inputs[rows], self.examples.is_case[rows])
            return Fit(lambda some: model.decision_function(inputs[some]) + np.log(self.examples.controls_per_case))

        return self._best(fit, [1, 0.1, 0.01])

    def xgboost(self) -> Fit:
        import xgboost

        examples, inputs = self.examples, self.examples.together
        training, validation = (
            xgboost.DMatrix(inputs[rows], examples.is_case[rows], nthread=1)
            for rows in (examples.training, examples.validation)
        )

        def fit(settings: dict[str, float]) -> Fit:
            options = {"objective": "binary:logistic", "eval_metric": "auc", "nthread": 1, "subsample": 0.8}
            options |= {"scale_pos_weight": examples.controls_per_case, "seed": int(self.random.integers(1 << 31))}
            self.effort.check()
            trees = xgboost.train(
                options | settings,
                training,
                _MOST_TREES,
                evals=[(validation, "validation")],
                early_stopping_rounds=_TREE_PATIENCE,
                verbose_eval=False,
            )
            best = trees[: trees.best_iteration + 1]
            return Fit(lambda rows: best.inplace_predict(inputs[rows], predict_type="margin").astype(np.float64))

        return self._best(fit, [{"max_depth": depth, "eta": rate} for depth in (3, 2, 5) for rate in (0.1, 0.3)])

    def graph_forest(self, imbalance_method: str, links: np.ndarray) -> Fit:
        from cohortrisk.clinical.training.graph_forest import graph_forest

        balanced = balance(self.examples, imbalance_method, self.random)

        def fit(settings: Settings) -> Fit:
            return Fit(log_odds_of(graph_forest(balanced, links, settings, self.effort, self.random)).__getitem__)

        return self._best(fit, [_GRAPH, replace(_GRAPH, learning_rate=0.01)])
