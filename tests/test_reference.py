"""Building a reference, and scoring, screening and reporting with it."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score

import cohortrisk
from cohortrisk import InputError
from helpers import DS, ROOT, Cohort, cli, cli_json, close, match_log, write_vcf, write_weights
from populations import Populations, beside, write_labels

NAMES = np.array(["north", "south", "=east"])
PCS = [f"pc{n}" for n in range(1, 11)]
RESCALED = ["w_centile", "w_z", "w_z_adjusted_mean", "w_z_adjusted", "w_centile_adjusted", "w_centile_overall"]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A reference of three of four populations, and new people from those three."""
    folder, populations = tmp_path_factory.mktemp("reference"), Populations.random()
    members, newcomers = (
        populations.cohort(np.arange(600) % 3, "secret", missing=0),
        populations.cohort(np.arange(900) % 3, "n", seed=2),
    )
    table = members.weights()[::8]
    weights, labels = (
        write_weights(folder / "w.txt", table),
        write_labels(folder / "l.tsv", members, people=NAMES[np.arange(600) % 3]),
    )
    source, new, reference = members.bed(folder / "members.bed"), newcomers.bed(folder / "new.bed"), folder / "ref"
    said = cli(
        "reference", "build", source, "--model", weights, "--labels", labels, "--by", "people", "--out", reference
    )
    scores = cohortrisk.score(new, weights, reference=reference, out=folder / "run")
    return SimpleNamespace(**locals(), truth=NAMES[np.arange(900) % 3], run=folder / "run")


def score(world, cohort, tmp_path, **options):
    return cohortrisk.score(cohort.bed(tmp_path / "c.bed"), world.weights, **{"reference": world.reference} | options)


def test_new_people_get_their_group_and_scores_on_its_scale(world):
    scores = world.scores
    assert "2 decide groups" in world.said.stdout
    assert (scores["reference_group"] == world.truth).all() and (scores["reference_outcome"] == "placed").all()
    theirs = world.members.slow_scores(world.table)
    for number, name in enumerate(NAMES):
        ours, members = scores[world.truth == name], theirs[number::3]
        called = ours[ours["w_missing_weight"] == 0]
        close(called["w_z"], (called["w"] - members.mean()) / members.std(), 1e-8)
        close(ours["w_centile"], stats.percentileofscore(members, ours["w"]), 3)
        close([ours["w_z_adjusted"].mean(), ours["w_z_adjusted"].std()], [0, 1], 0.2)
    assert np.ptp(scores.groupby("reference_group")["w_centile_overall"].mean()) > 20
    close(scores["w_centile_overall"], stats.percentileofscore(theirs, scores["w"]), 2)
    close(scores["w_centile_adjusted"], 100 * stats.norm.cdf(scores["w_z_adjusted"]), 4)


def test_the_projection_equals_a_slow_twin_whatever_the_alleles_and_strand(world, tmp_path):
    cohort, random = world.newcomers.take(people=slice(40)), np.random.default_rng(0)
    cohort.copies[random.random(cohort.copies.shape) < 0.2] = np.nan
    components, card = pd.read_parquet(world.reference / "components.parquet"), cohortrisk.inspect(world.reference)
    ids = pd.read_parquet(world.reference / "frequencies.parquet")["id"][components["row"]]
    copies = cohort.copies[pd.Index(cohort.variants["id"]).get_indexer(ids)].T
    p, loadings, seen = components["frequency"].to_numpy(), components[PCS].to_numpy(float), ~np.isnan(copies)
    present = np.where(np.arange(10) < 2, seen @ loadings**2, seen.mean(axis=1, keepdims=True))
    raw = np.nan_to_num((copies - 2 * p) / np.sqrt(2 * p * (1 - p))) @ loadings / present
    expected = raw / np.sqrt(len(p)) / card["components"]["shrinkage"]
    turned = cohort.swapped(random.random(800) < 0.5).flipped(np.ones(800, bool)).take(random.permutation(800))
    for each in (cohort, turned):
        scores = score(world, each, tmp_path, min_coverage=0.5)
        close(scores[PCS], expected, 1e-6)
        assert (scores["reference_group"] == world.truth[:40]).all()


