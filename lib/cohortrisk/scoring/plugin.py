"""This module adds scoring to the registry."""

from cohortrisk.core.registry import Plugin
from cohortrisk.scoring.spec import Score

PLUGIN = Plugin(steps={Score: "cohortrisk.scoring.step"}, reports={"score": "cohortrisk.scoring.report"})
