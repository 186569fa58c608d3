"""The table of variants from the first eight columns of VCF lines, and the lines that may be at wanted sites."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numba import njit

from cohortrisk.readers.text_codes import text_code
from cohortrisk.readers.variants import MT, REFERENCE_ONLY, X, Y, info_values, qualities, variant_table
from cohortrisk.readers.vcf_lines import line_end

SITE_COLUMNS = ["chrom", "position", "id", "ref", "alt", "qual", "filter", "info"]
_BYTES_AT_ONCE = 16 << 20
_TAB, _POINT, _ZERO, _SEMICOLON, _LESS = b"\t.0;<"
_CHR, _END, _NAMES = (np.frombuffer(word, np.uint8) for word in (b"chr", b"END=", b"XYMT"))
_UNREAD, _SITE_TABS, _NEWLINE = -1, 8, 10


class SecondHeaderError(ValueError):
    """A header line stands among the records."""


def read_columns(text: bytes, names: list[str]) -> pa.Table:
    """Split whole lines into the named columns. Raises ``pyarrow.ArrowInvalid`` or ``SecondHeaderError``."""
    if text.startswith(b"#") or b"\n#" in text:
        raise SecondHeaderError
    texts = dict.fromkeys(("chrom", "id", "ref", "alt"), pa.large_string())
    return pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(column_names=names, block_size=len(text) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
        pyarrow.csv.ConvertOptions(
            # Free text is left as bytes, since annotations are not always UTF-8.
            column_types=dict.fromkeys(names, pa.large_binary()) | texts | {"position": pa.int32()},
            null_values=[],
        ),
    ).combine_chunks()


def site_table(columns: pa.Table, keys: np.ndarray, quality_field: str | None) -> pd.DataFrame:
    """Make the table of variants from ``read_columns``, with a key for each line."""
    if len(keys) != len(columns):
        raise pa.ArrowInvalid("a line holds a carriage return")
    info, sites = columns["info"].chunk(0), columns.select(range(5)).to_pandas(use_threads=False)
    position, span = sites["position"].to_numpy(np.int64), np.zeros(len(sites), np.int64)
    if (blocks := sites["alt"].isin(REFERENCE_ONLY).to_numpy()).any():
        ends = _whole_numbers(info_values(info.filter(blocks), "END"))
        span[blocks] = np.where(ends > 0, np.clip(ends - position[blocks] + 1, 1, 2**31 - 1), 0)
    quality = qualities(info_values(info, quality_field)) if quality_field else np.nan
    named = {name: sites[name] for name in ("chrom", "ref", "alt")}
    return variant_table(**named, position=position, ids=sites["id"], record=keys, span=span, quality=quality)


def _whole_numbers(values: pa.Array) -> np.ndarray:
    return pc.if_else(pc.utf8_is_digit(values), values, None).cast(pa.int64()).fill_null(0).to_numpy()


def site_tables(columns: Iterator[tuple[bytes, np.ndarray]], first: int, quality: str | None) -> Iterator[pd.DataFrame]:
    """Make tables from ``VcfLines.site_columns``, of the lines from the offset ``first``, which is each one's key."""
    text, offsets = bytearray(), [np.zeros(0, np.int64)]

    def whole_lines() -> Iterator[pd.DataFrame]:
        header, end, keys = 0, text.rfind(b"\n") + 1, np.concatenate(offsets)
        while header < end and keys[0] < first:
            header, keys = text.index(b"\n", header) + 1, keys[1:]
        count = text.count(b"\n", header, end)
        if count:
            yield site_table(read_columns(bytes(text[header:end]), SITE_COLUMNS), keys[:count], quality)
        del text[:end]
        offsets[:] = [keys[count:]]

    for some, starts in columns:
        text += some
        offsets.append(starts)
        if len(text) > _BYTES_AT_ONCE:
            yield from whole_lines()
    if text[-1:] not in (b"", b"\n"):
        text += b"\n"
    yield from whole_lines()


