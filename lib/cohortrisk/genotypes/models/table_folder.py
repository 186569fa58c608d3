"""This module reads the folder of a model that is only tables and a ``model.json``, whether built in or not."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.model_folder import CARD
from cohortrisk.core.options import Share, Spec
from cohortrisk.core.validation import explain
from cohortrisk.io.table import column_key

DISEASE = "disease.json"
# A run gives every model columns with such endings, and later steps read them by those names.
_TAKEN = r"outcome|missing_weight|flags|risk|trained_on|approximate_european_centile|(z|centile|evidence)(_.+)?"


class Card(Spec):
    """A ``Card`` has what any such ``model.json`` may say. A key that is not known is refused, and not passed over."""

    kind: str
    format_version: Literal[1] = 1
    title: str = ""
    description: str = ""
    coding: str = ""
    citation: str = ""
    credit: str = ""
    license: str = ""
    frequencies: str = ""
    limits: str = ""
    published_auc: Share | None = None
    simulated: bool = False


def read_checked(path: Path, kind: type[Spec]) -> dict[str, Any]:
    """Read a JSON file that must fit this specification, and give it as it is written."""
    files.require_file(path, "this file of the model")
    written = files.read_json(path)
    try:
        kind.model_validate(written, strict=True)
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error, lambda at: '.'.join(map(str, at)))}") from None
    return written


def read_card(folder: Path, kind: type[Card] = Card) -> dict[str, Any]:
    card = read_checked(folder / CARD, kind)
    card.setdefault("title", folder.name)
    return card


def require_sub_score_names(path: Path, names: Iterable[str]) -> None:
    for name in names:
        if not name or re.fullmatch(_TAKEN, column_key(name)):
            raise InputError(f"{path}: a sub-score cannot be named {name!r}, since that is another column. Rename it.")
