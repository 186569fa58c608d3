"""The one table reader: the same rows however a file is ragged or cut into blocks, and messages that are true."""

import csv
import gzip
import io
import pickle
import zlib

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cohortrisk import InputError
from cohortrisk.io import delimited
from cohortrisk.io.table import read_table


def read(tmp_path, content, expect=("id",)):
    (tmp_path / "t").write_bytes(content if isinstance(content, bytes) else content.encode())
    table = read_table(tmp_path / "t", expect=expect)
    table.require_rows()
    return table


def rows(table):
    return {line: [cell.strip() for cell in cells] for line, *cells in table.frame.itertuples()}


@pytest.mark.parametrize("separator", ["\t", ",", ";", "|", " ", "   "])
@pytest.mark.parametrize("odd_line", ["", "#", '# words, words; and\tmore "', "```"])
def test_a_comment_is_never_a_row(tmp_path, separator, odd_line):
    text = "id x y\na 1 2\n#b 3 4\nODD\n#N/A 5 6\nc #7 8\n".replace(" ", separator).replace("ODD", odd_line)
    assert rows(read(tmp_path, text)) == {2: ["a", "1", "2"], 5: ["#N/A", "5", "6"], 6: ["c", "#7", "8"]}


def test_a_comment_in_a_spreadsheet_and_a_quoted_hash(tmp_path):
    pd.DataFrame({"id": ["a", "#b", "c"]}).to_excel(tmp_path / "t.xlsx", index=False)
    assert rows(read_table(tmp_path / "t.xlsx", expect=["id"])) == {2: ["a"], 4: ["c"]}
    assert rows(read(tmp_path, 'id,x\n"#1",2\n')) == {2: ["#1", "2"]}


CELLS = st.text(st.sampled_from('ab1,"\n#é'), max_size=6)


@given(st.lists(st.tuples(CELLS, CELLS, st.integers(-1, 2)), min_size=1, max_size=30), st.integers(1, 60))
def test_rows_and_their_lines_are_those_that_pythons_csv_wrote(tmp_path_factory, written, block):
    text, expected = io.StringIO("id,x,y\n"), {}
    text.seek(0, io.SEEK_END)
    for number, (x, y, more) in enumerate(written):
        cells = [f"p{number}", x, y if more >= 0 else ""]
        expected[text.getvalue().count("\n") + 1] = cells
        csv.writer(text, lineterminator="\n").writerow([*cells, "", ""][: 3 + more])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_PIECE_SIZE", block)
        table = read(tmp_path_factory.mktemp("csv"), gzip.compress(text.getvalue().encode()))
    assert {line: list(cells) for line, *cells in table.frame.itertuples()} == expected


@pytest.mark.parametrize(
    "text",
    [
        '"id" "x"\n"1" "a b" 5\n"2" "c" NA\n',
        '"id"\t"x"\n"7"\t"a b"\t5\n"3"\t"c"\tNA\n',
        '"id","x"\n"1","a b",5\n"2","c",NA\n',
        '"","id","x"\n"1","a b",5\n"2","c",NA\n',
        "id\ty\tx\na b\t\t5\nc\n",
        "id\tx\n1\ta b\t5\n2\tc\tNA\n",
        "id\tx\na b\t5\t\nc\tNA\t\n",
        ' id   x\n "a b"\t5 \n c  NA',
        'x0, id, x\r, "a b", 5\r, "c", NA\r',
    ],
)
def test_r_and_hand_made_layouts(tmp_path, text):
    table = read(tmp_path, text)
    assert list(table.text("id")) == ["a b", "c"]
    np.testing.assert_array_equal(table.numbers("x"), [5, np.nan])


def test_row_names_that_are_text_can_be_the_ids(tmp_path):
    assert list(read(tmp_path, '"x"\t"y"\n"p1"\t5\t1\n"p2"\t6\t1\n', ["x"]).text("row.names")) == ["p1", "p2"]


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_table_of_many_columns(tmp_path, quote):
    names = [f"{quote}measurement_{number}{quote}" for number in range(15_000)]
    (tmp_path / "t").write_text(",".join(["id", *names]) + "\na," + ",".join(map(str, range(15_000))) + "\n")
    table = read_table(tmp_path / "t", expect=["id"], keep=lambda key: key.endswith(("id", "14999")))
    assert rows(table) == {2: ["a", "14999"]}
    with pytest.raises(InputError, match="the limit is 100,000"):
        read(tmp_path, "id" + ",x" * 100_000 + "\n")


def hdf5():
    with h5py.File(content := io.BytesIO(), "w") as root:
        root["X"] = np.eye(3)
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,id\n1\ta\n", "line 2: has 1 cells where 2 are expected. Use the first row's separator"),
        ("x\tid\n1,a\n", "line 2: has 1 cells where 2 are expected. Use the first row's separator"),
        ("x\tid\ty\n1\ta\t2\nb c 0.5\n", "line 3: has 1 cells where 3 are expected. Use the first row's separator"),
        ("who,what\na,1\n", "names no column such as 'id'; it begins with 'who', 'what'"),
        ("id,x\n#1,2\n", "no rows with values, other than comments"),
        ("id,x\na,0,5\nb,1,5\n", "line 2: has 3 cells where 2"),
        ('id,x\na,"open\nb,2\n', "line 2: has a cell that never ends"),
        ('id,x,y\nz,1,1\na,"stray,4\nb,"another,5\n', "line 3: has a cell that never ends"),
        (hdf5(), "is a binary file"),
        (pickle.dumps({"weights": np.eye(3)}), "is a binary file"),
        (zlib.compress(pickle.dumps(np.arange(99))), "is a binary file"),
        ("id\né\n".encode("latin-1"), "is not UTF-8"),
        ("id\na\n".encode("utf-16"), "is not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_message_says_what_is_so(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)
