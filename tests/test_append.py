"""Adding plates to a store, and scoring the store as it grows."""

import shutil

import numpy as np
import pandas as pd
import pytest

import cohortrisk
from cohortrisk import InputError, import_genotypes, open_cohort, score
from cohortrisk.core import files
from helpers import ROOT, Cohort, cli, close, write_weights


@pytest.fixture
def everyone():
    return Cohort.random(100, 40)


@pytest.fixture
def store(tmp_path, everyone):
    import_genotypes(everyone.take(people=slice(60)).bed(tmp_path / "old.bed"), tmp_path / "store", chunk_samples=32)
    return tmp_path / "store"


def contents(store):
    return {path: path.stat().st_mtime_ns for path in store.glob("genotypes/**/c/**/*") if path.is_file()}


def test_a_plate_brings_its_own_variants_and_touches_no_other_chunk(tmp_path, everyone):
    old, plate = everyone.take(slice(36), slice(60)), everyone.take(slice(2, None), slice(60, None))
    import_genotypes(old.vcf(tmp_path / "old.vcf"), store := tmp_path / "store")
    before, bed = contents(store), plate.swapped(np.arange(38) < 9).bed(tmp_path / "plate.bed")
    assert "Pass --append" in cli("import", "genotypes", bed, "--to", store, code=2).stderr
    assert "now holds 100 people" in cli("import", "genotypes", bed, "--to", store, "--append").stdout
    assert before.items() <= contents(store).items()
    everyone.copies[36:, :60] = everyone.copies[:2, 60:] = np.nan
    grown = open_cohort(store)
    assert list(grown.sample_id.values) == everyone.samples
    close(grown.call_dosage, everyone.copies)
    close(grown.variant_called, (~np.isnan(everyone.copies)).sum(axis=1))
    facts = cohortrisk.inspect(store, verify=True)
    assert (facts["people"], facts["variants"], facts["batches"]) == (100, 40, 2)
    model = write_weights(tmp_path / "w.txt", everyone.weights())
    close(score(store, model, min_coverage=0.5)["w"], everyone.slow_scores(everyone.weights()))


def test_what_cannot_be_appended_changes_nothing(tmp_path, store, everyone):
    before, plate = contents(store), everyone.take(people=slice(60, None)).bed(tmp_path / "plate.bed")
    with pytest.raises(InputError, match="already holds 'p58', 'p59'"):
        import_genotypes(everyone.take(people=slice(58, None)).bed(tmp_path / "again.bed"), store, append=True)
    with pytest.raises(InputError, match="--haploid-copies 2"):
        import_genotypes(plate, store, append=True, haploid_copies=1)
    cohortrisk.simulate_cohort(out=tmp_path / "made-up", samples=5)
    with pytest.raises(InputError, match="simulated"):
        import_genotypes(tmp_path / "made-up", store, append=True)
    assert contents(store) == before
    import_genotypes(plate, store, append=True)
    with pytest.raises(InputError, match="already holds 'p60'"):
        import_genotypes(plate, store, append=True)


def test_an_append_that_stops_at_any_write_leaves_the_old_store_or_the_new(tmp_path, store, everyone, monkeypatch):
    plate, atomic, sizes = everyone.take(people=slice(60, None)).bed(tmp_path / "plate.bed"), files.atomic, set()
    for last in range(0, 200, 4):
        copy, left = shutil.copytree(store, tmp_path / str(last)), iter(range(last))

        def until_stopped(path, left=left, **options):
            if next(left, None) is None:
                raise KeyboardInterrupt
            return atomic(path, **options)

        with monkeypatch.context() as patch:
            patch.setattr(files, "atomic", until_stopped)
            try:
                import_genotypes(plate, copy, append=True)
                break
            except KeyboardInterrupt:
                pass
        held = open_cohort(copy).call_dosage
        sizes.add(held.shape[1])
        close(held, everyone.copies[:, : held.shape[1]])
        if held.shape[1] == 60:
            close(import_genotypes(plate, copy, append=True).call_dosage, everyone.copies)
    assert last > 20 and {60} <= sizes <= {60, 100}


def lose_the_first_batchs_calls(store):
    name = files.read_json(store / "genotypes/zarr.json")["attributes"]["cohortrisk"]["fingerprint"]
    for chunk in store.glob(f"genotypes/segments/{name}/*/call_packed/c/0/*"):
        chunk.unlink()


def test_scoring_the_grown_store_reads_only_the_new_people(tmp_path, panel):
    panel = panel.take()
    panel.copies[np.random.default_rng(0).random(panel.copies.shape) < 0.01] = np.nan
    whole, store = panel.bed(tmp_path / "whole.bed"), tmp_path / "store"
    models = ["t1d-grs2", write_weights(tmp_path / "w.txt", panel.weights())]
    cohortrisk.build_reference(whole, models, out=tmp_path / "reference")
    options = {"reference": tmp_path / "reference", "format": "tsv"}
    for number, people in enumerate((slice(200), slice(200, 299), slice(299, None))):
        import_genotypes(panel.take(people=people).vcf(tmp_path / f"{number}.vcf"), store, append=True)
        grown = score(store, models, out=tmp_path / "run", **options)
        lose_the_first_batchs_calls(store)
    expected = score(whole, models, **options)
    pd.testing.assert_frame_equal(grown, expected, rtol=0, atol=1e-9)
    assert len(pd.read_csv(tmp_path / "run/scores.tsv", sep="\t")) == 300
    record = grown.attrs["run"]
    assert "Scored 1 new people, and kept the scores of the other 299." in record["notes"]
    for name, facts in expected.attrs["run"]["models"].items():
        assert record["models"][name]["people_outcomes"] == facts["people_outcomes"]


