"""Risks, and the accuracy of a part of GRS2, against simulated people whose true risks are known."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special

import cohortrisk
from cohortrisk import InputError
from cohortrisk.evaluation.assumed_accuracy import is_european
from cohortrisk.genotypes.models.haplotype_score import HaplotypeScore
from cohortrisk.genotypes.simulation import DiseaseModel
from helpers import Cohort, close, write_weights

MODEL = HaplotypeScore("t1d-grs2")
PART = MODEL.variants.set_index("id")["part"]
KEPT = {
    "all": PART.index,
    "HLA alone": PART.index[PART != "non_hla"],
    "28 SNPs": PART.index[:28],
    "without most tags": PART.index.delete([2, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, *range(24, 35)]),
}


def test_the_disease_line_gives_the_published_auc():
    solved = DiseaseModel.with_auc(*MODEL.distribution(), MODEL.prevalence, MODEL.card["published_auc"])
    close([solved.intercept, solved.slope], MODEL.european_line, 1e-6)


@pytest.fixture(scope="module")
def births(tmp_path_factory):
    folder = tmp_path_factory.mktemp("births")
    labels = cohortrisk.simulate_cohort(out=folder, samples=100_000, missing=0, seed=5)
    return folder, pd.read_csv(folder / "genotypes.bim", sep="\t", header=None), special.expit(labels["true_log_odds"])


@pytest.mark.parametrize("kept", KEPT)
def test_the_part_that_is_present_has_its_own_accuracy_yield_and_risks(births, kept):
    folder, bim, truth = births
    bim, gone = bim.copy(), ~bim[1].isin(KEPT[kept])
    bim.loc[gone, 1], bim.loc[gone, 3] = ".", 5
    bim.to_csv(folder / "genotypes.bim", sep="\t", header=False, index=False)
    scores = cohortrisk.score(folder / "genotypes.bed", "t1d-grs2", prevalence=0.01, min_coverage=0.3)
    rank = scores["t1d-grs2"].rank(pct=True)
    auc = scores.attrs["run"]["models"]["t1d-grs2"]["expected_auc"]
    close(auc, (truth @ rank / truth.sum() - truth.mean() / 2) / (1 - truth.mean()), 0.004)
    assert (auc == 0.92) == (kept == "all")
    for low, high in ((0, 0.5), (0.5, 0.9), (0.9, 0.99), (0.99, 1)):
        band = (rank > low) & (rank <= high)
        close(scores["t1d-grs2_risk"][band].mean() / truth[band].mean(), 1, 0.05)
    for centile in (90, 99):
        table = cohortrisk.screen(scores, population=100_000, risks=0.01, centile=centile)
        close(table["coverage"][0], truth[scores["t1d-grs2"] > table["cut"][0]].sum() / truth.sum(), 0.015)
    assert any("derived" in text for text in table.attrs["assumptions"]) == (kept != "all")


def test_people_from_a_smaller_array_get_calibrated_risks_and_yields_among_others(tmp_path):
    labels = cohortrisk.simulate_cohort(out=tmp_path, samples=60_000, missing=0, seed=5)
    truth, bim = special.expit(labels["true_log_odds"]), pd.read_csv(tmp_path / "genotypes.bim", sep="\t", header=None)
    # All but the first 4,000 have calls at the HLA variants alone.
    calls = np.fromfile(tmp_path / "genotypes.bed", np.uint8)
    calls[3:].reshape(len(bim), -1)[~((bim[0] == 6) & bim[3].between(25e6, 35e6)), 1_000:] = 0b01010101
    calls.tofile(tmp_path / "genotypes.bed")
    scores = cohortrisk.score(tmp_path / "genotypes.bed", "t1d-grs2", prevalence=0.01)
    rank = scores["t1d-grs2"].rank(pct=True)
    for low, high in ((0, 0.5), (0.5, 0.9), (0.9, 0.99), (0.99, 1)):
        band = (rank > low) & (rank <= high)
        close(scores["t1d-grs2_risk"][band].mean() / truth[band].mean(), 1, 0.05)
    table = cohortrisk.screen(scores, population=100_000, risks=0.01, centile=90)
    close(table["coverage"][0], truth[scores["t1d-grs2"] > table["cut"][0]].sum() / truth.sum(), 0.015)
    assert any("lowered it from 0.92" in text for text in table.attrs["assumptions"])


def test_a_part_scored_by_the_first_release_asks_for_its_auc(panel, tmp_path):
    scores = cohortrisk.score(panel.take(slice(5, None)).bed(tmp_path / "c.bed"), "t1d-grs2")
    for name in ("expected_auc", "expected_sensitivities"):
        del scores.attrs["run"]["models"]["t1d-grs2"][name]
    with pytest.raises(InputError, match=r"62 of t1d-grs2's 67 variants.*--auc"):
        cohortrisk.screen(scores, population=100, risks=0.01)


@pytest.mark.parametrize("with_reference", [False, True])
def test_risks_are_calibrated_in_a_clinic(tmp_path, with_reference):
    labels = cohortrisk.simulate_cohort(out=tmp_path / "clinic", samples=6_000, cases=1_002, seed=1)
    options = {}
    if with_reference:
        cohortrisk.simulate_cohort(out=tmp_path / "population", samples=20_000, seed=2)
        cohortrisk.build_reference(tmp_path / "population", "t1d-grs2", out=tmp_path / "ref", components=0)
        options["reference"] = tmp_path / "ref"
    scores = cohortrisk.score(tmp_path / "clinic", "t1d-grs2", prevalence=0.167, out=tmp_path / "run", **options)
    known = scores["t1d-grs2_risk"].notna()
    risks = scores["t1d-grs2_risk"][known]
    truth = special.expit(labels["true_log_odds"][known] + special.logit(0.167) - special.logit(0.01))
    close(risks.mean(), 0.167, 0.01)
    assert np.abs(risks - truth).mean() < 0.01

    # The run knows that this column is a probability, and of which prevalence.
    ours = cohortrisk.evaluate(tmp_path / "run", labels=labels, label="case", models=["t1d-grs2_risk", "t1d-grs2"])
    of_risk, of_score = ours.attrs["results"].values()
    fit = sm.Logit(labels["case"][known], sm.add_constant(special.logit(risks))).fit(disp=0)
    close(of_risk["calibration"]["slope"], fit.params.iloc[1], 1e-6)
    close(of_risk["calibration"]["slope"], 1, 0.08)
    assert (of_risk["probability_at"], of_score["probability_at"], of_score["regressed_on"]) == (0.167, None, "score")


def test_a_common_disease_needs_the_references_own_prevalence(tmp_path):
    cohort = Cohort.random(200)
    bed, weights = cohort.bed(tmp_path / "c.bed"), write_weights(tmp_path / "w.txt", cohort.weights())
    cohortrisk.build_reference(bed, weights, out=tmp_path / "ref", components=0)
    given = {"reference": tmp_path / "ref", "prevalence": 0.2, "auc": 0.85}
    scores = cohortrisk.score(bed, weights, **given)
    assert "w_risk" not in scores and any("--reference-prevalence" in note for note in scores.attrs["run"]["notes"])
    close(cohortrisk.score(bed, weights, **given, reference_prevalence=0.2)["w_risk"].mean(), 0.2, 0.01)


def test_a_group_is_european_only_if_its_name_says_so():
    assert all(map(is_european, ["EUR", "White British", "eur_north", "European (non-Finnish)", "Non-Hispanic White"]))
    assert not any(map(is_european, ["AFR", "non-European", "White and Asian", "Eurasian", "centre 1"]))


def test_the_european_auc_is_not_lent_to_other_ancestries(tmp_path):
    labels = cohortrisk.simulate_cohort(out=tmp_path / "s", samples=300)
    labels = labels.assign(group=["EUR", "EUR", "AFR"] * 100, sex=["F", "M"] * 150)
    labels.to_csv(tmp_path / "groups.csv", index=False)
    cohortrisk.build_reference(
        tmp_path / "s", "t1d-grs2", labels=tmp_path / "groups.csv", by="group", out=tmp_path / "ref", components=0
    )

    def scored(**options):
        return cohortrisk.score(tmp_path / "s", "t1d-grs2", reference=tmp_path / "ref", prevalence=0.01, **options)

    # Without a group, people are compared with the whole reference, a third of which is not European.
    for options in ({}, {"reference_group": "AFR"}):
        scores = scored(**options)
        assert scores["t1d-grs2_risk"].isna().all()
        assert any("no risk for those compared with 'AFR'" in note for note in scores.attrs["run"]["notes"])
    for options in ({"reference_group": "EUR"}, {"reference_group": "AFR", "auc": 0.8}):
        scores = scored(**options)
        assert scores["t1d-grs2_risk"].notna().equals(scores["t1d-grs2"].notna())

    screen = {"labels": labels, "population": 1000, "risks": 0.01}
    with pytest.raises(InputError, match=r"33% of these people are in 'AFR'.*--auc"):
        cohortrisk.screen(scores, by="group", **screen)
    assert len(cohortrisk.screen(scores, by="group", auc=0.85, **screen)) == 3
    assert len(cohortrisk.screen(scores, by="sex", **screen)) == 3
