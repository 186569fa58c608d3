"""`import cells`: every layout gives the peers' matrix, values are told apart, and donors can be purged."""

import gzip
import shutil

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import cohortrisk
from cell_helpers import as_a_peer, changed, dense, logged, make_cells, saved, stored
from cohortrisk import InputError
from cohortrisk.cells.formats import anndata_file
from helpers import cli, close, shared


@pytest.fixture(scope="module")
def cells():
    return make_cells(80, 60)


def facts(store):
    return cohortrisk.inspect(store, verify=True)["cells"]


def write_market(folder, cells, prefix=""):
    folder.mkdir(exist_ok=True)
    scipy.io.mmwrite(folder / f"{prefix}matrix.mtx", cells.X.T.astype(int))
    (folder / f"{prefix}barcodes.tsv").write_text("".join(f"{name}\n" for name in cells.obs_names))
    (folder / f"{prefix}genes.tsv").write_text("".join(f"{id_}\t{name}\n" for name, id_ in cells.var.gene_ids.items()))
    return folder / f"{prefix}matrix.mtx"


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
@pytest.mark.parametrize("layout", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix, lambda x: x.toarray()])
def test_every_layout_gives_the_same_cells(cells, tmp_path, layout, suffix, monkeypatch):
    monkeypatch.setattr(anndata_file, "VALUES_AT_ONCE", 500)
    source = saved(changed(cells, X=layout(cells.X)), tmp_path / f"cells{suffix}")
    opened = cohortrisk.import_cells(source, tmp_path / "store", chunk_cells=30)
    assert len(opened.X.chunks[0]) == 3
    close(dense(opened), cells.X.toarray(), 0)
    assert list(opened.obs_names) == list(cells.obs_names)
    assert list(opened.var_names) == list(cells.var_names)
    assert opened.obs.astype(str).to_numpy().tolist() == cells.obs.astype(str).to_numpy().tolist()


@pytest.mark.parametrize(
    ("name", "matrix", "values"),
    [
        ("fang2019_beta_small_csc", None, "counts"),
        ("xin2016_subset_log", None, "logged"),
        ("encodings/SYNTHETIC_anndata078_csr_raw_layers", None, "counts"),
        ("encodings/SYNTHETIC_anndata078_csr_raw_layers", "raw", "counts"),
        ("encodings/cellxgene_schema_csr", None, "counts"),
        ("encodings/pbmc68k_modern_dense_raw", None, "logged"),
    ],
)
def test_real_files_as_anndata_reads_them(tmp_path, name, matrix, values):
    path = shared(f"data/scrna/{name}.h5ad")
    with as_a_peer():
        theirs = anndata.read_h5ad(path)
    opened = cohortrisk.import_cells(path, tmp_path / "store", matrix=matrix)
    close(dense(opened), (theirs.raw if matrix or "pbmc" in name else theirs).X.toarray(), 0)
    assert facts(tmp_path / "store")["values"].startswith(values)
    for column, expected in theirs.obs.items():
        if expected.dtype.kind in "iuf":
            close(opened.obs[column], expected, 0)
        else:
            assert list(map(str, opened.obs[column])) == list(map(str, expected))
    if "cellxgene" in name:
        assert list(opened.var["gene_ids"]) == list(theirs.var_names)
        assert list(opened.var_names) == list(theirs.var["feature_name"])


@pytest.mark.parametrize("name", ["v3_mtx", "v3_filtered_feature_bc_matrix.h5"])
def test_cell_ranger_as_scanpy_reads_it(tmp_path, name):
    with as_a_peer():
        import scanpy

        theirs = scanpy.read_10x_h5(shared("data/scrna/10x/v3_filtered_feature_bc_matrix.h5"))
    opened = cohortrisk.import_cells(shared(f"data/scrna/10x/{name}"), tmp_path / "store")
    close(dense(opened), theirs.X.toarray(), 0)
    assert list(opened.obs_names) == list(theirs.obs_names)
    assert list(opened.var["gene_ids"]) == list(theirs.var["gene_ids"])


