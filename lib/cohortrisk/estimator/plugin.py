"""This module adds saved estimators to the registry."""

from cohortrisk.core.registry import Plugin

PLUGIN = Plugin(model_kinds={"estimator": "cohortrisk.estimator.model:SavedEstimator"})
