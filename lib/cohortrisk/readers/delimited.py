"""Delimited text, plain or compressed, as batches of text columns."""

import csv
import io
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.readers.text_columns import any_holds

WHITESPACE = " "
LONGEST_LINE = 1 << 24
_CELLS_IN_A_BATCH, _MOST_LINES_IN_A_ROW = 1 << 21, 200
# It opens and closes text that was copied from Markdown.
_FENCE = "```"
_COMPRESSION = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}


@contextmanager
def _open(path: Path) -> Iterator[pa.NativeFile]:
    # Arrow reads ahead in threads of its own, which abort the process if they touch a Python file as it exits.
    with pa.OSFile(str(path)) if files.is_local(path) else pa.PythonFile(path.open("rb"), "r") as raw:
        compression = _COMPRESSION.get(raw.read(2))
        raw.seek(0)
        try:
            yield pa.CompressedInputStream(raw, compression) if compression else raw
        except UnicodeDecodeError:
            raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8').") from None
        except OSError as error:
            if error.errno is not None:
                raise
            raise InputError(f"{path}: is cut short or damaged ({error}). Copy or download it again.") from None


def starts_with(path: Path, prefix: bytes) -> bool:
    """Once it is decompressed."""
    with _open(path) as stream:
        return stream.read(len(prefix)) == prefix


def lines(path: Path) -> Iterator[str]:
    """The lines of a file, with their endings as ``\\n``."""
    with _open(path) as stream, io.TextIOWrapper(io.BufferedReader(stream), encoding="utf-8-sig") as text:
        for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
            if len(line) == LONGEST_LINE:
                raise InputError(f"{path}, line {number}: is over {LONGEST_LINE:,} characters long. Is it a table?")
            yield line


def list_entries(path: Path) -> Iterator[str]:
    """The lines of a list that has no header, less white space and any fences around them."""
    return (line.strip() for line in lines(path) if not line.startswith(_FENCE))


def split(line: str, delimiter: str) -> list[str]:
    if delimiter == WHITESPACE and '"' not in line:
        return line.split()
    return next(csv.reader([line.strip("\n")], delimiter=delimiter, skipinitialspace=True), [])


def batches(path: Path, *, delimiter: str, skip: int, width: int, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
    """The given columns (by number) of the lines after ``skip``, indexed by line number. Empty lines give empty rows.

    Arrow reads lines while they are regular. Python's ``csv`` takes over from the first batch that is not: runs of
    spaces, rows that leave out their empty last cells, or cells with line breaks.
    """
    done = skip
    try:
        for batch in _regular_batches(path, delimiter, skip, width, columns):
            batch.index = pd.RangeIndex(done + 1, done + 1 + len(batch))
            done += len(batch)
            yield batch
    except pa.ArrowInvalid:
        yield from _irregular_batches(path, delimiter, done, width, columns)


def _regular_batches(
    path: Path, delimiter: str, skip: int, width: int, columns: Sequence[int]
) -> Iterator[pd.DataFrame]:
    names = [str(column) for column in range(width)]
    with (
        _open(path) as stream,
        pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(skip_rows=skip, column_names=names, block_size=LONGEST_LINE, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), include_columns=[names[i] for i in columns]
            ),
        ) as reader,
    ):
        for batch in reader:
            frame = batch.to_pandas(use_threads=False).set_axis(list(columns), axis=1)
            # An unclosed quote swallows the lines after it into one cell.
            if any(any_holds(frame[column], "\n") for column in columns):
                raise pa.ArrowInvalid("a cell holds several lines")
            yield frame


def _ends_in_a_quoted_cell(text: str, delimiter: str) -> bool:
    ended = text.rstrip("\n") + "\n"
    return '"' in text and next(csv.reader([ended], delimiter=delimiter, skipinitialspace=True))[-1].endswith("\n")


def _record_over_lines(held: list[str], delimiter: str, width: int) -> tuple[list[str], int] | None:
    """The cells of a row whose quoted cell has line breaks, and its number of lines; None if the quote is a stray."""
    reader = csv.reader(held, delimiter=delimiter, skipinitialspace=True, strict=True)
    with suppress(csv.Error):
        if len(cells := next(reader)) == width:
            return cells, reader.line_num
    return None


def _records(path: Path, delimiter: str, skip: int, width: int) -> Iterator[tuple[int, str, list[str]]]:
    """Each row's first line, by number and as text, and its cells."""
    rest, number = islice(lines(path), skip, None), skip + 1
    ahead: deque[str] = deque()
    while line := ahead.popleft() if ahead else next(rest, ""):
        cells, length = [] if line.startswith(("#", _FENCE)) else split(line, delimiter), 1
        if cells and _ends_in_a_quoted_cell(line, delimiter):
            ahead.extend(islice(rest, _MOST_LINES_IN_A_ROW - len(ahead)))
            cells, length = _record_over_lines([line, *ahead], delimiter, width) or (cells, 1)
            for _ in range(length - 1):
                ahead.popleft()
        yield number, line, cells
        number += length


def _irregular_batches(
    path: Path, delimiter: str, skip: int, width: int, columns: Sequence[int]
) -> Iterator[pd.DataFrame]:
    rows: dict[int, list[str]] = {}
    for number, line, cells in _records(path, delimiter, skip, width):
        problem = ""
        if any(cells[width:]):
            problem = "Quote cells that hold the separator, or remove the extra ones"
        elif any(cells) and len(cells) < width and not line.endswith("\n"):
            problem = "The file looks cut short; copy it again"
        elif cells and len(cells) < width and _ends_in_a_quoted_cell(line, delimiter):
            problem = "Close its quotation mark"
        elif cells and len(cells) < width and delimiter == WHITESPACE:
            problem = "Fill the empty cells, or separate the columns with tabs"
        if problem:
            raise InputError(f"{path}, line {number}: has {len(cells)} cells where {width} are expected. {problem}.")
        cells += [""] * (width - len(cells))
        rows[number] = [cells[column] for column in columns]
        if len(rows) * len(columns) >= _CELLS_IN_A_BATCH:
            yield pd.DataFrame(list(rows.values()), list(rows), list(columns), dtype="str")
            rows = {}
    yield pd.DataFrame(list(rows.values()), list(rows), list(columns), dtype="str")
