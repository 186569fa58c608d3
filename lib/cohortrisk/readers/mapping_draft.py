"""Drafting a mapping from a table's headers. What the headers and values do not settle is left for the user."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cohortrisk.errors import InputError, listed
from cohortrisk.readers.clinical_table import units_that_fit
from cohortrisk.readers.labels import canonical_value
from cohortrisk.readers.sample_list import SAMPLE_ID_COLUMNS
from cohortrisk.readers.table import NO_VALUE, Table, column_key, table_batches
from cohortrisk.schemas.clinical_variables import FEATURES, FOLLOW_UP, VARIABLES, Coded, Measure, unit_key
from cohortrisk.schemas.mapping import UNDECIDED

_ID = r"^(seqn|(patient|participant|subject|person|record|study) ?(number|no|id)|pid|mrn|usubjid)$"
# Words of headers, and NHANES's names.
_HEADERS = {
    "glucose_mg_dl": r"\b(glucose|fpg|fbg|fbs|glu|blood sugar|lbxglu)\b",
    "hba1c_pct": r"\b(hba1c|a1c|glycated|glycohemoglobin|lbxgh)\b",
    "triglycerides_mg_dl": r"\b(triglycerides?|tg|trig|lbxtr)\b",
    "bmi": r"\b(bmi|body mass index|bmxbmi)\b",
    "sbp": r"\b(sbp|systolic|bpxsy1)\b",
    "dbp": r"\b(dbp|diastolic|bpxdi1)\b",
    "age": r"\b(age|ridageyr)\b",
    "sex": r"\b(sex|gender|riagendr)\b",
    "hypertension": r"\b(hypertension|htn)\b",
    "hyperlipidaemia": r"\b(hyper|dys)lipida?emia\b",
    "exercise": r"\b(exercise|physical activity)\b",
    "smoking": r"\b(smoking|smoker?)\b",
    "alcohol": r"\b(alcohol|drink(ing|er)?)\b",
    "wbc_per_ul": r"\b(wbc|white (blood )?cells?|leu[ck]ocytes?|lbxwbcsi)\b",
    "alt_u_l": r"\b(alt|s?gpt|alanine aminotransferase|lbxsatsi)\b",
    "creatinine_mg_dl": r"\b(creatinine|creat|s?cr|ccr|lbxscr)\b",
    "family_history": r"\bfamily history\b|^history$",
    "waist_cm": r"\b(waist|wc|bmxwaist)\b",
    FOLLOW_UP.name: r"\bfollow ?up\b.*\b(duration|time|years?|months?|days?)\b|^follow ?up$",
}
# A later measurement would give the outcome away.
_NOT_AT_BASELINE = r"\b(final|last|follow ?up|end|onset|diagnosis|incident|change|ratio|urine|ogtt|2h|random)\b"
_MOST_CODES = 12


def _words(header: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", header.lower()))


def _resembles(header: str, name: str) -> bool:
    words = _words(header)
    return bool(re.search(_HEADERS[name], words)) and not (name in FEATURES and re.search(_NOT_AT_BASELINE, words))


def _is_id(header: str) -> bool:
    return column_key(header) in SAMPLE_ID_COLUMNS or bool(re.search(_ID, _words(header)))


def _is_header(cells: list[str]) -> bool:
    known = any(_is_id(cell) or any(_resembles(cell, name) for name in _HEADERS) for cell in cells)
    return known and sum(bool(cell.strip()) for cell in cells) > 1


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _unit_in_header(variable: Measure, header: str) -> str | None:
    """The longest spelling wins, so that 1000/uL is not read as /uL."""
    spelled = f" {_words(unit_key(header.replace(' ', '_')).replace('%', '_pct_').replace('_per_', '_'))} "
    named = [unit for unit in variable.units if f" {_words(unit_key(unit).replace('%', 'pct'))} " in spelled]
    return max(named, key=len, default=None)


def _measure_entry(table: Table, variable: Measure, header: str) -> tuple[str, str] | None:
    """What follows the column in its entry, and a comment; None if the column cannot be this measurement."""
    try:
        values = table.numbers(header)
    except InputError:
        values = pd.to_numeric(table.text(header), errors="coerce").to_numpy(np.float64, na_value=np.nan)
    values = values[values > 0]
    if not values.size or (values == 1).all() or not (fitting := units_that_fit(variable, float(np.median(values)))):
        return None
    stated = _unit_in_header(variable, header)
    if stated and variable.units[stated] in [variable.units[unit] for unit in fitting]:
        return f", unit: {_quoted(stated)}", ""
    if len(fitting) == 1:
        return f", unit: {_quoted(fitting[0])}", "the only unit that fits the values" * (len(variable.units) > 1)
    return f", unit: {_quoted(UNDECIDED)}", " or ".join(fitting)


def _coded_entry(table: Table, variable: Coded, header: str) -> tuple[str, str] | None:
    """Numbers are never decoded from the header, which can be wrong."""
    values = sorted({canonical_value(value) for value in table.text(header).unique()[: 10 * _MOST_CODES]})
    values = [value for value in values if value not in NO_VALUE or variable.level_named(value) is not None]
    if not 0 < len(values) <= _MOST_CODES:
        return None
    plain_numbers = variable.levels == ("no", "yes") and set(values) <= {"0", "1"}
    levels = [variable.level_named(value) if plain_numbers or not value.isdigit() else None for value in values]
    meanings = [UNDECIDED if level is None else variable.levels[level] for level in levels]
    codes = ", ".join(f"{_quoted(value)}: {_quoted(meaning)}" for value, meaning in zip(values, meanings, strict=True))
    return f", codes: {{{codes}}}", ", ".join(variable.levels) * (None in levels)


@dataclass(frozen=True)
class Draft:
    """``reason`` says why the tables cannot be imported without a mapping, and is empty if they can."""

    text: str
    reason: str


def draft_mapping(paths: Sequence[Path]) -> Draft:
    tables = [next(table_batches(path, expect=_is_header)) for path in paths]
    columns = {header: table for table in tables for header in table.frame.columns}
    canonical = {column_key(header): header for header in columns if column_key(header) in VARIABLES}
    lines, unmapped, taken = [], [], set(canonical.values())
    for name in _HEADERS:
        variable = VARIABLES[name]
        entry_of = _measure_entry if isinstance(variable, Measure) else _coded_entry
        alike = (
            [canonical[name]] if name in canonical else [h for h in columns if h not in taken and _resembles(h, name)]
        )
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
        elif name in FEATURES and name not in canonical:
            unmapped.append(f"its {header!r} looks like {name}")
        comment += "".join(f"; or the column {_quoted(other)}" for other in list(entries)[1:])
        lines.append(
            f"  {name}: {{column: {_quoted(header)}{details}}}" + f"  # {comment.lstrip('; ')}" * bool(comment)
        )
    ids = [header for header in columns if _is_id(header)]
    if not any(column_key(header) in SAMPLE_ID_COLUMNS for header in ids):
        unmapped.insert(0, "it has no column sample_id")
        lines.insert(0, f"sample_id: {_quoted(ids[0])}" if ids else 'number_rows: "row-"  # or sample_id: COLUMN')
    first = next((number for number, line in enumerate(lines) if line.startswith(" ")), None)
    if first is not None:
        lines.insert(first, "variables:")
    head = f"# Drafted from the headers. Check each line against the data dictionary, and replace each {UNDECIDED}."
    return Draft("\n".join([head, *lines, ""]), unmapped[0] if unmapped else "")
