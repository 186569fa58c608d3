"""The store's format, and what happens when it or a file is damaged."""

import json
import os
import shutil

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import cohortrisk
from cohortrisk import InputError, import_genotypes, open_cohort, score
from cohortrisk.genotypes.store.variables import VARIANT_VARIABLES
from helpers import DS, ROOT, Cohort, cli, close, tool, write_vcf
from test_formats import certain, write_bgen


@pytest.fixture
def store(tmp_path, cohort):
    import_genotypes(cohort.bed(tmp_path / "c.bed"), tmp_path / "store", chunk_samples=32, chunk_variants=20)
    return tmp_path / "store"


def test_open_cohort_is_lazy_and_gives_the_genotypes_back(store, cohort):
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("opening computed something")):
        dataset = open_cohort(store)
    assert dataset.call_dosage.chunks[1] == (32, 28)
    close(dataset.call_dosage, cohort.copies)
    close(dataset.call_dosage.sel(sample_id="p7"), cohort.copies[:, 7])
    close(dataset.variant_alt_copies, np.nansum(cohort.copies, axis=1))
    pd.testing.assert_frame_equal(Cohort.of_store(dataset).variants, cohort.variants, check_dtype=False)


def test_zarr_and_xarray_read_the_store_by_themselves(store, cohort):
    tables = xr.open_zarr(store, group="genotypes", consolidated=False)
    assert list(tables.sample_id.values) == cohort.samples
    assert list(tables.variant_id.values) == list(cohort.variants["id"])
    arrays = dict(zarr.open_group(store, mode="r").members(max_depth=None))
    packed = np.concatenate([arrays[name][:] for name in sorted(arrays) if name.endswith("call_packed")])
    codes = (packed[:, None] >> 2 * np.arange(4)[:, None] & 3).reshape(40, 60)
    np.testing.assert_array_equal(codes, np.nan_to_num(cohort.copies, nan=3))


def test_the_docs_list_every_variable():
    text = (ROOT / "docs/formats/store.md").read_text()
    assert all(f"`{variable.name}`" in text for variable in VARIANT_VARIABLES.values())


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def zero(path):
    path.write_bytes(bytes(path.stat().st_size))


def shorten(path):
    os.truncate(path, path.stat().st_size - 1)


@pytest.mark.parametrize("damage", [os.unlink, shorten, flip_a_bit, zero])
def test_damage_to_any_chunk_is_an_error_and_never_a_genotype(store, weights, tmp_path, damage):
    chunks = [path for path in store.rglob("*") if path.is_file() and path.name != "zarr.json"]
    assert len(chunks) == 11 + 8
    for chunk in chunks:
        whole = chunk.read_bytes()
        damage(chunk)
        if not chunk.exists() or chunk.read_bytes() != whole:
            with pytest.raises(InputError, match="this chunk of the store"):
                score(store, weights, out=tmp_path / "run")
            with pytest.raises(InputError, match="this chunk of the store"):
                open_cohort(store).compute()
            assert not list((tmp_path / "run").glob("[!.]*"))
            shutil.rmtree(tmp_path / "run", ignore_errors=True)
        chunk.write_bytes(whole)


@pytest.mark.slow
def test_a_deleted_chunk_through_the_command_and_a_cluster_and_its_mending(store, weights, tmp_path, cluster, cohort):
    chunk = next(store.glob("genotypes/segments/*/1/call_packed/c/0/1"))
    chunk.unlink()
    for more in ([], ["--cluster", cluster]):
        result = cli("score", store, "--model", weights, "--out", tmp_path / "run", *more, code=2)
        assert f"{chunk}: this chunk of the store is missing" in result.stderr
        assert not result.stdout and not (tmp_path / "run/scores.parquet").exists()
    cli("inspect", store, "--verify", code=2)
    import_genotypes(tmp_path / "c.bed", store, chunk_samples=32, chunk_variants=20)
    flip_a_bit(next(store.glob("genotypes/segments/*/1/call_packed/c/0/1")))
    import_genotypes(tmp_path / "c.bed", store, chunk_samples=32, chunk_variants=20, overwrite=True)
    cli("resume", tmp_path / "run")
    close(pd.read_parquet(tmp_path / "run/scores.parquet")["w"], cohort.slow_scores(cohort.weights()))


