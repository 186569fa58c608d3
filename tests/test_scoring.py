"""Scores against slow twins, and the rules that every result obeys."""

import gc
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cohortrisk
from cohortrisk import InputError, score
from helpers import DS, GP, Cohort, cli, close, match_log, plink_sums, tool, write_vcf, write_weights


@given(
    people=st.integers(50, 150),
    variants=st.integers(1, 90),
    chunk_samples=st.integers(1, 160),
    chunk_variants=st.integers(8, 100),
    tasks=st.integers(1, 40),
)
def test_store_and_file_equal_the_slow_twin_at_any_chunking(
    tmp_path_factory, people, variants, chunk_samples, chunk_variants, tasks
):
    folder, cohort = tmp_path_factory.mktemp("chunks"), Cohort.random(people, variants, seed=variants)
    table = cohort.weights()
    table["is_dominant"], table["is_recessive"] = table.index % 5 == 1, table.index % 5 == 2
    model, bed = write_weights(folder / "w.txt", table), cohort.bed(folder / "c.bed")
    cohortrisk.import_genotypes(bed, folder / "store", chunk_samples=chunk_samples, chunk_variants=chunk_variants)
    expected = np.where(np.isnan(cohort.copies).all(axis=0), np.nan, cohort.slow_scores(table))
    for source in (bed, folder / "store"):
        close(score(source, model, tasks=tasks, min_coverage=0)["w"], expected)


def test_every_format_and_a_cluster_give_the_same_scores(tmp_path, cluster):
    cohort = Cohort.random(203, 150)
    model, vcf = write_weights(tmp_path / "w.txt", cohort.weights()), cohort.vcf(tmp_path / "c.vcf")
    tool("plink2", "--vcf", vcf, "--make-pgen", "vzs", "--out", tmp_path / "c")
    for name in ("c.bcf", "c.vcf.gz"):
        tool("bcftools", "view", vcf, "-o", tmp_path / name)
        tool("bcftools", "index", tmp_path / name)
    tool("gzip", "-S", ".plain.vcf.gz", "-k", vcf)
    sources = [
        vcf,
        cohort.bed(tmp_path / "b.bed"),
        *(tmp_path / n for n in ("c.pgen", "c.bcf", "c.vcf.gz", "c.vcf.plain.vcf.gz")),
    ]
    expected = cohort.slow_scores(cohort.weights())
    for number, source in enumerate(sources):
        store = tmp_path / f"store{number}"
        cohortrisk.import_genotypes(source, store, chunk_samples=64, chunk_variants=36, cluster=cluster)
        for name, each in (("file", source), ("store", store)):
            close(score(each, model)["w"], expected)
            close(score(each, model, out=tmp_path / f"{name}-{number}", cluster=cluster, tasks=70)["w"], expected)


def test_many_tasks_are_summed_into_few_parts(tmp_path):
    cohort = Cohort.random(50, 1200)
    model = write_weights(tmp_path / "w.txt", cohort.weights())
    scores = score(cohort.bed(tmp_path / "c.bed"), model, tasks=150, out=tmp_path / "run")
    close(scores["w"], cohort.slow_scores(cohort.weights()))
    assert "scoring: 8 of 8 parts" in cohortrisk.logs(tmp_path / "run")


def test_a_large_cohort_crosses_tiles_and_windows(tmp_path):
    cohort = Cohort.random(70_003, 300)
    model, bed = write_weights(tmp_path / "w.txt", cohort.weights()), cohort.bed(tmp_path / "c.bed")
    cohortrisk.import_genotypes(bed, tmp_path / "store")
    expected = cohort.slow_scores(cohort.weights())
    close(score(bed, model)["w"], expected)
    close(score(tmp_path / "store", model)["w"], expected)


def test_plink2_agrees_on_hard_calls_and_on_dosages(tmp_path):
    for name, more in (("calls", []), ("dosages", ["dosage-freq=0.7"])):
        prefix = tmp_path / name
        tool("plink2", "--dummy", 4500, 70, 0.02, "acgt", *more, "--seed", 1, "--make-pgen", "--out", prefix)
        variants = pd.read_csv(f"{prefix}.pvar", sep="\t")
        table = pd.DataFrame(
            {"rsID": variants["ID"], "effect_allele": variants["ALT"], "effect_weight": np.linspace(1, 2, 70)}
        )
        model = write_weights(tmp_path / "w.txt", table)
        from_file = score(prefix, model, min_coverage=0)["w"]
        np.testing.assert_allclose(from_file, plink_sums(tmp_path, ["--pfile", prefix], table), rtol=5.1e-6)
        cohortrisk.import_genotypes(prefix, tmp_path / f"{name}.zarr", chunk_samples=1000, chunk_variants=16)
        close(score(tmp_path / f"{name}.zarr", model, min_coverage=0)["w"], from_file)


