"""This module reads a clinical table as canonical variables. It converts units and codes, and refuses faults."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk.clinical.formats.headers import (
    fasting_column,
    gives_unit_of,
    says_hours,
    says_not_fasting,
    unit_columns,
)
from cohortrisk.clinical.formats.mapping import ClinicalMapping, Column
from cohortrisk.clinical.variables import GLUCOSE, VARIABLES, Coded, Measure, Range
from cohortrisk.core.errors import InputError, listed
from cohortrisk.io.labels import canonical_value
from cohortrisk.io.sample_list import SAMPLE_ID_COLUMNS
from cohortrisk.io.store.variables import SAMPLE_ID
from cohortrisk.io.table import NO_VALUE, Table, column_key, table_batches

# Beyond this share of a column, impossible values are not strays: part of it is in another unit.
MOST_STRAYS = 0.01
_FEW_ROWS = 3
# Conversion must not move a value across a limit such as 126 mg/dL by the noise of floating point.
_DECIMALS = 9
_TRUTH = {"true": "yes", "false": "no", "y": "yes", "n": "no"}
# The American Diabetes Association's definition of fasting.
_FASTING_HOURS = 8
# With no answer, a glucose is what its header or the mapping says it is.
_FASTING_ANSWERS = dict.fromkeys(("yes", "1", "fasting", "fasted", *NO_VALUE), True)
_FASTING_ANSWERS |= dict.fromkeys(("no", "0", "nonfasting", "notfasting", "nonfasted", "random", "fed"), False)
_FASTING_ANSWERS |= dict.fromkeys(("casual", "postprandial"), False)
_NOT_FASTING_ANSWERS = {"yes": False, "1": False, "no": True, "0": True}


def in_stored_unit(variable: Measure, values: Any, unit: str) -> Any:
    if unit == variable.unit:
        return values
    return np.round(values * variable.units[unit] + variable.offsets.get(unit, 0), _DECIMALS)


def units_that_fit(variable: Measure, median: float) -> list[str]:
    """List the units in which a table could have this median, one for each factor."""
    low, high = variable.usual
    fitting = [unit for unit in variable.units if low <= in_stored_unit(variable, median, unit) <= high]
    return list({variable.units[unit]: unit for unit in reversed(fitting)}.values())


def _within(values: np.ndarray, ends: Range | None) -> np.ndarray:
    return (values >= ends[0]) & (values <= ends[1]) if ends else np.zeros(len(values), bool)


def _code(value: str) -> str:
    """Bring a code to one spelling, since YAML does not keep yes apart from true."""
    return _TRUTH.get(key := canonical_value(value), key)


@dataclass(frozen=True)
class Layout:
    """A ``Layout`` is what a mapping makes of one file's header. ``others`` has each kept column's header."""

    id_column: str | None
    variables: dict[str, Column]
    others: dict[str, str]
    fasting_column: str | None

    @staticmethod
    def of(table: Table, mapping: ClinicalMapping) -> "Layout":
        id_column = None
        if mapping.number_rows is None:
            names = [mapping.sample_id] if mapping.sample_id else SAMPLE_ID_COLUMNS
            id_column = table.require(*names, remedy="Name the column of ids under sample_id in the mapping")
        variables = {
            name: given.model_copy(update={"column": header})
            for name, given in mapping.variables.items()
            if (header := table.find(given.column))
        }
        renamed = {header: new for old, new in mapping.rename.items() if (header := table.find(old))}
        spoken_for = {
            id_column,
            *renamed,
            *(given.column for given in variables.values()),
            *map(table.find, mapping.drop),
        }
        others = [*((new, header) for header, new in renamed.items())]
        for header in table.frame.columns:
            key = column_key(header)
            if header in spoken_for and key != "simulated":
                continue
            if key in VARIABLES and key not in mapping.variables:
                variables[key] = Column(column=table.require(header))
            elif mapping.keep_others or key == "simulated":
                others.append((f"{header} as given" if key in (*VARIABLES, SAMPLE_ID.name) else header, header))
        for key, count in Counter(column_key(name) for name, _ in others).most_common(1):
            if count > 1:
                raise InputError(f"{table.path}: has {count} columns named {key!r}. Rename all but one.")
        stated = {name: table.require(given.unit_column) for name, given in variables.items() if given.unit_column}
        open_ = {name: given.column for name, given in variables.items() if name not in stated}
        units = stated | unit_columns(table, open_, {*spoken_for, *open_.values(), *stated.values()})
        variables |= {
            name: variables[name].model_copy(update={"unit_column": header}) for name, header in units.items()
        }
        # The stored values are converted, so the units that they came in no longer describe them.
        kept = {name: header for name, header in others if header not in units.values()}
        return Layout(id_column, variables, kept, fasting_column(table, spoken_for - renamed.keys()))


def named_columns(mapping: ClinicalMapping) -> list[str]:
    return [
        *(given.column for given in mapping.variables.values()),
        *mapping.rename,
        *mapping.drop,
        *mapping.baseline_rows,
    ]


@dataclass(frozen=True)
class ClinicalTable:
    """A ``ClinicalTable`` is a file and the rules by which it is read."""

    path: Path
    mapping: ClinicalMapping
    blank_implausible: bool = False

    def raw_batches(self) -> Iterator[Table]:
        named = [*filter(None, [self.mapping.sample_id]), *named_columns(self.mapping)]
        return table_batches(self.path, expect=[*named, *SAMPLE_ID_COLUMNS, *VARIABLES])

    def first_rows(self) -> Table:
        return next(self.raw_batches())

    def batches(self, blanked: Counter[str]) -> Iterator[pd.DataFrame]:
        """Give ``sample_id``, the variables as float64 and the other columns as text, indexed by place in the file.

        The values that are made missing are counted in ``blanked``, by what was wrong with them.
        """
        return _Conversion(self.path, self.mapping, self.blank_implausible, blanked).convert(self.raw_batches())


@dataclass
class _Conversion:
    """A ``_Conversion`` is one pass over a table. It counts the faults that are refused only if there are many."""

    path: Path
    mapping: ClinicalMapping
    blank_implausible: bool
    blanked: Counter[str]
    _values: Counter[str] = field(default_factory=Counter)
    _strays: Counter[str] = field(default_factory=Counter)
    _rare: Counter[str] = field(default_factory=Counter)
    _pairs: int = 0
    _inverted: int = 0
    _first_inverted: str = ""

    def _at_baseline(self, table: Table) -> Table:
        """Keep the baseline rows. A table that lacks the column of visits has one row for each person."""
        for name, wanted in self.mapping.baseline_rows.items():
            if column := table.find(name):
                codes, values = pd.factorize(table.text(column))
                is_baseline = np.array([_code(value) == _code(wanted) for value in values], bool)
                table = replace(table, frame=table.frame[is_baseline[codes]])
        return table

    def convert(self, batches: Iterator[Table]) -> Iterator[pd.DataFrame]:
        layout, rows, done = None, 0, 0
        for table in batches:
            layout = layout or Layout.of(table, self.mapping)
            rows, table = rows + len(table.frame), self._at_baseline(table)
            columns: dict[str, Any] = {SAMPLE_ID.name: self._ids(table, layout, done)}
            for name, given in layout.variables.items():
                variable = VARIABLES[name]
                read: Any = self._measured if isinstance(variable, Measure) else self._coded
                columns[name] = read(table, variable, given)
            if {"sbp", "dbp"} <= layout.variables.keys():
                self._blank_inverted_pressures(table, layout, columns)
            if layout.fasting_column and GLUCOSE.name in columns:
                columns[GLUCOSE.name] = self._fasting_only(table, layout.fasting_column, columns[GLUCOSE.name])
            columns |= {name: table.text(header) for name, header in layout.others.items()}
            done += len(table.frame)
            yield pd.DataFrame(columns, copy=False).set_axis(table.frame.index)
        if rows and not done:
            raise InputError(
                f"{self.path}: no row has {self.mapping.baseline_rows}. Correct baseline_rows in the mapping."
            )
        if not done:
            table.require_rows()
        self._refuse_swapped_pressures()
        for column, strays in self._strays.items():
            if strays > max(MOST_STRAYS * self._values[column], 1):
                raise InputError(
                    f"{self.path}: {strays:,} of the {self._values[column]:,} values of {column} are impossible, too "
                    "many to be strays. Bring the column to one unit, or list its codes under missing in the mapping."
                )
        for column, rare in self._rare.items():
            if rare > max(MOST_STRAYS * self._values[column], _FEW_ROWS):
                raise InputError(
                    f"{self.path}: {rare:,} of the {self._values[column]:,} values of {column} look like another "
                    f"unit, so the column seems to mix units. Give each row's unit in a column {column}_unit."
                )

    def _ids(self, table: Table, layout: Layout, done: int) -> pd.Series:
        if layout.id_column is None:
            return f"{self.mapping.number_rows}" + pd.Series(np.arange(len(table.frame)) + done + 1).astype("str")
        return table.sample_ids(layout.id_column)

    def _numbers(self, table: Table, given: Column) -> np.ndarray:
        if not given.missing:
            return table.numbers(given.column)
        text = table.text(given.column)
        codes, values = pd.factorize(text)
        absent = np.isin([_code(value) for value in values], [_code(value) for value in given.missing])[codes]
        frame = pd.DataFrame({given.column: text.mask(absent, "")}).set_axis(table.frame.index)
        return Table(table.path, frame, delimiter=table.delimiter).numbers(given.column)

    def _units(self, table: Table, variable: Measure, given: Column, has_value: np.ndarray) -> dict[str, np.ndarray]:
        """Mark the rows that are in each unit."""
        stated = variable.unit_named(given.unit or "")
        if not given.unit_column:
            return {stated or variable.unit: has_value}
        if not stated and (column_key(given.column) == variable.name or len(variable.units) == 1):
            stated = variable.unit
        codes, spellings = pd.factorize(table.text(given.unit_column))
        rows: dict[str, np.ndarray] = {}
        for code in np.unique(codes[has_value]):
            spelled, these = spellings[code], has_value & (codes == code)
            if not (unit := stated if spelled.lower() in NO_VALUE else variable.unit_named(spelled)):
                raise table.error(
                    int(these.argmax()),
                    f"{given.unit_column} is {spelled!r}, which is not a unit of {given.column} "
                    f"({', '.join(variable.units)}). Correct it, or convert the value.",
                )
            rows[unit] = rows.get(unit, False) | these
        return rows

    def _measured(self, table: Table, variable: Measure, given: Column) -> np.ndarray:
        raw = self._numbers(table, given)
        if variable.possible[0] > 0 and (zeros := raw == 0).any():
            self.blanked[f"zeros in {given.column}"] += int(zeros.sum())
            raw = np.where(zeros, np.nan, raw)
        values = np.full(len(raw), np.nan)
        for unit, rows in self._units(table, variable, given, ~np.isnan(raw)).items():
            some = raw if not given.unit_column else np.where(rows, raw, np.nan)
            np.copyto(values, self._converted(table, variable, given.column, unit, some), where=rows)
        self._values[given.column] += int((~np.isnan(raw)).sum())
        return values

    def _converted(self, table: Table, variable: Measure, column: str, unit: str, raw: np.ndarray) -> np.ndarray:
        """Convert values that are all in one unit to the stored unit."""
        # A code such as -9 may be most of a column, and says nothing of its unit.
        if (positive := raw[raw > 0]).size and not self._values[column]:
            self._check_unit(variable, column, unit, float(np.median(positive)))
        table.refuse(
            _within(raw, variable.foreign.get(unit)),
            lambda row: (
                f"{column} is {raw[row]:g}, which looks like {' or '.join(units_that_fit(variable, raw[row]))} and "
                f"not {unit}, so the column seems to mix units. Give each row's unit in a column "
                f"{column}_unit, convert the value, or list it under missing in the mapping."
            ),
        )
        self._rare[column] += int(_within(raw, variable.rare.get(unit)).sum())
        if (doubtful := _within(raw, variable.doubtful.get(unit))).any():
            self.blanked[f"values of {column} that may not be in {unit}"] += int(doubtful.sum())
            raw = np.where(doubtful, np.nan, raw)
        (low, high), values = variable.possible, in_stored_unit(variable, raw, unit)
        impossible = (values < low) | (values > high)
        if not self.blank_implausible:
            limits = [(end - variable.offsets.get(unit, 0)) / variable.units[unit] for end in (low, high)]
            table.refuse(
                impossible,
                lambda row: (
                    f"{column} is {raw[row]:g}, which is impossible for {variable.name} in {unit} "
                    f"({limits[0]:.3g} to {limits[1]:,.0f}). Correct it, list it under missing in the mapping, "
                    "or pass --implausible missing."
                ),
            )
        elif strays := int(impossible.sum()):
            self._strays[column] += strays
            self.blanked[f"impossible values of {column}"] += strays
        return np.where(impossible, np.nan, values)

    def _check_unit(self, variable: Measure, column: str, unit: str, median: float) -> None:
        if not variable.usual[0] <= in_stored_unit(variable, median, unit) <= variable.usual[1]:
            fitting = units_that_fit(variable, median)
            looks = f" It looks like {' or '.join(fitting)}." if fitting else ""
            raise InputError(
                f"{self.path}: {column} has a median of {median:g}, which is implausible for {variable.name} in "
                f"{unit}.{looks} Give its unit in a mapping (--mapping), and any codes for no answer under missing."
            )

    def _blank_inverted_pressures(self, table: Table, layout: Layout, columns: dict[str, Any]) -> None:
        """Blank both pressures where diastolic is above systolic, since nothing says which is wrong."""
        systolic, diastolic = (layout.variables[name].column for name in ("sbp", "dbp"))
        self._pairs += int((~np.isnan(columns["dbp"] + columns["sbp"])).sum())
        inverted = columns["dbp"] > columns["sbp"]
        if not inverted.any():
            return
        row = int(inverted.argmax())
        first = f"{diastolic} ({columns['dbp'][row]:g}) is above {systolic} ({columns['sbp'][row]:g})"
        self._first_inverted = self._first_inverted or str(table.error(row, first))
        self._inverted += int(inverted.sum())
        self.blanked[f"pairs with {diastolic} above {systolic}"] = self._inverted
        columns["sbp"][inverted] = columns["dbp"][inverted] = np.nan

    def _refuse_swapped_pressures(self) -> None:
        # By chance, a small table has more than its share of strays.
        few = max(MOST_STRAYS * self._pairs, min(_FEW_ROWS, self._pairs // 20), int(self.blank_implausible))
        if self._inverted > few:
            raise InputError(
                f"{self._first_inverted}, as in {self._inverted:,} of {self._pairs:,} rows, so the pressures seem "
                "to be swapped. Correct them."
            )

    def _is_fed(self, table: Table, column: str, glucose: np.ndarray) -> np.ndarray:
        if says_hours(column):
            hours = table.numbers(column)
            return (hours >= 0) & (hours < _FASTING_HOURS)
        codes, values = pd.factorize(table.text(column))
        meanings = _FASTING_ANSWERS | (_NOT_FASTING_ANSWERS if says_not_fasting(column) else {})
        answers = [meanings.get(re.sub(r"[ _-]", "", _code(value))) for value in values]
        table.refuse(
            np.array([answer is None for answer in answers], bool)[codes] & ~np.isnan(glucose),
            lambda row: (
                f"{column} is {values[codes[row]]!r}, which does not say whether the glucose was measured fasting. "
                "Write yes or no, or list the column under drop in a mapping (--mapping)."
            ),
        )
        return np.array([answer is False for answer in answers], bool)[codes]

    def _fasting_only(self, table: Table, column: str, glucose: np.ndarray) -> np.ndarray:
        is_fed = self._is_fed(table, column, glucose) & ~np.isnan(glucose)
        if is_fed.any():
            self.blanked[f"glucose values that were not fasting, by {column},"] += int(is_fed.sum())
        return np.where(is_fed, np.nan, glucose)

    def _coded(self, table: Table, variable: Coded, given: Column) -> np.ndarray:
        codes, values = pd.factorize(table.text(given.column))
        meanings = {_code(code): level for code, level in given.codes.items()}
        missing = {_code(value) for value in given.missing}
        levels = []
        for number, value in enumerate(values):
            key = _code(value)
            # Where codes are listed, a number that is not among them has no default meaning.
            level = variable.level_named(meanings.get(key, "") if meanings else key)
            if key in missing or (level is None and key in NO_VALUE):
                levels.append(np.nan)
            elif level is None:
                raise table.error(
                    int(np.argmax(codes == number)),
                    f"{given.column} is {value!r}, which is not a known code for {variable.name} "
                    f"({listed(given.codes or variable.levels, 8)}). In a mapping (--mapping), say under codes which "
                    f"of {', '.join(variable.levels)} it means, or list it under missing.",
                )
            else:
                levels.append(level)
        return np.array(levels, np.float64)[codes]


def refuse_columns_apart(tables: Sequence[ClinicalTable]) -> None:
    """Refuse a column of units or of fasting that describes another table, since each is converted by itself."""
    layouts = [Layout.of(table.first_rows(), table.mapping) for table in tables]
    for (table, layout), (other, theirs) in permutations(zip(tables, layouts, strict=True), 2):
        for name in theirs.variables.keys() - layout.variables.keys():
            given = theirs.variables[name]
            headers = (
                [] if given.unit_column else [h for h in layout.others.values() if gives_unit_of(h, name, given.column)]
            )
            if name == GLUCOSE.name and layout.fasting_column and not (theirs.fasting_column or given.fasting):
                headers.append(layout.fasting_column)
            if headers:
                raise InputError(
                    f"{table.path}: {headers[0]} seems to describe {given.column} of {other.path}. Put the two in one "
                    f"table, or list {headers[0]} under drop in a mapping (--mapping)."
                )