def test_one_person_alone_gets_what_they_get_in_the_cohort(world, tmp_path):
    row = int(np.isnan(world.newcomers.copies[::8]).sum(axis=0).argmax())
    alone = world.newcomers.take(people=[row])
    # Outside the model, a missing call may as well be an absent variant.
    vcf = alone.take(~np.isnan(alone.copies[:, 0]) | (np.arange(800) % 8 == 0)).vcf(tmp_path / "one.vcf")
    cli("score", vcf, "--model", world.weights, "--reference", world.reference, "--out", tmp_path / "one")
    ours, inside = pd.read_parquet(tmp_path / "one/scores.parquet").iloc[0], world.scores.iloc[row]
    assert ours["reference_group"] == inside["reference_group"] and inside["w_missing_weight"] > 0
    close(ours[["w", *PCS, *RESCALED]], inside[["w", *PCS, *RESCALED]])


def test_a_store_for_the_reference_in_many_chunks_gives_the_same(world, tmp_path):
    extra = Populations.random(50, seed=5).cohort(np.zeros(900, int), "n")
    extra = replace(extra, variants=extra.variants.assign(chrom="9", id="."))
    wide = beside(world.newcomers, extra).bed(tmp_path / "wide.bed")
    options = {"for_models": world.reference, "chunk_samples": 256, "chunk_variants": 96}
    assert cohortrisk.import_genotypes(wide, tmp_path / "s", **options).sizes["variants"] <= 801
    scores = cohortrisk.score(tmp_path / "s", world.weights, reference=world.reference, tasks=12)
    close(scores[PCS + RESCALED], world.scores[PCS + RESCALED])


def test_people_unlike_any_group(world, tmp_path):
    mixtures = np.repeat([[0.5, 0.5, 0, 0], [0, 0, 0, 1], [1, 0, 0, 0]], 100, axis=0)
    cohort = world.populations.cohort(mixtures, "u", seed=3)
    cohort.copies[np.arange(800) % 8 != 0, 200:] = np.nan
    scores = score(world, cohort, tmp_path)
    mixed, foreign, sparse = scores[:100], scores[100:200], scores[200:]
    assert scores["reference_group"].isna().mean() > 0.97 and scores["w_centile_overall"].notna().all()
    assert (mixed["reference_outcome"] == "no_similar_group").mean() > 0.9 and abs(mixed["w_z_adjusted"].mean()) < 0.3
    assert (foreign["reference_outcome"] == "outlier").mean() > 0.9
    assert (sparse["reference_outcome"] == "too_few_variants").all()
    assert scores.query("reference_outcome in ('outlier', 'too_few_variants')")[RESCALED[:5]].isna().all(axis=None)


def test_a_reference_of_one_population_knows_another_when_it_sees_it(world, tmp_path):
    north = world.members.take(people=slice(0, None, 3)).bed(tmp_path / "north.bed")
    built = cohortrisk.build_reference(north, world.weights, out=tmp_path / "ref")
    assert built.attrs["reference"]["components"]["used"] == 0 and built["group"].tolist() == ["all"]
    placed = cohortrisk.score(world.new, world.weights, reference=tmp_path / "ref")["reference_group"] == "all"
    assert placed[world.truth == "north"].all() and placed[world.truth != "north"].mean() < 0.05
    # Its own members are not thrown out by components of noise, which fit them far too well.
    assert (cohortrisk.score(north, world.weights, reference=tmp_path / "ref")["reference_outcome"] == "placed").all()


