"""This module reads the HDF5 and the Matrix Market output of Cell Ranger, version 2 and later."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import coo_array, csr_array

from cohortrisk.cells.formats.cell_file import (
    CellFile,
    compressed_rows,
    decoded,
    gene_table,
    open_hdf5,
    readable,
    tables_beside,
)
from cohortrisk.core.errors import InputError, listed
from cohortrisk.io import delimited
from cohortrisk.io.table import first_row
from cohortrisk.io.text_columns import as_text


def matrix_groups(path: Path) -> list[str]:
    """List the groups of an HDF5 file that hold a 10x matrix. Version 2 has one for each genome."""
    with open_hdf5(path) as root:
        return [name for name in root if f"{name}/barcodes" in root and f"{name}/indptr" in root]


class TenxHdf5(CellFile):
    holds_gil = True

    def __init__(self, path: Path, matrix: str | None) -> None:
        groups = matrix_groups(path)
        self.path, self.matrix = path, matrix or groups[0]
        if self.matrix not in groups or (len(groups) > 1 and not matrix):
            raise InputError(f"{path}: holds the matrices {listed(groups)}. Name one of those with --matrix.")
        with open_hdf5(path) as root:
            genes, cells = root[self.matrix]["shape"][...].tolist()
            self.shape, self.stored_values = (cells, genes), len(root[self.matrix]["data"])

    def cells(self) -> tuple[pd.Series, pd.DataFrame]:
        with open_hdf5(self.path) as root:
            names = as_text(decoded(root[self.matrix]["barcodes"][...]))
        return names, pd.DataFrame(index=names.index)

    def genes(self) -> pd.DataFrame:
        with open_hdf5(self.path) as root:
            group = root[self.matrix]
            places = {"name": "gene_names", "id": "genes"}
            if "features" in group:
                places = {name: f"features/{name}" for name in ("name", "id", "feature_type")}
            table = pd.DataFrame({name: as_text(decoded(group[place][...])) for name, place in places.items()})
        return gene_table(table["name"], table)

    def rows(self, rows: range) -> csr_array:
        with open_hdf5(self.path) as root:
            return compressed_rows(root[self.matrix], rows, self.shape[1])


class MatrixMarket(CellFile):
    """A ``MatrixMarket`` file is read in pieces, since its entries come in any order. scipy would read it whole."""

    by_cell = False

    def __init__(self, path: Path) -> None:
        self.path, self.matrix = path, path.name
        lines = enumerate(delimited.lines(path), 1)
        if next(lines, (0, ""))[1].lower().split()[1::3] != ["matrix", "general"]:
            raise InputError(f"{path}, line 1: is not the banner of a general Matrix Market file. Copy it again.")
        self._skip, sizes = next(((n, line) for n, line in lines if line.strip() and line[0] != "%"), (0, ""))
        self._delimiter = "\t" if "\t" in sizes else delimited.WHITESPACE
        with readable(path, "a sparse Matrix Market file"):
            genes, cells, self.stored_values = map(int, sizes.split())
        self.shape = cells, genes

    def _beside(self, *names: str) -> pd.DataFrame:
        paths = tables_beside(self.path, *names)
        found = next((path for path in paths if path.is_file()), None)
        if found is None:
            raise InputError(f"{self.path}: has no {paths[0].name} beside it. Copy that from Cell Ranger's output.")
        # A name may have a space in it.
        delimiter = first_row(found)[1].replace(delimited.WHITESPACE, "\t")
        rows = [delimited.split(line, delimiter) for line in delimited.lines(found) if line.strip()]
        expected = self.shape[names[0] != "barcodes"]
        if len(rows) != expected:
            raise InputError(
                f"{found}: has {len(rows):,} lines where {self.path.name} has {expected:,} {names[0]}. "
                "It must have no header, and the matrix must have a row for each gene and a column for each cell."
            )
        return pd.DataFrame(rows, dtype="str").fillna("").apply(lambda column: column.str.strip())

    def cells(self) -> tuple[pd.Series, pd.DataFrame]:
        names = self._beside("barcodes")[0]
        return names, pd.DataFrame(index=names.index)

    def genes(self) -> pd.DataFrame:
        table = self._beside("features", "genes").rename(columns={0: "id", 1: "name", 2: "feature_type"})
        return gene_table(table.get("name", table["id"]), table.rename(columns=str))

    def pieces(self, task: int) -> Iterator[coo_array]:
        entries = 0
        for batch in delimited.batches(
            self.path, delimiter=self._delimiter, skip=self._skip, width=3, columns=range(3)
        ):
            batch = batch[batch[0] != ""]
            with readable(self.path, "a sparse Matrix Market file"):
                genes, cells, values = (
                    np.asarray(pa.array(batch[column]).cast(kind))
                    for column, kind in enumerate((pa.int32(), pa.int32(), pa.float32()))
                )
                piece = coo_array((values, (cells - 1, genes - 1)), shape=self.shape)
            entries += len(batch)
            yield piece
        if entries != self.stored_values:
            raise InputError(
                f"{self.path}: has {entries:,} entries where its header says {self.stored_values:,}. Copy it again."
            )
