"""This module registers the ``screen`` step and its report."""

from cohortrisk.core.registry import Plugin
from cohortrisk.screening.spec import Screen

PLUGIN = Plugin(steps={Screen: "cohortrisk.screening.step"}, reports={"screen": "cohortrisk.screening.report"})