@pytest.mark.parametrize("count", [2, 3, 9, 21])
def test_models_score_the_same_alone_and_together(tmp_path, panel, count):
    cohort = panel.take()
    cohort.copies[np.random.default_rng(0).random(cohort.copies.shape) < 0.01] = np.nan
    bed = cohort.bed(tmp_path / "c.bed")
    tables = [cohort.weights(seed).iloc[:: 1 + 2 * (seed % 2)] for seed in range(count)]
    models = [write_weights(tmp_path / f"m{n}.txt", table) for n, table in enumerate(tables)]
    together = score(bed, [*models, "t1d-grs2", "t1d-entropy"], strand="forward")
    for number, table in enumerate(tables):
        close(together[f"m{number}"], cohort.slow_scores(table))
    for name in ("t1d-grs2", "t1d-entropy"):
        close(together[name], score(bed, name)[name])


def test_three_people_score_the_same_alone_and_inside_12000(tmp_path):
    cohort = Cohort.random(12_000, 30, missing=0.05)
    assert np.isnan(cohort.copies[:, :3]).any()
    model, few = write_weights(tmp_path / "w.txt", cohort.weights()), cohort.take(people=slice(3))
    everyone = score(cohort.bed(tmp_path / "all.bed"), model, out=tmp_path / "run")
    few = few.swapped(np.arange(30) % 2 == 0).vcf(tmp_path / "few.vcf")
    close(score(few, model, reference=tmp_path / "run/reference")["w"], everyone["w"][:3])


def test_a_scoring_files_own_frequencies_fill_missing_calls(tmp_path, cohort):
    table = cohort.weights().assign(allelefrequency_effect=np.linspace(0.2, 0.7, 40))
    few = cohort.take(people=slice(9))
    scores = score(few.vcf(tmp_path / "c.vcf"), write_weights(tmp_path / "w.txt", table), out=tmp_path / "run")
    close(scores["w"], few.slow_scores(table))
    assert not (tmp_path / "run/reference").exists()


def test_under_50_people_a_missing_call_gives_no_result(tmp_path, cohort, weights):
    few = cohort.take(people=slice(49))
    result = cli("score", few.vcf(tmp_path / "c.vcf"), "--model", weights, "--out", tmp_path / "run")
    assert "--reference" in result.stderr
    scores, incomplete = pd.read_parquet(tmp_path / "run/scores.parquet"), np.isnan(few.copies).any(axis=0)
    close(scores["w"], np.where(incomplete, np.nan, few.slow_scores(cohort.weights())))
    assert list(scores["w_outcome"]) == ["no_frequency" if lacks else "scored" for lacks in incomplete]