def test_a_small_panel_gets_no_adjustment(world, tmp_path):
    panel = world.newcomers.take(slice(None, None, 8))
    scores = score(world, panel, tmp_path)
    assert scores[PCS + RESCALED[:5]].isna().all(axis=None) and "No ancestry adj" in str(scores.attrs["run"]["notes"])
    close(scores["w_centile_overall"], world.scores["w_centile_overall"])
    stated, south = score(world, panel, tmp_path, reference_group="south"), world.truth == "south"
    # A missing call goes to the group's mean here, and to that of the person's own components there.
    called = south & (stated["w_missing_weight"] == 0)
    close(stated[["w_centile_in_south", "w_z_in_south"]][called], world.scores[["w_centile", "w_z"]][called])
    close(stated["w_z_in_south"][south], world.scores["w_z"][south], 0.01)
    with pytest.raises(InputError, match=r"no group 'west'\. It has '=east', 'north', 'south'"):
        score(world, panel, tmp_path, reference_group="west")

    small = world.members.take(slice(None, None, 8)).bed(tmp_path / "small.bed")
    built = cohortrisk.build_reference(small, world.weights, out=tmp_path / "ref", labels=world.labels, by="people")
    assert "No components" in built.attrs["notes"][0] and built["people"].tolist() == [200, 200, 200, 600]
    scores = score(world, panel, tmp_path, reference=tmp_path / "ref")
    assert "pc1" not in scores and "w_z_adjusted" not in scores and (scores["reference_group"] == "all").all()
    close(scores["w_centile"], world.scores["w_centile_overall"])


def test_other_variants_are_refused_until_the_reference_is_matched(world, tmp_path):
    rows = np.arange(800)
    array = world.newcomers.take((rows != 8) & (rows % 8 != 1)).bed(tmp_path / "array.bed")
    panel = world.members.take(rows != 16).bed(tmp_path / "panel.bed")
    said = cli(
        "score", array, "--model", world.weights, "--reference", world.reference, "--out", tmp_path / "o", code=2
    )
    assert "Only the reference has line 3 (rs9)" in said.stderr and "--match" in said.stderr
    options = {"labels": world.labels, "by": "people", "out": tmp_path / "ref", "overwrite": True}
    cohortrisk.build_reference(panel, world.weights, components=0, **options)
    with pytest.raises(InputError, match=r"Only the cohort has line 4 \(rs17\)"):
        cohortrisk.score(world.new, world.weights, reference=tmp_path / "ref")

    cohortrisk.build_reference(panel, world.weights, match=array, **options)
    scores = cohortrisk.score(array, world.weights, reference=tmp_path / "ref", out=tmp_path / "run")
    assert match_log(tmp_path / "run")["outcome"][:4].tolist() == ["matched", "absent", "not_shared", "matched"]
    complete = ~np.isnan(world.newcomers.copies[::8]).any(axis=0)
    close(scores["w"][complete], world.newcomers.slow_scores(world.table.drop([8, 16]))[complete])
    assert scores["reference_missing"].median() < 0.01 and (scores["reference_group"] == world.truth).all()
    close(cohortrisk.score(world.new, world.weights, reference=tmp_path / "ref")[RESCALED], scores[RESCALED])


def test_a_variant_without_calls_in_the_reference_is_not_in_it(world, tmp_path):
    members = world.members.take()
    members.copies[0] = np.nan
    cohortrisk.build_reference(members.bed(tmp_path / "m.bed"), world.weights, out=tmp_path / "ref", components=0)
    with pytest.raises(InputError, match=r"Only the cohort has line 2 \(rs1\)"):
        cohortrisk.score(world.new, world.weights, reference=tmp_path / "ref")


def test_models_are_known_by_their_weights(world, tmp_path):
    renamed = shutil.copy(world.weights, tmp_path / "v.txt")
    other = write_weights(tmp_path / "other.txt", world.members.weights(seed=1)[::8])
    scores = cohortrisk.score(world.new, [renamed, other], reference=world.reference)
    close(scores["v_z_adjusted"], world.scores["w_z_adjusted"])
    assert "other_z" not in scores and "built without it" in str(scores.attrs["run"]["notes"])
    with pytest.raises(InputError, match="another file of that name"):
        cohortrisk.score(world.new, shutil.copy(other, tmp_path / "w.txt"), reference=world.reference)


