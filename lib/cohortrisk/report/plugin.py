"""This module registers the ``report`` step, and the report of ``evaluate``."""

from cohortrisk.core.registry import Plugin
from cohortrisk.report.spec import Report

PLUGIN = Plugin(steps={Report: "cohortrisk.report.step"}, reports={"evaluate": "cohortrisk.report.accuracy"})
