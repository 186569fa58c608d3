"""A withdrawal is for good."""

import json
import shutil
import signal

import pytest
import xarray as xr

import cohortrisk
from cell_helpers import changed, make_cells, saved
from cohortrisk import InputError, import_genotypes, open_cohort
from cohortrisk.cohort.spec import Purge
from cohortrisk.engine.commands import run_command
from helpers import ROOT, close
from whole_store import GONE, GROUPS, SMALL_CHUNKS, leftovers, traces

LEFT_OUT = "that a purge has withdrawn from this store"


@pytest.fixture
def store(whole, tmp_path):
    return whole.copy(tmp_path)


@pytest.fixture
def listing(tmp_path):
    def write(*lines):
        (tmp_path / "list.txt").write_text("".join(f"{line}\n" for line in lines))
        return tmp_path / "list.txt"

    return write


def without(whole, gone):
    return dict.fromkeys(GROUPS, set(whole.people.index) - set(gone))


def chunks_of(store):
    return {path: path.stat().st_ino for path in store.glob("genotypes/segments/**/c/*/*")}


@pytest.mark.parametrize("at", ["call_packed/c/0/1", "genotypes/zarr.json", "hla/.incoming", "clinical/zarr.json"])
@pytest.mark.slow
def test_resume_finishes_a_purge_after_ctrl_c(whole, store, forks, at):
    stopped = forks.start("purge", store, "--remove", whole.folder / "gone.txt", at=at, send=signal.SIGINT)
    assert stopped.code and GONE[0] in whole.held_in(store)["clinical"]
    assert cohortrisk.inspect(store)["last_purge"] == "cut short"
    with pytest.raises(InputError, match="a purge was cut short"):
        import_genotypes(whole.folder / "plate.bed", store, append=True)
    assert "finished" in forks.run("resume", store).output
    assert whole.held_in(store) == without(whole, GONE)
    assert not traces(store, *GONE) and not leftovers(store)


def test_only_the_batches_that_hold_someone_are_written_again(whole, store, listing):
    before = chunks_of(store)
    cohortrisk.purge(store, listing("person-45"))
    assert len(before.items() & chunks_of(store).items()) == len(before) - 4
    assert whole.held_in(store) == without(whole, ["person-45"])


def test_a_batch_or_a_group_that_holds_nobody_else_is_deleted(whole, store, listing, tmp_path, forks):
    (tmp_path / "one.csv").write_text("id,DRB1_1,DRB1_2\nperson-07,04:99,01:01\n")
    cohortrisk.import_hla(tmp_path / "one.csv", store, overwrite=True)
    ids = whole.everyone.samples
    close(cohortrisk.purge(store, listing(*ids[:40])).call_dosage, whole.of(ids[40:60]).copies)
    assert list(xr.open_zarr(store, group="genotypes", consolidated=False).sample_id.values) == ids[40:60]
    assert list(open_cohort(store, "clinical").sample_id.values) == ids[40:60]
    assert not (store / "hla").exists() and not traces(store, *ids[:40]) and not leftovers(store)
    assert "which now has 0" in forks.run("purge", store, "--remove", listing(*ids[:65])).output
    assert [path.name for path in store.iterdir()] == ["zarr.json"]
    assert list(import_genotypes(whole.folder / "plate.bed", store).sample_id.values) == ids[65:]


def test_unfinished_imports_file_names_and_logs_are_purged_too(whole, store, listing, tmp_path, forks):
    import_genotypes(whole.of(["person-60", "person-61"]).vcf(tmp_path / "person-60.vcf"), store, append=True)
    forks.start("import", "hla", whole.folder / "hla.csv", "--to", store, "--overwrite", at="hla/.incoming")
    late = whole.of(["person-62", "person-63"]).vcf(tmp_path / "person-62.vcf")
    forks.start("import", "genotypes", late, "--to", store, "--append", at="variant_id/c/0")
    with (store / ".cohortrisk/log.txt").open("a") as log:
        log.write("failed: names the sample 'person-07' twice\n")
    assert list(store.rglob("*.tmp")) and all(traces(store, id_) for id_ in ("person-60", "person-62"))
    # This person is in nothing but an import that was killed.
    cohortrisk.purge(store, listing("person-62"))
    assert not traces(store, "person-62") and not leftovers(store) and not (store / ".cohortrisk").exists()
    cohortrisk.purge(store, listing("person-60", "person-07"))
    assert not traces(store, "person-60", "person-07")
    assert "person-61" in whole.held_in(store)["genotypes"]


