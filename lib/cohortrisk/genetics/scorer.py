"""The one scorer: every model's terms, added up over blocks of genotypes in one pass."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from cohortrisk.genetics import kernels
from cohortrisk.genetics.terms import is_additive
from cohortrisk.readers.blocks import Block, CallBlock

# The time to pass over a variant with a strip of each width, relative to the narrowest.
_STRIP_COST = dict(zip(kernels.STRIP_WIDTHS, (1, 2, 4), strict=True))
_WIDEST = kernels.STRIP_WIDTHS[-1]


def _strip_widths(channels: int) -> list[int]:
    full, rest = divmod(channels, _WIDEST)
    return [_WIDEST] * full + [width for width in kernels.STRIP_WIDTHS if 0 < rest <= width][:1]


def pass_cost(channels: int) -> int:
    return sum(_STRIP_COST[width] for width in _strip_widths(channels))


def arrange_panels(rows: Sequence[np.ndarray], channels: Sequence[int], total_rows: int) -> list[list[int]]:
    """Group models into panels that share table lookups, where that is cheaper than looking them up apart."""
    panels: list[list[int]] = []
    covered, width = np.zeros(0, bool), 0
    for model in sorted(range(len(rows)), key=lambda model: -len(rows[model])):
        own = np.zeros(-(-total_rows // 4), bool)
        own[rows[model] // 4] = True
        if panels and width + channels[model] <= _WIDEST:
            apart = covered.sum() * pass_cost(width) + own.sum() * pass_cost(channels[model])
            # A wider strip pays off only as later models fill it, so it may cost a little more at first.
            if (covered | own).sum() * pass_cost(width + channels[model]) <= 1.35 * apart:
                panels[-1].append(model)
                covered, width = covered | own, width + channels[model]
                continue
        panels.append([model])
        covered, width = own, channels[model]
    return panels


class Scorer:
    """Running sums for some people over consecutive windows of rows.

    ``terms`` holds each model's terms in row order, one model after another, divided at ``model_starts``. Channels are
    numbered through all models, and ``panels`` gives each panel's first model and first channel, then the totals.
    """

    def __init__(
        self,
        terms: np.ndarray,
        model_starts: Sequence[int],
        panels: Sequence[Sequence[int]],
        windows: np.ndarray,
        people: int,
    ) -> None:
        self._terms, self._windows, self._panels = terms, windows, panels
        self._additive = is_additive(terms)
        rows = terms["row"]
        bounds = np.array(
            [start + np.searchsorted(rows[start:stop], windows) for start, stop in pairwise(model_starts)]
        )
        self._spans = np.ascontiguousarray(np.stack([bounds.T[:-1], bounds.T[1:]], axis=2))
        self._sums = np.zeros((panels[-1][1], people))
        self._strips: dict[tuple[int, int], np.ndarray] = {}

    def add(self, window: int, block: Block, frequencies: np.ndarray) -> None:
        """``frequencies`` are those of ALT for the block's rows, for terms that fill from the cohort."""
        spans, first_row, frequencies = self._spans[window], self._windows[window], frequencies.copy()
        if not isinstance(block, CallBlock):
            dosage = _read_only(block.dosage)
            one_copy = dosage if self._additive else _read_only(block.heterozygous_or_interpolated())
            kernels.add_dosages(
                dosage, one_copy, block.denominator, self._terms, spans, first_row, frequencies, self._sums
            )
            return
        packed = _read_only(block.packed)
        for (first_model, channel), (next_model, next_channel) in pairwise(self._panels):
            some = spans[first_model:next_model]
            if (some[:, 0] == some[:, 1]).all():
                continue
            for width in _strip_widths(next_channel - channel):
                lanes = channel, min(channel + width, next_channel)
                if lanes not in self._strips:
                    self._strips[lanes] = kernels.aligned_zeros(block.people, width)
                values, groups = kernels.spread_terms(
                    self._terms, some, first_row, block.slots, frequencies, channel, width
                )
                kernels.add_calls(packed, values, groups, self._strips[lanes], (0,) * width)
                channel += width

    def sums(self) -> np.ndarray:
        """The totals, of shape (channels, people)."""
        for (first, end), strip in self._strips.items():
            self._sums[first:end] = strip[:, : end - first].T
        return self._sums


def _read_only(array: np.ndarray) -> np.ndarray:
    """numba would compile each kernel a second time for writable arrays."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
