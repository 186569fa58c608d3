"""How a store takes a new state, and what an import holds while it writes."""

import json
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import xarray as xr

import cohortrisk
from cohortrisk import import_genotypes, open_cohort
from cohortrisk.core import files
from cohortrisk.genotypes.options import ReadOptions
from cohortrisk.genotypes.store.batch import batches_in
from helpers import ROOT, Cohort, close
from whole_store import SMALL_CHUNKS, leftovers


@pytest.fixture
def store(whole, tmp_path):
    return whole.copy(tmp_path)


def replacing(whole, store):
    return "import", "genotypes", whole.folder / "reversed.bed", "--to", store, "--overwrite", *SMALL_CHUNKS


@pytest.mark.parametrize(
    ("at", "is_new"),
    [("genotypes/zarr.json", False), (".gone.json", True), ("store/genotypes/variant_id", True)],
)
@pytest.mark.slow
def test_a_killed_commit_leaves_the_old_store_or_the_new_and_the_next_writer_tidies(whole, store, forks, at, is_new):
    assert forks.start(*replacing(whole, store), at=at).code == -signal.SIGKILL
    ids = whole.everyone.samples[:60][:: -1 if is_new else 1]
    assert list(open_cohort(store).sample_id.values) == ids
    whole.held_in(store)
    import_genotypes(whole.folder / "plate.bed", store, append=True)
    assert len(whole.held_in(store)["genotypes"]) == 70 and not leftovers(store)
    first = xr.open_zarr(store, group="genotypes", consolidated=False)
    assert list(first.sample_id.values) == ids[: 60 if is_new else 40]


def test_a_store_that_is_opened_during_a_commit_is_read_after_it(whole, store, forks):
    paused = forks.start(*replacing(whole, store), at=".gone.json", send=signal.SIGSTOP)
    [batch] = batches_in(store, ReadOptions())
    assert forks.go_on(paused).code == 0
    assert list(batch.header().ids) == whole.everyone.samples[59::-1]


def test_the_same_import_again_writes_over_no_chunk_that_is_in_use(whole, store, forks):
    forks.run(*replacing(whole, store))
    live = {str(path) for path in store.glob("genotypes/segments/*/**/*")}
    writes = forks.run(*replacing(whole, store)).writes
    renamed = {line.removeprefix("os.rename ") for line in writes}
    assert len(live) > 8 and any("call_packed" in path for path in renamed) and not live & renamed
    assert len(whole.held_in(store)["genotypes"]) == 60 and not leftovers(store)


@pytest.mark.parametrize("change", ["overwrite", "append", "purge", "first"])
def test_new_chunks_are_flushed_before_the_manifest_unless_nothing_is_at_risk(whole, store, monkeypatch, change):
    if change == "first":
        shutil.rmtree(store)
    old, manifest = set(store.glob("genotypes/**/c/**/*")), store / "genotypes/zarr.json"
    before, fsync, flushed = manifest.exists() and manifest.read_text(), os.fsync, set()

    def note(descriptor):
        if (manifest.exists() and manifest.read_text()) == before:
            flushed.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    if change == "purge":
        cohortrisk.purge(store, whole.folder / "gone.txt")
    else:
        import_genotypes(whole.folder / "plate.bed", store, **({} if change == "first" else {change: True}))
    new = [path for path in store.glob("genotypes/**/c/**/*") if change != "append" or path not in old]
    chunks = {path.stat().st_ino for path in new if path.is_file() and (change != "first" or "segments" in path.parts)}
    assert chunks and (not chunks & flushed if change == "first" else chunks <= flushed)


def test_a_damaged_chunk_of_an_unfinished_import_is_written_again(whole, store, forks):
    old = set(store.glob("genotypes/segments/*"))
    forks.start(*replacing(whole, store), at="variant_id/c/0")
    [new] = set(store.glob("genotypes/segments/*/")) - old
    damaged, sound = (new / f"{segment}/call_packed/c/0/0" for segment in (0, 1))
    damaged.write_bytes(bytes(damaged.stat().st_size))
    inode = sound.stat().st_ino
    forks.run("resume", store)
    assert len(whole.held_in(store)["genotypes"]) == 60 and sound.stat().st_ino == inode


