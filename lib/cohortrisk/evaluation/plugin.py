"""This module registers the ``evaluate`` step."""

from cohortrisk.core.registry import Plugin
from cohortrisk.evaluation.spec import Evaluate

PLUGIN = Plugin(steps={Evaluate: "cohortrisk.evaluation.step"})
