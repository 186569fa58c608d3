"""From a model's name or path to the model."""

from collections.abc import Callable

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.models.entropy_score import EntropyScore
from cohortrisk.models.haplotype_score import HaplotypeScore
from cohortrisk.models.panel import BUILTIN_FOLDER, builtin_card
from cohortrisk.models.polygenic import PolygenicScore
from cohortrisk.models.protocol import Model
from cohortrisk.schemas.options import ModelOptions

_KINDS: dict[str, Callable[[str], Model]] = {
    "haplotype score": HaplotypeScore,
    "entropy": EntropyScore,
}


def builtin_names() -> list[str]:
    return sorted(card.parent.name for card in BUILTIN_FOLDER.glob("*/model.json"))


def load_model(name: str, options: ModelOptions) -> Model:
    if name in builtin_names():
        return _KINDS[builtin_card(name)["kind"]](name)
    path = files.locate(name)
    if not path.is_file():
        raise InputError(f"{name}: is neither a scoring file nor a built-in model ({', '.join(builtin_names())}).")
    return PolygenicScore(path, options)
