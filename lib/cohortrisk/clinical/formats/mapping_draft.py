"""This module drafts a mapping from a table's headers and values. What they do not settle is left to the user."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cohortrisk.clinical.formats.headers import (
    HEADERS,
    is_id,
    is_visit,
    names_people,
    resembles,
    says_at_baseline,
    says_fasting,
    unit_columns,
    words_of,
)
from cohortrisk.clinical.formats.mapping import UNDECIDED
from cohortrisk.clinical.formats.table import units_that_fit
from cohortrisk.clinical.variables import FEATURES, GLUCOSE, KNOWN_DIABETES, VARIABLES, Coded, Measure, unit_key
from cohortrisk.core.errors import InputError, listed
from cohortrisk.io.labels import canonical_value
from cohortrisk.io.sample_list import SAMPLE_ID_COLUMNS
from cohortrisk.io.table import NO_VALUE, Table, column_key, table_batches

_MOST_CODES = 12


def _is_header(cells: list[str]) -> bool:
    known = any(is_id(cell) or any(resembles(cell, name) for name in FEATURES) for cell in cells)
    return known and sum(bool(cell.strip()) for cell in cells) > 1


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _unit_in_header(variable: Measure, header: str) -> str | None:
    """Find the unit that a header names. The longest spelling wins, so that 1000/uL is not read as /uL."""
    spelled = f" {words_of(unit_key(header.replace(' ', '_')).replace('%', '_pct_').replace('_per_', '_'))} "
    named = [unit for unit in variable.units if f" {words_of(unit_key(unit).replace('%', 'pct'))} " in spelled]
    return max(named, key=len, default=None)


def _measure_entry(table: Table, variable: Measure, header: str) -> tuple[str, str] | None:
    """Give the rest of a column's entry and a comment, or None if the column cannot be this measurement."""
    try:
        values = table.numbers(header)
    except InputError:
        values = pd.to_numeric(table.text(header), errors="coerce").to_numpy(np.float64, na_value=np.nan)
    values = values[values > 0]
    if values.size and (column := unit_columns(table, {variable.name: header}, {header}).get(variable.name)):
        # A column that is only called "unit" may belong to a neighbour, which the user must say.
        if resembles(column, variable.name) or words_of(header) in words_of(column):
            return f", unit_column: {_quoted(column)}", ""
        return f", unit_column: {_quoted(UNDECIDED)}", f"{column}, or give a unit"
    if not values.size or (values == 1).all() or not (fitting := units_that_fit(variable, float(np.median(values)))):
        return None
    stated = _unit_in_header(variable, header)
    if stated and variable.units[stated] in [variable.units[unit] for unit in fitting]:
        return f", unit: {_quoted(stated)}", ""
    if len(fitting) == 1:
        return f", unit: {_quoted(fitting[0])}", "the only unit that fits the values" if len(variable.units) > 1 else ""
    return f", unit: {_quoted(UNDECIDED)}", " or ".join(fitting)


def _coded_entry(table: Table, variable: Coded, header: str) -> tuple[str, str] | None:
    """Give the codes of a column's entry and a comment.

    Numbers are never decoded from the header, which can be wrong.
    """
    values = sorted({canonical_value(value) for value in table.text(header).unique()[: 10 * _MOST_CODES]})
    values = [value for value in values if value not in NO_VALUE or variable.level_named(value) is not None]
    if not 0 < len(values) <= _MOST_CODES:
        return None
    plain_numbers = variable.levels == ("no", "yes") and set(values) <= {"0", "1"}
    levels = [variable.level_named(value) if plain_numbers or not value.isdigit() else None for value in values]
    meanings = [UNDECIDED if level is None else variable.levels[level] for level in levels]
    codes = ", ".join(f"{_quoted(value)}: {_quoted(meaning)}" for value, meaning in zip(values, meanings, strict=True))
    return f", codes: {{{codes}}}", ", ".join(variable.levels) if None in levels else ""


