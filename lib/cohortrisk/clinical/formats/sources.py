"""This module joins clinical tables of any length by id.

Each is converted batch by batch into a Parquet part, and the parts are then read a few columns at a time. So memory
holds the ids, one batch or a few columns, and never the table.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from cohortrisk.clinical.formats.table import ClinicalTable, refuse_columns_apart
from cohortrisk.clinical.variables import VARIABLES
from cohortrisk.core.cancelling import CancelMarker
from cohortrisk.core.errors import InputError, listed
from cohortrisk.core.executor import Executor
from cohortrisk.core.parts import Part
from cohortrisk.io.labels import joined_simulated, refuse_lost_zeros, says_simulated
from cohortrisk.io.store.variables import SAMPLE_ID
from cohortrisk.io.table import NO_VALUE, column_key
from cohortrisk.io.text_columns import as_text

_PLACE = " place in the file"
_SIMULATED = "simulated"
_CELLS_AT_ONCE, _CELLS_PARSED_AT_ONCE = 1 << 23, 1 << 18
# Anything else, such as 007 or 1e3, may be a name, and stays text.
_PLAIN_NUMBER = r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]\d+)?"
# In a column of doses or symptoms, "none" is an answer.
_BLANKS = [blank for blank in NO_VALUE if blank != "none"]
_PLAIN_OR_BLANK = rf"^(?:{_PLAIN_NUMBER}|(?i:{'|'.join(map(re.escape, _BLANKS))}))$"


def _with_cancel(table: ClinicalTable, cancel: CancelMarker) -> tuple[ClinicalTable, CancelMarker]:
    return table, cancel


def _convert(handle: IO[bytes], task: tuple[ClinicalTable, CancelMarker]) -> None:
    (table, cancel), blanked = task, Counter[str]()
    batches = (pa.Table.from_pandas(frame.reset_index(names=_PLACE), nthreads=1) for frame in table.batches(blanked))
    first = next(batches)
    with pyarrow.parquet.ParquetWriter(handle, first.schema, use_dictionary=False, write_statistics=False) as writer:
        writer.write_table(first)
        for batch in batches:
            cancel.check()
            writer.write_table(batch.cast(first.schema))
        writer.add_key_value_metadata({"blanked": json.dumps(blanked)})


def _plain_columns(columns: dict[str, pa.Array], rows: slice) -> dict[str, pa.Array]:
    """Keep the columns that have only plain numbers and blanks in these rows."""
    if not columns:
        return {}
    cells = pa.concat_arrays([column[rows] for column in columns.values()])
    is_plain = np.asarray(pc.match_substring_regex(cells, _PLAIN_OR_BLANK), bool).reshape(len(columns), -1)
    return {name: columns[name] for name, marks in zip(columns, is_plain, strict=True) if marks.all()}


def _as_numbers(texts: dict[str, pd.Series]) -> dict[str, pd.Series]:
    """Parse those of the columns that hold plain numbers. Arrow takes them together, as each call is slow."""
    columns = {name: pa.chunked_array(pa.array(text)).combine_chunks() for name, text in texts.items()}
    # The first rows show nearly every column of text for what it is.
    columns = _plain_columns(_plain_columns(columns, slice(1000)), slice(1000, None))
    if not columns:
        return {}
    cells = pa.concat_arrays(list(columns.values()))
    is_blank = pc.is_in(pc.ascii_lower(cells), value_set=pa.array(_BLANKS))
    numbers = np.asarray(pc.if_else(is_blank, None, cells).cast(pa.float64())).reshape(len(columns), -1)
    return dict(zip(columns, map(pd.Series, numbers), strict=True))


class _Converted:
    """A ``_Converted`` is the part that one source was converted into.

    ``names`` gives its columns by their ``column_key``.
    """

    def __init__(self, source: Path, part: Path) -> None:
        self.source, self._part = source, part
        with part.open("rb") as handle:
            metadata = pyarrow.parquet.read_metadata(handle)
        self.blanked: dict[str, int] = json.loads(metadata.metadata[b"blanked"])
        self.names = {column_key(name): name for name in metadata.schema.names if name not in (SAMPLE_ID.name, _PLACE)}
        self.ids = self.read([SAMPLE_ID.name])[SAMPLE_ID.name]
        if len(repeats := np.flatnonzero(self.ids.duplicated())):
            raise InputError(
                f"{source}, row {self.read([_PLACE])[_PLACE][repeats[0]]}: repeats the sample id "
                f"{self.ids[repeats[0]]!r}. Keep one row for each person; a mapping's baseline_rows picks a visit."
            )
        mark = self.names.pop(_SIMULATED, None)
        self.simulated = mark is not None and says_simulated(self.read([mark])[mark], source)

    def read(self, names: Sequence[str]) -> pd.DataFrame:
        with self._part.open("rb") as handle:
            return pyarrow.parquet.ParquetFile(handle).read(names, use_threads=False).to_pandas(ignore_metadata=True)


class JoinedTables:
    """``JoinedTables`` hold everyone in any of the tables, in the order first met.

    Tables may add people, columns or both.
    """

    def __init__(self, tables: Sequence[ClinicalTable], executor: Executor) -> None:
        if len(tables) > 1:
            refuse_columns_apart(tables)
        parts = [
            Part(executor.work / "tables" / f"{number}.parquet", [partial(_with_cancel, table)], save=_convert)
            for number, table in enumerate(tables)
        ]
        executor.run_parts("reading", parts)
        self._sources = [_Converted(table.path, part.path) for table, part in zip(tables, parts, strict=True)]
        codes, ids = pd.factorize(pd.concat([source.ids for source in self._sources]))
        self.ids = as_text(ids)
        self._people = np.split(codes, np.cumsum([len(source.ids) for source in self._sources])[:-1])
        self._check_spelling(np.bincount(codes) == 1)
        self.simulated = joined_simulated([(each.source, each.ids, each.simulated) for each in self._sources])
        self.notes = [
            f"{source.source.name}: {count:,} {what} were taken as missing."
            for source in self._sources
            for what, count in source.blanked.items()
        ]

    def _check_spelling(self, in_one_table: np.ndarray) -> None:
        """Refuse a table that brings only variables of its own, if its ids seem to be spelled another way."""
        tables_with = Counter(key for source in self._sources for key in source.names)
        for source, people in zip(self._sources[1:], self._people[1:], strict=True):
            if any(tables_with[key] > 1 for key in source.names.keys() & VARIABLES.keys()):
                continue
            first, alone = self._sources[0], source.ids[in_one_table[people]]
            unmet = first.ids[in_one_table[self._people[0]]]
            refuse_lost_zeros(unmet, first.source, alone, source.source)
            refuse_lost_zeros(alone, source.source, unmet, first.source)
            if len(alone) == len(people):
                raise InputError(
                    f"{source.source}: has no sample id in common with {first.source}. It has {listed(alone[:3])}; "
                    f"that has {listed(first.ids[:3])}. Spell the ids the same way."
                )

    def columns(self) -> Iterator[tuple[str, pd.Series]]:
        """Give each column, with a value for everyone, under the name that it has in its first table."""
        joined = self._joined_columns()
        while some := dict(islice(joined, max(_CELLS_PARSED_AT_ONCE // len(self.ids), 1))):
            texts = {name: values.fillna("") for name, values in some.items() if column_key(name) not in VARIABLES}
            yield from (some | texts | _as_numbers(texts)).items()

    def _joined_columns(self) -> Iterator[tuple[str, pd.Series]]:
        keys = list(dict.fromkeys(key for source in self._sources for key in source.names))
        width = max(_CELLS_AT_ONCE // sum(map(len, self._people)), 1)
        for start in range(0, len(keys), width):
            some = keys[start : start + width]
            frames = [each.read([each.names[key] for key in some if key in each.names]) for each in self._sources]
            for key in some:
                given = {
                    n: frames[n][source.names[key]] for n, source in enumerate(self._sources) if key in source.names
                }
                first = next(iter(given.values()))
                yield str(first.name), self._merged(given) if len(self._sources) > 1 else first

    def _merged(self, given: dict[int, pd.Series]) -> pd.Series:
        """Make one column, from its values in each numbered source. Two tables may repeat a value, but not differ."""
        values = pd.concat(given.values(), ignore_index=True)
        people = np.concatenate([self._people[number] for number in given])
        known = np.flatnonzero(values.notna() & (values != ""))
        first = np.full(len(self.ids), -1)
        first[people[known[::-1]]] = known[::-1]
        merged = pd.Series(values.array.take(first, allow_fill=True))
        if len(clashes := known[values.array[known] != merged.array[people[known]]]):
            row, person = clashes[0], people[clashes[0]]
            number = np.repeat(list(given), list(map(len, given.values())))[row]
            raise InputError(
                f"{self._sources[number].source}: gives {self.ids[person]!r} {values[row]} for {given[number].name}, "
                f"and an earlier table gives {merged[person]}. Keep one, or drop the column in the mapping."
            )
        return merged
