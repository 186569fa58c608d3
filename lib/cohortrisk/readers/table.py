"""The one reader of tables that people save or type: labels, weights, lists of samples."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.readers import delimited

HEADER_SEARCH_LINES = 1000
MOST_COLUMNS = 100_000
NO_VALUE = ["", "na", "n/a", "nan", "null", "none", ".", "#n/a"]

_PARQUET, _SPREADSHEETS = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DELIMITERS = ("\t", ",", ";", "|", delimited.WHITESPACE)
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_THOUSANDS = r"[+-]?[1-9]\d{0,2}(,\d{3})+"


def column_key(name: str) -> str:
    """One spelling for ``Sample ID``, ``sample.id`` and ``#SAMPLE_ID``."""
    return re.sub(r"[\s._-]+", "_", name.strip().strip('"').lstrip("#").strip().lower())


@dataclass
class Table:
    """Columns under their names in the file. The index is the line, or the row of a spreadsheet or Parquet file."""

    path: Path
    frame: pd.DataFrame
    preamble: list[str] = field(default_factory=list)
    header: list[str] = field(default_factory=list)
    delimiter: str = ""

    def find(self, *names: str) -> str | None:
        """The file's name for the first of these columns that it has."""
        for name in names:
            found = [column for column in self.frame.columns if column_key(column) == column_key(name)]
            if len(found) > 1:
                raise InputError(f"{self.path}: has {len(found)} columns named {name!r}. Rename all but one.")
            if found:
                return found[0]
        return None

    def require(self, *names: str, remedy: str = "Rename the column that holds it") -> str:
        found = self.find(*names)
        if found is None:
            raise InputError(f"{self.path}: has no column {names[0]!r}; it has {listed(self.header, 12)}. {remedy}.")
        return found

    def error(self, row: int, problem: str) -> InputError:
        """An error at the ``row``-th row of the frame."""
        return InputError(f"{self.path}, {'line' if self.delimiter else 'row'} {self.frame.index[row]}: {problem}")

    def refuse(self, bad: Any, problem: Callable[[int], str]) -> None:
        """Raise for the first row where ``bad`` holds, if there is one."""
        rows = np.flatnonzero(np.asarray(bad))
        if len(rows):
            raise self.error(int(rows[0]), problem(int(rows[0])))

    @cached_property
    def _blank(self) -> pd.Series:
        return pd.Series(pa.repeat(pa.scalar("", pa.large_string()), len(self.frame)), dtype="str")

    def text(self, column: str | None) -> pd.Series:
        """A column as text, empty where it has no value or the column is None."""
        if column is None:
            return self._blank
        values = self.frame[column].reset_index(drop=True)
        if not isinstance(values.dtype, pd.StringDtype):
            values = pd.Series(pa.array(values, from_pandas=True).cast(pa.large_string()), dtype="str")
        values = values.fillna("").str.strip()
        # Our own exports put an apostrophe before text that a spreadsheet would take for a formula.
        return values.str.replace(r"^'('*[=+@-])", r"\1", regex=True) if values.str.startswith("'").any() else values

    def numbers(self, column: str | None, *, whole: bool = False) -> np.ndarray:
        """A column as float64, NaN where it has no value. Anything else that is not a finite number is refused."""
        if column is None:
            return np.full(len(self.frame), np.nan)
        if pd.api.types.is_numeric_dtype(self.frame[column]):
            values = self.frame[column].to_numpy(np.float64, na_value=np.nan)
        else:
            values = self._parse(column, whole)
        self.refuse(np.isinf(values), lambda row: f"{column} is infinite. Give a finite number.")
        if whole:
            fraction = values > np.floor(values)
            self.refuse(fraction, lambda row: f"{column} is {values[row]}, which is not a whole number.")
        return values

    def _parse(self, column: str, whole: bool) -> np.ndarray:
        original = self.text(column)
        text = original.mask(original == "")
        try:
            return _to_floats(text, np.int64 if whole else np.float64)
        except pa.ArrowInvalid:
            text = text.mask(text.str.lower().isin(NO_VALUE)).str.replace("\N{MINUS SIGN}", "-")
        if whole:
            grouped = text.str.fullmatch(r"\d{1,3}([,.' \xa0\x{202f}]\d{3})+")
            text = text.mask(grouped, text.str.replace(r"\D", "", regex=True))
            rounded = text.str.fullmatch(r"\d[.,]\d{1,5}E\+\d+")
            self.refuse(
                rounded,
                lambda row: f"{column} is {original[row]!r}: a spreadsheet has rounded it. Export it with all digits.",
            )
        commas = text.str.contains(",", regex=False)
        if commas.any() and not text.str.contains(".", regex=False).any():
            if self.delimiter != ";" and text[commas].str.fullmatch(_THOUSANDS).all():
                unsure = "may have a decimal comma or a thousands separator. Write it with a point, or neither."
                self.refuse(commas, lambda row: f"{column} is {original[row]!r}, which {unsure}")
            text = text.str.replace(",", ".")
        malformed = text.notna() & ~text.str.fullmatch(_NUMBER)
        self.refuse(malformed, lambda row: f"{column} is {original[row]!r}, which is not a number. Correct it.")
        return _to_floats(text, np.float64)