@pytest.mark.parametrize("change", ["frequencies", "rows"])
def test_everyone_is_scored_again_where_new_people_change_the_others_scores(tmp_path, everyone, change):
    table = everyone.weights() if change == "frequencies" else everyone.weights().assign(allelefrequency_effect=0.4)
    model, store = write_weights(tmp_path / "w.txt", table), tmp_path / "store"
    import_genotypes(everyone.take(slice(39 if change == "rows" else 40), slice(60)).bed(tmp_path / "old.bed"), store)
    before = score(store, model, out=tmp_path / "run")["w"]
    import_genotypes(everyone.take(people=slice(60, None)).bed(tmp_path / "plate.bed"), store, append=True)
    grown = score(store, model, out=tmp_path / "run")["w"]
    close(grown, score(store, model)["w"])
    assert not np.allclose(grown[:60], before)


def test_another_cohort_or_model_still_needs_overwrite(tmp_path, store, everyone):
    model = write_weights(tmp_path / "w.txt", everyone.weights())
    score(store, model, out=tmp_path / "run")
    import_genotypes(everyone.take(people=slice(60, None)).bed(tmp_path / "plate.bed"), store, append=True)
    with pytest.raises(InputError, match="--overwrite"):
        score(store, model, out=tmp_path / "run", min_coverage=0.5)
    (tmp_path / "gone.txt").write_text("p1\n")
    cohortrisk.purge(store, tmp_path / "gone.txt")
    with pytest.raises(InputError, match="--overwrite"):
        score(store, model, out=tmp_path / "run")


def test_purge_and_keep_reach_every_batch(tmp_path, store, everyone):
    import_genotypes(everyone.take(people=slice(60, 99)).vcf(tmp_path / "plate.vcf"), store, append=True)
    import_genotypes(everyone.take(people=[99]).vcf(tmp_path / "baby.vcf"), store, append=True)
    (tmp_path / "gone.txt").write_text("p7\np70\np99\n")
    rest, model = (
        everyone.take(people=np.delete(range(100), [7, 70, 99])),
        write_weights(tmp_path / "w.txt", everyone.weights()),
    )
    close(score(store, model, remove=tmp_path / "gone.txt")["w"], rest.slow_scores(everyone.weights()))
    close(cohortrisk.purge(store, tmp_path / "gone.txt").call_dosage, rest.copies)
    assert not any(b"p99" in path.read_bytes() for path in store.rglob("*") if path.is_file())


def test_a_job_appends_once_however_often_it_is_given(tmp_path, everyone):
    everyone.take(people=slice(60)).bed(tmp_path / "old.bed")
    everyone.take(people=slice(60, None)).bed(tmp_path / "plate.bed")
    write_weights(tmp_path / "w.txt", everyone.weights())
    (tmp_path / "job.yaml").write_text(
        "out: run\nsteps:\n  old: {run: import, sources: old.bed}\n"
        "  plate: {run: import, sources: plate.bed, append: true, out: '${old}'}\n"
        "  scores: {run: score, inputs: '${plate}', models: w.txt}\n"
    )
    cohortrisk.submit(tmp_path / "job.yaml")
    assert {step["state"] for step in cohortrisk.submit(tmp_path / "job.yaml")["steps"]} == {"reused"}
    close(pd.read_parquet(tmp_path / "run/scores/scores.parquet")["w"], everyone.slow_scores(everyone.weights()))


def test_a_store_of_version_1_takes_a_plate(tmp_path):
    store = shutil.copytree(ROOT / "tests/formats/v1/calls.zarr", tmp_path / "store")
    old = Cohort.of_store(open_cohort(store))
    plate = Cohort(["new"], old.variants, np.array([[2.0], [np.nan]]))
    grown = import_genotypes(plate.vcf(tmp_path / "plate.vcf"), store, append=True)
    close(grown.call_dosage, np.hstack([old.copies, plate.copies]))
    assert cohortrisk.inspect(store)["format_version"] == 2


@pytest.mark.parametrize("stated", [[], ["##reference=GRCh38"]])
def test_frequencies_saved_from_two_builds_are_on_one(tmp_path, stated):
    old = Cohort.random(people=100, variants=30, missing=0.02)
    old.variants[["chrom", "ref", "alt"]] = "1", "A", "G"
    # On the new build, the last two variants lie where the two before them did.
    new = Cohort(old.samples, old.variants.assign(position=old.variants["position"] + 7), old.copies)
    new.variants.loc[28:, "position"] = old.variants["position"][26:28].to_numpy()
    new.variants.loc[26:27, "position"] -= 1000
    weights = old.weights().assign(hm_chr="1", hm_pos=new.variants["position"])
    model = write_weights(tmp_path / "w.txt", weights, header=["#genome_build=GRCh37", "#HmPOS_build=GRCh38"])
    plates = [old.take(slice(28), slice(50)).vcf(tmp_path / "old.vcf")]
    plates.append(new.take(people=slice(50, None)).vcf(tmp_path / "new.vcf", stated))
    first = score(plates, model, out=tmp_path / "run")
    later = score(plates[0], model, reference=tmp_path / "run", min_coverage=0.5)
    seen = Cohort(old.samples, old.variants, old.copies).slow_scores(weights[:28])
    close(later["w"], seen[:50])
    close(score(plates[1], model, reference=tmp_path / "run")["w"], first["w"][50:])
