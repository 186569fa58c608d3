"""Score biobank-scale cohorts for diabetes risk, and turn the scores into screening yields."""

from pkgutil import resolve_name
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
_MODULES = dict.fromkeys(_API, "api") | {
    "FolderModel": "learning.folder_model",
    "Model": "core.model",
    "ModelCard": "core.model_card",
    "ModelFolder": "core.model_folder",
    "ModelRefusedError": "core.outcomes",
    "Panel": "genotypes.models.panel",
    "People": "core.model",
    "Plugin": "core.registry",
    "Verdict": "core.outcomes",
}
__all__ = ["CohortriskError", "InputError", "__version__", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cohortrisk' has no attribute {name!r}")
    with collecting_rarely():
        return resolve_name(f"cohortrisk.{_MODULES[name]}:{name}")


def __dir__() -> list[str]:
    return __all__
