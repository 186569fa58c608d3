"""The shortcuts over Arrow's bytes, against the same questions asked of each cell."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from numcodecs import VLenUTF8

from cohortrisk.genotypes.matching.alleles import SortedKeys
from cohortrisk.io import text_columns
from cohortrisk.io.store import chunks
from cohortrisk.io.store.variables import SAMPLE_ID
from cohortrisk.io.text_codes import text_codes

CELLS = st.text("aB_x,/ \t\xa0\u2003é", max_size=5)


@st.composite
def columns(draw):
    """In several of Arrow's chunks, each cut from a longer one whose other cells must not be seen."""
    pieces = draw(st.lists(st.lists(CELLS, max_size=4), min_size=1, max_size=3))
    return pd.concat([pd.Series(["/ ,", *piece, "_x_"], dtype="str")[1:-1] for piece in pieces], ignore_index=True)


@settings(max_examples=200)
@given(texts=columns(), known=columns(), data=st.data())
def test_each_shortcut_equals_asking_every_cell(texts, known, data):
    cells = texts.tolist()
    assert text_columns.any_holds(texts, "/,") == any("/" in cell or "," in cell for cell in cells)
    assert text_columns.contains(texts, "_x").tolist() == ["_x" in cell for cell in cells]
    assert text_columns.stripped(texts).tolist() == [cell.strip() for cell in cells]
    assert text_columns.byte_lengths(texts).tolist() == [len(cell.encode()) for cell in cells]
    assert text_columns.is_among(texts, known).tolist() == [cell in known.tolist() for cell in cells]
    assert text_codes(texts).tolist() == [text_codes(pd.Series([cell], dtype="str"))[0] for cell in cells]
    rows = data.draw(st.lists(st.integers(-1, len(cells) - 1), max_size=5))
    taken = pd.Series(text_columns.cells_at(texts, np.array(rows, int))).fillna("none")
    assert taken.tolist() == [cells[row] if row >= 0 else "none" for row in rows]


@given(cells=st.lists(st.text() | st.just("long" * 20_000), min_size=1, max_size=6))
def test_a_stores_text_is_read_as_numcodecs_reads_it(tmp_path_factory, cells):
    group = tmp_path_factory.mktemp("text")
    entry = chunks.write_column_chunk(group, SAMPLE_ID, 0, np.array(cells, object), 7)
    theirs = VLenUTF8().decode(chunks.chunk_path(group, SAMPLE_ID, 0).read_bytes())
    assert list(chunks.read_column_chunk(group, SAMPLE_ID, 0, entry)) == list(theirs)
    assert list(theirs[: len(cells)]) == cells


@settings(max_examples=100)
@given(keys=st.lists(st.integers(-3, 40), max_size=60), wanted=st.lists(st.integers(-5, 45), max_size=8))
def test_sorted_keys_find_every_place_of_every_usable_key(keys, wanted):
    found = SortedKeys(np.array(keys, np.int64)).candidates(np.array(wanted, np.int64), np.array(wanted) != 0)
    ours = {asked: found.offered[start:stop].tolist() for asked, start, stop in zip(*found[:3], strict=True)}
    assert ours == {
        n: [place for place, key in enumerate(keys) if key == each] for n, each in enumerate(wanted) if each
    }