def test_parts_from_before_a_purge_are_not_used_after_it(whole, store, forks):
    again = "import", "genotypes", whole.folder / "reversed.bed", "--to", store, "--overwrite", *SMALL_CHUNKS
    forks.start(*again, at="variant_id/c/0")
    purge = "purge", store, "--remove", whole.folder / "gone.txt"
    forks.start(*purge, at=len(forks.start(*purge, at="store/zarr.json").writes) + 1)
    assert cohortrisk.inspect(store)["last_purge"] == "cut short" and list(store.glob(".work/*/segments/*.npz"))
    forks.run(*again)
    assert whole.held_in(store)["genotypes"] == without(whole, GONE)["genotypes"]


def test_later_imports_of_every_group_leave_them_out(whole, store, listing, tmp_path, forks):
    cohortrisk.purge(store, listing(*GONE, "person-65", "d0-2"))
    data = whole.folder
    for arguments, count in (
        (("genotypes", data / "reversed.bed", "--overwrite"), 2),
        (("genotypes", data / "plate.bed", "--append"), 1),
        (("hla", data / "hla.csv", "--overwrite"), 2),
        (("clinical", data / "clinical.csv", "--overwrite"), 2),
    ):
        assert f"Left out: {count} {LEFT_OUT}" in forks.run("import", *arguments, "--to", store).output
    alone = whole.of(["person-07"]).vcf(tmp_path / "alone.vcf")
    assert "Appended nobody" in forks.run("import", "genotypes", alone, "--to", store, "--append").output
    assert list(map(len, whole.held_in(store).values())) == [67, 58, 58]

    cells = make_cells(80, 60)
    unnamed = saved(changed(cells, obs=cells.obs.rename(columns={"donor": "orig.ident"})), tmp_path / "c.h5ad")
    with pytest.raises(InputError, match=r"orig\.ident has the id of someone who has withdrawn"):
        cohortrisk.import_cells(unnamed, store)
    assert cohortrisk.import_cells(unnamed, store, donor="orig.ident").n_obs == 70
    assert not traces(store, *GONE, "person-65", "d0-2")


def test_a_job_that_is_given_again_brings_nobody_back(whole, tmp_path):
    data, store = whole.folder, str(tmp_path / "store")
    steps = {
        "first": {"run": "import", "sources": str(data / "first.bed"), "out": store},
        "second": {"run": "import", "sources": str(data / "second.bed"), "out": store, "append": True},
        "scores": {"run": "score", "inputs": store, "models": str(data / "w.txt")},
    }
    purge = {"purge": {"run": "purge", "out": store, "remove": str(data / "gone.txt")}, "scores": steps["scores"]}
    for name, job in (("a", steps), ("b", purge), ("b", purge), ("a", steps)):
        (tmp_path / "job.yaml").write_text(json.dumps({"steps": job}))
        cohortrisk.plan(tmp_path / "job.yaml", out=tmp_path / name)
        states = [step["state"] for step in cohortrisk.submit(tmp_path / "job.yaml", out=tmp_path / name)["steps"]]
    assert states == ["reused", "reused", "finished"]
    assert not traces(tmp_path / "store", *GONE)
    assert cohortrisk.inspect(tmp_path / "a/scores")["people"] == 58


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["nobody"], "lists none of the people"),
        ([], "lists none of the people"),
        (["sample_id", "Person-07"], "letter case"),
        (["person-08", "PERSON-07"], "letter case"),
    ],
)
def test_a_list_that_misses_its_people_is_an_error_and_changes_nothing(store, listing, forks, lines, message):
    before = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    assert message in forks.run("purge", store, "--remove", listing(*lines), code=2).output
    assert {path: path.read_bytes() for path in store.rglob("*") if path.is_file()} == before
    assert not list(store.glob(".*"))


