"""This module hands cells to anndata, and writes made-up cells as an .h5ad file, a block at a time."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from cohortrisk.core import files


def for_anndata(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Index a table by ``names``, with text as objects. Before 0.12.7, anndata cannot write pandas 3's text."""

    def plain(values: pd.Series) -> pd.Series:
        if isinstance(values.dtype, pd.CategoricalDtype):
            return pd.Series(
                pd.Categorical.from_codes(values.cat.codes, values.cat.categories.astype(object)), values.index
            )
        return values.astype(object) if isinstance(values.dtype, pd.StringDtype) else values

    made = pd.DataFrame({name: plain(values) for name, values in table.items()}, index=table.index)
    return made.set_axis(pd.Index(np.asarray(names, object), dtype=object))


def _write(path: Path, cells: pd.DataFrame, genes: pd.DataFrame, blocks: Iterable[csr_array]) -> int:
    import h5py
    from anndata.io import sparse_dataset, write_elem

    with h5py.File(path, "w", locking=False) as root:
        root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        for name, table in (("obs", cells), ("var", genes)):
            write_elem(root, name, for_anndata(table.iloc[:, 1:], table.iloc[:, 0]))
        write_elem(root, "uns", {"simulated": True, "organism": "simulated"})
        growing = {"indptr_dtype": np.int64, "chunks": (1 << 16,)}
        write_elem(root, "X", csr_array((0, len(genes)), dtype=np.float32), dataset_kwargs=growing)
        for block in blocks:
            sparse_dataset(root["X"]).append(block)
        return len(root["X/data"])


def write_h5ad(path: Path, cells: pd.DataFrame, genes: pd.DataFrame, blocks: Iterable[csr_array]) -> int:
    """Write the file, and give the number of values in it. Each table's first column holds its names."""
    if files.is_local(path):
        files.make_folder(path.parent)
        return _write(path, cells, genes, blocks)
    # HDF5 seeks as it writes, which an object store cannot.
    with tempfile.TemporaryDirectory(prefix="cohortrisk-") as temporary, files.atomic(path) as copy:
        values = _write(Path(temporary, path.name), cells, genes, blocks)
        with Path(temporary, path.name).open("rb") as written:
            shutil.copyfileobj(written, copy)
    return values