def test_the_layout_before_anndata_0_7(cells, tmp_path):
    with h5py.File(tmp_path / "old.h5ad", "w") as root:
        for name in ("X", "raw.X"):
            group = root.create_group(name)
            group.attrs.update(h5sparse_format="csr", h5sparse_shape=cells.shape)
            data = cells.X.data - 2 * (name == "X")
            group.update(data=data, indices=cells.X.indices, indptr=cells.X.indptr)
        columns = [cells.obs_names.to_numpy("S"), cells.obs["donor"].cat.codes, cells.obs["age"]]
        root["obs"] = np.rec.fromarrays(columns, names="index,donor,age")
        root["var"] = root["raw.var"] = np.rec.fromarrays([cells.var_names.to_numpy("S")], names="index")
        root["uns/donor_categories"] = cells.obs["donor"].cat.categories.to_numpy("S")
    opened = cohortrisk.import_cells(tmp_path / "old.h5ad", tmp_path / "store")
    close(dense(opened), cells.X.toarray(), 0)
    assert list(opened.obs["donor"]) == list(cells.obs["donor"])


def test_annotations_as_other_writers_leave_them(cells, tmp_path):
    path = saved(cells, tmp_path / "cells.h5ad")
    with h5py.File(path, "r+") as root:
        del root["obs/age"], root["obs/donor/categories"]
        root["obs/age"], root["obs/donor/categories"] = np.full(80, b"adult"), np.arange(8) * 10
        root["obs/age"].attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
    opened = cohortrisk.import_cells(path, tmp_path / "store")
    assert set(opened.obs["age"]) == {"adult"}
    close(opened.obs["donor"], np.arange(80) // 10 * 10, 0)
    with h5py.File(path, "r+") as root:
        root["obs/age"].attrs["encoding-type"] = "unknown"
    with pytest.raises(InputError, match="cannot read /obs"):
        cohortrisk.import_cells(path, tmp_path / "other")


def test_cell_ranger_2_and_features_that_are_not_genes(cells, tmp_path):
    ids, names = cells.var["gene_ids"].to_numpy("S"), cells.var_names.to_numpy("S")
    matrix = {name: getattr(cells.X, name) for name in ("data", "indices", "indptr")}
    matrix |= {"shape": cells.shape[::-1], "barcodes": cells.obs_names.to_numpy("S")}
    kinds = np.array(["Gene Expression"] * 55 + ["Antibody Capture"] * 5, "S")
    features = {"features/id": ids, "features/name": names, "features/feature_type": kinds}
    for group, genes, count in (("GRCh38", {"genes": ids, "gene_names": names}, 60), ("matrix", features, 55)):
        with h5py.File(tmp_path / f"{group}.h5", "w") as root:
            root.create_group(group).update(matrix | genes)
        opened = cohortrisk.import_cells(tmp_path / f"{group}.h5", tmp_path / group)
        close(dense(opened), cells.X.toarray()[:, :count], 0)


def test_columns_with_gaps_and_awkward_names(cells, tmp_path):
    cells = changed(cells, slice(4), obs_names=["007", "7", "NA", "7"])
    with as_a_peer():
        cells.obs["visits"] = pd.array([1, None, 3, 4], "Int64")
        cells.obs["passed"] = pd.array([True, None, False, True], "boolean")
        cells.obs["sample_id"] = pd.Categorical(["s1", None, "s1", "s2"])
    opened = cohortrisk.open_cohort(stored(cells, tmp_path / "store"))
    assert list(opened.obs_names) == ["007", "7", "NA", "7#2"]
    close(opened.obs["visits"], [1, np.nan, 3, 4])
    assert list(map(str, opened.obs["passed"])) == ["True", "nan", "False", "True"]
    assert list(map(str, opened.obs["obs_sample_id"])) == ["s1", "nan", "s1", "s2"]


def test_the_store_is_anndata_to_other_programs(cells, tmp_path):
    import zarr

    store = stored(cells, tmp_path / "store")
    with as_a_peer():
        block = anndata.io.read_elem(zarr.open_group(store / "cells/blocks/0", mode="r"))
        cohortrisk.open_cohort(store).write_h5ad(tmp_path / "again.h5ad")
        again = anndata.read_h5ad(tmp_path / "again.h5ad")
    for matrix in (block, again.X):
        close(matrix.toarray(), cells.X.toarray(), 0)


def test_large_counts_are_exact(cells, tmp_path):
    close(
        dense(cohortrisk.open_cohort(stored(changed(cells, X=cells.X * 70_001), tmp_path / "s"))),
        cells.X.toarray() * 70_001,
        0,
    )


def test_values_are_told_apart(cells, tmp_path):
    def scaled_to(total):
        return changed(cells, X=scipy.sparse.csr_matrix(cells.X.multiply(total / cells.X.sum(axis=1))))

    cases = [
        (scaled_to(1e6), {}, "normalised or fractional counts"),
        (scaled_to(20), {}, "normalised or fractional counts"),
        (logged(cells), {}, "log(1 + counts per 10,000)"),
        (changed(logged(cells, 1e6, 2), uns={}), {}, "log2(1 + counts per 1,000,000)"),
        (changed(logged(cells), genes=slice(30)), {}, "logged values of unknown normalisation"),
        (changed(logged(cells), genes=slice(30)), {"logged_total": 1e4}, "log(1 + counts per 10,000)"),
        (changed(cells, X=cells.X * 0.3), {"values": "counts"}, "normalised or fractional counts"),
        (changed(logged(cells), layers={"counts": cells.X}), {}, "counts"),
        (changed(logged(cells), layers={"spliced": cells.X}), {}, "log(1 + counts per 10,000)"),
        (changed(logged(cells), layers={"spliced": cells.X}), {"matrix": "spliced"}, "counts"),
    ]
    for number, (each, options, expected) in enumerate(cases):
        assert facts(stored(each, tmp_path / str(number), **options))["values"] == expected


def test_values_that_cannot_be_used(cells, tmp_path):
    late = make_cells(1_000, 150).X
    late.data[-1] = np.nan
    half = scipy.sparse.vstack([cells.X[:40], logged(cells).X[40:]], "csr")
    cases = [
        (changed(cells, X=cells.X.toarray() - 0.5), {}, "X has negative values"),
        (changed(make_cells(1_000, 150), X=late), {}, "cell 1,000 has a value"),
        (changed(cells, X=half), {"chunk_cells": 40}, "some cells hold counts and others logged"),
        (logged(cells), {"min_counts": 500}, "need counts"),
        (changed(cells, genes=slice(50)), {"max_mito": 10}, "no gene whose symbol starts with MT-"),
        (cells, {"matrix": "raw"}, "has no matrix 'raw'; it has 'X'"),
        (cells, {"species": "mouse"}, "mouse by --species and human by"),
        (cells, {"where": "cell_type=Betta"}, "has the values 'alpha', 'beta', and not 'Betta'"),
        (cells, {"where": "tissue=islet"}, "has no annotation 'tissue'"),
        (cells, {"where": "cell_type>2"}, "not numbers"),
        (cells, {"where": "beta"}, "is not a condition"),
        (cells, {"where": ["cell_type=beta", "cell_type=alpha"]}, "no cell is left"),
        (cells, {"min_genes": 1_000}, "passes the quality filters"),
    ]
    for each, options, message in cases:
        with pytest.raises(InputError, match=message):
            stored(each, tmp_path / "store", **options)
        assert not (tmp_path / "store").exists()


def test_filters_equal_scanpys_metrics(cells, tmp_path):
    with as_a_peer():
        import scanpy

        marked = changed(cells)
        marked.var["mt"] = marked.var_names.str.startswith("MT-")
        quality = scanpy.pp.calculate_qc_metrics(marked, qc_vars=["mt"], percent_top=None)[0]
    limits = {"min_genes": 22, "max_genes": 38, "min_counts": 50, "max_counts": 120, "max_mito": 3}
    expected = (
        quality["n_genes_by_counts"].between(22, 38)
        & quality["total_counts"].between(50, 120)
        & (quality["pct_counts_mt"] <= 3)
        & (cells.obs["cell_type"] == "beta")
        & (cells.obs["age"] >= 35)
        & ~cells.obs["donor"].isin(["d0-3", "d0-4"])
    ).to_numpy()
    assert 3 < expected.sum() < 30
    conditions = {"where": ["Cell Type = Beta", "age>=35"], "among": "donor!=d0-3|d0-4"}
    opened = cohortrisk.open_cohort(stored(cells, tmp_path / "store", chunk_cells=7, **limits, **conditions))
    assert list(opened.obs_names) == list(cells.obs_names[expected])
    close(dense(opened), cells.X.toarray()[expected], 0)
    assert facts(tmp_path / "store")["filters"] == {"where": conditions["where"], **limits}


def test_several_samples_with_a_table_of_donors(cells, tmp_path):
    first = write_market(tmp_path / "geo", changed(cells, slice(40)), "GSM1_")
    other = changed(cells, slice(40, 80), slice(None, 4, -1), obs_names=cells.obs_names[:40])
    (tmp_path / "b/outs").mkdir(parents=True)
    second = write_market(tmp_path / "b/outs/filtered_feature_bc_matrix", other).parent
    (tmp_path / "samples.csv").write_text("Source;donor;bmi\nb;7;31,5\nGSM1;007;22\n")
    opened = cohortrisk.import_cells(
        [first, second], tmp_path / "store", annotations=tmp_path / "samples.csv", annotate="cell_type=beta"
    )
    close(dense(opened), cells.X.toarray()[:, 5:], 0)
    assert list(opened.obs_names[[0, 40]]) == ["GSM1:c0-0", "b:c0-0"]
    assert opened.obs.iloc[[0, 40]].to_numpy().tolist() == [["GSM1", "007", 22, "beta"], ["b", "7", 31.5, "beta"]]
    with pytest.raises(InputError, match="Import counts from both"):
        cohortrisk.import_cells([first, saved(logged(cells), tmp_path / "log.h5ad")], tmp_path / "mixed")


def test_a_list_of_genes_may_have_commas(cells, tmp_path):
    genes = write_market(tmp_path / "market", cells).with_name("genes.tsv")
    genes.write_text(genes.read_text().replace("\t", ","))
    assert list(cohortrisk.import_cells(genes.parent, tmp_path / "store").var_names) == list(cells.var_names)


def test_damaged_sources_are_refused(cells, tmp_path):
    whole = saved(cells, tmp_path / "whole.h5ad")
    (tmp_path / "cut.h5ad").write_bytes(whole.read_bytes()[:-3_000])
    (tmp_path / "text.h5ad").write_text("gene,cell\n")
    with h5py.File(shutil.copy(whole, tmp_path / "beyond.h5ad"), "r+") as root:
        root["X/indices"][5] = 60
    zarr_store = saved(cells, tmp_path / "lost.zarr")
    next(path for path in (zarr_store / "X/data").rglob("0") if path.is_file()).unlink()
    lines = (market := write_market(tmp_path / "short", cells)).read_text().splitlines(keepends=True)
    market.write_text("".join(lines[:-5]))
    zipped = write_market(tmp_path / "zipped", cells)
    zipped.with_name("matrix.mtx.gz").write_bytes(gzip.compress(zipped.read_bytes())[:-200])
    zipped.unlink()
    write_market(tmp_path / "header", cells).with_name("barcodes.tsv").write_text("\n".join(["x", *cells.obs_names]))
    for name in ("cut.h5ad", "text.h5ad", "beyond.h5ad", "lost.zarr", "short", "zipped", "header", "nothing.h5ad"):
        with pytest.raises(InputError, match=name):
            cohortrisk.import_cells(tmp_path / name, tmp_path / "store")
        assert not (tmp_path / "store").exists()


def test_a_damaged_block_is_an_error(cells, tmp_path):
    chunk = stored(cells, tmp_path / "store") / "cells/blocks/0/data/c/0"
    chunk.write_bytes(b"\x09\x09" + chunk.read_bytes()[2:])
    opened = cohortrisk.open_cohort(tmp_path / "store")
    with pytest.raises(InputError, match="fails its checksum"):
        dense(opened)


def test_purging_a_donor_leaves_no_trace(cells, tmp_path):
    store = stored(logged(cells), tmp_path / "store", chunk_cells=10, where="cell_type=beta")
    before = facts(store)
    (tmp_path / "withdrawn.txt").write_text("d0-2\nc0-1\nsomeone-else\n")
    assert "Deleted 8 from the cells" in cli("purge", store, "--remove", tmp_path / "withdrawn.txt").stdout
    kept = (
        (cells.obs["donor"] != "d0-2") & (cells.obs["cell_type"] == "beta") & (cells.obs_names != "c0-1")
    ).to_numpy()
    close(dense(cohortrisk.open_cohort(store)), logged(cells).X.toarray()[kept], 1e-6)
    assert not any(b"d0-2" in path.read_bytes() for path in store.rglob("*") if path.is_file())
    assert all(facts(store)[key] == before[key] for key in ("values", "species", "filters", "donor_column"))


def test_a_purge_that_cannot_find_the_donors_says_so(cells, tmp_path):
    store = stored(changed(cells, obs=cells.obs.rename(columns={"donor": "orig.ident"})), tmp_path / "store")
    (tmp_path / "withdrawn.txt").write_text("d0-2\n")
    with pytest.raises(InputError, match=r"donors are not known, but values of orig\.ident"):
        cohortrisk.purge(store, tmp_path / "withdrawn.txt")
    cohortrisk.import_cells(store, store, donor="orig.ident", overwrite=True)
    assert cohortrisk.purge(store, tmp_path / "withdrawn.txt").n_obs == 70


def test_simulated_cells_are_anndata_and_stay_labelled(tmp_path):
    sizes = {"samples": 300, "genes": 400, "donors": 6, "density": 0.2}
    labels = cohortrisk.simulate_cohort("cells", out=tmp_path / "a", **sizes)
    cohortrisk.simulate_cohort("cells", out=tmp_path / "b", **sizes)
    with as_a_peer():
        first, second = (anndata.read_h5ad(tmp_path / name / "cells.h5ad") for name in "ab")
    assert (first.X != second.X).nnz == 0
    assert first.X.nnz / (300 * 400) == pytest.approx(0.2, rel=0.1)
    assert list(first.obs["disease"]) == list(labels["disease"])
    cohortrisk.import_cells(saved(changed(first, slice(50)), tmp_path / "part.h5ad"), tmp_path / "store")
    assert facts(tmp_path / "store")["simulated"]


def test_names_as_newer_anndata_writes_them(cells, tmp_path):
    with h5py.File(saved(cells, tmp_path / "new.h5ad"), "r+") as root:
        for name in ("obs/_index", "var/_index", "obs/donor/categories"):
            root.move(name, "text")
            group = root.create_group(name)
            group.attrs.update({"encoding-type": "nullable-string-array", "encoding-version": "0.1.0"})
            group["mask"] = np.zeros(len(root["text"]), bool)
            root.move("text", f"{name}/values")
    opened = cohortrisk.import_cells(tmp_path, tmp_path / "store")
    assert list(opened.obs_names) == list(cells.obs_names)
    assert list(opened.obs["donor"]) == list(cells.obs["donor"])


def test_donors_007_and_7_are_two_people(cells, tmp_path):
    with as_a_peer():
        obs = cells.obs.assign(donor=pd.Categorical(np.repeat(["007", "7", "08", "9"], 20)))
    store = stored(changed(cells, obs=obs), tmp_path / "store")
    (tmp_path / "a.txt").write_text("7\n")
    assert set(cohortrisk.purge(store, tmp_path / "a.txt").obs["donor"]) == {"007", "08", "9"}
    (tmp_path / "b.txt").write_text("8\n9\n")
    with pytest.raises(InputError, match="'08' with other leading zeros"):
        cohortrisk.purge(store, tmp_path / "b.txt")