@pytest.mark.parametrize("missing_in_reference", [0, 0.08])
def test_missing_calls_do_not_pull_people_towards_the_pooled_mean(tmp_path, missing_in_reference):
    populations, groups = Populations.random(populations=2), np.arange(600) % 2
    members, complete = populations.cohort(groups, "m", 0), populations.cohort(groups, "n", 0, seed=2)
    table = members.weights().assign(effect_allele=members.variants["alt"], other_allele=members.variants["ref"])[:100]
    # The groups' means lie several SDs apart.
    table["effect_weight"] = np.sign(np.diff(populations.frequencies[:100]))
    weights, labels = write_weights(tmp_path / "w.txt", table), write_labels(tmp_path / "l.tsv", members, g=groups)
    source = populations.cohort(groups, "m", missing_in_reference).bed(tmp_path / "m.bed")
    theirs, ours = members.slow_scores(table), complete.slow_scores(table)
    truth = np.array([(ours[n::2].mean() - theirs[n::2].mean()) / theirs[n::2].std() for n in (0, 1)])
    assert abs(theirs[::2].mean() - theirs[1::2].mean()) > 4 * theirs[::2].std()
    gappy = populations.cohort(groups, "n", 0.15, seed=2).bed(tmp_path / "n.bed")
    for components, columns in ((4, ["w_z", "w_z_adjusted"]), (0, [])):
        reference = tmp_path / f"ref{components}"
        cohortrisk.build_reference(source, weights, labels=labels, by="g", components=components, out=reference)
        scores = cohortrisk.score(gappy, weights, reference=reference, reference_group="0")
        close(scores["w_z_in_0"][::2].mean(), truth[0], 0.08)
        for column in columns:
            close(scores[column].groupby(groups).mean(), truth, 0.08)


def test_a_built_reference_fills_missing_calls_before_the_model_does(world, tmp_path):
    weights = write_weights(tmp_path / "f.txt", world.table.assign(allelefrequency_effect=0.5))
    cohortrisk.build_reference(world.source, weights, out=tmp_path / "ref", components=0)
    filled = world.newcomers.take()
    means = np.nanmean(world.members.copies, axis=1, keepdims=True)
    filled.copies = np.where(np.isnan(filled.copies), means, filled.copies)
    close(cohortrisk.score(world.new, weights, reference=tmp_path / "ref")["f"], filled.slow_scores(world.table))


def test_components_leave_out_relatives_the_mhc_and_unsafe_variants(world, tmp_path):
    members = world.members.take(slice(400), slice(210))
    table = members.variants
    table.loc[[1, 2], "chrom"], table.loc[1, "position"], table.loc[3, ["ref", "alt"]] = (
        ["6", "X"],
        32_000_000,
        ["A", "T"],
    )
    members.copies[4], members.copies[5], members.copies[6, :40] = np.arange(210) < 5, members.copies[7], np.nan
    bed = members.bed(tmp_path / "m.bed")
    parents = ["secret0 secret1"] * 4 + ["gone 0"] * 3
    bed.with_suffix(".fam").write_text(
        "".join(f"0 {id_} {pair} 0 -9\n" for id_, pair in zip(members.samples, ["0 0"] * 203 + parents, strict=True))
    )
    weights = write_weights(tmp_path / "w.txt", world.table[:50])
    families = write_labels(tmp_path / "l.tsv", members, kin=["a"] * 3 + [""] * 207)
    built = cohortrisk.build_reference(bed, weights, out=tmp_path / "ref", labels=families, family="kin")
    assert built["people"].tolist() == [202] and "8 known relatives" in built.attrs["notes"][0]
    rows = pd.read_parquet(tmp_path / "ref/components.parquet")["row"]
    used = set(pd.read_parquet(tmp_path / "ref/frequencies.parquet")["id"][rows])
    assert used & {f"rs{n}" for n in range(1, 9)} == {"rs1", "rs6"} and len(used) > 350
    assert not any(b"secret" in path.read_bytes() for path in (tmp_path / "ref").rglob("*") if path.is_file())


def test_bad_input_names_its_cause(world, tmp_path):
    def build(source=world.source, **options):
        cohortrisk.build_reference(source, world.weights, out=tmp_path / "ref", **{"components": 0} | options)

    singles = write_labels(tmp_path / "l.tsv", world.members, people=np.arange(600) % 50)
    for options, message in (
        ({"source": world.members.take(people=slice(49)).bed(tmp_path / "few.bed")}, "49 people; a reference needs 50"),
        ({"by": "people"}, "--labels, which is not given"),
        ({"by": "nation", "labels": world.labels}, "no column 'nation'"),
        ({"by": "people", "labels": singles}, "none of the groups .* has 30 people"),
        ({"match": world.newcomers.take(slice(100)).bed(tmp_path / "part.bed")}, "part.bed: .* match 13 of its 100"),
        ({"by": "people", "labels": write_labels(tmp_path / "e.tsv", world.members, people="")}, "people is empty"),
        ({"used_components": 3}, "cannot be above --components"),
    ):
        with pytest.raises(InputError, match=message):
            build(**options)
        assert not (tmp_path / "ref/.work").exists()
    for name in ("summaries.json", "components.parquet", "reference.json"):
        path = shutil.copytree(world.reference, tmp_path / name) / name
        path.write_bytes(path.read_bytes().replace(b"1", b"2", 9))
        with pytest.raises(InputError, match=f"{name}: has been changed"):
            cohortrisk.inspect(path.parent)


