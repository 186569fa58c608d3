"""This module is the training loop of every network.

It fits a stack of ``members`` at once, each on its own rows and stopping by itself. A network maps inputs of shape
(members, batch, ...) to log-odds of shape (members, batch). With several members, each of its parameters and buffers
must have them as its first dimension; with one, it may be any module.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import nn

from cohortrisk.core.errors import InputError

# Over all members. More would fall out of the processor's cache.
_VALIDATION_ROWS_AT_ONCE = 2048
_MASK_POOL = 1 << 20
Optimiser = Literal["sgd", "adam", "adamw"]
_OPTIMISERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


@dataclass(frozen=True)
class Schedule:
    optimiser: Optimiser
    learning_rate: float
    batch: int
    most_epochs: int
    patience: int = 10
    weight_decay: float = 0
    device: str = "cpu"


@dataclass(frozen=True)
class Rows:
    """``Rows`` give each member its rows of the inputs, and their weights in the loss.

    With ``chances``, an epoch is drawn with replacement in those proportions.
    """

    rows: Sequence[np.ndarray]
    weights: Sequence[np.ndarray] | None = None
    chances: Sequence[np.ndarray] | None = None

    def padded(self, members: np.ndarray, random: np.random.Generator | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Give rows and weights as (members, longest), shuffled if ``random`` is given. Padding has no weight."""
        shape = len(members), max(len(self.rows[member]) for member in members)
        rows, weights = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
        for place, member in enumerate(members):
            count = len(self.rows[member])
            order = np.arange(count) if random is None else random.permutation(count)
            if random is not None and self.chances is not None:
                order = random.choice(count, count, p=self.chances[member] / self.chances[member].sum())
            rows[place, :count] = self.rows[member][order]
            weights[place, :count] = 1 if self.weights is None else self.weights[member][order]
        return rows, weights


@dataclass(frozen=True)
class Fitted:
    """``Fitted`` holds each member's best state, its loss, and its epoch, which is 0 if no epoch improved it."""

    states: list[dict[str, np.ndarray]]
    epochs: np.ndarray
    losses: np.ndarray


class Dropout(nn.Module):
    """This dropout takes its masks from windows on one long random draw.

    That is many times cheaper than drawing each mask. Unlike torch's own dropout it leaves the process's generator
    alone, so fits in neighbouring threads still repeat.
    """

    def __init__(self, rate: float, random: np.random.Generator) -> None:
        super().__init__()
        self._rate, self._random, self._pool = rate, random, torch.zeros(0)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if not self.training or not self._rate:
            return values
        if len(self._pool) < values.numel() + _MASK_POOL:
            kept = self._random.random(values.numel() + _MASK_POOL, np.float32) >= self._rate
            self._pool = torch.from_numpy(kept / np.float32(1 - self._rate)).to(values.device)
        start = self._random.integers(_MASK_POOL)
        return values * self._pool[start : start + values.numel()].view(values.shape)


def glorot(random: np.random.Generator, shape: tuple[int, ...], fan_in: int, fan_out: int) -> torch.Tensor:
    limit = np.sqrt(6 / (fan_in + fan_out))
    return torch.from_numpy(random.uniform(-limit, limit, shape).astype(np.float32))


def _require_device(device: str) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: torch finds no GPU on this machine. Leave it out to use the processor.")


def _learn(optimiser: torch.optim.Optimizer, batches: Iterator[torch.Tensor]) -> None:
    """Take a step for each batch. No graph outlives this call, since one would remember the size of the stack."""
    for losses in batches:
        # Summed over members, so that each gets the gradient that it would get alone.
        (losses.sum() / losses.shape[1]).backward()
        optimiser.step()
        optimiser.zero_grad()


def _keep_members(network: nn.Module, optimiser: torch.optim.Optimizer, kept: np.ndarray) -> None:
    """Take the members that have stopped out of the stack, so that the rest go faster."""
    index = torch.from_numpy(np.flatnonzero(kept))
    moments = [tensor for state in optimiser.state.values() for name, tensor in state.items() if name != "step"]
    for tensor in (*network.parameters(), *network.buffers(), *moments):
        tensor.data = tensor.data[index]


class _Data:
    def __init__(self, inputs: Sequence[np.ndarray], is_case: np.ndarray, device: str) -> None:
        self._inputs = [torch.tensor(values, dtype=torch.float32, device=device) for values in inputs]
        self._labels = torch.tensor(is_case, dtype=torch.float32, device=device)

    def losses(self, network: nn.Module, rows: np.ndarray, weights: np.ndarray, batch: int) -> Iterator[torch.Tensor]:
        """Give each person's weighted loss, a batch at a time."""
        tensors = (torch.from_numpy(array).to(self._labels.device).split(batch, 1) for array in (rows, weights))
        for some, weight in zip(*tensors, strict=True):
            # Batch normalisation cannot learn from one person.
            if some.shape[1] > 1 or not network.training:
                log_odds = network(*(values[some] for values in self._inputs))
                yield nn.functional.binary_cross_entropy_with_logits(
                    log_odds, self._labels[some], weight, reduction="none"
                )

    def mean_losses(self, network: nn.Module, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            sums = [
                loss.sum(1)
                for loss in self.losses(network.eval(), rows, weights, -(-_VALIDATION_ROWS_AT_ONCE // len(rows)))
            ]
        return torch.stack(sums).sum(0).cpu().numpy() / weights.sum(axis=1)


def fit(
    network: nn.Module,
    inputs: Sequence[np.ndarray],
    is_case: np.ndarray,
    training: Rows,
    validation: Rows | None,
    schedule: Schedule,
    random: np.random.Generator,
    check: Callable[[], None] = lambda: None,
) -> Fitted:
    """Fit every member, and give the state in which each had its lowest validation loss.

    Each of ``inputs`` has a row for each person, and no NaN. A member stops ``patience`` epochs after its lowest loss.
    Without ``validation`` every epoch is run. ``network`` is used up. ``check`` may raise to stop the fit.
    """
    _require_device(schedule.device)
    # One thread, since fits run side by side, and sums over several threads would not repeat.
    torch.set_num_threads(1)
    # Gradients that fade below the normal range of floats would slow the processor many times over.
    torch.set_flush_denormal(True)
    network.to(schedule.device)
    optimiser = _OPTIMISERS[schedule.optimiser](
        network.parameters(), lr=schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    data, members = _Data(inputs, is_case, schedule.device), len(training.rows)
    active, fitted = np.arange(members), Fitted([{}] * members, np.zeros(members, np.int64), np.full(members, np.inf))
    try:
        for epoch in range(schedule.most_epochs + 1):
            check()
            if epoch:
                _learn(optimiser, data.losses(network.train(), *training.padded(active, random), schedule.batch))
            if validation is None and epoch < schedule.most_epochs:
                continue
            losses = data.mean_losses(network, *(validation or training).padded(active))
            for place in np.flatnonzero(losses < fitted.losses[active]):
                state = {
                    name: (v[place] if members > 1 else v).cpu().numpy().copy()
                    for name, v in network.state_dict().items()
                }
                fitted.states[active[place]] = state
                fitted.epochs[active[place]], fitted.losses[active[place]] = epoch, losses[place]
            going = epoch - fitted.epochs[active] < schedule.patience
            if not going.any():
                break
            if not going.all():
                _keep_members(network, optimiser, going)
                active = active[going]
    finally:
        torch.set_flush_denormal(False)
    return fitted
