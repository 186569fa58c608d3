"""The one scorer: every model's terms, added up over blocks of genotypes in one pass."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import pairwise

import numpy as np

from cohortrisk.core.compiled import read_only
from cohortrisk.genotypes.calls.blocks import Block, CallBlock
from cohortrisk.genotypes.calls.packing import padded
from cohortrisk.genotypes.kernel import loops as kernels
from cohortrisk.genotypes.kernel.terms import is_additive

# The time to pass over a variant with a strip of each width, relative to the narrowest.
_STRIP_COST = dict(zip(kernels.STRIP_WIDTHS, (1, 2, 4), strict=True))
_WIDEST = kernels.STRIP_WIDTHS[-1]
# The time to find the missing calls, if their share is below this.
_MISSING_COST, _FEW_MISSING = 0.8, 0.03
# Their sums stay in the cache while each channel's are picked out.
_PEOPLE_TURNED_AT_ONCE = 2_048


def _strip_widths(channels: int) -> list[int]:
    full, rest = divmod(channels, _WIDEST)
    return [_WIDEST] * full + [width for width in kernels.STRIP_WIDTHS if 0 < rest <= width][:1]


def _table_cost(channels: int) -> int:
    return sum(_STRIP_COST[width] for width in _strip_widths(channels))


def pass_cost(channels: int, models: int = 1) -> float:
    """Each model has one channel of lacking weight. Those share the tables, or are found from missing calls alone."""
    return min(_table_cost(channels), _table_cost(channels - models) + _MISSING_COST * -(-models // _WIDEST))


def arrange_bundles(rows: Sequence[np.ndarray], channels: Sequence[int], total_rows: int) -> list[list[int]]:
    """Group models into panels that share table lookups, where that is cheaper than looking them up apart."""
    panels: list[list[int]] = []
    covered, width = np.zeros(0, bool), 0
    for model in sorted(range(len(rows)), key=lambda model: -len(rows[model])):
        own = np.zeros(-(-total_rows // 4), bool)
        own[rows[model] >> 2] = True
        if panels and width + channels[model] - (members := len(panels[-1])) - 1 <= _WIDEST:
            apart = covered.sum() * pass_cost(width, members) + own.sum() * pass_cost(channels[model])
            # A wider strip pays off only as later models fill it, so it may cost a little more at first.
            if (covered | own).sum() * pass_cost(width + channels[model], members + 1) <= 1.35 * apart:
                panels[-1].append(model)
                covered, width = covered | own, width + channels[model]
                continue
        panels.append([model])
        covered, width = own, channels[model]
    return panels


class _StripSet:
    """Strips of one width. A strip's channels have their sums side by side for each person."""

    def __init__(
        self, strips: list[tuple[np.ndarray, tuple[int, int]]], width: int, channels: int, people: int
    ) -> None:
        self.channels, self.lanes = [own for own, _ in strips], (0,) * width
        places = np.full(channels, -1)
        for number, own in enumerate(self.channels):
            places[own] = number * width + np.arange(len(own))
        sums = kernels.aligned_zeros(len(strips) * padded(people), width).reshape(len(strips), -1, width)
        self.strips = kernels.Strips(sums, np.array([models for _, models in strips]), places)


class Scorer:
    """Running sums for some people over consecutive windows of rows.

    ``terms`` holds each model's terms in row order, one model after another, divided at ``model_starts``. The sums of
    all models are divided likewise at ``channel_starts``, and the models into panels at ``bundle_starts``.
    """

    def __init__(
        self,
        terms: np.ndarray,
        model_starts: Sequence[int],
        channel_starts: Sequence[int],
        bundle_starts: Sequence[int],
        windows: np.ndarray,
        people: int,
    ) -> None:
        self._terms, self._windows = terms, windows
        self._channel_starts, self._panels = channel_starts, list(pairwise(bundle_starts))
        rows, windows = terms["row"], windows.astype(np.int32)
        bounds = np.array([start + rows[start:stop].searchsorted(windows) for start, stop in pairwise(model_starts)]).T
        channels = np.broadcast_to(channel_starts[:-1], bounds[1:].shape)
        self._spans = np.ascontiguousarray(np.stack([bounds[:-1], bounds[1:], channels], axis=2))
        self._sums, self._has_strips = np.zeros((channel_starts[-1], people)), False

    @cached_property
    def _additive(self) -> bool:
        return is_additive(self._terms)

    @cached_property
    def _strip_sets(self) -> list[tuple[bool, _StripSet]]:
        """Each with whether only missing calls add to it."""
        found = defaultdict(list)
        for panel in self._panels:
            *lacking, end = self._channel_starts[panel[0] : panel[1] + 1]
            channels = np.arange(lacking[0], end)
            apart = np.isin(channels, lacking) & (pass_cost(len(channels), len(lacking)) < _table_cost(len(channels)))
            for chosen, only_missing in ((channels[~apart], False), (channels[apart], True)):
                for number, width in enumerate(_strip_widths(len(chosen))):
                    found[only_missing, width].append((chosen[number * _WIDEST :][:width], panel))
        return [(only, _StripSet(strips, width, *self._sums.shape)) for (only, width), strips in found.items()]

    def add(self, number: int, block: Block, frequencies: np.ndarray) -> None:
        """The block of the numbered window. ``frequencies`` are of ALT in its rows, for terms that fill from those."""
        window = kernels.Window(self._terms, self._spans[number], int(self._windows[number]), frequencies.copy())
        if isinstance(block, CallBlock):
            self._add_calls(block, window)
            return
        dosage = read_only(block.dosage)
        one_copy = dosage if self._additive else read_only(block.heterozygous_or_interpolated())
        kernels.add_dosages(dosage, one_copy, block.denominator, window, self._sums)

    def _add_calls(self, block: CallBlock, window: kernels.Window) -> None:
        packed = read_only(block.packed[: block.slots.max() // 4 + 1])
        missing = cache(lambda: kernels.missing_calls(packed, block.people, int(_FEW_MISSING * 4 * packed.size)))
        terms_before = np.append(0, np.cumsum(window.spans[:, 1] - window.spans[:, 0]))
        self._has_strips = True
        for only_missing, each in self._strip_sets:
            busy = np.flatnonzero(np.diff(terms_before[each.strips.models]))
            if len(busy) and only_missing and missing() is not None:
                kernels.add_missing_calls(missing(), block.slots, window, each.strips, busy, each.lanes)
            elif len(busy):
                kernels.add_calls(packed, block.slots, window, each.strips, busy, each.lanes)

    def sums(self) -> np.ndarray:
        """The totals, of shape (channels, people)."""
        people = self._sums.shape[1]
        for _, each in self._strip_sets if self._has_strips else ():
            for channels, sums in zip(each.channels, each.strips.sums, strict=True):
                for start in range(0, people, _PEOPLE_TURNED_AT_ONCE):
                    some = slice(start, min(start + _PEOPLE_TURNED_AT_ONCE, people))
                    self._sums[channels, some] = sums[some, : len(channels)].T
        return self._sums