def test_grs2_has_an_approximate_centile_and_a_calibrated_risk(tmp_path):
    labels = cohortrisk.simulate_cohort(out=tmp_path / "s", samples=60_000, missing=0, risk=0.01)
    scores = cohortrisk.score(tmp_path / "s", "t1d-grs2", prevalence=0.01)
    centiles, risks = scores["t1d-grs2_approximate_european_centile"], scores["t1d-grs2_risk"]
    close(centiles, 100 * scores["t1d-grs2"].rank(pct=True), 0.7)
    close([risks.mean() / 0.01, risks[centiles > 95].mean() / labels["case"][centiles > 95].mean()], 1, 0.12)

    # The distribution is of the variants that the cohort has.
    bim = pd.read_csv(tmp_path / "s/genotypes.bim", sep="\t", header=None)
    gone = (bim[0] != 6) | bim[1].isin(["rs1281935", "rs17211699"])
    bim.loc[gone, 1], bim.loc[gone, 3] = ".", 5
    bim.to_csv(tmp_path / "s/genotypes.bim", sep="\t", header=False, index=False)
    scores = cohortrisk.score(tmp_path / "s", "t1d-grs2", min_coverage=0.5)
    close(scores["t1d-grs2_approximate_european_centile"], 100 * scores["t1d-grs2"].rank(pct=True), 0.7)


def test_built_in_models_keep_to_the_references_variants(panel, tmp_path):
    models = ["t1d-grs2", "t1d-entropy"]
    whole, fewer = panel.bed(tmp_path / "whole.bed"), panel.take(slice(1, None)).bed(tmp_path / "fewer.bed")
    cohortrisk.build_reference(whole, models, out=tmp_path / "ref", match=fewer)
    scores = cohortrisk.score(whole, models, reference=tmp_path / "ref", prevalence=0.004)
    close(scores[models], cohortrisk.score(fewer, models)[models])
    close(scores["t1d-grs2_z"], stats.zscore(scores["t1d-grs2"]))
    assert "t1d-grs2_approximate_european_centile" not in scores and "t1d-entropy_risk" not in scores
    assert stats.spearmanr(scores["t1d-grs2_risk"], scores["t1d-grs2"])[0] > 0.9999


def test_a_simulated_reference_labels_what_is_scored_with_it(panel, tmp_path):
    cohortrisk.simulate_cohort(out=tmp_path / "s", samples=100)
    cohortrisk.build_reference(tmp_path / "s", "t1d-grs2", out=tmp_path / "ref")
    scores = cohortrisk.score(panel.bed(tmp_path / "real.bed"), "t1d-grs2", reference=tmp_path / "ref")
    assert scores["simulated"].all() and not scores.attrs["run"]["only_simulated"]


def test_screen_gives_each_group_at_a_common_cut_and_at_its_own(world):
    options = "--auc", 0.8, "--centile", 90, "--population", 9000, "--risk", 0.01
    [row] = cli_json("screen", world.run, *options, "--centile-of", "north")
    by_group = {name: world.scores["w"][world.truth == name] for name in NAMES}
    assert row["cut"] == np.sort(by_group["north"])[269] and len(row["strata"]) == 3
    for stratum in row["strata"]:
        scores, own = by_group[stratum["stratum"]], stratum["own_cut"]
        close(
            [stratum["flag_rate"], own["flag_rate"], own["cut"]],
            [(scores > row["cut"]).mean(), 0.1, np.sort(scores)[269]],
        )
    close(row["own_cut"]["positives"], 900)
    adjusted = cohortrisk.screen(world.scores, model="w_z_adjusted", auc=0.8, centile=90, population=9000, risks=0.01)
    assert np.ptp([each["flag_rate"] for each in row["strata"]]) > 0.15 > 2 * np.ptp(adjusted["flag_rate"])
    assert "Equal flag rates do not prove equal accuracy" in str(adjusted.attrs["assumptions"])
    with pytest.raises(InputError, match="no stratum 'west' for --centile-of"):
        cohortrisk.screen(world.run, auc=0.8, centile=90, centile_of="west", population=9000, risks=0.01)


