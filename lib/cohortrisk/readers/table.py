"""The one reader of tables that people save or type: labels, weights, lists of samples, clinical values."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from cohortrisk import files
from cohortrisk.errors import InputError, listed
from cohortrisk.readers import delimited, sas_transport
from cohortrisk.readers.text_columns import any_holds, byte_lengths, stripped

HEADER_SEARCH_LINES = 1000
MOST_COLUMNS = 100_000
NO_VALUE = ["", "na", "n/a", "nan", "null", "none", ".", "#n/a"]

_PARQUET, _SPREADSHEETS = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_CELLS_IN_A_BATCH = 1 << 22
_DELIMITERS = ("\t", ",", ";", "|", delimited.WHITESPACE)
_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_THOUSANDS = r"[+-]?[1-9]\d{0,2}(,\d{3})+"


# The names of which a header has at least one; or a test of a row's cells.
Expected = Collection[str] | Callable[[list[str]], bool]
Keep = Callable[[str], bool]


@lru_cache(maxsize=4_096)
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

    def require_rows(self) -> None:
        if not len(self.frame):
            raise InputError(f"{self.path}: has a header but no rows. Save or copy it again.")

    def sample_ids(self, column: str) -> pd.Series:
        ids = self.text(column)
        self.refuse(byte_lengths(ids) == 0, lambda _: "has no sample id. Fill it in, or remove the row.")
        return ids

    @cached_property
    def _blank(self) -> pd.Series:
        return pd.Series(pa.repeat(pa.scalar("", pa.large_string()), len(self.frame)), dtype="str")

    def text(self, column: str | None) -> pd.Series:
        """A column as text, empty where it has no value or the column is None."""
        if column is None:
            return self._blank
        values = self.frame[column].reset_index(drop=True)
        if values.dtype.kind == "f" and ((values % 1 == 0) & (values.abs() < 2**53) | values.isna()).all():
            # As floats, long ids would be written with an exponent.
            values = values.astype("Int64")
        if not isinstance(values.dtype, pd.StringDtype):
            try:
                values = pd.Series(pa.array(values, from_pandas=True).cast(pa.large_string()), dtype="str")
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                raise InputError(f"{self.path}: {column} holds neither text nor numbers. Leave it out.") from None
        values = stripped(values.fillna("") if values.hasnans else values)
        # Our own exports put an apostrophe before text that a spreadsheet would take for a formula.
        return values.str.replace(r"^'('*[=+@-])", r"\1", regex=True) if any_holds(values, "'") else values

    def numbers(self, column: str | None, *, whole: bool = False) -> np.ndarray:
        """A column as float64, NaN where it has no value. Anything else that is not a finite number is refused."""
        if column is None:
            return np.broadcast_to(np.nan, len(self.frame))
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
        text = original if byte_lengths(original).all() else original.mask(original == "")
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


def _magic(path: Path) -> bytes:
    with path.open("rb") as handle:
        return handle.read(4)


def is_text(path: Path) -> bool:
    return _magic(path) not in (_PARQUET, *_SPREADSHEETS)


def read_table(path: Path, *, expect: Expected, keep: Keep = lambda key: True) -> Table:
    """Read delimited text (plain, gzip or zstd), a spreadsheet, Parquet or SAS transport.

    The header is the first row that has one of the columns ``expect``; rows above it are the preamble. ``keep`` is
    given each ``column_key``. Empty rows are dropped.
    """
    first, *rest = _batches(path, expect, keep, whole=True)
    return replace(first, frame=pd.concat([table.frame for table in (first, *rest)])) if rest else first


def table_batches(path: Path, *, expect: Expected, keep: Keep = lambda key: True) -> Iterator[Table]:
    """The same table a few megabytes at a time; a spreadsheet comes whole. There is always a first, maybe empty."""
    return _batches(path, expect, keep, whole=False)


def _batches(path: Path, expect: Expected, keep: Keep, *, whole: bool) -> Iterator[Table]:
    files.require_file(path, "the table")
    keys = set() if callable(expect) else {column_key(name) for name in expect}
    is_header = expect if callable(expect) else lambda cells: not keys.isdisjoint(map(column_key, cells))
    if _magic(path) == _PARQUET:
        yield from _read_parquet(path, keep, whole)
    elif is_text(path) and delimited.starts_with(path, sas_transport.START):
        yield from _read_sas_transport(path, keep)
    else:
        tables = (_read_text if is_text(path) else _read_spreadsheet)(path, is_header, keep)
        if (first := next(tables, None)) is None:
            such_as = "that names its columns" if callable(expect) else f"with a column such as {listed(expect, 3)}"
            raise InputError(f"{path}: has no header row {such_as}. Add one.")
        yield from map(_without_empty_rows, chain([first], tables))


def _without_empty_rows(table: Table) -> Table:
    filled = np.zeros(len(table.frame), bool)
    for _, values in table.frame.items():
        filled |= byte_lengths(stripped(values)) > 0
        if filled.all():
            return table
    return replace(table, frame=table.frame[filled])


def _kept_columns(path: Path, header: list[str], keep: Keep) -> list[int]:
    if len(header) > MOST_COLUMNS:
        raise InputError(f"{path}: has {len(header):,} columns; the limit is {MOST_COLUMNS:,}. Keep those needed.")
    return [number for number, name in enumerate(header) if name and keep(column_key(name))]


def _find_header(head: list[str], is_header: Callable[[list[str]], bool]) -> tuple[int, str, list[str]] | None:
    """Its line, delimiter and cells.

    A title in words can hold a column's name, so a header with real separators wins over an earlier one without.
    """
    in_words = None
    for number, line in enumerate(head):
        if (re.match(r'"?(##|# |#\w+=)', line) and "\t" not in line.strip()) or len(line) >= 1 << 22:
            continue
        found = [
            (delimiter == delimited.WHITESPACE or len(cells) == 1, -len(cells), delimiter, cells)
            for delimiter in _DELIMITERS
            if delimiter in line or delimiter == "\t"
            if (cells := delimited.split(line, delimiter)) and is_header(cells)
        ]
        if found:
            unseparated, _, delimiter, cells = min(found)
            if not unseparated:
                return number, delimiter, cells
            # One column may have a name of two words, such as "Sample ID".
            if len(cells) > 1 and is_header([line.strip()]) and all(len(row.split()) < 2 for row in head[number + 1 :]):
                delimiter, cells = "\t", [line.strip()]
            in_words = in_words or (number, delimiter, cells)
    return in_words


def _read_text(path: Path, is_header: Callable[[list[str]], bool], keep: Keep) -> Iterator[Table]:
    head = list(islice(delimited.lines(path), HEADER_SEARCH_LINES))
    if not (found := _find_header(head, is_header)):
        return
    number, delimiter, cells = found
    header = [cell.strip() for cell in cells]
    columns = _kept_columns(path, header, keep)
    parts = delimited.batches(path, delimiter=delimiter, skip=number + 1, width=len(header), columns=columns)
    names, preamble = [header[column] for column in columns], [line.strip() for line in head[:number]]
    for frame in chain([next(parts, pd.DataFrame(columns=columns, dtype="str"))], parts):
        yield Table(path, frame.set_axis(names, axis=1), preamble, header, delimiter)


def _read_spreadsheet(path: Path, is_header: Callable[[list[str]], bool], keep: Keep) -> Iterator[Table]:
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
        number = next((n for n, row in enumerate(head) if is_header(row)), None)
        if number is not None:
            columns = _kept_columns(path, head[number], keep)
            cells = [[spelled(row[column]) for column in columns] for row in rows[number + 1 :]]
            names = [head[number][column] for column in columns]
            frame = pd.DataFrame(cells, range(number + 2, len(rows) + 1), names, dtype="str")
            tables[name] = Table(path, frame, [" ".join(row).strip() for row in head[:number]], head[number])
    if len(tables) > 1:
        raise InputError(f"{path}: the sheets {listed(tables)} could each be the table. Save the right one alone.")
    yield from tables.values()


def _numbered(path: Path, frames: Iterable[pd.DataFrame], header: list[str]) -> Iterator[Table]:
    done = 0
    for frame in frames:
        yield Table(path, frame.set_axis(pd.RangeIndex(done + 1, done + 1 + len(frame))), header=header)
        done += len(frame)


def _read_parquet(path: Path, keep: Keep, whole: bool) -> Iterator[Table]:
    try:
        with path.open("rb") as handle:
            source = pyarrow.parquet.ParquetFile(handle)
            header = source.schema_arrow.names
            columns = [header[column] for column in _kept_columns(path, header, keep)]
            if whole or not source.metadata.num_rows:
                parts = [source.read(columns)]
            else:
                parts = source.iter_batches(_CELLS_IN_A_BATCH // max(len(columns), 1), columns=columns)
            frames = (part.to_pandas(ignore_metadata=True, integer_object_nulls=True) for part in parts)
            yield from _numbered(path, frames, header)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: is cut short or damaged ({error}). Copy it again.") from None


def _read_sas_transport(path: Path, keep: Keep) -> Iterator[Table]:
    with sas_transport.opened(path) as reader:
        header, rows = list(reader.columns), _CELLS_IN_A_BATCH // len(reader.columns)
        columns = [header[column] for column in _kept_columns(path, header, keep)]
        frames = (sas_transport.batch(reader, rows, columns) for _ in range(0, reader.nobs, rows))
        yield from _numbered(path, frames if reader.nobs else [pd.DataFrame(columns=columns)], header)
