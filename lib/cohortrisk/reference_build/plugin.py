"""This module adds the building of a reference to the registry."""

from cohortrisk.core.registry import Plugin
from cohortrisk.reference_build.spec import BuildReference

PLUGIN = Plugin(steps={BuildReference: "cohortrisk.reference_build.step"})
