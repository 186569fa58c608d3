"""This module lists the settings that ``train snp-net`` chooses among."""

from dataclasses import dataclass
from itertools import product
from typing import Any

from cohortrisk.genotypes.snp_net.spec import TrainSnpNet

_PAPER = {
    "ratios": ["1:1", "1:2", "1:3", "none"],
    "entropy": ["none", "global", "chromosome", "both"],
    "optimisers": ["sgd", "adam"],
    "learning_rates": [0.1, 0.01, 0.001],
    "encodings": ["count", "weighted"],
}
_DEFAULT = {
    "ratios": ["none"],
    "entropy": ["none"],
    "optimisers": ["adam"],
    "learning_rates": [0.001],
    "encodings": ["count"],
}


@dataclass(frozen=True)
class Setting:
    ratio: str
    entropy: str
    optimiser: Any
    learning_rate: float
    encoding: str


def grid(spec: TrainSnpNet) -> list[list[Setting]]:
    """List the settings. Those that differ only in their encoding lie together, and are fitted as one stack."""
    usual: dict[str, Any] = _PAPER if spec.protocol == "paper" else _DEFAULT
    *shared, encodings = (dict.fromkeys(getattr(spec, name) or values) for name, values in usual.items())
    return [[Setting(*each, encoding) for encoding in encodings] for each in product(*shared)]  # type: ignore[call-arg]