def test_own_cuts_in_a_labelled_study(world, tmp_path):
    case = world.scores["w_z"] + np.random.default_rng(0).normal(size=900) > 1.2
    labels = write_labels(tmp_path / "l.tsv", world.newcomers, case=case)
    options = {"labels": labels, "label": "case", "population": 900, "risks": case.mean(), "centile": 80}
    table = cohortrisk.screen(world.run, **options).set_index("stratum")
    flagged = world.scores["w"] > table["own_cut"][world.truth].to_numpy()
    close(table["own_cases_detected"][NAMES], [(flagged & case)[world.truth == name].sum() for name in NAMES])
    close(table.loc["(all)", ["own_positives", "own_cases_detected"]], [180, (flagged & case).sum()])
    assert table["own_coverage"]["(all)"] > table["coverage"]["(all)"]

    results = cohortrisk.evaluate(world.run, labels=labels, label="case", by="reference_group").attrs["results"]
    aucs = {row["group"]: row["auc"] for row in results["w"]["subgroups"]}
    close(aucs["south"], roc_auc_score(case[1::3], world.scores["w"][1::3]))

    cohortrisk.build_reference(world.source, world.weights, out=tmp_path / "ref", components=0)
    cohortrisk.score(world.new, world.weights, reference=tmp_path / "ref", out=tmp_path / "other")
    with pytest.raises(InputError, match="from different references"):
        cohortrisk.screen(world.run, model="w_z", cohort=tmp_path / "other", **options)


@pytest.mark.slow
def test_a_job_on_a_cluster_builds_scores_screens_and_reports(world, cluster, tmp_path):
    for suffix in ("bed", "bim", "fam"):
        shutil.copy(world.folder / f"members.{suffix}", tmp_path / f"panel.{suffix}")
        shutil.copy(world.folder / f"new.{suffix}", tmp_path / f"newborns.{suffix}")
    shutil.copy(world.weights, tmp_path / "weights.txt")
    write_labels(tmp_path / "populations.tsv", world.members, population=NAMES[np.arange(600) % 3])
    job = shutil.copy(ROOT / "jobs/ancestry.yaml", tmp_path)
    cli("submit", job, "--out", tmp_path / "run", "--cluster", cluster)
    scores = pd.read_parquet(tmp_path / "run/scores/scores.parquet")
    close(scores["weights_z_adjusted"], world.scores["w_z_adjusted"], 1e-4)

    report = tmp_path / "run/report"
    page, cells = (
        (report / "report.html").read_text(),
        pd.read_csv(next(report.glob("tables/*components_1*")), sep="\t"),
    )
    assert "By stratum with a cut for each" in page and "Most similar group" in page and "secret" not in page
    assert cells["people"].min() >= 5 and (cells["people"] % 5 == 0).all() and 600 < cells["people"].sum() < 950
    card = json.loads((tmp_path / "run/reference/reference.json").read_text())
    assert card["matched"] and card["groups"]["north"] == {"people": 200, "placed_in_it": 1}


def test_the_report_hides_a_cut_that_only_the_highest_scores_pass(world, tmp_path):
    cohortrisk.screen(world.run, auc=0.8, centile=99, population=9000, risks=0.01, out=tmp_path / "s")
    cohortrisk.write_report(tmp_path / "s")
    table = pd.read_csv(next(tmp_path.glob("s/report/tables/*cut_for_each*")), sep="\t")
    assert len(table) == 4 and table["cut"].str.endswith("-").all()


