"""From a model's name or path to the model."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from cohortrisk import files
from cohortrisk.errors import InputError, listed
from cohortrisk.models.block_model import BlockModel
from cohortrisk.models.entropy_score import EntropyScore
from cohortrisk.models.folder import CARD, ModelFolder
from cohortrisk.models.haplotype_score import HaplotypeScore
from cohortrisk.models.panel import BUILTIN_FOLDER, builtin_card
from cohortrisk.models.polygenic import load_polygenic_scores
from cohortrisk.models.protocol import Model
from cohortrisk.schemas.options import ModelOptions

AnyModel = Model | BlockModel

_TABLE_KINDS: dict[str, Any] = {"haplotype score": HaplotypeScore, "entropy": EntropyScore}
# Named, not imported, so that a run loads only the libraries of its own models.
_FOLDER_KINDS = {
    "hla-oor": "hla_exemplars.HlaExemplars",
    "snp-net": "snp_network.SnpNetwork",
    "clinical-net": "clinical_network.ClinicalNetwork",
    "fusion-net": "fusion_network.FusionNetwork",
    "cell-plsda": "cell_pls.CellPls",
    "cell-trees": "cell_trees.CellTrees",
}


@cache
def builtin_names() -> tuple[str, ...]:
    return tuple(sorted(card.parent.name for card in BUILTIN_FOLDER.glob(f"*/{CARD}")))


def is_model_folder(path: Path) -> bool:
    return path.is_dir() and (path / CARD).is_file()


def load_model(name: str, options: ModelOptions) -> AnyModel:
    """For a step that takes one model."""
    first, *others = models_named(name, options)
    if others:
        raise InputError(
            f"{name}: holds the scores {listed(model.id for model in (first, *others))}, where one is needed. "
            "Choose one with --weight-column, or give it a file of its own."
        )
    return first


def models_named(name: str, options: ModelOptions) -> Sequence[AnyModel]:
    """One model, unless the name is that of a scoring file with several scores."""
    builtin = name in builtin_names()
    if builtin and (kind := builtin_card(name)["kind"]) in _TABLE_KINDS:
        return [_TABLE_KINDS[kind](name)]
    path = BUILTIN_FOLDER / name if builtin else files.locate(name)
    if is_model_folder(path):
        folder = ModelFolder.load(path)
        if folder.card.kind not in _FOLDER_KINDS:
            raise InputError(f"{path}: is a model of the unknown kind {folder.card.kind!r}. Upgrade cohortrisk.")
        module, kind = _FOLDER_KINDS[folder.card.kind].split(".")
        return [getattr(import_module(f"cohortrisk.models.{module}"), kind)(folder)]
    if not path.is_file():
        raise InputError(
            f"{name}: is neither a scoring file, a folder that `train` finished, "
            f"nor a built-in model ({', '.join(builtin_names())})."
        )
    return load_polygenic_scores(path, options)
