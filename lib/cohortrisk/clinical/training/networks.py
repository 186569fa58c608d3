"""This module builds and fits the clinical and the fusion network in torch. ``clinical/networks.py`` scores them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from cohortrisk.clinical.networks import NORM_EPSILON, STRIDE, Weights, under
from cohortrisk.clinical.training.imbalance import Balanced
from cohortrisk.learning import loop

CLINICAL_LAYERS = 4
CHANNELS, KERNELS = (16, 32, 32, 64), (5, 5, 3, 3)
SNP_LATENT = 16
_FEWEST_BATCHES, _BATCH_LIMITS = 16, (32, 1024)


@dataclass(frozen=True)
class Settings:
    learning_rate: float = 3e-3
    dropout: float = 0.5
    width: int = 32
    snp_dropout: float = 0.5
    weight_decay: float = 0.01
    patience: int = 8
    optimiser: loop.Optimiser = "adamw"


@dataclass(frozen=True)
class Effort:
    epochs: int
    device: str
    check: Callable[[], None]


def dense(inputs: int, outputs: int, random: np.random.Generator) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    layer.weight.data, layer.bias.data = loop.glorot(random, (outputs, inputs), inputs, outputs), torch.zeros(outputs)
    return layer


def output_layer(inputs: int, odds: float, random: np.random.Generator) -> nn.Linear:
    """Make a last layer that starts near the answer that knows only how common cases are."""
    layer = dense(inputs, 1, random)
    layer.weight.data /= 10
    layer.bias.data += float(np.log(odds))
    return layer


class _Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int, dropout: nn.Module, random: np.random.Generator, norm: bool) -> None:
        super().__init__()
        self.dense, self.dropout = dense(inputs, outputs, random), dropout
        self.norm = nn.BatchNorm1d(outputs, eps=NORM_EPSILON) if norm else nn.Identity()

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return self.dropout(nn.functional.elu(self.norm(self.dense(values))))


def _layers(widths: Sequence[int], dropout: nn.Module, random: np.random.Generator, *, norm: bool) -> nn.Sequential:
    return nn.Sequential(*(_Layer(*sizes, dropout, random, norm) for sizes in pairwise(widths)))


class _ClinicalBranch(nn.Module):
    """Min-max leaves a skewed measurement in a sliver of its range, so each input is first given the same spread."""

    centre: torch.Tensor
    spread: torch.Tensor

    def __init__(self, inputs: np.ndarray, width: int, dropout: nn.Module, random: np.random.Generator) -> None:
        super().__init__()
        spread = inputs.std(axis=0)
        self.register_buffer("centre", torch.tensor(inputs.mean(axis=0), dtype=torch.float32))
        self.register_buffer("spread", torch.tensor(np.where(spread > 1e-6, spread, 1), dtype=torch.float32))
        self.layers = _layers([inputs.shape[1], *[width] * CLINICAL_LAYERS], dropout, random, norm=True)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.layers((inputs - self.centre) / self.spread)


class _SnpBranch(nn.Module):
    """This branch flattens its convolutions and does not pool them, so that it knows which SNP is which.

    The convolutions are one row high and channels-last, which is the layout that is quick on a processor.
    """

    def __init__(self, variants: int, dropout: float, random: np.random.Generator) -> None:
        super().__init__()
        self.convolutions, self.dropout = nn.ModuleList(), loop.Dropout(dropout, random)
        for (inputs, outputs), size in zip(pairwise((1, *CHANNELS)), KERNELS, strict=True):
            layer = nn.Conv2d(inputs, outputs, (1, size), (1, STRIDE), (0, size // 2))
            kernels = loop.glorot(random, (outputs, inputs, 1, size), inputs * size, outputs * size // STRIDE)
            layer.weight.data = kernels.contiguous(memory_format=torch.channels_last)
            layer.bias = nn.Parameter(torch.zeros(outputs))
            self.convolutions.append(layer)
            variants = -(-variants // STRIDE)
        self.layers = _layers([variants * CHANNELS[-1], SNP_LATENT], nn.Identity(), random, norm=False)

    def forward(self, snps: torch.Tensor) -> torch.Tensor:
        values = snps[:, None, :, None].permute(0, 3, 1, 2)
        for layer in self.convolutions:
            values = nn.functional.elu(layer(values))
        return self.layers(self.dropout(values.permute(0, 2, 3, 1).flatten(1)))


class Network(nn.Module):
    """A ``Network`` is the clinical network or, with SNPs, the fusion network, whose head narrows in three steps."""

    def __init__(self, balanced: Balanced, settings: Settings, random: np.random.Generator) -> None:
        super().__init__()
        examples, width, dropout = balanced.examples, settings.width, loop.Dropout(settings.dropout, random)
        self.clinical = _ClinicalBranch(examples.clinical[examples.training], width, dropout, random)
        if examples.snps is not None:
            self.snps = _SnpBranch(examples.snps.shape[1], settings.snp_dropout, random)
            widths = [(width + SNP_LATENT) * thirds // 3 for thirds in (3, 2, 1)]
            self.head, width = _layers(widths, nn.Identity(), random, norm=False), widths[-1]
        self.output = output_layer(width, balanced.odds, random)

    def forward(self, clinical: torch.Tensor, snps: torch.Tensor | None = None) -> torch.Tensor:
        latent = self.clinical(clinical[0])
        if snps is not None:
            latent = self.head(torch.cat([latent, self.snps(snps[0])], 1))
        return self.output(latent).T


def load_state(module: nn.Module, weights: Weights) -> None:
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def fit_module(
    module: nn.Module,
    inputs: Sequence[np.ndarray],
    balanced: Balanced,
    settings: Settings,
    effort: Effort,
    random: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Fit a module, and give its state at the lowest validation loss, in which the classes weigh as in training."""
    examples = balanced.examples
    training, validation = (examples.is_case[rows] for rows in (examples.training, examples.validation))
    validation_weight = balanced.odds * (~validation).sum() / validation.sum()
    batch = int(np.clip(len(training) // _FEWEST_BATCHES, *_BATCH_LIMITS))
    # Batches of one size, since a last one of a few people would upset the batch normalisation.
    batch = -(-len(training) // -(-len(training) // batch))
    chances = None if balanced.chances is None else [balanced.chances]
    learned = loop.Rows([examples.training], [np.where(training, balanced.case_weight, 1)], chances)
    watched = loop.Rows([examples.validation], [np.where(validation, validation_weight, 1)])
    schedule = loop.Schedule(
        settings.optimiser,
        settings.learning_rate,
        batch,
        effort.epochs,
        settings.patience,
        settings.weight_decay,
        effort.device,
    )
    return loop.fit(module, inputs, examples.is_case, learned, watched, schedule, random, effort.check).states[0]


def fit_network(
    balanced: Balanced, start: Weights | None, settings: Settings, effort: Effort, random: np.random.Generator
) -> dict[str, np.ndarray]:
    """Fit a network. A clinical one starts from all of ``start``, and a fusion network from its clinical branch."""
    examples, network = balanced.examples, Network(balanced, settings, random)
    if start and examples.snps is None:
        load_state(network, start)
    elif start:
        load_state(network.clinical, under(start, "clinical"))
    inputs = [examples.clinical] if examples.snps is None else [examples.clinical, examples.snps]
    return fit_module(network, inputs, balanced, settings, effort, random)