def test_the_plot_shows_no_individual_even_without_rounding(world, tmp_path):
    page = cohortrisk.write_report(world.run, out=tmp_path, min_count=1)
    assert all(pd.read_csv(path, sep="\t")["people"].min() >= 5 for path in tmp_path.glob("tables/*components*"))
    assert page.read_text().count("inside its outline") >= 2


@pytest.mark.slow
def test_hla_and_network_models_are_adjusted_like_any_other(world, tmp_path):
    """Their people are joined by id with those of the genotypes, of whom the first ten have no HLA types."""
    cohortrisk.simulate_cohort(out=tmp_path / "g", samples=600, cases=150)
    cohortrisk.simulate_cohort("hla", out=tmp_path / "h", samples=590)
    panel = Cohort.of_store(cohortrisk.import_genotypes(tmp_path / "g", tmp_path / "g.zarr"))
    cohortrisk.train(
        "snp-net", tmp_path / "g", label="case", labels=tmp_path / "g/labels.tsv", out=tmp_path / "net", epochs=1
    )
    ancestry = replace(world.members, variants=world.members.variants.assign(id="."))
    both, store = beside(ancestry, panel), tmp_path / "store"
    types = pd.read_csv(tmp_path / "h/hla.tsv", sep="\t").assign(sample_id=both.samples[:9:-1])
    types.drop(columns="simulated", errors="ignore").to_csv(tmp_path / "hla.tsv", sep="\t", index=False)
    cohortrisk.import_genotypes(both.bed(tmp_path / "both.bed"), store)
    cohortrisk.import_hla(tmp_path / "hla.tsv", store)
    models = ["t1d-hla-oor", tmp_path / "net"]
    built = cohortrisk.build_reference(store, models, out=tmp_path / "ref", labels=world.labels, by="people")
    assert built.query("group == 'all'")[["people", "log_odds"]].to_numpy().tolist()[0] == [590, False]
    scores = cohortrisk.score(store, models, reference=tmp_path / "ref", prevalence=0.01).set_index("sample_id")
    for model, values in (("t1d-hla-oor", scores["t1d-hla-oor"]), ("net", special.logit(scores["net"]))):
        within = values.groupby(scores["reference_group"]).transform(stats.zscore, nan_policy="omit")
        close(scores[f"{model}_z"], within, 1e-7)
        close([scores[f"{model}_z_adjusted"].mean(), scores[f"{model}_z_adjusted"].std()], [0, 1], 0.03)
    assert scores["net_risk"].notna().any() and scores["t1d-hla-oor_centile"].isna().sum() == 10

    (tmp_path / "one").write_text("secret77")
    alone = cohortrisk.score(
        store, models[0], reference=tmp_path / "ref", keep=tmp_path / "one", prevalence=0.01, auc=0.85
    )
    columns = [f"t1d-hla-oor_{what}" for what in ("z", "centile", "z_adjusted")]
    close(alone[columns].iloc[0], scores.loc["secret77", columns])
    assert 0 < alone["t1d-hla-oor_risk"][0] < 1

    cohortrisk.import_hla(tmp_path / "hla.tsv", tmp_path / "typed")
    cohortrisk.build_reference(tmp_path / "typed", models[0], out=tmp_path / "plain")
    for reference in ("ref", "plain"):
        typed = cohortrisk.score(tmp_path / "typed", models[0], reference=tmp_path / reference).set_index("sample_id")
        close(typed["t1d-hla-oor_centile_overall"], scores["t1d-hla-oor_centile_overall"][typed.index])
    with pytest.raises(InputError, match="t2d-clinical: is not a genetic model"):
        cohortrisk.build_reference(store, "t2d-clinical", out=tmp_path / "no")


def test_a_rescaled_score_is_still_refused_on_its_training_cohort(tmp_path):
    scores = pd.DataFrame({"sample_id": list("abcd"), "m": range(4), "m_z": range(4), "m_trained_on": True})
    scores.attrs["run"] = {"models": {"m": {}}}
    labels = pd.DataFrame({"sample_id": list("abcd"), "case": [0, 1, 0, 1]})
    with pytest.raises(InputError, match="m_z was trained on 4"):
        cohortrisk.evaluate(scores, labels=labels, label="case", models="m_z")


