"""This module adds the steps over a whole store to the registry."""

from cohortrisk.cohort.spec import Impute, Purge
from cohortrisk.core.registry import Plugin

PLUGIN = Plugin(
    steps={
        Impute: "cohortrisk.cohort.impute",
        Purge: "cohortrisk.cohort.purge",
    }
)
