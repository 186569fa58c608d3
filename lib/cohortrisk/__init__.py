"""Score biobank-scale cohorts for diabetes risk, and turn the scores into screening yields."""

from importlib import import_module
from typing import Any

from cohortrisk.core.compiled_cache import provide_cache
from cohortrisk.core.errors import CohortriskError, InputError
from cohortrisk.core.garbage import collecting_rarely
from cohortrisk.version import __version__

provide_cache()

# Loaded on first use, so that importing the package, as every command does, costs nothing.
_API = (
    "build_reference", "cancel", "cluster_start", "cluster_status", "cluster_stop", "demo", "evaluate", "import_cells",
    "import_clinical", "import_genotypes", "import_hla", "impute",
    "inspect", "list_models", "logs", "open_cohort", "plan", "purge", "resume", "score", "screen", "similarity",
    "simulate_cohort",
    "status", "submit", "train", "write_report", "outcomes",
)  # fmt: skip
__all__ = ["CohortriskError", "InputError", "__version__", *_API]


def __getattr__(name: str) -> Any:
    if name not in _API:
        raise AttributeError(f"module 'cohortrisk' has no attribute {name!r}")
    with collecting_rarely():
        return getattr(import_module("cohortrisk.api"), name)


def __dir__() -> list[str]:
    return __all__