@pytest.mark.parametrize(
    "lines",
    [
        ["person-07 2026-01-05"],
        ["person-07,05/01/2026"],
        ["sample_id\twithdrawn", "person-07\tperson-08"],
        ["person-08 person-07"],
    ],
)
def test_a_list_names_the_same_person_however_often_it_is_given(whole, store, listing, lines):
    for _ in range(2):
        cohortrisk.purge(store, listing(*lines))
    assert whole.held_in(store) == without(whole, ["person-07"])


def test_a_second_column_that_may_not_be_the_id_is_refused(store, listing):
    with pytest.raises(InputError, match="Add a header"):
        cohortrisk.purge(store, listing("person-07 20260105"))


def test_a_damaged_record_of_withdrawals_lets_nobody_in(whole, store):
    cohortrisk.purge(store, whole.folder / "gone.txt")
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"]["cohortrisk"]["withdrawals"]["digests"].pop()
    (store / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(InputError, match="record of withdrawals is damaged"):
        import_genotypes(whole.folder / "reversed.bed", store, overwrite=True)


@pytest.mark.parametrize("name", ["calls", "dosages", "hla", "clinical", "cells"])
def test_a_store_of_version_1_is_purged(tmp_path, listing, name):
    store = shutil.copytree(ROOT / f"tests/formats/v1/{name}.zarr", tmp_path / "store")

    def ids(opened):
        return list(opened.obs_names if name == "cells" else opened.sample_id.values)

    first, *rest = ids(open_cohort(store))
    assert ids(cohortrisk.purge(store, listing(first))) == rest
    assert cohortrisk.inspect(store, verify=True)["format_version"] == 2


def plate(whole, folder, name, people):
    """Write the first people's genotypes under these lines of FID and IID."""
    bed = whole.everyone.take(people=slice(len(people))).bed(folder / f"{name}.bed")
    bed.with_suffix(".fam").write_text("".join(f"{person} 0 0 0 -9\n" for person in people))
    return bed


def ids_in(cohort):
    return set(cohort.sample_id.values)


def ages(folder, *ids):
    (folder / "ages.csv").write_text("sample_id,age\n" + "".join(f"{id_},50\n" for id_ in ids))
    return folder / "ages.csv"


TRIOS = [f"FAM{family} {number}" for family in range(4) for number in (1, 2, 3)]
NUMBERED = [f"{number} {number}" for number in range(1, 6)]
MENDED = [f"F{number} P{number}" for number in range(6)]
ONE_REPEAT = [*MENDED, "F6 P5"]


def test_a_line_that_may_mean_two_people_deletes_neither(whole, tmp_path, listing):
    store = tmp_path / "store"
    import_genotypes(plate(whole, tmp_path, "a", NUMBERED), store)
    everyone = ids_in(import_genotypes(plate(whole, tmp_path, "b", TRIOS), store, append=True))
    for lines in (["FAM1 2"], ["FAM9 2"], ["FID IID", "FAM1 2"]):
        with pytest.raises(InputError, match="who may be two people"):
            cohortrisk.purge(store, listing(*lines))
    assert ids_in(cohortrisk.purge(store, listing("FAM1_2", "3 3"))) == everyone - {"FAM1_2", "3"}
    with pytest.raises(InputError, match="who may be two people"):
        cohortrisk.purge(store, listing("FAM1 2"))
    again = import_genotypes([tmp_path / "a.bed", tmp_path / "b.bed"], store, overwrite=True)
    assert ids_in(again) == everyone - {"FAM1_2", "3"}


def test_an_iid_that_families_share_is_not_remembered_as_withdrawn(whole, tmp_path, listing):
    import_genotypes(plate(whole, tmp_path, "b", TRIOS), store := tmp_path / "store")
    assert len(ids_in(cohortrisk.purge(store, listing("FAM1 2")))) == 11
    assert "2" in ids_in(import_genotypes(plate(whole, tmp_path, "a", NUMBERED), store, append=True))


def test_a_repeated_iid_does_not_defeat_a_withdrawal(whole, tmp_path, listing):
    store, repeating = tmp_path / "store", plate(whole, tmp_path, "b", ONE_REPEAT)
    import_genotypes(repeating, store)
    cohortrisk.import_clinical(ages(tmp_path, "P2", "P3"), store)
    with pytest.raises(InputError, match="the genotypes have 'F3_P3'"):
        cohortrisk.purge(store, listing("P3"))
    cohortrisk.purge(store, listing("F3 P3", "F4 P4"))
    assert ids_in(open_cohort(store, "clinical")) == {"P2"} and not traces(store, "F3_P3")
    with pytest.raises(InputError, match="'P4' differs from the id of someone who has withdrawn"):
        cohortrisk.import_clinical(ages(tmp_path, "P2", "P4"), store, overwrite=True)
    mended = import_genotypes(plate(whole, tmp_path, "m", MENDED), store, overwrite=True)
    assert ids_in(mended) == {"P0", "P1", "P2", "P5"}
    cohortrisk.purge(store, listing("P1"))
    assert ids_in(import_genotypes(repeating, store, overwrite=True)) == {"F0_P0", "F2_P2", "F5_P5", "F6_P5"}
    cohortrisk.import_clinical(ages(tmp_path, "P2", "P7"), store, overwrite=True)
    cohortrisk.purge(store, listing("P7"))
    with pytest.raises(InputError, match="'F7_P7' differs"):
        import_genotypes(plate(whole, tmp_path, "c", ["F7 P7", "F8 P7"]), store, append=True)


def test_an_id_that_has_lost_its_zeros_neither_stays_nor_comes_back(whole, tmp_path, listing):
    store = tmp_path / "store"
    import_genotypes(plate(whole, tmp_path, "a", ["0 0005", "0 0006", "0 1234", "0 2345"]), store)
    cohortrisk.purge(store, listing("0005"))
    with pytest.raises(InputError, match="'5' differs"):
        cohortrisk.import_clinical(ages(tmp_path, 5, 6, 1234), store)
    cohortrisk.import_clinical(ages(tmp_path, 5, 6, 1234), store, remove=["5"])
    with pytest.raises(InputError, match="'6' with other leading zeros"):
        cohortrisk.purge(store, listing("0006", "1234"))
    record = run_command(Purge(out=str(store), remove=str(listing("0005", "0006", "6", "77", "F 88"))))
    assert record["notes"][0].startswith("Matched nobody: 2 on the list")
    assert ids_in(open_cohort(store, "clinical")) == {"1234"}


def import_job(folder, source, **options):
    steps = {"store": {"run": "import", "sources": str(source), **options}}
    (folder / "job.yaml").write_text(json.dumps({"steps": steps}))
    cohortrisk.submit(folder / "job.yaml", out=folder / "run")
    return folder / "run/store"


def test_a_job_that_is_given_again_drops_no_appended_plate(whole, tmp_path):
    import_job(tmp_path, whole.folder / "second.bed")
    store = import_job(tmp_path, whole.folder / "first.bed")
    import_genotypes(whole.folder / "plate.bed", store, append=True)
    with pytest.raises(InputError, match="people have been appended"):
        import_job(tmp_path, whole.folder / "reversed.bed")
    assert len(ids_in(open_cohort(store))) == 50


@pytest.mark.parametrize(("kind", "source"), [("genotypes", "first.bed"), ("clinical", "clinical.csv")])
def test_a_job_does_not_undo_a_purge_that_left_no_record(whole, tmp_path, listing, kind, source):
    store = import_job(tmp_path, whole.folder / source, kind=kind)
    # This is how version 0.1.0 purged.
    getattr(cohortrisk, f"import_{kind}")(store, store, remove=listing("person-07"), overwrite=True)
    with pytest.raises(InputError, match="may bring back people"):
        import_job(tmp_path, whole.folder / source, kind=kind)
    cohortrisk.purge(store, listing("person-07"))
    import_job(tmp_path, whole.folder / source, kind=kind, overwrite=True)
    assert not traces(store, "person-07")


def test_files_that_users_keep_in_a_store_stay(whole, store, listing):
    mine = [store / name / "mine.csv" for name in ("cells", "clinical", "hla", "genotypes", "genotypes/segments")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        shutil.copy(whole.folder / "clinical.csv", path)
    cohortrisk.import_clinical(mine[1], store, overwrite=True)
    (store / "hla/DQB1_1").write_text("mine")
    (store.parent / "more.csv").write_text("id,DQB1_1,DQB1_2\nperson-01,03:02,02:01\n")
    with pytest.raises(InputError, match="holds DQB1_1, which cohortrisk has no record of writing"):
        cohortrisk.import_hla(store.parent / "more.csv", store, overwrite=True, names_are="alleles")
    cohortrisk.purge(store, listing(*GONE))
    assert "Not purged" in run_command(Purge(out=str(store), remove=str(listing(*whole.people.index))))["notes"][0]
    left = {path for path in store.rglob("*") if path.is_file() and path.name != "zarr.json"}
    assert left == {*mine, store / "hla/DQB1_1"}


def test_a_purge_that_was_killed_holds_for_readers_and_is_resumed_without_its_list(whole, store, forks, listing):
    out, model = store.with_name("scores"), whole.folder / "w.txt"
    forks.start("score", store, "--model", model, "--out", out, at="scores.parquet")
    forks.start("purge", store, "--remove", gone := listing(*GONE), at="call_packed/c/0/1")
    gone.unlink()
    staying = [id_ for id_ in whole.people.index if id_ not in GONE]
    scores = cohortrisk.score(store, model)
    close(scores["w"], whole.of(staying).slow_scores(whole.weights))
    assert "unfinished purge" in str(scores.attrs["run"]["notes"])
    assert ids_in(import_genotypes(open_cohort(store), store.with_name("copy"))) == set(staying)
    for refused in (
        lambda: cohortrisk.score(store, model, out=out),
        lambda: cohortrisk.import_hla(store, store.with_name("copy")),
        lambda: cohortrisk.train("hla-oor", store, labels=whole.folder / "labels.csv", label="case", out=out / "m"),
    ):
        with pytest.raises(InputError, match="a purge was cut short"):
            refused()
    with pytest.raises(InputError, match="does not exist"):
        cohortrisk.purge(store, store.with_name("another.txt"))
    cohortrisk.import_clinical(whole.folder / "clinical.csv", store, overwrite=True)
    cohortrisk.resume(store)
    assert whole.held_in(store) == without(whole, GONE) and not traces(store, *GONE)


def test_a_killed_first_import_of_a_table_is_purged(whole, tmp_path, forks, listing):
    forks.start("import", "clinical", whole.folder / "clinical.csv", "--to", store := tmp_path / "store", at="age/")
    assert traces(store, "person-07")
    cohortrisk.purge(store, listing("person-07"))
    assert not traces(store, "person-07")
    assert len(ids_in(cohortrisk.import_clinical(whole.folder / "clinical.csv", store))) == 59


def test_cells_in_a_file_named_after_someone_who_has_withdrawn_are_refused(store, listing, tmp_path):
    cohortrisk.purge(store, listing("person-07"))
    cells = make_cells(80, 60)
    lone = saved(changed(cells, obs=cells.obs.drop(columns="donor")), tmp_path / "person-07.h5ad")
    with pytest.raises(InputError, match="the name of a file has the id of someone"):
        cohortrisk.import_cells(lone, store)
