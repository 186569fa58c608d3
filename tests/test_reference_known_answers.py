"""References on the 1000 Genomes Project, against its populations and plink2."""

import numpy as np
import pandas as pd
import pytest

import cohortrisk
from helpers import close, shared, tool

VCF, WEIGHTS = "data/genotypes/1kg_pgs000586/PGS000586_GRCh38.vcf.gz", "data/pgs/catalog/PGS000586_hmPOS_GRCh38.txt.gz"
GRS1 = "data/genotypes/1kg_t1d_grs1/t1d30_1000g_phase3_hg38_test_callset"


@pytest.fixture(scope="module")
def people():
    return pd.read_csv(shared(f"{GRS1}.psam"), sep="\t", dtype=str).rename(columns={"#IID": "sample_id"})


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("1kg") / "store"
    cohortrisk.import_genotypes(shared(VCF), path)
    return path


def halves(people, seed, folder):
    founders = np.random.default_rng(seed).permutation(people.query("PAT == '0' and MAT == '0'")["sample_id"])
    for name, half in zip("ab", np.split(founders, [len(founders) // 2]), strict=True):
        (folder / name).write_text("\n".join(half))
    return folder / "a", folder / "b"


def build(inputs, model, out, **options):
    labels = shared(f"{GRS1}.psam")
    return cohortrisk.build_reference(inputs, model, out=out, labels=labels, by="SuperPop", overwrite=True, **options)


@pytest.mark.slow
def test_held_out_people_get_their_super_population_and_a_standard_z(people, store, tmp_path):
    """Over ten splits, chance alone moves a group's mean by 0.03, so this takes twenty."""
    results = []
    for seed in range(20):
        first, second = halves(people, seed, tmp_path)
        build(store, shared(WEIGHTS), tmp_path / "ref", keep=first)
        scores = cohortrisk.score(store, shared(WEIGHTS), reference=tmp_path / "ref", keep=second).merge(people)
        scores = scores.assign(own=scores["reference_group"] == scores["SuperPop"], z=scores["PGS000586_z_adjusted"])
        results.append(scores.groupby("SuperPop").agg(own=("own", "mean"), mean=("z", "mean"), sd=("z", "std")))
    average = pd.concat(results).groupby(level=0).mean()
    assert (average["own"][["AFR", "EAS", "SAS"]] >= 0.98).all() and average["own"]["EUR"] >= 0.93
    close(average[["mean", "sd"]], [[0, 1]] * 5, 0.1)


def test_components_and_thinning_agree_with_plink(people, store, tmp_path):
    first, _ = halves(people, 0, tmp_path)
    build(shared(VCF), shared(WEIGHTS), tmp_path / "ref", keep=first)
    rows = pd.read_parquet(tmp_path / "ref/components.parquet")["row"]
    ids = pd.read_parquet(tmp_path / "ref/frequencies.parquet")["id"][rows]
    (tmp_path / "ids").write_text("\n".join(ids))
    plink = ["plink2", "--vcf", shared(VCF), "--autosome", "--keep", first, "--extract", tmp_path / "ids"]
    tool(*plink, "--maf", 0.05, "--indep-pairwise", "1000kb", 1, 0.1, "--pca", 4, "--out", tmp_path / "p")
    assert len((tmp_path / "p.prune.in").read_text().split()) == len(ids)
    theirs = pd.read_csv(tmp_path / "p.eigenvec", sep="\t").iloc[:, 1:]
    ours = cohortrisk.score(store, shared(WEIGHTS), reference=tmp_path / "ref", keep=first).filter(regex="^pc[1-4]$")
    assert np.linalg.svd(np.linalg.qr(ours)[0].T @ np.linalg.qr(theirs)[0])[1].min() > 0.9999


def test_an_ancestry_that_the_reference_lacks_is_noticed(people, store, tmp_path):
    first, second = halves(people, 0, tmp_path)
    people.query("SuperPop == 'AFR'")[["sample_id"]].to_csv(tmp_path / "africans", index=False)
    for lacking, noticed in (({}, False), ({"remove": tmp_path / "africans"}, True)):
        build(store, shared(WEIGHTS), tmp_path / "ref", keep=first, **lacking)
        scores = cohortrisk.score(store, shared(WEIGHTS), reference=tmp_path / "ref", keep=second)
        assert ("may lack their ancestry" in str(scores.attrs["run"]["notes"])) == noticed


def test_grs1_flags_africans_as_often_as_europeans_once_adjusted(people, tmp_path):
    cohortrisk.import_genotypes([shared(VCF), shared(f"{GRS1}.pgen")], tmp_path / "store")
    built = build(tmp_path / "store", "t1d-grs1", tmp_path / "ref")
    children = people["PAT"].isin(people["sample_id"]) | people["MAT"].isin(people["sample_id"])
    assert 2580 < built["people"].iloc[-1] <= (~children).sum()
    scores = cohortrisk.score(tmp_path / "store", "t1d-grs1", reference=tmp_path / "ref")
    options = {"centile": 90, "centile_of": "EUR", "auc": 0.87, "population": 1000, "risks": 0.005}
    raw, adjusted = (
        cohortrisk.screen(scores, model=model, **options).set_index("stratum")["flag_rate"]
        for model in ("t1d-grs1", "t1d-grs1_z_adjusted")
    )
    assert raw["AFR"] < 0.02 and 0.07 < adjusted["AFR"] < 0.13
    close([raw["EUR"], adjusted["EUR"]], 0.1, 0.005)
