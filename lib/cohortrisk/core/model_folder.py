"""The model folder: ``model.json``, ``weights.safetensors`` and a card for people to read. Nothing in it is code."""

import hashlib
import json
from dataclasses import dataclass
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
# The people that it was fitted to, and their scores. Scoring works without it, so a model can be shared.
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


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    card: ModelCard
    weights: dict[str, np.ndarray]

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
        files.require_file(path / WEIGHTS, "the model's file of weights")
        content = (path / WEIGHTS).read_bytes()
        if hashlib.sha256(content).hexdigest() != card.weights_sha256:
            raise _changed(path / WEIGHTS)
        return ModelFolder(path, card, safetensors.numpy.load(content))

    def save(self) -> None:
        """Write the model with the checksums of its files, among them any ``TRAINED_ON`` that is there already."""
        content = safetensors.numpy.save({name: np.array(values, order="C") for name, values in self.weights.items()})
        with files.atomic(self.path / WEIGHTS) as handle:
            handle.write(content)
        files.write_text(self.path / READABLE_CARD, self._readable_card())
        # The checksum is of the card as it will be read back.
        recorded = json.loads(json.dumps(self.card.model_dump(exclude=_CHECKS)))
        recorded["weights_sha256"] = hashlib.sha256(content).hexdigest()
        if (self.path / TRAINED_ON).is_file():
            recorded["trained_on_sha256"] = files.content_fingerprint(self.path / TRAINED_ON)
        files.write_json(self.path / CARD, recorded | {"checksum": files.fingerprint(recorded)})

    @property
    def fingerprint(self) -> str:
        return files.fingerprint(self.card.model_dump(exclude=_CHECKS))

    def describe(self) -> dict[str, Any]:
        facts = self.card.model_dump(exclude={"settings", "weights_sha256", *_CHECKS})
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
