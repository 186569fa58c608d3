"""This module reads lists of sample ids, as given to ``--keep`` and ``--remove``."""

import re
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.io import delimited
from cohortrisk.io.table import column_key, is_text, read_table
from cohortrisk.io.text_columns import as_text, is_among

SAMPLE_ID_COLUMNS = ("sample_id", "iid", "eid", "sample", "person_id", "participant_id", "subject_id", "id")
_HEADER_SEARCH_LINES = 20
_SEX_CODES = ["0", "1", "2", "-9", "NA", "M", "F"]
_MONTH = r"(?:\d\d?|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
_DATE = rf"(?:(?:19|20)\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ]{_MONTH}[-/. ](?:19|20)\d\d|\d\d?[-/]{_MONTH}[-/]\d\d)"
_ID_AND_DATE = rf'^(.+?)"?[\s,;]+"?{_DATE}(?:[T\s,;"].*)?$'


def loose_spelling(ids: pd.Series) -> pd.Series:
    """Spell ids without letter case and leading zeros, which people and spreadsheets change."""
    return ids.str.lower().str.lstrip("0")


def _refuse_other_spellings(path: Path, named: pd.Series, cohort: pd.Series) -> None:
    """Refuse an id that names nobody, if it is nearly the id of someone who is not on the list."""
    unknown = named[~is_among(named, cohort) & (named != "")]
    if not len(unknown):
        return
    unlisted = cohort[~is_among(cohort, named)]
    alike = unlisted[is_among(loose_spelling(unlisted), loose_spelling(unknown))]
    if len(alike):
        written = unknown[is_among(loose_spelling(unknown), loose_spelling(alike.iloc[:1]))]
        raise InputError(
            f"{path}: has the id {written.iloc[0]!r}, and the cohort has {alike.iloc[0]!r} with other leading zeros "
            "or letter case. Spell the ids the same way, or take it off the list if it is another person's."
        )


def _has_header(path: Path, cohort: pd.Series) -> bool:
    """Say whether a list has a header. A line that starts with someone's id is none, whatever words follow."""
    for line in islice(delimited.lines(path), _HEADER_SEARCH_LINES):
        cells = [*re.split(r"[\t,;]", line), *line.split()]
        if not line.startswith("# ") and not set(map(column_key, cells)).isdisjoint(SAMPLE_ID_COLUMNS):
            first = re.split(r"[\s,;]", line.strip())[0].strip('"')
            return column_key(first) in SAMPLE_ID_COLUMNS or not (cohort == first).any()
    return False


def _from_table(path: Path) -> pd.Series:
    table = read_table(path, expect=SAMPLE_ID_COLUMNS)
    ids = table.text(column := table.require(*SAMPLE_ID_COLUMNS))
    if column_key(column) == "iid" and (family := table.find("fid")):
        return as_text(pd.concat([ids, table.text(family) + "_" + ids]))
    return ids


def _refuse_rows_of_ids(path: Path, rows: pd.Series, cohort: pd.Series) -> None:
    """Refuse several ids on a line.

    PLINK's third cell is a father, with a sex two cells on, or a value that repeats.
    """
    cells = rows[rows.str.contains(r"\s\S+\s")].str.extract(r"^(\S+)\s+(\S+)\s+(\S+)(?:\s+\S+\s+(\S+))?")
    cells = cells[(cells[0] != cells[1]) & ~cells[3].isin(_SEX_CODES)]
    if cells[2].is_unique and len(named := cells[2][is_among(cells[2], cohort)]):
        raise InputError(
            f"{path}: has several ids on a line, with the cohort's {named.iloc[0]!r} third. Put one on each line, "
            "or add a header that names the right column sample_id."
        )


def _from_two_columns(path: Path, rows: pd.Series, cohort: pd.Series) -> list[pd.Series]:
    """Read PLINK's FID and IID, unless the cohort shows that the first column could be the ids and the second not."""
    _refuse_rows_of_ids(path, rows, cohort)
    cells = pc.utf8_split_whitespace(pa.array(rows.str.replace('"', "").str.strip() + " "))
    first, second = (as_text(pc.list_element(cells, number).to_pandas()) for number in (0, 1))
    joined = first + "_" + second
    are_iids = is_among(second, cohort).any() and (second.is_unique or joined.nunique() == second.nunique())
    if are_iids or is_among(joined, cohort).any():
        return [second, joined]
    if len(named := first[is_among(loose_spelling(first), loose_spelling(cohort))]):
        raise InputError(
            f"{path}: has no header. Its first column has the cohort's id {named.iloc[0]!r}, but in PLINK's FID IID "
            "the ids are the second. Add a header that names the right column sample_id."
        )
    return [second, joined]


def _from_lines(path: Path, cohort: pd.Series) -> pd.Series:
    lines = (line.strip().rstrip(",;") for line in delimited.lines(path))
    rows = as_text([line for line in lines if line and not line.startswith(("```", "# ", "#\t", "##"))])
    # An id may have a space in it, so a line that is someone's id as a whole is taken so.
    is_dated = rows.str.fullmatch(_ID_AND_DATE) & ~is_among(rows, cohort)
    rows = rows.mask(is_dated, rows[is_dated].str.replace(_ID_AND_DATE, r"\1", regex=True)).str.strip('"')
    others = rows[rows.str.contains(r"[\s,;]") & ~is_among(rows, cohort)]
    if len(separated := others[others.str.contains("[,;]")]):
        raise InputError(
            f"{path}: has several cells in {separated.iloc[0]!r} and no header. Name the id column sample_id."
        )
    return as_text(pd.concat([rows, *_from_two_columns(path, others, cohort)])) if len(others) else rows


def read_sample_list(path: Path, cohort: pd.Series) -> pd.Series:
    """Read a table with an id column, PLINK's headless ``FID IID``, or one id on each line, which a date may follow.

    ``cohort`` has the ids that the list is to be matched with. They settle which column of a headless list is meant.
    A list that seems to spell one of them in another way is refused.
    """
    files.require_file(path, "the list of samples")
    named = _from_table(path) if not is_text(path) or _has_header(path, cohort) else _from_lines(path, cohort)
    _refuse_other_spellings(path, named, cohort)
    return named
