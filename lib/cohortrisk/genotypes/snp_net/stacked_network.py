"""This module stacks copies of the 256-128-64 network, so that one batched product steps them all."""

from itertools import pairwise

import numpy as np
import torch
from torch import nn

from cohortrisk.learning.loop import Dropout, glorot

WIDTHS, DROPOUT = (256, 128, 64), (0.4, 0.3, 0.2)


class StackedNetwork(nn.Module):
    """Each member multiplies the inputs by its own row of ``scales``, and adds its own column of the offsets."""

    scales: torch.Tensor
    offset_choice: torch.Tensor

    def __init__(
        self, scales: np.ndarray, offset_choice: np.ndarray, random: np.random.Generator, *, from_offset: bool
    ) -> None:
        """``from_offset`` starts the last layer at zero, so that an untrained network is exactly its offset."""
        super().__init__()
        members, inputs = scales.shape
        for name, values in (("scales", scales), ("offset_choice", offset_choice)):
            self.register_buffer(name, torch.tensor(values[:, None], dtype=torch.float32))
        shapes = list(pairwise((inputs, *WIDTHS, 1)))
        weights = [glorot(random, (members, *shape), *shape) for shape in shapes]
        if from_offset:
            weights[-1].zero_()
        self.weight = nn.ParameterList(weights)
        self.bias = nn.ParameterList(torch.zeros(members, 1, width) for _, width in shapes)
        self._layers = list(zip(self.weight, self.bias, strict=True))
        self._dropouts = nn.ModuleList(Dropout(rate, random) for rate in DROPOUT)

    def forward(self, inputs: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        values = inputs * self.scales
        for (weight, bias), dropout in zip(self._layers, self._dropouts, strict=False):
            values = dropout(torch.baddbmm(bias, values, weight).relu_())
        weight, bias = self._layers[-1]
        return torch.baddbmm(bias, values, weight).squeeze(2) + (offsets * self.offset_choice).sum(2)


def plain_layers(state: dict[str, np.ndarray], centre: np.ndarray) -> dict[str, np.ndarray]:
    """Give one member's layers in float64, with the centring and scaling of its inputs folded into the first."""
    # A stack of one keeps its first dimension.
    layers = {
        name.replace(".", "_"): values.astype(np.float64).reshape(values.shape[-2:]) for name, values in state.items()
    }
    layers["weight_0"] *= layers.pop("scales").T
    layers["bias_0"] -= centre @ layers["weight_0"]
    del layers["offset_choice"]
    return layers