def _to_floats(text: pd.Series, through: type) -> np.ndarray:
    parsed = pa.chunked_array(pa.array(text)).cast(pa.from_numpy_dtype(through))
    return parsed.cast(pa.float64(), safe=False).to_numpy()


def listed(names: Iterable[Any], most: int = 5) -> str:
    """A few names for a message."""
    every = [repr(str(name)[:60]) for name in names]
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if len(every) > most else "")


def _magic(path: Path) -> bytes:
    with path.open("rb") as handle:
        return handle.read(4)


def is_text(path: Path) -> bool:
    return _magic(path) not in (_PARQUET, *_SPREADSHEETS)


def read_table(path: Path, *, expect: Collection[str], keep: Callable[[str], bool] = lambda key: True) -> Table:
    """Read delimited text (plain, gzip or zstd), a spreadsheet or Parquet.

    The header is the first row that has one of the columns ``expect``; rows above it are the preamble. ``keep`` is
    given each ``column_key``. Empty rows are dropped.
    """
    files.require_file(path, "the table")
    keys = {column_key(name) for name in expect}
    if _magic(path) == _PARQUET:
        return _read_parquet(path, keep)
    read = _read_text if is_text(path) else _read_spreadsheet
    table = read(path, keys, keep)
    if table is None:
        raise InputError(f"{path}: has no header row with a column such as {listed(expect, 3)}. Add one.")
    filled = np.zeros(len(table.frame), bool)
    for _, values in table.frame.items():
        filled |= (values.str.strip() != "").to_numpy()
        if filled.all():
            return table
    table.frame = table.frame[filled]
    return table


def _kept_columns(path: Path, header: list[str], keep: Callable[[str], bool]) -> list[int]:
    if len(header) > MOST_COLUMNS:
        raise InputError(f"{path}: has {len(header):,} columns; the limit is {MOST_COLUMNS:,}. Keep those needed.")
    return [number for number, name in enumerate(header) if name and keep(column_key(name))]


def _read_text(path: Path, keys: set[str], keep: Callable[[str], bool]) -> Table | None:
    head = list(islice(delimited.lines(path), HEADER_SEARCH_LINES))
    found = [
        (delimiter == delimited.WHITESPACE or len(cells) == 1, number, -len(cells), delimiter, cells)
        for number, line in enumerate(head)
        if not re.match(r'"?(##|# |#\w+=)', line) or "\t" in line.strip()
        for delimiter in _DELIMITERS
        if (delimiter in line or delimiter == "\t") and len(line) < 1 << 22
        if (cells := delimited.split(line, delimiter)) and keys & set(map(column_key, cells))
    ]
    if not found:
        return None
    # A title in words can hold a column's name, so a header with real separators wins over an earlier one without.
    _, number, _, delimiter, cells = min(found)
    header = [cell.strip() for cell in cells]
    columns = _kept_columns(path, header, keep)
    parts = delimited.batches(path, delimiter=delimiter, skip=number + 1, width=len(header), columns=columns)
    frame = pd.concat([pd.DataFrame(columns=columns, dtype="str"), *parts])
    frame.columns = pd.Index([header[column] for column in columns])
    return Table(path, frame, [line.strip() for line in head[:number]], header, delimiter)


def _read_spreadsheet(path: Path, keys: set[str], keep: Callable[[str], bool]) -> Table | None:
    import python_calamine

    def spelled(cell: Any) -> str:
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()

    try:
        with path.open("rb") as handle:
            book = python_calamine.load_workbook(handle)
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except python_calamine.CalamineError as error:
        raise InputError(f"{path}: is not a readable spreadsheet ({error}). Save it again, or as CSV.") from None
    tables = {}
    for name, rows in sheets.items():
        head = [[spelled(cell) for cell in row] for row in rows[:HEADER_SEARCH_LINES]]
        number = next((n for n, row in enumerate(head) if keys & {column_key(cell) for cell in row}), None)
        if number is not None:
            columns = _kept_columns(path, head[number], keep)
            cells = [[spelled(row[column]) for column in columns] for row in rows[number + 1 :]]
            names = [head[number][column] for column in columns]
            frame = pd.DataFrame(cells, range(number + 2, len(rows) + 1), names, dtype="str")
            tables[name] = Table(path, frame, [" ".join(row).strip() for row in head[:number]], head[number])
    if len(tables) > 1:
        raise InputError(f"{path}: the sheets {listed(tables)} could each be the table. Save the right one alone.")
    return next(iter(tables.values()), None)


def _read_parquet(path: Path, keep: Callable[[str], bool]) -> Table:
    try:
        with path.open("rb") as handle:
            source = pyarrow.parquet.ParquetFile(handle)
            header = source.schema_arrow.names
            columns = [header[column] for column in _kept_columns(path, header, keep)]
            frame = source.read(columns).to_pandas(ignore_metadata=True, integer_object_nulls=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: is cut short or damaged ({error}). Copy it again.") from None
    frame.index += 1
    return Table(path, frame, header=header)
