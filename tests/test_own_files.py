"""Only files that cohortrisk recorded as its own are replaced or deleted, and none of those is left behind."""

import json
import os
import shutil
from pathlib import Path

import pytest

import cohortrisk
from cohortrisk import InputError, score
from cohortrisk.core import files
from helpers import ROOT, Cohort, cli, close, write_weights


def plant(folder, *names):
    """Write files of the user's, and give a check that they are still there."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return lambda: all((folder / name).read_text() == "mine" for name in names)


@pytest.fixture
def bed(cohort, tmp_path):
    return cohort.bed(tmp_path / "c.bed")


def test_a_users_files_survive_among_a_runs(bed, cohort, weights, tmp_path):
    out = tmp_path / "proj"
    intact = plant(out, "reference/GRCh37.fa", ".work/notes.txt", ".work/2024/draft.txt", ".notes.tmp")
    cli("score", bed, "--model", weights, "--out", out, "--overwrite")
    assert intact() and (out / "reference/reference.json").is_file()
    write_weights(weights, cohort.weights().assign(allelefrequency_effect=0.5))
    score(bed, weights, out=out, overwrite=True)
    assert intact() and files.names_in(out / "reference") == {"GRCh37.fa"}


def test_a_report_keeps_files_that_were_added_to_its_tables(bed, weights, tmp_path):
    score(bed, weights, out=tmp_path / "run")
    report = tmp_path / "run/report"
    before = plant(report, "tables/first.tsv")
    cohortrisk.write_report(tmp_path / "run")
    after = plant(report, "tables/second.tsv", "tables/more/third.tsv")
    assert "Again" in cohortrisk.write_report(tmp_path / "run", title="Again").read_text()
    assert before() and after()


@pytest.mark.parametrize("name", ["scores.parquet", "run.json", "reference", "reference/reference.json"])
def test_overwrite_does_not_replace_what_is_not_ours(bed, weights, tmp_path, name):
    intact = plant(tmp_path / "proj", name)
    with pytest.raises(InputError, match=f"holds {name}, which cohortrisk has no record|run.json: is damaged"):
        score(bed, weights, out=tmp_path / "proj", overwrite=True)
    assert intact()


def test_the_log_of_a_refused_model_is_ours_only_if_we_wrote_it(bed, weights, tmp_path):
    with pytest.raises(InputError, match="match 0 of"):
        score(bed, "t1d-grs2", out=tmp_path / "run")
    [log] = (tmp_path / "run").glob("*.tsv")
    score(bed, weights, out=tmp_path / "run")
    assert not log.exists()
    intact = plant(tmp_path / "run", log.name)
    score(bed, weights, out=tmp_path / "run", overwrite=True)
    assert intact()


def test_an_edited_record_cannot_reach_outside_its_folder(bed, weights, tmp_path):
    intact, record = plant(tmp_path, "thesis.txt"), tmp_path / "run/run.json"
    score(bed, weights, out=tmp_path / "run")
    outputs = json.loads(record.read_text())["outputs"] | {"../thesis.txt": 4, str(tmp_path / "thesis.txt"): 4}
    record.write_text(json.dumps(json.loads(record.read_text()) | {"outputs": outputs}))
    score(bed, weights, out=tmp_path / "run", overwrite=True)
    assert intact()


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.filterwarnings("ignore:Object at README")
def test_a_zarr_output_is_replaced_whole(bed, cohort, tmp_path, released):
    out = tmp_path / "filled"
    cohortrisk.impute(bed, out=out, tasks=5)
    [dataset] = out.glob("*.zarr")
    if released:
        record = json.loads((out / "run.json").read_text())
        record["outputs"] = {name: size for name, size in record["outputs"].items() if name.count("/") < 2}
        (out / "run.json").write_text(json.dumps(record))
    intact = plant(dataset, "README")
    smaller = cohort.take(slice(8)).bed(tmp_path / "small.bed")
    cohortrisk.impute(smaller, out=out, overwrite=True)
    cohortrisk.impute(smaller, out=tmp_path / "fresh")
    fresh = {path.relative_to(tmp_path / "fresh" / dataset.name) for path in (tmp_path / "fresh").glob("*.zarr/**/*")}
    assert intact() and {path.relative_to(dataset) for path in dataset.rglob("*")} == fresh | {Path("README")}


@pytest.mark.parametrize("linked", [False, True])
def test_an_output_that_is_an_input_is_refused(tmp_path, linked):
    table, out = tmp_path / "c.csv", tmp_path / "study"
    table.write_text("sample_id,age,bmi\na,50,25\nb,60,30\nc,55,22\n")
    cohortrisk.import_clinical(table, tmp_path / "store")
    out.mkdir()
    labels = out / "labels.tsv"
    labels.write_text(text := "sample_id\tevent\tyears\na\t1\t2\nb\t0\t9\nc\t0\t8\n")
    if linked:
        labels = tmp_path / "link.tsv"
        labels.symlink_to(out / "labels.tsv")
    options = {"labels": labels, "label": "event", "follow_up": "years", "onset_within": 5}
    with pytest.raises(InputError, match="is an input"):
        cohortrisk.outcomes(tmp_path / "store", out=out, overwrite=True, **options)
    assert labels.read_text() == text


def test_a_run_keeps_the_saved_reference_that_it_reads(bed, cohort, weights, tmp_path):
    run = tmp_path / "run"
    first = score(bed, weights, out=run)["w"]
    for _ in range(2):
        close(
            score(cohort.take(people=slice(3)).bed(bed), weights, reference=run, out=run, overwrite=True)["w"],
            first[:3],
        )
    score(cohort.bed(bed), weights, out=run, overwrite=True)


def test_an_output_in_a_store_is_refused(bed, weights, tmp_path):
    store, job = tmp_path / "store", tmp_path / "job.yaml"
    cohortrisk.import_genotypes(bed, store)
    (tmp_path / "link").symlink_to(store / "genotypes")
    before = sorted(store.rglob("*"))
    for out in (store, store / "genotypes/scores", tmp_path / "link/scores"):
        with pytest.raises(InputError, match="lies in the store"):
            score(store, weights, out=out, overwrite=True)
    with pytest.raises(InputError, match="lies in the store"):
        cohortrisk.import_genotypes(bed, store / "inner")
    job.write_text('steps: {a: {run: import, sources: c.bed}, b: {run: impute, inputs: "${a}", out: "${a}/filled"}}')
    with pytest.raises(InputError, match="lies in the store"):
        cohortrisk.submit(job, out=tmp_path / "run")
    assert sorted(store.rglob("*")) == before and not (tmp_path / "run").exists()


def test_a_released_run_is_replaced_without_a_trace(tmp_path):
    v1 = shutil.copytree(ROOT / "tests/formats/v1", tmp_path / "v1")
    score(v1 / "calls.zarr", v1 / "weights.txt", out=v1 / "run", min_coverage=0.1, overwrite=True)
    written = {str(path.relative_to(v1 / "run")) for path in (v1 / "run").glob("[!.]*/*")}
    assert written <= set(json.loads((v1 / "run/run.json").read_text())["outputs"])


def test_publishing_that_is_cut_at_any_point_leaves_no_result_or_a_whole_one(
    bed, cohort, weights, tmp_path, monkeypatch
):
    run, replace = tmp_path / "run", Path.replace
    score(bed, weights, out=run, format="tsv")
    intact = plant(run, "reference/GRCh37.fa")
    for point in range(100):
        write_weights(weights, cohort.weights(seed=point + 1))
        moves = iter(range(point))

        def cut(source, target, moves=moves):
            if not {".work", ".cohortrisk"} & set(target.parts) and next(moves, None) is None:
                raise KeyboardInterrupt
            return replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", cut)
            try:
                score(bed, weights, out=run, overwrite=True)
                break
            except KeyboardInterrupt:
                pass
        if (run / "run.json").exists():
            assert all((run / name).exists() for name in json.loads((run / "run.json").read_text())["outputs"])
        close(score(bed, weights, out=run, overwrite=True)["w"], cohort.slow_scores(cohort.weights(seed=point + 1)))
    assert point > 4 and intact()
    assert files.names_in(run) == {".cohortrisk", "run.json", "scores.parquet", "match_log.parquet", "reference"}


def test_outputs_are_flushed_before_the_old_ones_are_deleted(bed, weights, tmp_path, monkeypatch):
    run, flushed, fsync = tmp_path / "run", set(), os.fsync
    score(bed, weights, out=run)
    old = (run / "scores.parquet").stat()

    def note(descriptor):
        if (run / "scores.parquet").exists() and (run / "scores.parquet").stat().st_ctime_ns == old.st_ctime_ns:
            flushed.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    score(bed, weights, out=run, overwrite=True)
    assert {(run / name).stat().st_ino for name in json.loads((run / "run.json").read_text())["outputs"]} <= flushed


@pytest.mark.slow
def test_a_finished_import_leaves_no_drafts_of_a_killed_one(background, tmp_path):
    cohort, store = Cohort.random(128, 640), tmp_path / "store"
    command = ["import", "genotypes", cohort.bed(tmp_path / "c.bed"), "--to", store, "--chunk-samples", 8]
    command += ["--chunk-variants", 8]
    process = background(*command)
    assert "importing" in process.stderr.readline()
    while not (chunks := list(store.glob("genotypes/segments/*/*/call_packed/c/0"))):
        assert process.poll() is None
    process.kill()
    process.wait()
    # The kill may have fallen between two files.
    plant(chunks[0], ".0.0123abcd.tmp")
    cli(*command)
    assert not list(store.rglob("*.tmp"))
    close(cohortrisk.open_cohort(store).call_dosage, cohort.copies)


def test_a_reused_result_clears_what_a_killed_attempt_left(bed, weights, tmp_path):
    run = tmp_path / "run"
    score(bed, weights, out=run)
    plant(
        run,
        f".work/{'a' * 20}/sums/.0.npz.0123abcd.tmp",
        ".run.json.0123abcd.tmp",
        ".cohortrisk/.job.json.0123abcd.tmp",
    )
    score(bed, weights, out=run)
    assert cohortrisk.status(run)["steps"][0]["state"] == "reused"
    assert not list(run.rglob("*.tmp")) and not (run / ".work").exists()
