"""A cohort is checked against GRS2: wrong strands are refused by name, and unusual but real cohorts pass."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cohortrisk
from cohortrisk import InputError
from cohortrisk.genotypes.models.haplotype_score import HaplotypeScore
from helpers import Cohort, cli, close, shared, write_weights

DQ8, MODEL = "rs9275490", HaplotypeScore("t1d-grs2")


def drawn(people, seed=0, drift=0.0, haplotypes=None):
    """A population at the model's frequencies, or one that has drifted from them by an Fst (Balding and Nichols)."""
    random, frequencies = np.random.default_rng(seed), MODEL.frequencies
    haplotypes = MODEL.haplotype_frequencies if haplotypes is None else haplotypes
    if drift:
        frequencies = random.beta(frequencies * (1 / drift - 1), (1 - frequencies) * (1 / drift - 1))
        haplotypes = random.dirichlet(haplotypes * (1 / drift - 1))
    copies = random.binomial(2, frequencies[:, None], (len(frequencies), people)).astype(float)
    pairs = random.choice(len(haplotypes), (2, people), p=haplotypes)
    copies[MODEL.tag_rows] = [(pairs == tag).sum(axis=0) for tag in range(len(MODEL.tag_rows))]
    if drift:
        # In another ancestry, tags also lie on haplotypes that they do not mark.
        strays = random.binomial(2, 0.008, (len(MODEL.tag_rows), people))
        copies[MODEL.tag_rows] = np.minimum(copies[MODEL.tag_rows] + strays, 2)
    table = MODEL.variants.assign(position=MODEL.variants["position_grch38"])
    copies = np.where((table["effect_allele"] == table["ref"]).to_numpy()[:, None], 2 - copies, copies)
    cohort = Cohort([f"p{n}" for n in range(people)], table[["chrom", "position", "id", "ref", "alt"]], copies)
    return cohort.take(np.lexsort((table["position"], table["chrom"].astype(int))))


def on_the_other_strand(cohort, snp, people=slice(None)):
    copies, row = cohort.copies.copy(), cohort.variants["id"].tolist().index(snp)
    copies[row, people] = 2 - copies[row, people]
    return replace(cohort, copies=copies)


def score(cohort, tmp_path, **options):
    return cohortrisk.score(cohort.bed(tmp_path / "c.bed"), "t1d-grs2", **options)


def test_the_command_refuses_the_tag_of_dq8_on_the_wrong_strand_and_keeps_no_scores(tmp_path):
    bed = on_the_other_strand(drawn(500), DQ8).bed(tmp_path / "c.bed")
    said = cli("score", bed, "--model", "t1d-grs2", "--model", "t1d-entropy", "--out", tmp_path / "run", code=2).stderr
    assert f"{DQ8} (the tag of DQ81)" in said and "other strand" in said
    assert not (tmp_path / "run/scores.parquet").exists()
    with pytest.raises(InputError, match=DQ8):
        cohortrisk.build_reference(bed, "t1d-grs2", out=tmp_path / "ref", components=0)
    trusted = cohortrisk.score(bed, "t1d-grs2", trust_calls=True)
    assert any(DQ8 in note for note in trusted.attrs["run"]["notes"])
    assert not [column for column in trusted if "evidence" in column]
    cohortrisk.build_reference(bed, "t1d-grs2", out=tmp_path / "ref", components=0, trust_calls=True)
    assert DQ8 in (tmp_path / "ref/run.json").read_text()
    with pytest.raises(InputError, match=f"^t1d-entropy: {DQ8}.*--trust-calls"):
        cohortrisk.score(bed, "t1d-entropy")


def test_models_that_do_not_read_the_wrong_calls_still_finish(tmp_path):
    cohort = on_the_other_strand(drawn(200), DQ8)
    bed, is_tag = cohort.bed(tmp_path / "c.bed"), (cohort.variants["id"] == DQ8).to_numpy()
    sound = write_weights(tmp_path / "sound.txt", cohort.take(np.flatnonzero(~is_tag)).weights())
    misled = write_weights(tmp_path / "misled.txt", cohort.weights())
    models = ["--model", "t1d-grs2", "--model", misled, "--model", sound]
    said = cli("score", bed, *models, "--format", "tsv", "--out", tmp_path / "run", code=2).stderr
    assert "misled: reads the calls for which t1d-grs2 is refused" in said
    scores = pd.read_parquet(tmp_path / "run/scores.parquet")
    assert list(scores) == ["sample_id", "sound", "sound_missing_weight", "sound_outcome"]
    close(scores["sound"], cohortrisk.score(bed, sound)["sound"])
    assert set(pd.read_csv(tmp_path / "run/match_log.tsv", sep="\t")["model"]) == {"sound"}


def test_a_wrong_new_plate_leaves_the_earlier_scores_alone(tmp_path):
    cohort = on_the_other_strand(drawn(300), DQ8, slice(200, None))
    sound = write_weights(tmp_path / "sound.txt", cohort.take(np.flatnonzero(cohort.variants["id"] != DQ8)).weights())
    store, models = tmp_path / "store", ["t1d-grs2", sound]
    cohortrisk.import_genotypes(cohort.take(people=slice(200)).bed(tmp_path / "old.bed"), store)
    before = cohortrisk.score(store, models, out=tmp_path / "run")
    cohortrisk.import_genotypes(cohort.take(people=slice(200, None)).bed(tmp_path / "new.bed"), store, append=True)
    with pytest.raises(InputError, match=DQ8):
        cohortrisk.score(store, models, out=tmp_path / "run")
    close(pd.read_parquet(tmp_path / "run/scores.parquet")["t1d-grs2"], before["t1d-grs2"])