def test_a_reference_as_it_was_first_written():
    folder = ROOT / "tests/formats/v1/built_reference"
    scores = cohortrisk.score(folder / "newborn.vcf", folder / "weights.txt", reference=folder / "reference").iloc[0]
    assert scores["reference_group"] == "b"
    close(
        scores[["weights", "pc1", "weights_centile", "weights_z", "weights_z_adjusted"]],
        [-0.4001, 0.380764, 0.522078, -2.65531, -2.647171],
        1e-6,
    )


def test_shrinkage_is_corrected_and_the_references_own_people_are_still_placed_and_adjusted(tmp_path):
    """With many variants and few people, a newcomer's projection falls a sixth short."""
    populations, groups = Populations.random(9000, 3, fst=0.06), np.arange(120) % 3
    members, new = populations.cohort(groups, "m"), populations.cohort(groups, "n", seed=2).bed(tmp_path / "new.bed")
    # The first group's mean score lies several SDs above the others'.
    table = members.weights().assign(effect_allele=members.variants["alt"], other_allele=members.variants["ref"])[:100]
    table["effect_weight"] = np.sign(populations.frequencies[:100] @ [2, -1, -1])
    weights, source = write_weights(tmp_path / "w.txt", table), members.bed(tmp_path / "m.bed")
    options = {"labels": write_labels(tmp_path / "l.tsv", members, g=groups), "by": "g", "max_r2": 1}
    card = cohortrisk.build_reference(source, weights, out=tmp_path / "ref", **options).attrs["reference"]["components"]
    own, others = (cohortrisk.score(each, weights, reference=tmp_path / "ref") for each in (source, new))
    assert max(card["shrinkage"]) < 0.87
    close(own["w_z_adjusted_mean"].groupby(groups).mean(), 0, 0.1)
    close(others["w_z_adjusted_mean"].groupby(groups).mean(), others["w_z"].groupby(groups).mean(), 0.1)
    close(others[["pc1", "pc2"]].var() / card["variance_share"][:2], 1, 0.06)
    assert (own["reference_group"] == groups.astype(str)).all() and (
        others["reference_group"] == groups.astype(str)
    ).all()


def test_dosages_make_a_reference_and_are_projected(world, tmp_path):
    def dosages(cohort, name):
        cells = np.where(
            np.isnan(cohort.copies), ".", np.abs(np.nan_to_num(cohort.copies) - 0.002).round(3).astype(str)
        )
        rows = zip(cohort.variants.itertuples(index=False), cells, strict=True)
        return write_vcf(tmp_path / name, cohort.samples, [(*row, list(each), "DS") for row, each in rows], [DS])

    options = {"labels": world.labels, "by": "people", "tasks": 3}
    cohortrisk.build_reference(dosages(world.members, "m.vcf"), world.weights, out=tmp_path / "ref", **options)
    new = dosages(world.newcomers.take(people=slice(30)), "n.vcf")
    columns = ["pc1", "pc2", "reference_residual", "w_z", "w_z_adjusted"]
    close(cohortrisk.score(new, world.weights, reference=tmp_path / "ref")[columns], world.scores[columns][:30], 0.01)


def test_a_vcf_of_variant_sites_only_is_not_projected_without_the_genome(panel, tmp_path):
    """Leaving out the sites at which someone is REF would move them towards every ALT allele."""
    others = Populations.random(400).cohort(np.arange(300) % 2, "p", missing=0)
    both = beside(replace(others, variants=others.variants.assign(id=".")), panel)
    cohortrisk.build_reference(both.bed(tmp_path / "m.bed"), "t1d-grs2", out=tmp_path / "ref", build="GRCh38")
    alone = both.take((both.copies[:, 0] > 0) | (np.arange(467) >= 400), [0]).vcf(tmp_path / "one.vcf")
    scores = cohortrisk.score(alone, "t1d-grs2", reference=tmp_path / "ref", absent_as_reference=True, build="GRCh38")
    assert scores["pc1"].isna().all() and "--fasta" in str(scores.attrs["run"]["notes"])
    inside = cohortrisk.score(tmp_path / "m.bed", "t1d-grs2", reference=tmp_path / "ref")
    close(scores["t1d-grs2_centile"], inside["t1d-grs2_centile"][:1])