@njit(cache=True, nogil=True, inline="always")
def _number(text: np.ndarray, start: int, end: int) -> int:
    value = 0 if start < end < start + 11 else _UNREAD
    for at in range(start, end if value == 0 else start):
        if not _ZERO <= text[at] < _ZERO + 10:
            return _UNREAD
        value = 10 * value + (text[at] - _ZERO)
    return value


@njit(cache=True, nogil=True, inline="always")
def _has_word(text: np.ndarray, at: int, end: int, word: np.ndarray) -> bool:
    same = 0
    while same < len(word) and at + same < end and text[at + same] == word[same]:
        same += 1
    return same == len(word)


@njit(cache=True, nogil=True, inline="always")
def _usual_chromosome(text: np.ndarray, start: int, end: int) -> int:
    start += len(_CHR) if _has_word(text, start, end, _CHR) else 0
    if end == start + 1 and text[start] >= _NAMES[2]:
        return X if text[start] == _NAMES[0] else Y if text[start] == _NAMES[1] else _UNREAD
    if end == start + 2 and text[start] == _NAMES[2] and text[start + 1] == _NAMES[3]:
        return MT
    number = _number(text, start, end)
    return number if 1 <= number <= Y else _UNREAD


@njit(cache=True, nogil=True, inline="always")
def _holds(ordered: np.ndarray, low: int, high: int) -> bool:
    place = np.searchsorted(ordered, low)
    return bool(place < len(ordered) and ordered[place] <= high)


@njit(cache=True, nogil=True)
def _may_be_wanted(text: np.ndarray, tabs: np.ndarray, code: int, keys: np.ndarray, ids: np.ndarray) -> bool:
    position = _number(text, tabs[0] + 1, tabs[1])
    if position == _UNREAD:
        return True
    last = position + max(tabs[3] - tabs[2] - 2, 0)
    if text[tabs[3] + 1] == _LESS or text[tabs[3] + 1] == _POINT:
        for at in range(tabs[6], tabs[7]):
            if (at == tabs[6] or text[at] == _SEMICOLON) and _has_word(text, at + 1, tabs[7], _END):
                end = at + 1 + len(_END)
                while end < tabs[7] and text[end] != _SEMICOLON:
                    end += 1
                last = max(last, _number(text, at + 1 + len(_END), end))
    if _holds(keys, (code << 32) + position - 1, (code << 32) + last):
        return True
    start = tabs[1] + 1
    for at in range(start, tabs[2] + 1 if len(ids) and tabs[2] > start + 1 else start):
        if at == tabs[2] or text[at] == _SEMICOLON:
            id_ = np.int64(text_code(text, start, at))
            if _holds(ids, id_, id_):
                return True
            start = at + 1
    return False


@njit(cache=True, nogil=True)
def wanted_lines(text: np.ndarray, keys: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sift whole lines as ``keep_wanted`` sifts a table. It keeps every line that is unusual, for others to judge.

    Gives the kept lines' text, and where each started.
    """
    kept, starts = np.empty(len(text), np.uint8), np.empty(len(text) // 2 + 1, np.int64)
    tabs, start, size, lines, previous = np.empty(_SITE_TABS, np.int64), 0, 0, 0, _UNREAD
    while start < len(text):
        at, found = start, 0
        while found < len(tabs) and at < len(text) and text[at] != _NEWLINE:
            tabs[found] = at
            found, at = found + (text[at] == _TAB), at + 1
        end = min(line_end(text, at) + 1, len(text))
        code = _usual_chromosome(text, start, tabs[0]) if found == len(tabs) else _UNREAD
        is_blank = end - start <= 2 and text[start] <= 13
        if not is_blank and (code == _UNREAD or code != previous or _may_be_wanted(text, tabs, code, keys, ids)):
            for place in range(end - start):
                kept[np.uint64(size + place)] = text[np.uint64(start + place)]
            starts[lines], lines, size = start, lines + 1, size + end - start
        start, previous = end, code
    return kept[:size], starts[:lines]