@pytest.mark.parametrize("snp", [DQ8, "rs1794265", "rs116522341", "rs9269173", "rs9981624"])
def test_each_telling_snp_is_named_alone(snp, tmp_path):
    with pytest.raises(InputError, match=f"^t1d-grs2: {snp}[^;]*other strand"):
        score(on_the_other_strand(drawn(400), snp), tmp_path)


@pytest.mark.parametrize("snp", [DQ8, "rs116522341"])
def test_one_wrong_plate_among_many_files_is_found(snp, tmp_path):
    cohort = on_the_other_strand(drawn(9600), snp, slice(4800, 4896))
    parts = [slice(0, 4800), slice(4800, 4896), slice(4896, None)]
    plates = [cohort.take(people=part).bed(tmp_path / f"{n}.bed") for n, part in enumerate(parts)]
    with pytest.raises(InputError, match=rf"{snp}.*numbers [345],\d+ to [45],\d+ .*one plate"):
        cohortrisk.score(plates, "t1d-grs2")


def test_a_wrong_plate_is_found_when_its_people_are_spread_among_the_others(tmp_path):
    with pytest.raises(InputError, match=DQ8):
        score(on_the_other_strand(drawn(9600), DQ8, slice(None, None, 100)), tmp_path)


def test_one_person_gets_a_note(tmp_path):
    person = drawn(1, haplotypes=np.eye(15)[1])
    notes = score(on_the_other_strand(person, DQ8), tmp_path).attrs["run"]["notes"]
    assert any("Check its strand" in note for note in notes)


def test_one_person_with_excess_calls_gets_a_note(tmp_path):
    person = drawn(1, haplotypes=np.eye(15)[1])
    person.copies[person.variants["id"].tolist().index("rs9273369")] = 1
    notes = score(on_the_other_strand(person, DQ8), tmp_path).attrs["run"]["notes"]
    assert any("1 of 1 people have over two DQ haplotypes" in note for note in notes)


def test_excess_calls_that_no_population_has_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"over two DQ haplotypes called.*rs17843689"):
        score(on_the_other_strand(drawn(400), "rs17843689"), tmp_path)


def test_other_ancestries_and_cohorts_chosen_by_their_dq8_pass(tmp_path):
    for seed in range(8):
        assert score(drawn(2000, seed, drift=0.15), tmp_path)["t1d-grs2"].notna().all()
    chosen = score(drawn(500, haplotypes=np.eye(15)[5]), tmp_path)
    assert (chosen["t1d-grs2_dq_call"] == "DQ81/DQ81").all()


def test_a_study_of_cases_alone_passes_unless_its_strand_is_wrong(tmp_path):
    cohortrisk.simulate_cohort(out=tmp_path / "s", samples=401, cases=400)
    cases = Cohort.of_store(cohortrisk.import_genotypes(tmp_path / "s", tmp_path / "store"))
    assert not any("strand" in note for note in score(cases, tmp_path).attrs["run"]["notes"])
    with pytest.raises(InputError, match=DQ8):
        score(on_the_other_strand(cases, DQ8), tmp_path)


def test_real_people_of_several_ancestries_pass():
    bed = shared("data/genotypes/1kg_mhc_dense/g1k_subset_snps.bed")
    assert not any("strand" in note for note in cohortrisk.score(bed, "t1d-grs2").attrs["run"]["notes"])


def test_a_network_on_the_same_variants_is_checked_too(tmp_path):
    cohortrisk.simulate_cohort(out=tmp_path / "s", samples=300, cases=100)
    labels = {"labels": tmp_path / "s/labels.tsv", "label": "case"}
    cohortrisk.train("snp-net", tmp_path / "s", **labels, out=tmp_path / "net", epochs=1, folds=2, threads=1)
    scores = cohortrisk.score(drawn(300).bed(tmp_path / "right.bed"), tmp_path / "net")
    assert not [column for column in scores if "evidence" in column]
    with pytest.raises(InputError, match=f"^net: {DQ8}"):
        cohortrisk.score(on_the_other_strand(drawn(300), DQ8).bed(tmp_path / "wrong.bed"), tmp_path / "net")


def test_no_network_learns_from_the_wrong_strand_and_fusion_checks_its_cohort(tmp_path):
    cohort, random = drawn(300), np.random.default_rng(0)
    people = pd.DataFrame(
        {"sample_id": [f"p{n}" for n in range(400)], "age": random.integers(30, 70, 400), "case": np.arange(400) % 2}
    )
    people.assign(bmi=random.normal(25, 2, 400)).to_csv(tmp_path / "people.csv", index=False)
    for name, calls in (("right", cohort), ("wrong", on_the_other_strand(cohort, DQ8))):
        cohortrisk.import_genotypes(calls.bed(tmp_path / f"{name}.bed"), tmp_path / name)
        cohortrisk.import_clinical(tmp_path / "people.csv", tmp_path / name)
    options = {"panel": "t1d-grs2", "label": "case", "out": tmp_path / "net", "epochs": 1, "threads": 1}
    for recipe in ("snp-net", "fusion-net"):
        with pytest.raises(InputError, match=f"{DQ8}.*other strand"):
            cohortrisk.train(recipe, tmp_path / "wrong", **options)
    cohortrisk.train("fusion-net", tmp_path / "right", **options, splits=2)
    assert not [column for column in cohortrisk.score(tmp_path / "right", tmp_path / "net") if "evidence" in column]
    with pytest.raises(InputError, match=f"^net: {DQ8}"):
        cohortrisk.score(tmp_path / "wrong", tmp_path / "net")