def test_an_unfinished_edited_or_newer_store_is_refused(store):
    manifest = store / "genotypes/zarr.json"
    manifest.write_text(manifest.read_text().replace('"people": 60', '"people": 59'))
    with pytest.raises(InputError, match="is damaged"):
        open_cohort(store)
    manifest.unlink()
    with pytest.raises(InputError, match="no finished import"):
        open_cohort(store)
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"]["cohortrisk"]["format_version"] = 3
    (store / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(InputError, match="format version 3"):
        open_cohort(store)


def test_an_import_replaces_nothing_unasked_and_a_failed_one_loses_nothing(store, tmp_path, cohort):
    other = Cohort.random(seed=5)
    with pytest.raises(InputError, match="--overwrite"):
        import_genotypes(other.vcf(tmp_path / "o.vcf"), store)
    broken = write_vcf(tmp_path / "broken.vcf", "ab", [(1, 5, ".", "A", "G", "0/1 0/7")])
    with pytest.raises(InputError, match="record 1:5"):
        import_genotypes(broken, store, overwrite=True)
    close(open_cohort(store).call_dosage, cohort.copies)
    close(import_genotypes(tmp_path / "o.vcf", store, overwrite=True).call_dosage, other.copies)
    with pytest.raises(InputError, match="is not a cohort store"):
        import_genotypes(tmp_path / "o.vcf", tmp_path, overwrite=True)


def test_a_commit_that_was_interrupted_is_finished_by_the_next_import(store, tmp_path, cohort):
    pending = store / "genotypes/.pending"
    pending.mkdir()
    for name in ("zarr.json", "variant_id"):
        (store / "genotypes" / name).rename(pending / name)
    (tmp_path / "gone.txt").write_text("p0\n")
    close(cohortrisk.purge(store, tmp_path / "gone.txt").call_dosage, cohort.copies[:, 1:])


@pytest.mark.parametrize(
    "name",
    [
        "c.bed",
        "c.bim",
        "c.fam",
        "p.pgen",
        "p.pvar",
        "p.psam",
        "c.vcf",
        "c.vcf.gz",
        "c.bcf",
        "i.vcf.gz",
        "i.bcf",
        "g.vcf.gz",
        "c.bgen",
    ],
)
@pytest.mark.parametrize("kept", [0.5, 0.97])
def test_a_cut_file_is_refused(tmp_path, cohort, weights, name, kept):
    vcf, _ = cohort.vcf(tmp_path / "c.vcf"), cohort.bed(tmp_path / "c.bed")
    path = tmp_path / name
    if name.startswith("p."):
        tool("plink2", "--vcf", vcf, "--make-pgen", "--out", tmp_path / "p")
    elif name == "g.vcf.gz":
        tool("gzip", vcf)
        (tmp_path / "c.vcf.gz").rename(path)
    elif name == "c.bgen":
        write_bgen(path, cohort, certain(cohort))
    elif not path.exists():
        tool("bcftools", "view", vcf, "-o", path)
    index = name.startswith("i.") and tool("bcftools", "index", path) == ""
    os.truncate(path, int(path.stat().st_size * kept))
    if index:
        (tmp_path / f"{name}.csi").touch()
    for attempt in (
        lambda: score(path, weights, out=tmp_path / "run"),
        lambda: import_genotypes(path, tmp_path / "store"),
    ):
        with pytest.raises(InputError, match=r"cut short|Copy|copy"):
            attempt()
    assert not (tmp_path / "run/scores.parquet").exists() and not (tmp_path / "store/genotypes/zarr.json").exists()


def test_a_vcf_cut_inside_its_last_call_is_not_read_as_haploid(tmp_path):
    vcf = write_vcf(tmp_path / "c.vcf", "ab", [(1, 5, ".", "A", "G", "0/1 1/0")])
    shorten(vcf)
    close(import_genotypes(vcf, tmp_path / "store").call_dosage, [[1, 1]])
    os.truncate(vcf, vcf.stat().st_size - 2)
    with pytest.raises(InputError, match="cut short"):
        import_genotypes(vcf, tmp_path / "other")


def test_damage_in_the_middle_of_an_indexed_file_is_not_taken_for_absent_variants(tmp_path):
    cohort = Cohort.random(3000, 100)
    path = tmp_path / "c.vcf.gz"
    tool("bcftools", "view", cohort.vcf(tmp_path / "c.vcf"), "-o", path)
    tool("bcftools", "index", path)
    flip_a_bit(path)
    (tmp_path / "c.vcf.gz.csi").touch()
    cohort.weights().to_csv(tmp_path / "w.txt", sep="\t", index=False)
    with pytest.raises(InputError, match="damaged"):
        score(path, tmp_path / "w.txt", min_coverage=0.1)


@pytest.mark.parametrize(
    ("samples", "calls", "message"),
    [("aa", "1 1", "sample 'a' twice"), ("ab", "1 2.5", "DS is 2.5"), ("ab", "1,1 1,0", "2 values for 1 ALT")],
)
def test_bad_vcf_content_is_named(tmp_path, samples, calls, message):
    with pytest.raises(InputError, match=message):
        import_genotypes(
            write_vcf(tmp_path / "c.vcf", samples, [(1, 5, ".", "A", "G", calls, "DS")], [DS]), tmp_path / "store"
        )


@pytest.mark.slow
def test_impute_stores_filled_genotypes_and_a_mask(tmp_path):
    cohort = Cohort.random(40_000, 900)
    filled = cohortrisk.impute(cohort.bed(tmp_path / "c.bed"), out=tmp_path / "run", tasks=7)
    missing = np.isnan(cohort.copies)
    assert len(filled.call_dosage.chunks[0]) > 1
    assert (filled.call_dosage_mask.values == missing).all()
    expected = np.where(missing, np.nanmean(cohort.copies, axis=1, keepdims=True), cohort.copies)
    assert np.abs(filled.call_dosage.values - expected).max() < 1e-6
    assert list(filled.sample_id.values) == cohort.samples
