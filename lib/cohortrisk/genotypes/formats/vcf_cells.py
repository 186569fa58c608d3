"""This module parses the per-person fields of any line of VCF text, since htslib can crash on a damaged line."""

import numpy as np
from numba import njit

from cohortrisk.genotypes.calls.alleles_to_copies import NO_SECOND_ALLELE, RecordError
from cohortrisk.genotypes.formats.call_fields import names_a_failure

_TAB, _PLUS, _COMMA, _MINUS, _POINT, _SLASH, _ZERO, _COLON, _BAR = b"\t+,-./0:|"
_LOWER_CASE, _E, _A, _N = b" ean"
_ALL_READ = -1
# This is one more than can be scored, so that a polyploid call is seen.
_MOST_PLOIDY = 3


@njit(cache=True, nogil=True)
def _cell_bounds(text: np.ndarray, people: int, fields: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Give where each field of each person starts and ends, and how many people the text has."""
    starts, ends = np.zeros((fields, people), np.int32), np.zeros((fields, people), np.int32)
    person, field, start = 0, 0, 1
    for at in range(1, len(text) + 1):
        byte = text[at] if at < len(text) else _TAB
        if byte == _TAB or byte == _COLON:  # noqa: SIM109
            if person < people and field < fields:
                starts[field, person], ends[field, person] = start, at
            person, field = (person + 1, 0) if byte == _TAB else (person, field + 1)
            start = at + 1
    return starts, ends, person


@njit(cache=True, nogil=True, inline="always")
def _digits(text: np.ndarray, at: int, end: int, value: float) -> tuple[float, int]:
    while at < end and _ZERO <= text[at] < _ZERO + 10:
        value, at = 10 * value + (text[at] - _ZERO), at + 1
    return value, at


@njit(cache=True, nogil=True)
def _number(text: np.ndarray, at: int, end: int) -> float:
    """Give NaN for no value, and infinity for text that is not a number."""
    if at == end or (at + 1 == end and text[at] == _POINT):
        return np.nan
    sign = -1.0 if text[at] == _MINUS else 1.0
    at += text[at] == _MINUS or text[at] == _PLUS
    if (
        at + 3 == end
        and text[at] | _LOWER_CASE == text[at + 2] | _LOWER_CASE == _N
        and text[at + 1] | _LOWER_CASE == _A
    ):
        return np.nan
    value, after = _digits(text, at, end, 0.0)
    digits, decimals = after - at, 0.0
    if after < end and text[after] == _POINT:
        at = after + 1
        value, after = _digits(text, at, end, value)
        digits, decimals = digits + after - at, float(after - at)
    if after + 1 < end and text[after] | _LOWER_CASE == _E:
        negative = text[after + 1] == _MINUS
        exponent, after = _digits(text, after + 1 + (negative or text[after + 1] == _PLUS), end, 0.0)
        decimals += exponent if negative else -exponent
    if not digits or after < end:
        return np.inf
    return sign * value if decimals == 0 else sign * value / max(10.0**decimals, 1e-300)


@njit(cache=True, nogil=True)
def _numbers(text: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, int]:
    """Give the values, and the first person whose cell is not a list of numbers."""
    width = 1
    for person in range(len(starts)):
        commas = 0
        for at in range(starts[person], ends[person]):
            commas += text[at] == _COMMA
        width = max(width, commas + 1)
    values = np.full((len(starts), width), np.nan, np.float32)
    for person in range(len(starts)):
        start, column = starts[person], 0
        for at in range(start, ends[person] + 1):
            if at == ends[person] or text[at] == _COMMA:
                values[person, column] = _number(text, start, at)
                if np.isinf(values[person, column]):
                    return values, person
                start, column = at + 1, column + 1
    return values, _ALL_READ


@njit(cache=True, nogil=True)
def _alleles(text: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, int]:
    """Give the alleles, and the first person whose cell is not a call."""
    alleles = np.full((len(starts), _MOST_PLOIDY), NO_SECOND_ALLELE, np.int32)
    alleles[:, 0] = -1
    for person in range(len(starts)):
        at, end, count = np.int64(starts[person]), np.int64(ends[person]), 0
        while at < end:
            # Since VCF 4.4, a phase mark may stand before the first allele too.
            marked = text[at] == _SLASH or text[at] == _BAR
            at += marked
            value, after = (-1.0, at + 1) if at < end and text[at] == _POINT else _digits(text, at, end, 0.0)
            if after == at or (count and not marked):
                return alleles, person
            alleles[person, min(count, _MOST_PLOIDY - 1)] = min(value, 2.0**30)
            at, count = after, count + 1
    return alleles, _ALL_READ


class TextFields:
    """This gives the ``Fields`` of ``cells``, which has a tab before each person's, in the order of FORMAT."""

    def __init__(self, layout: bytes, cells: np.ndarray, people: int) -> None:
        self.names, self.people, self._text = layout.decode(errors="replace").split(":"), people, cells
        self._starts, self._ends, found = _cell_bounds(cells, people, len(self.names))
        if found != people:
            raise RecordError(
                f"it has calls for {found:,} people, but the header names {people:,}. The file is cut short or was "
                "put together wrongly; copy or make it again"
            )

    def _cell(self, field: int, person: int) -> str:
        return self._text[self._starts[field, person] : self._ends[field, person]].tobytes().decode(errors="replace")

    def _checked(self, name: str, values: np.ndarray, bad: int) -> np.ndarray:
        if bad != _ALL_READ:
            raise RecordError(f"{name} is {self._cell(self.names.index(name), bad)[:40]!r}, which is not valid VCF")
        return values

    def numbers(self, name: str) -> np.ndarray:
        field = self.names.index(name)
        return self._checked(name, *_numbers(self._text, self._starts[field], self._ends[field]))

    def alleles(self, name: str) -> np.ndarray:
        field = self.names.index(name)
        return self._checked(name, *_alleles(self._text, self._starts[field], self._ends[field]))

    def failed(self) -> np.ndarray:
        field = self.names.index("FT")
        starts, sizes = self._starts[field], self._ends[field] - self._starts[field]
        first_four = self._text.take(starts[:, None] + np.arange(4), mode="clip").view("S4")[:, 0]
        failed = (sizes > 0) & ~((sizes == 4) & (first_four == b"PASS"))
        failed &= (sizes != 1) | (self._text.take(starts, mode="clip") != _POINT)
        failed[failed] = [names_a_failure(self._cell(field, person)) for person in np.flatnonzero(failed).tolist()]
        return failed
