"""A run sees one state of its inputs, and a result is reused only for the same inputs."""

import gzip
import json
import os
import shutil
import signal
import time

import numpy as np
import pandas as pd
import pytest

import cohortrisk
from cohortrisk import CohortriskError, InputError, score
from cohortrisk.core import files
from cohortrisk.core.options import IsModel, IsPath
from cohortrisk.core.registry import step_kinds
from cohortrisk.engine.input_state import InputState
from cohortrisk.io.input_files import input_files
from cohortrisk.scoring.spec import Score
from helpers import Cohort, close, write_weights
from slow_job import PARTS, SlowJob

CHANGED = "changed while this run was reading it"


def edit_unseen(path, old, new):
    """Change a file in the middle, and keep its size and time."""
    before, content = path.stat(), path.read_bytes()
    assert len(old) == len(new) and old in content
    path.write_bytes(content.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def once_at(stage, action, tasks_done=0):
    """A listener that acts when a run first gets so far."""
    left = [action]

    def listen(status):
        if left and any(step.stage == stage and step.tasks_done >= tasks_done for step in status.steps):
            left.pop()()

    return listen


def stop():
    raise KeyboardInterrupt


@pytest.fixture
def own_job(slow_job, tmp_path):
    """The slow job, with inputs that a test may change."""
    return SlowJob(shutil.copytree(slow_job.file.parent, tmp_path / "in") / "job.yaml", slow_job.expected)


@pytest.mark.parametrize("change", ["purge", "import", "purge on a cluster"])
@pytest.mark.slow
def test_a_store_that_changes_under_a_paused_run_stops_it(own_job, background, tmp_path, change, request):
    folder, run = own_job.file.parent, tmp_path / "run"
    where = ["--cluster", request.getfixturevalue("cluster")] if "cluster" in change else []
    process = background("submit", own_job.file, "--out", run, *where)
    own_job.wait_until_under_way(run)
    process.send_signal(signal.SIGSTOP)
    if change == "import":
        cohortrisk.import_genotypes(
            Cohort.random(128, 640, seed=1).bed(folder / "c.bed"), folder / "store", overwrite=True
        )
    else:
        (folder / "gone.txt").write_text("p0\n")
        cohortrisk.purge(folder / "store", remove=folder / "gone.txt")
    process.send_signal(signal.SIGCONT)
    message = process.stderr.read()
    assert process.wait() == 1 and f"store: its genotypes {CHANGED}" in message and "Traceback" not in message
    assert not (run / "scores/scores.parquet").exists()
    assert where or not own_job.parts(run)


@pytest.mark.slow
def test_a_bed_that_is_replaced_under_a_paused_run_stops_it(background, tmp_path):
    cohort, run = Cohort.random(50, 4000), tmp_path / "run"
    model, bed = write_weights(tmp_path / "w.txt", cohort.weights()), cohort.bed(tmp_path / "c.bed")
    other = cohort.take(people=slice(None, None, -1))
    other.bed(tmp_path / "new.bed")
    process = background("score", bed, "--model", model, "--tasks", 1000, "--out", run)
    assert "scoring" in process.stderr.readline()
    process.send_signal(signal.SIGSTOP)
    (tmp_path / "new.bed").replace(bed)
    process.send_signal(signal.SIGCONT)
    assert f"c.bed: {CHANGED}" in process.stderr.read() and process.wait() == 1
    assert files.names_in(run) == {".cohortrisk"}
    cohortrisk.resume(run)
    close(pd.read_parquet(run / "scores.parquet")["w"], other.slow_scores(cohort.weights()))


@pytest.mark.parametrize("name", ["c.bed", "c.bim", "c.fam", "w.txt", "keep.txt"])
def test_every_input_is_watched_even_if_its_change_is_undone(cohort, weights, tmp_path, name):
    bed, keep = cohort.bed(tmp_path / "c.bed"), tmp_path / "keep.txt"
    keep.write_text("\n".join(cohort.samples[:55]))

    def away_and_back():
        (tmp_path / name).rename(tmp_path / "away").rename(tmp_path / name)

    with pytest.raises(CohortriskError, match=f"{name}: {CHANGED}"):
        score(bed, weights, keep=keep, out=tmp_path / "run", listener=once_at("writing", away_and_back))


@pytest.mark.parametrize("kind", ["genotypes", "clinical"])
def test_an_import_whose_source_changes_commits_nothing(cohort, tmp_path, kind):
    source = cohort.vcf(tmp_path / "c.vcf") if kind == "genotypes" else tmp_path / "c.csv"
    if kind == "clinical":
        source.write_text("sample_id,age,bmi\na,50,25\nb,60,30\n")
    with pytest.raises(CohortriskError, match=CHANGED):
        getattr(cohortrisk, f"import_{kind}")(source, tmp_path / "store", listener=once_at("committing", source.touch))
    with pytest.raises(InputError):
        cohortrisk.open_cohort(tmp_path / "store", kind)


def test_another_group_may_be_imported_during_and_after_a_run(cohort, weights, tmp_path):
    store, table, run = tmp_path / "store", tmp_path / "c.csv", tmp_path / "run"
    cohortrisk.import_genotypes(cohort.bed(tmp_path / "c.bed"), store)
    table.write_text("sample_id,age,bmi\np0,50,25\np1,60,30\n")
    listener = once_at("writing", lambda: cohortrisk.import_clinical(table, store))
    close(score(store, weights, out=run, listener=listener)["w"], cohort.slow_scores(cohort.weights()))
    score(store, weights, out=run)
    assert cohortrisk.status(run)["steps"][0]["state"] == "reused"


def test_parts_made_from_a_state_that_was_undone_are_not_resumed(tmp_path):
    cohort, run = Cohort.random(50, 1200), tmp_path / "run"
    model, bed = write_weights(tmp_path / "w.txt", cohort.weights()), cohort.bed(tmp_path / "c.bed")
    cohort.take(people=slice(None, None, -1)).bed(tmp_path / "new.bed")
    swap = once_at("scoring", lambda: (bed.rename(tmp_path / "old.bed"), (tmp_path / "new.bed").rename(bed)))
    end = once_at("writing", stop)
    with pytest.raises((KeyboardInterrupt, CohortriskError)):
        score(bed, model, tasks=20, out=run, listener=lambda status: (swap(status), end(status)))
    (tmp_path / "old.bed").replace(bed)
    close(score(bed, model, tasks=20, out=run)["w"], cohort.slow_scores(cohort.weights()))


@pytest.mark.slow
def test_a_list_that_is_written_again_unchanged_keeps_the_checked_parts(own_job, tmp_path, monkeypatch):
    monkeypatch.setattr(InputState, "check_is_due", True)
    run, model = tmp_path / "run", own_job.file.with_name("w.txt")
    with pytest.raises(KeyboardInterrupt):
        cohortrisk.submit(own_job.file, out=run, listener=once_at("scoring", stop, tasks_done=500))
    model.write_bytes(model.read_bytes())
    assert 0 < cohortrisk.resume(run)["steps"][0]["parts_reused"] < PARTS
    own_job.check(run)


def test_a_store_imported_again_under_another_build_is_another_input(cohort, tmp_path):
    model = write_weights(tmp_path / "w.txt", cohort.weights().drop(columns="rsID"), header=["#genome_build=GRCh37"])
    bed, store, run = cohort.bed(tmp_path / "c.bed"), tmp_path / "store", tmp_path / "run"
    cohortrisk.import_genotypes(bed, store, build="GRCh37")
    score(store, model, out=run)
    cohortrisk.import_genotypes(bed, store, build="GRCh38", overwrite=True)
    with pytest.raises(InputError, match="comes from other inputs"):
        score(store, model, out=run)
    with pytest.raises(InputError, match="GRCh38"):
        score(store, model, out=run, overwrite=True)


def test_a_fam_and_labels_are_known_by_their_whole_content(tmp_path):
    cohort, run, labels = Cohort.random(30_000, 8, missing=0), tmp_path / "run", tmp_path / "labels.csv"
    model, bed = write_weights(tmp_path / "w.txt", cohort.weights()), cohort.bed(tmp_path / "c.bed")
    score(bed, model, out=run)
    pd.DataFrame({"sample_id": cohort.samples, "case": np.arange(30_000) % 2}).to_csv(labels, index=False)
    options = {"labels": labels, "label": "case", "out": tmp_path / "auc"}
    cohortrisk.evaluate(run, **options)
    edit_unseen(labels, b"p15000,0", b"p15000,1")
    with pytest.raises(InputError, match="comes from other inputs"):
        cohortrisk.evaluate(run, **options)
    cohortrisk.evaluate(run, **options, overwrite=True)
    assert cohortrisk.inspect(tmp_path / "auc")["results"]["w"]["cases"] == 15_001

    edit_unseen(bed.with_suffix(".fam"), b"p15000 ", b"q15000 ")
    with pytest.raises(InputError, match="comes from other inputs"):
        score(bed, model, out=run)
    assert "q15000" in score(bed, model, out=run, overwrite=True).reset_index()["sample_id"].tolist()


def test_overwrite_computes_again(tmp_path):
    cohort, run = Cohort.random(2_000, 400), tmp_path / "run"
    model, bed = write_weights(tmp_path / "w.txt", cohort.weights()), cohort.bed(tmp_path / "c.bed")
    score(bed, model, out=run)
    # This is the one change that a fingerprint cannot see.
    before = bed.stat()
    cohort.copies[200] = 2 - cohort.copies[200]
    cohort.bed(bed)
    os.utime(bed, ns=(before.st_atime_ns, before.st_mtime_ns))
    close(score(bed, model, out=run, overwrite=True)["w"], cohort.slow_scores(cohort.weights()))


def test_the_sidecars_of_a_bgen_and_of_a_matrix_are_inputs(tmp_path):
    for name in ("c.bgen", "c.sample", "a_matrix.mtx", "a_barcodes.tsv.gz"):
        (tmp_path / name).write_bytes(gzip.compress(b""))
    steps = (
        Score(inputs=str(tmp_path / "c.bgen"), models="t1d-grs1", out="run"),
        step_kinds()["import cells"](sources=str(tmp_path / "a_matrix.mtx"), out="store"),
    )
    whole = {file.path.name for step in steps for file in input_files(step) if not file.bulky}
    assert {"c.sample", "a_barcodes.tsv.gz", "variants.tsv"} <= whole and not {"c.bgen", "a_matrix.mtx"} & whole


@pytest.mark.parametrize("command", [name for name in step_kinds() if name != "report"])
def test_every_path_field_of_every_step_is_in_its_fingerprint(command, tmp_path):
    kind, path = step_kinds()[command], tmp_path / "input.vcf"
    for field, declared in kind.model_fields.items():
        if field != "out" and {IsPath, IsModel} & {each for each in declared.metadata if isinstance(each, type)}:
            value = [str(path)] if "list" in str(declared.annotation) else str(path)
            required = dict.fromkeys(name for name, each in kind.model_fields.items() if each.is_required())
            step = kind.model_construct(**required | {field: value, "out": str(tmp_path / "out")})
            path.write_text("one")
            first = InputState(step).fingerprint()
            edit_unseen(path, b"one", b"two")
            assert InputState(step).fingerprint() != first, field


def test_a_check_of_many_files_takes_a_small_share_of_the_time(tmp_path):
    for number in range(2_000):
        (tmp_path / f"{number}.vcf").write_text("")
    state = InputState(Score(inputs=str(tmp_path / "*.vcf"), models="t1d-grs1", out=str(tmp_path / "run")))
    started = time.process_time()
    state.check()
    assert time.process_time() - started < 0.5 and not state.check_is_due


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    cohortrisk.simulate_cohort("hla", out=folder / "made", samples=200, cases=100)
    cohortrisk.import_hla(folder / "made", folder / "store")
    cohortrisk.train("hla-oor", folder / "store", labels=folder / "made/labels.tsv", label="case", out=folder / "model")
    return folder


def test_a_trained_models_files_are_checked(trained, tmp_path):
    model = shutil.copytree(trained / "model", tmp_path / "model")
    card, expected = (model / "model.json").read_text(), score(trained / "store", model)["model"]
    for old, new in (("DRB1", "DRB3"), ('"checksum"', '"checksun"'), ('"simulated": true', '"simulated": false')):
        assert old in card
        (model / "model.json").write_text(card.replace(old, new, 1))
        with pytest.raises(InputError, match=r"model\.json"):
            score(trained / "store", model)
    # Another program may save the same content in another way.
    (model / "model.json").write_text(json.dumps(json.loads(card), sort_keys=True))
    pd.read_parquet(model / "trained_on.parquet")[1:].to_parquet(model / "trained_on.parquet")
    with pytest.raises(InputError, match=r"trained_on\.parquet: has been changed"):
        score(trained / "store", model)
    (model / "trained_on.parquet").unlink()
    close(score(trained / "store", model)["model"], expected)
