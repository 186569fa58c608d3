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
from cohortrisk.io.text_columns import as_text, contains, is_among

SAMPLE_ID_COLUMNS = ("sample_id", "iid", "eid", "sample", "person_id", "participant_id", "subject_id", "id")
_HEADER_SEARCH_LINES = 20
_SEX_CODES = ["0", "1", "2", "-9", "NA", "M", "F"]
_MONTH = r"(?:\d\d?|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
_DATE = rf"(?:(?:19|20)\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ]{_MONTH}[-/. ](?:19|20)\d\d|\d\d?[-/]{_MONTH}[-/]\d\d)"
_ID_AND_DATE = rf'^(.+?)"?[\s,;]+"?{_DATE}(?:[T\s,;"].*)?$'


def loose_spelling(ids: pd.Series) -> pd.Series:
    """Spell ids without letter case and leading zeros, which people and spreadsheets change."""
    return ids.str.lower().str.lstrip("0")


def possible_iids(ids: pd.Series) -> pd.Series:
    """Give what follows each underscore, under its id's index. That is the IID, if the id was made as FID_IID."""
    found = [ids[:0]]
    while len(ids := ids[contains(ids, "_")]):
        found.append(ids := ids.str.replace(r"^[^_]*_", "", regex=True))
    return pd.concat(found)


def refuse_other_spellings(path: Path, named: pd.Series, cohort: pd.Series) -> None:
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


def _entries(ids: pd.Series, families: pd.Series | None = None) -> pd.DataFrame:
    return pd.DataFrame({"id": ids, "family": families}, dtype="str")


def _from_table(path: Path) -> pd.DataFrame:
    table = read_table(path, expect=SAMPLE_ID_COLUMNS)
    ids = table.text(column := table.require(*SAMPLE_ID_COLUMNS))
    family = table.find("fid") if column_key(column) == "iid" else None
    return _entries(ids, table.text(family) if family else None)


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


def _from_two_columns(path: Path, rows: pd.Series, cohort: pd.Series) -> pd.DataFrame:
    """Read PLINK's FID and IID, unless the cohort shows that the first column could be the ids and the second not."""
    _refuse_rows_of_ids(path, rows, cohort)
    cells = pc.utf8_split_whitespace(pa.array(rows.str.replace('"', "").str.strip() + " "))
    first, second = (as_text(pc.list_element(cells, number).to_pandas()) for number in (0, 1))
    joined = first + "_" + second
    are_iids = is_among(second, cohort).any() and (second.is_unique or joined.nunique() == second.nunique())
    is_plink = are_iids or is_among(joined, cohort).any()
    if not is_plink and len(named := first[is_among(loose_spelling(first), loose_spelling(cohort))]):
        raise InputError(
            f"{path}: has no header. Its first column has the cohort's id {named.iloc[0]!r}, but in PLINK's FID IID "
            "the ids are the second. Add a header that names the right column sample_id."
        )
    return _entries(second, first).set_axis(rows.index)


def _from_lines(path: Path, cohort: pd.Series) -> pd.DataFrame:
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
    return pd.concat([_entries(rows), _from_two_columns(path, others, cohort)]) if len(others) else _entries(rows)


def list_entries(path: Path, cohort: pd.Series) -> pd.DataFrame:
    """Read a list as ``id`` and any ``family``. A line that can be read in two ways has two rows under one index."""
    files.require_file(path, "the list of samples")
    return _from_table(path) if not is_text(path) or _has_header(path, cohort) else _from_lines(path, cohort)


def joined_ids(entries: pd.DataFrame) -> pd.Series:
    """Give FID_IID for the entries that have a family."""
    return (entries["family"] + "_" + entries["id"]).dropna()


def _iids_meant(path: Path, entries: pd.DataFrame, cohort: pd.Series, distinct: pd.Series) -> pd.Series:
    """Give the IIDs that stand for their lines' people by themselves, and refuse one that may be someone else's id."""
    pairs = entries.dropna()
    iids, joined = pairs["id"], joined_ids(pairs)
    has_joined, has_iid = is_among(joined, cohort), is_among(iids, cohort)
    in_families = possible_iids(pd.concat([cohort[contains(cohort, "_")], joined]).drop_duplicates())
    is_shared = is_among(iids, in_families[in_families.duplicated()])
    # PLINK writes the IID again, or 0, for a person who is in no family.
    is_alone = ((pairs["family"] == iids) | pairs["family"].isin(["0", ""])).to_numpy() & ~has_joined
    is_doubtful = has_iid & ~is_alone & (is_shared | (has_joined & is_among(iids, distinct)))
    surely = pd.concat([entries["id"][entries["family"].isna().to_numpy()], iids[is_alone]])
    if len(unsettled := pairs[is_doubtful & ~is_among(iids, surely)]):
        iid, family = unsettled.iloc[0]
        raise InputError(
            f"{path}: its FID {family!r} and IID {iid!r} may mean {f'{family}_{iid}'!r} or {iid!r}, who may be two "
            "people. Write that person's id by itself, as the cohort has it."
        )
    return iids[is_alone | (~is_doubtful & ~is_shared & (has_iid | ~has_joined))]


def ids_meant(path: Path, entries: pd.DataFrame, cohort: pd.Series, distinct: pd.Series) -> pd.Series:
    """Give the ids that the entries name, under their index, and refuse any that the cohort seems to spell otherwise.

    ``distinct`` has those of the cohort's ids of which no two can be one person's.
    """
    named = entries["id"][entries["family"].isna().to_numpy()]
    if len(named) < len(entries):
        named = pd.concat([named, _iids_meant(path, entries, cohort, distinct), joined_ids(entries)])
    refuse_other_spellings(path, named, cohort)
    return named


def read_sample_list(path: Path, cohort: pd.Series) -> pd.Series:
    """Read a table with an id column, PLINK's headless ``FID IID``, or one id on each line, which a date may follow.

    ``cohort`` has the ids that the list is to be matched with. They settle which column of a headless list is meant.
    """
    return as_text(ids_meant(path, list_entries(path, cohort), cohort, cohort))
