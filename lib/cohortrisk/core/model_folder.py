"""This module reads and writes model folders. Nothing in one is code, and each file is checked by its checksum."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import ValidationError

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.model_card import MODEL_FORMAT_VERSION, ModelCard
from cohortrisk.core.validation import explain

CARD, WEIGHTS, READABLE_CARD = "model.json", "weights.safetensors", "MODEL_CARD.md"
# A model that has this scoring file among its attachments is given the genotypes of its variants.
VARIANTS = "variants.tsv"
# This lists the people that it was fitted to, and their scores. A model can be shared without it.
TRAINED_ON = "trained_on.parquet"
# These are no part of the fingerprint by which references know a model.
_CHECKS = {"trained_on_sha256", "checksum"}
_HEADINGS = {
    "output": "Output",
    "trained_on": "Trained on",
    "accuracy": "Accuracy",
    "limits": "Limits",
    "citation": "Method",
    "credit": "Credit",
}
METRICS, REPORT_DATA = "metrics.json", "report_data.json"


def _changed(path: Path) -> InputError:
    return InputError(f"{path}: has been changed or damaged. Restore it from a copy.")


def _read_checked(path: Path, sha256: str, what: str) -> bytes:
    files.require_file(path, what)
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise _changed(path)
    return content


def _stated(card: ModelCard) -> dict[str, Any]:
    """Give what a card's fingerprint covers. An empty list of attachments is no part of it."""
    return card.model_dump(exclude=_CHECKS if card.attachments_sha256 else {*_CHECKS, "attachments_sha256"})


@dataclass(frozen=True)
class ModelFolder:
    """A ``ModelFolder`` holds a model's card, its arrays, and the content of any further files by their names."""

    path: Path
    card: ModelCard
    weights: dict[str, np.ndarray]
    attachments: dict[str, bytes] = field(default_factory=dict)

    @staticmethod
    def load(path: Path) -> "ModelFolder":
        recorded = files.read_json(path / CARD)
        version = recorded.get("format_version") if isinstance(recorded, dict) else None
        files.check_version(path, "model", version, MODEL_FORMAT_VERSION)
        try:
            card = ModelCard.model_validate(recorded)
        except ValidationError as error:
            raise InputError(f"{path / CARD}: {explain(error, lambda at: '.'.join(map(str, at)))}") from None
        if "checksum" in recorded and recorded.pop("checksum") != files.fingerprint(recorded):
            raise _changed(path / CARD)
        seen = path / TRAINED_ON
        if card.trained_on_sha256 and seen.is_file() and files.content_fingerprint(seen) != card.trained_on_sha256:
            raise _changed(seen)
        weights = _read_checked(path / WEIGHTS, card.weights_sha256, "the model's file of weights")
        attachments = {
            name: _read_checked(path / name, sha256, "this file of the model")
            for name, sha256 in card.attachments_sha256.items()
        }
        return ModelFolder(path, card, safetensors.numpy.load(weights), attachments)

    def _contents(self) -> tuple[dict[str, bytes], dict[str, Any]]:
        """Give the content of each file that scoring reads, and the card with their checksums, as JSON holds it."""
        weights = safetensors.numpy.save({name: np.array(values, order="C") for name, values in self.weights.items()})
        checksums = {
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            "attachments_sha256": {name: hashlib.sha256(each).hexdigest() for name, each in self.attachments.items()},
        }
        recorded = json.loads(json.dumps(_stated(self.card.model_copy(update=checksums))))
        return {WEIGHTS: weights, **self.attachments}, recorded

    def is_saved(self) -> bool:
        """Say whether its path holds this very model already."""
        return (self.path / CARD).is_file() and _stated(self.load(self.path).card) == self._contents()[1]

    def save(self) -> None:
        """Write the model with the checksums of its files, among them any ``TRAINED_ON`` that is there already."""
        contents, recorded = self._contents()
        for name, content in contents.items():
            with files.atomic(self.path / name) as handle:
                handle.write(content)
        files.write_text(self.path / READABLE_CARD, self._readable_card())
        if (self.path / TRAINED_ON).is_file():
            recorded["trained_on_sha256"] = files.content_fingerprint(self.path / TRAINED_ON)
        files.write_json(self.path / CARD, recorded | {"checksum": files.fingerprint(recorded)})

    @property
    def fingerprint(self) -> str:
        return files.fingerprint(_stated(self.card))

    def describe(self) -> dict[str, Any]:
        facts = self.card.model_dump(exclude={"settings", "weights_sha256", "attachments_sha256", *_CHECKS})
        return {name: value for name, value in facts.items() if value not in ("", {})}

    def _readable_card(self) -> str:
        card = self.card
        warnings = {
            "**Simulated:** this model was trained on made-up people, and says nothing of real ones.": card.simulated,
            "**Participant data:** this model holds individuals' data. Share it only as you would the cohort.": (
                card.participant_data
            ),
        }
        sections = [f"## {heading}\n\n{text}" for name, heading in _HEADINGS.items() if (text := getattr(card, name))]
        said = [warning for warning, applies in warnings.items() if applies]
        return "\n\n".join([f"# {card.title}", *said, *sections, "For research, not diagnosis.\n"])