def test_a_changed_or_newer_reference_is_refused(tmp_path, cohort, weights):
    vcf, reference = cohort.vcf(tmp_path / "c.vcf"), tmp_path / "run/reference"
    score(vcf, weights, out=tmp_path / "run")
    (reference / "frequencies.parquet").write_bytes((reference / "frequencies.parquet").read_bytes()[:-9])
    with pytest.raises(InputError, match="changed or damaged"):
        score(vcf, weights, reference=reference)
    (reference / "reference.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="Upgrade"):
        score(vcf, weights, reference=reference)


def test_a_person_who_lacks_over_a_quarter_of_the_weight_gets_no_result(tmp_path):
    cohort = Cohort.random(60, 20, missing=0)
    cohort.copies[:5, 0] = cohort.copies[:6, 1] = cohort.copies[:, 2] = np.nan
    table = cohort.weights().assign(effect_weight=0.1)
    scores = score(cohort.vcf(tmp_path / "c.vcf"), write_weights(tmp_path / "w.txt", table))
    close(scores["w_missing_weight"][:4], [0.25, 0.3, 1, 0])
    assert list(scores["w"][:4].isna()) == [False, True, True, False]
    assert scores.attrs["run"]["models"]["w"]["people_outcomes"] == {"scored": 58, "too_much_missing": 2}


def test_a_variant_that_nobody_has_a_call_for_adds_nothing_and_counts_as_lacking(tmp_path):
    cohort = Cohort.random(60, 20, missing=0)
    table = cohort.weights().assign(effect_weight=1.0)
    expected = cohort.slow_scores(table[1:])
    cohort.copies[0] = np.nan
    scores = score(cohort.vcf(tmp_path / "c.vcf"), write_weights(tmp_path / "w.txt", table))
    close(scores["w"], expected)
    close(scores["w_missing_weight"], 0.05)


def test_dosage_weights_are_used_exactly(tmp_path):
    vcf = write_vcf(tmp_path / "c.vcf", "abc", [(1, 5, ".", "A", "G", "0/0 0/1 1/1")])
    columns = "chr_name chr_position effect_allele other_allele dosage_0_weight dosage_1_weight dosage_2_weight"
    for effect, other, expected in (("G", "A", [0.1, 0.5, 2]), ("A", "G", [2, 0.5, 0.1])):
        model = write_weights(tmp_path / "w.txt", [(1, 5, effect, other, 0.1, 0.5, 2)], columns)
        assert list(score(vcf, model)["w"]) == expected


@pytest.mark.parametrize(
    ("header", "layout", "calls", "additive", "recessive"),
    [
        ([DS], "GT:DS", "0/1:1 1/1:1.5 0/0:0.125 0/1:.", [1, 1.5, 0.125, 1], [0, 0.5, 0, 0]),
        (
            [DS, GP],
            "GT:DS:GP",
            "0/1:1:.25,.5,.25 1/1:1.5:.2,.1,.7 ./.:0:1,0,0 1/1:.:.",
            [1, 1.5, 0, 2],
            [0.25, 0.7, 0, 1],
        ),
        ([GP], "GP", ".25,.5,.25 .2,.1,.7 1,0,0 0,0,0", [1, 1.5, 0, np.nan], [0.25, 0.7, 0, np.nan]),
    ],
)
def test_non_additive_terms_use_probabilities_or_else_interpolate(tmp_path, header, layout, calls, additive, recessive):
    vcf = write_vcf(tmp_path / "c.vcf", "abcd", [(1, 5, ".", "A", "G", calls, layout)], header)
    columns = "chr_name chr_position effect_allele effect_weight is_recessive"
    models = [write_weights(tmp_path / f"{name}.txt", [(1, 5, "G", 1, name == "r")], columns) for name in "ar"]
    cohortrisk.import_genotypes(vcf, tmp_path / "store")
    for source in (vcf, tmp_path / "store"):
        scores = score(source, models)
        close(scores["a"], additive)
        close(scores["r"], recessive)


def test_an_interaction_is_a_product_of_dosages(tmp_path):
    cohort = Cohort.random(80, 12)
    alt = cohort.variants["alt"]
    rows = [(f"rs{n + 1}", alt[n], 1, "") for n in range(12)] + [("rs2_x_rs5", f"{alt[1]}_x_{alt[4]}", 0.5, "TRUE")]
    model = write_weights(tmp_path / "w.txt", rows, "rsID effect_allele effect_weight is_interaction")
    filled = np.where(np.isnan(cohort.copies), np.nanmean(cohort.copies, axis=1, keepdims=True), cohort.copies)
    scores = score(cohort.vcf(tmp_path / "c.vcf"), model, out=tmp_path / "run", min_coverage=0.5)
    close(scores["w"], filled.sum(axis=0) + 0.5 * filled[1] * filled[4])
    assert len(match_log(tmp_path / "run")) == 13


def test_ids_stay_text(tmp_path):
    ids = ["007", "7", "1e3", "NA", "=cmd()", "-5", 'a"b']
    cohort = Cohort.random(len(ids), 5, missing=0)
    cohort.samples = ids
    model = write_weights(tmp_path / "w.txt", cohort.weights())
    cohortrisk.import_genotypes(cohort.bed(tmp_path / "c.bed"), tmp_path / "store")
    for number, source in enumerate((cohort.vcf(tmp_path / "c.vcf"), tmp_path / "c.bed", tmp_path / "store")):
        assert list(score(source, model, out=tmp_path / str(number), format="tsv")["sample_id"]) == ids
    text = pd.read_csv(tmp_path / "0/scores.tsv", sep="\t", dtype=str, keep_default_na=False)
    assert list(text["sample_id"]) == [id_.replace("=", "'=") for id_ in ids]


def test_one_unusable_file_among_many_leaves_the_others_finished(tmp_path, cohort, weights):
    table = cohort.weights().astype(object)
    table.loc[6, "effect_weight"] = "high"
    bad = write_weights(tmp_path / "bad.txt", table)
    result = cli(
        "score", cohort.vcf(tmp_path / "c.vcf"), "--model", bad, "--model", weights, "--out", tmp_path / "run", code=2
    )
    assert "bad.txt, line 8" in result.stderr
    close(pd.read_parquet(tmp_path / "run/scores.parquet")["w"], cohort.slow_scores(cohort.weights()))
    assert list(json.loads((tmp_path / "run/run.json").read_text())["refused"]) == [str(bad)]


def test_nothing_is_overwritten_unasked(tmp_path, cohort, weights):
    vcf, out = cohort.vcf(tmp_path / "c.vcf"), tmp_path / "run"
    first = score(vcf, weights, out=out, format="tsv")
    written = (out / "scores.parquet").stat().st_mtime_ns
    score(vcf, weights, out=out, format="tsv")
    write_weights(weights, cohort.weights(seed=1))
    with pytest.raises(InputError, match="--overwrite"):
        score(vcf, weights, out=out)
    with pytest.raises(InputError, match="match 0 of"):
        score(vcf, "t1d-grs2", out=out, overwrite=True)
    assert (out / "scores.parquet").stat().st_mtime_ns == written
    assert not np.allclose(score(vcf, weights, out=out, overwrite=True)["w"], first["w"])
    assert not (out / "scores.tsv").exists()
    (tmp_path / "scores.parquet").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        score(vcf, weights, out=tmp_path)


def test_model_ids_cannot_collide(tmp_path, cohort):
    vcf = cohort.vcf(tmp_path / "c.vcf")
    for names, message in ((["w.txt", "w.tsv"], "has the id 'w'"), (["w.txt", "w_outcome.txt"], "named 'w_outcome'")):
        with pytest.raises(InputError, match=message):
            score(vcf, [write_weights(tmp_path / name, cohort.weights(n)) for n, name in enumerate(names)])


@pytest.mark.parametrize("missing", [0.01, 0.2])
def test_many_models_find_their_lacking_weight_however_many_calls_are_missing(missing, tmp_path):
    cohort = Cohort.random(people=4203, variants=70, missing=missing)
    genotypes, tables = cohort.bed(tmp_path / "c.bed"), [cohort.weights(seed) for seed in range(19)]
    models = [write_weights(tmp_path / f"w{n}.txt", table) for n, table in enumerate(tables)]
    scores = cohortrisk.score(genotypes, models, min_coverage=0.1)
    for number, table in enumerate(tables):
        squares = table["effect_weight"].to_numpy() ** 2
        close(scores[f"w{number}_missing_weight"], squares @ np.isnan(cohort.copies) / squares.sum())
        close(scores[f"w{number}"], cohort.slow_scores(table))


@pytest.mark.parametrize("threads", [1, 2])
def test_models_of_unlike_sizes_equal_the_slow_twin(tmp_path, threads):
    cohort, random = Cohort.random(people=83, variants=300, missing=0.01), np.random.default_rng(1)
    sizes = np.geomspace(1, 300, 40).astype(int)
    tables = [cohort.weights(n).iloc[random.permutation(300)[:size]] for n, size in enumerate(sizes)]
    models = [write_weights(tmp_path / f"w{n}.txt", table) for n, table in enumerate(tables)]
    scores = score(cohort.bed(tmp_path / "c.bed"), models, min_coverage=0.01, threads=threads)
    for number, table in enumerate(tables):
        uncalled = np.isnan(cohort.copies[table.index]).all(axis=0)
        close(scores[f"w{number}"], np.where(uncalled, np.nan, cohort.slow_scores(table)))


def test_files_whose_rows_interleave_keep_their_own_probabilities(tmp_path):
    probable = [(1, position, ".", "A", "G", ".25,.5,.25 .2,.1,.7", "GP") for position in (5, 9)]
    called = [(1, 7, ".", "A", "G", "1/1 0/1")]
    sources = [write_vcf(tmp_path / "p.vcf", "ab", probable, [GP]), write_vcf(tmp_path / "c.vcf", "ba", called)]
    rows = [(1, position, "G", weight, True) for position, weight in ((5, 1), (7, 10), (9, 100))]
    model = write_weights(tmp_path / "w.txt", rows, "chr_name chr_position effect_allele effect_weight is_recessive")
    cohortrisk.import_genotypes(sources, tmp_path / "store")
    for source in (sources, tmp_path / "store"):
        close(score(source, model)["w"], [101 * 0.25, 101 * 0.7 + 10])


def test_a_call_leaves_the_garbage_collector_as_it_was(tmp_path, cohort, weights):
    before = gc.get_threshold()
    score(cohort.bed(tmp_path / "c.bed"), weights)
    with pytest.raises(InputError):
        score(tmp_path / "absent.bed", weights)
    assert gc.get_threshold() == before
