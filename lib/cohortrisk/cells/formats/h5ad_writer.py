"""Made-up cells as an .h5ad file, a block at a time, which anndata's own writer cannot do."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from cohortrisk.core import files


def _write(path: Path, cells: pd.DataFrame, genes: pd.DataFrame, blocks: Iterable[csr_array]) -> int:
    import h5py

    def element(node: Any, kind: str, version: str = "0.2.0", **more: Any) -> Any:
        node.attrs.update({"encoding-type": kind, "encoding-version": version, **more})
        return node

    def array(group: Any, name: str, values: Any) -> None:
        if isinstance(values.dtype, pd.CategoricalDtype):
            inner = element(group.create_group(name), "categorical", ordered=False)
            array(inner, "codes", values.cat.codes)
            array(inner, "categories", values.cat.categories)
        elif values.dtype.kind in "if":
            element(group.create_dataset(name, data=values.to_numpy()), "array")
        else:
            element(group.create_dataset(name, data=values.to_numpy(object), dtype=h5py.string_dtype()), "string-array")

    with h5py.File(path, "w", locking=False) as root:
        element(root, "anndata", "0.1.0")
        for name, table in (("obs", cells), ("var", genes)):
            group = element(root.create_group(name), "dataframe", _index="_index")
            group.attrs["column-order"] = list(table.columns[1:])
            for number, (column, values) in enumerate(table.items()):
                array(group, column if number else "_index", values)
        facts = element(root.create_group("uns"), "dict", "0.1.0")
        element(facts.create_dataset("simulated", data=True), "numeric-scalar")
        element(facts.create_dataset("organism", data="simulated"), "string")
        matrix = element(root.create_group("X"), "csr_matrix", "0.1.0", shape=(len(cells), len(genes)))
        for name, dtype in (("data", np.float32), ("indices", np.int32)):
            matrix.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(1 << 16,))
        starts = [np.zeros(1, np.int64)]
        for block in blocks:
            first = int(starts[-1][-1])
            for name in ("data", "indices"):
                matrix[name].resize((first + block.nnz,))
                matrix[name][first:] = getattr(block, name)
            starts.append(first + block.indptr[1:].astype(np.int64))
        matrix["indptr"] = np.concatenate(starts)
    return int(starts[-1][-1])


def write_h5ad(path: Path, cells: pd.DataFrame, genes: pd.DataFrame, blocks: Iterable[csr_array]) -> int:
    """Each table's first column holds its names. Gives the number of values."""
    if files.is_local(path):
        files.make_folder(path.parent)
        return _write(path, cells, genes, blocks)
    # HDF5 seeks as it writes, which an object store cannot.
    with tempfile.TemporaryDirectory(prefix="cohortrisk-") as temporary, files.atomic(path) as copy:
        values = _write(Path(temporary, path.name), cells, genes, blocks)
        with Path(temporary, path.name).open("rb") as written:
            shutil.copyfileobj(written, copy)
    return values