def test_a_refused_import_leaves_nothing_and_spares_an_unfinished_one(whole, store, forks, tmp_path):
    (tmp_path / "bad.csv").write_text("id,DRB1_1,DRB1_2\na,0101,0101\na,0401,0101\n")
    refused = [
        ("import", "genotypes", whole.folder / "plate.bed", "--to", store),
        ("import", "genotypes", whole.folder / "reversed.bed", "--to", store, "--append"),
        ("import", "hla", tmp_path / "bad.csv", "--to", store, "--overwrite"),
    ]

    def refuse_all():
        before = {path: path.is_file() and path.read_bytes() for path in store.rglob("*")}
        for arguments in refused:
            forks.run(*arguments, code=2)
        assert {path: path.is_file() and path.read_bytes() for path in store.rglob("*")} == before

    refuse_all()
    forks.start(*replacing(whole, store), at="/1/call_packed/c/0/0", send=signal.SIGINT)
    refuse_all()
    forks.run("resume", store)
    assert open_cohort(store).sample_id.values[0] == "person-59"


@pytest.mark.parametrize("group", ["genotypes", "hla"])
def test_a_half_commit_of_version_1_is_finished_by_an_import_from_that_store(tmp_path, group):
    name = "calls" if group == "genotypes" else group
    store = shutil.copytree(ROOT / f"tests/formats/v1/{name}.zarr", tmp_path / "store")
    expected = open_cohort(store).compute()
    if group == "genotypes":
        (pending := store / "genotypes/.pending").mkdir()
        for name in ("zarr.json", "variant_id"):
            (store / "genotypes" / name).rename(pending / name)
    else:
        manifest = files.read_json(store / "hla/zarr.json")["attributes"]["cohortrisk"]
        del manifest["checksum"]
        (store / "hla/zarr.json").unlink()
        (store / "hla").rename(store / ".staged")
        files.write_json(store / ".moving-hla.json", {"staged": ".staged", "manifest": manifest})
    assert getattr(cohortrisk, f"import_{group}")(store, store, overwrite=True).compute().equals(expected)
    assert not leftovers(store)


def test_an_import_and_a_purge_hold_few_files_open_however_many_blocks_of_people(forks, tmp_path):
    cohort, store, few = Cohort.random(960, 8), tmp_path / "store", {"most_files": 24}
    forks.run("import", "genotypes", cohort.bed(tmp_path / "c.bed"), "--to", store, "--chunk-samples", 32, **few)
    assert len(list(store.glob("genotypes/segments/*/0/call_packed/c/0/*"))) == 30
    (tmp_path / "gone.txt").write_text("p0\n")
    forks.run("purge", store, "--remove", tmp_path / "gone.txt", **few)
    close(open_cohort(store).call_dosage, cohort.copies[:, 1:])


def test_threads_may_share_an_open_store(tmp_path):
    cohort, interval = Cohort.random(8, 64), sys.getswitchinterval()
    import_genotypes(cohort.bed(tmp_path / "c.bed"), tmp_path / "store", chunk_variants=4)
    [batch] = batches_in(tmp_path / "store", ReadOptions())

    def read(row):
        return batch.read_blocks(np.array([row]), range(1), probabilities=False).counts()[0, 0]

    rows = np.random.default_rng(0).integers(64, size=1000)
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(16) as pool:
            close(list(pool.map(read, rows)), np.nansum(cohort.copies, axis=1)[rows])
    finally:
        sys.setswitchinterval(interval)


def test_a_table_that_was_edited_to_the_same_size_is_not_reused(whole, store, tmp_path):
    score = partial(cohortrisk.score, store, whole.folder / "w.txt", out=tmp_path / "run", format="tsv")
    score()
    written = (table := tmp_path / "run/scores.tsv").read_text()
    table.write_text(written.replace("person-01", "person-99"))
    with pytest.raises(cohortrisk.InputError, match="has been changed since it was written"):
        score()
    score(overwrite=True)
    assert table.read_text() == written


def test_a_job_writes_an_edited_table_again(whole, store, tmp_path):
    step = {"run": "score", "inputs": str(store), "models": str(whole.folder / "w.txt"), "format": "tsv"}
    (tmp_path / "job.json").write_text(json.dumps({"out": "run", "steps": {"scores": step}}))
    cohortrisk.submit(tmp_path / "job.json")
    written = (table := tmp_path / "run/scores/scores.tsv").read_text()
    table.write_text(written.replace("person-01", "person-99"))
    cohortrisk.submit(tmp_path / "job.json")
    assert table.read_text() == written
