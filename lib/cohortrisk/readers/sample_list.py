"""Lists of sample ids, as given to ``--keep`` and ``--remove``."""

from itertools import islice
from pathlib import Path

import pandas as pd

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.readers import delimited
from cohortrisk.readers.table import column_key, is_text, read_table
from cohortrisk.readers.variants import as_text

SAMPLE_ID_COLUMNS = ("sample_id", "iid", "eid", "sample", "person_id", "participant_id", "subject_id", "id")
_HEADER_SEARCH_LINES = 20


def read_sample_list(path: Path) -> pd.Series:
    """A table with an id column, one id on each line, or PLINK's headless ``FID IID``."""
    files.require_file(path, "the list of samples")
    if is_text(path):
        head = " ".join(islice(delimited.lines(path), _HEADER_SEARCH_LINES))
        cells = {
            column_key(cell) for separator in "\t,;\n " for line in head.split("\n") for cell in line.split(separator)
        }
        if not cells & set(SAMPLE_ID_COLUMNS):
            rows = [row for line in delimited.list_entries(path) if (row := line.rstrip(",;"))]
            if separated := next((row for row in rows if "," in row or ";" in row), None):
                raise InputError(
                    f"{path}: has several cells in {separated!r} and no header. Name the id column sample_id."
                )
            plink = all(len(row.split()) > 1 for row in rows)
            # An id with a space in it cannot be told from FID IID, so both readings are listed.
            return as_text([row.strip('"') for row in rows] + [row.split()[1] for row in rows if plink])
    table = read_table(path, expect=SAMPLE_ID_COLUMNS)
    return table.text(table.require(*SAMPLE_ID_COLUMNS))