def _question(name: str, header: str) -> tuple[str, str]:
    """Give a field to settle and a comment, where an entry assumes something that its header does not say."""
    if name == GLUCOSE.name and not says_fasting(header):
        return f", fasting: {_quoted(UNDECIDED)}", "yes if it was measured fasting, or else delete this line"
    if name == KNOWN_DIABETES.name:
        return f", at_baseline: {_quoted(UNDECIDED)}", "yes if known at baseline; delete this line if it is the outcome"
    return "", ""


def _people_lines(columns: dict[str, Table]) -> list[str]:
    """Draft how rows become people. A column that is not plainly a person's id is only proposed."""
    by_key, undecided = {column_key(header): header for header in columns}, _quoted(UNDECIDED)
    standard = [by_key[key] for key in SAMPLE_ID_COLUMNS if key in by_key]
    # A column that is only called "id" may number the rows.
    ids = sorted([*standard, *filter(names_people, columns)], key=lambda header: column_key(header) == "id")
    if not ids and (others := list(filter(is_id, columns))):
        return [f"sample_id: {undecided}  # {listed(others)}, if that names people; or else number_rows: row-"]
    if not ids:
        return [f"number_rows: {undecided}  # a prefix such as row-, if no person has two rows; or sample_id: COLUMN"]
    lines = [] if ids[:1] == standard[:1] else [f"sample_id: {_quoted(ids[0])}"]
    if not columns[ids[0]].text(ids[0]).is_unique:
        visit = next((header for header in columns if is_visit(header) and not is_id(header)), None)
        choice = f"one of {listed(columns[visit].text(visit).unique())}" if visit else "a column and its value"
        lines.append(f"# {_quoted(ids[0])} repeats, so the rows are visits. Which is the baseline?")
        lines.append(f"baseline_rows: {{{_quoted(visit or UNDECIDED)}: {undecided}}}  # {choice}")
    return lines


@dataclass(frozen=True)
class Draft:
    """A ``Draft`` is a mapping's text, and the ``reason`` why one is needed, which is empty if none is."""

    text: str
    reason: str


def draft_mapping(paths: Sequence[Path]) -> Draft:
    tables = [next(table_batches(path, expect=_is_header)) for path in paths]
    columns = {header: table for table in tables for header in table.frame.columns}
    canonical = {column_key(header): header for header in columns if column_key(header) in VARIABLES}
    lines, unmapped, taken = [], [], set(canonical.values())
    for name in HEADERS:
        variable = VARIABLES[name]
        entry_of = _measure_entry if isinstance(variable, Measure) else _coded_entry
        alike = (
            [canonical[name]] if name in canonical else [h for h in columns if h not in taken and resembles(h, name)]
        )
        alike.sort(key=lambda header: not says_at_baseline(header))
        entries = {h: entry for h in alike if (entry := entry_of(columns[h], variable, h))}  # type: ignore[arg-type]
        if not entries:
            continue
        header, (details, comment) = next(iter(entries.items()))
        taken.add(header)
        # Under its canonical name, a code of 0, 1, 2 has its documented meaning.
        if name in canonical and isinstance(variable, Coded):
            codes = map(canonical_value, columns[header].text(header).unique())
            if not (unknown := [code for code in codes if variable.level_named(code) is None and code not in NO_VALUE]):
                continue
            unmapped.append(f"its {header!r} has {listed(unknown)}, which is not among {', '.join(variable.levels)}")
        elif name not in canonical and (name in FEATURES or (variable is KNOWN_DIABETES and says_at_baseline(header))):
            unmapped.append(f"its {header!r} looks like {name}")
        if name not in canonical:
            field, question = _question(name, header)
            details, comment = details + field, "; ".join(filter(None, [question, comment]))
        comment += "".join(f"; or the column {_quoted(other)}" for other in list(entries)[1:])
        remark = f"  # {comment.lstrip('; ')}" if comment else ""
        lines.append(f"  {name}: {{column: {_quoted(header)}{details}}}{remark}")
    if not any(column_key(header) in SAMPLE_ID_COLUMNS for header in columns):
        unmapped.insert(0, "it has no column sample_id")
    lines = [*_people_lines(columns), *(["variables:", *lines] if lines else [])]
    head = f"# Drafted from the headers. Check each line against the data dictionary, and replace each {UNDECIDED}."
    return Draft("\n".join([head, *lines, ""]), unmapped[0] if unmapped else "")
