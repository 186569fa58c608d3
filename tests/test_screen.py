"""``screen`` against the HLA paper, counts by hand, and simulations with a known truth."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cohortrisk
from cohortrisk import InputError, screen
from cohortrisk.screening.cuts import Sample
from cohortrisk.screening.equations import Programme, Tally
from cohortrisk.screening.spec import Screen
from helpers import cli, cli_json, close


def test_every_cell_of_the_hla_papers_table_3():
    command = [
        "screen",
        "--sensitivity",
        0.8,
        "--specificity",
        0.83,
        "--population",
        115000,
        "--risk",
        0.005,
        "--risk",
        0.01,
        "--risk",
        0.02,
    ]
    published = {
        ("positives", "flagged"): [19912, 20275, 20999],
        ("false_positives", "false positives"): [19452, 19355, 19159],
        ("cases", "future cases"): [575, 1150, 2300],
        ("cases_detected", "cases found"): [460, 920, 1840],
    }
    rows, text = cli_json(*command), " ".join(cli(*command).stdout.split())
    for (name, title), cells in published.items():
        close([row[name] for row in rows], cells, 0.5 + 1e-9)
        assert " ".join([title, *(f"{cell:,}" for cell in cells)]) in text
    close([row["coverage"] for row in rows], 0.8)
    close(
        [rows[0]["positives"], rows[0]["ppv"], rows[0]["npv"]],
        [19912.25, 460 / 19912.25, 1 - 115 / (115000 - 19912.25)],
    )


def test_two_stages_and_costs():
    second = {
        "second_sensitivity": 0.9,
        "second_specificity": 0.99,
        "test_cost": 10,
        "second_cost": 20,
        "follow_up_cost": 100,
    }
    row = screen(sensitivity=0.8, specificity=0.9, population=10_000, risks=0.01, **second).iloc[0]
    close(row[["first_stage_positives", "cases_detected", "positives", "cases_missed"]], [1070, 72, 81.9, 28])
    close(row["cost_per_case_detected"], (100_000 + 21_400 + 8_190) / 72)


def table_of(cases, controls=(), **more):
    values = [*cases, *controls]
    return pd.DataFrame(
        {
            "sample_id": [f"p{n}" for n in range(len(values))],
            "m": values,
            "case": [1] * len(cases) + [0] * len(controls),
            **more,
        }
    )


def from_study(table, **options):
    return screen(
        table[["sample_id", "m"]], labels=table, label="case", **{"population": 1000, "risks": 0.1, **options}
    )


SMALL = table_of([5, 4, 4, 2, np.nan], [1, 1, 1, 2, 2, 3, 3, 4, 6, np.nan], site=list("AABBBAAAAABBBBB"))


@pytest.mark.parametrize(
    ("options", "cut", "found", "false"),
    [
        ({"cut": 4}, 4, 20, 90),
        ({"sensitivity": 0.4}, 3, 60, 180),
        ({"sensitivity": 0.8}, 1, 80, 540),
        ({"capacity": 240}, 3, 60, 180),
        ({"capacity": 239}, 4, 20, 90),
        ({"capacity": 1}, 6, 0, 0),
        ({"centile": 70}, 3, 60, 180),
        ({"centile": 75}, 4, 20, 90),
    ],
)
def test_cuts_keep_ties_together_and_a_case_without_a_result_is_missed(options, cut, found, false):
    row = from_study(SMALL, **options).iloc[0]
    close(
        row[["cut", "cases_detected", "false_positives", "cases_missed", "no_result"]],
        [cut, found, false, 100 - found, 110],
    )


def test_a_sensitivity_out_of_reach_is_refused():
    with pytest.raises(InputError, match=r"Only 80\.0% of cases have a result"):
        from_study(SMALL, sensitivity=0.9)


def test_strata_add_up_to_the_whole():
    table = from_study(SMALL, cut=2, by="site").set_index("stratum")
    columns = ["population", "positives", "cases", "cases_detected", "no_result"]
    close(table.loc[["A", "B"], columns].sum(), table.loc["(all)", columns])
    close(table.loc["A", columns], [490, 40, 40, 40, 0])


def test_a_population_cohort_gives_the_flag_rate_and_the_centile():
    cohort = table_of(np.arange(100) / 20)[["sample_id", "m"]]
    row = from_study(SMALL, cohort=cohort, centile=70).iloc[0]
    close(row[["cut", "positives", "cases_detected", "false_positives"]], [3.45, 300, 60, 240])
    with pytest.raises(InputError, match="which cannot be"):
        from_study(SMALL, cohort=cohort.assign(m=0.0), cut=3)


def test_an_assumed_auc_gives_the_binormal_yield_on_any_scale():
    random, risk, shift = np.random.default_rng(0), 0.02, np.sqrt(2) * stats.norm.ppf(0.9)
    cohort = table_of(np.exp(random.normal(shift * (random.random(200_000) < risk))))[["sample_id", "m"]]
    table = screen(cohort, auc=0.9, sensitivity=0.7, population=100_000, risks=risk)
    row = table.iloc[0]
    close(row["coverage"], 0.7, 1e-4)
    close(stats.norm.sf(np.log(row["cut"]) - shift), 0.7, 0.005)
    assert "cases_detected_low" not in row and any(
        "assuming an AUC of 0.9" in text for text in table.attrs["assumptions"]
    )
    with pytest.raises(InputError, match="no published AUC"):
        screen(cohort, population=10, risks=risk)


@pytest.mark.parametrize("route", ["fixed cut", "target sensitivity", "cohort"])
@pytest.mark.slow
def test_intervals_cover_the_truth_93_to_97_percent_of_the_time(route):
    random, risk, covered = np.random.default_rng(1), 0.01, []
    spec = Screen(scores="unused", population=115_000, risks=[risk])
    for _ in range(1500):
        cases = random.normal(1.8, 1, 300)
        cut = np.sort(cases)[59] if route == "target sensitivity" else 1.0
        others = (
            {"cohort": random.normal(1.8 * (random.random(2000) < risk))}
            if route == "cohort"
            else {"controls": random.normal(size=2000)}
        )
        tallies = {name: Sample.of(scores).tally(cut) for name, scores in {"cases": cases, **others}.items()}
        row = Programme(spec, risk).row({"": tallies}, draws=1500)
        found = 115_000 * risk * stats.norm.sf(cut - 1.8)
        truth = {"cases_detected": found, "positives": found + 115_000 * (1 - risk) * stats.norm.sf(cut)}
        covered.append([row[f"{name}_low"] <= value <= row[f"{name}_high"] for name, value in truth.items()])
    close(np.mean(covered, axis=0), 0.95, 0.02)


def test_a_study_and_a_cohort_scored_on_different_variants_are_refused(panel, tmp_path):
    cohortrisk.score(panel.vcf(tmp_path / "all.vcf"), "t1d-grs2", out=tmp_path / "study")
    cohortrisk.score(
        panel.take(slice(1, None)).vcf(tmp_path / "fewer.vcf"), "t1d-grs2", out=tmp_path / "cohort", format="tsv"
    )
    labels = pd.DataFrame({"sample_id": panel.samples, "case": np.arange(300) % 2})
    for cohort in (tmp_path / "cohort", tmp_path / "cohort/scores.tsv"):
        with pytest.raises(InputError, match="different variants"):
            screen(tmp_path / "study", labels=labels, label="case", cohort=cohort, population=100, risks=0.01)
    assert "AUC of 0.92" in cli("screen", tmp_path / "study", "--population", 100, "--risk", 0.01).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--sensitivity 0.8 --risk 0.01", "both --sensitivity and --specificity"),
        ("--sensitivity 80 --specificity 0.8 --risk 0.01", "--sensitivity.*less than or equal to 1"),
        ("--sensitivity 0.8 --specificity 0.8 --risk 2", "--risk.*less than 1"),
        ("--sensitivity 0.8 --specificity 0.8 --risk nan", "--risk"),
        ("scores --cut 1 --centile 90 --risk 0.01", "in one way"),
    ],
)
def test_bad_options_are_named(arguments, message):
    assert re.search(message, cli("screen", "--population", 100, *arguments.split(), code=2).stderr)


@pytest.fixture(scope="module")
def two_ancestries():
    """A study that is 70% European, and births that are 31%. The score is lower and weaker in the others."""
    random = np.random.default_rng(0)
    european = np.append(random.random(40_000) < 0.7, random.random(100_000) < 0.31)
    case = np.append(np.arange(40_000) < 20_000, random.random(100_000) < np.where(european[40_000:], 0.008, 0.003))
    scores = random.normal(np.where(european, 2.0 * case, 1.2 * case - 0.3))
    table = pd.DataFrame({"sample_id": [f"p{n}" for n in range(len(case))], "m": scores})
    labels = table[["sample_id"]].assign(
        case=pd.Series(case[:40_000], dtype="Int8"), ancestry=np.where(european, "EUR", "other")
    )
    return {"scores": table[:40_000], "cohort": table[40_000:], "labels": labels, "label": "case", "by": "ancestry"}


def true_sensitivities(cut):
    return stats.norm.sf(cut - np.array([2.0, 0.9]))


@pytest.mark.parametrize("stated", [None, {"EUR": 0.008}, ["EUR=0.008", "other = 0.003"]])
def test_a_stratums_cases_are_its_births_times_its_risk(two_ancestries, stated):
    table = screen(**two_ancestries, population=100_000, risks=0.003, stratum_risks=stated).set_index("stratum")
    strata, whole = table.loc[["EUR", "other"]], table.loc["(all)"]
    risks = np.array([0.008 if stated else 0.003, 0.003])
    close(strata["cases"], strata["population"] * risks)
    close(strata["mean_risk"], risks)
    columns = ["population", "positives", "cases", "cases_detected", "own_cases_detected"]
    close(strata[columns].sum(), whole[columns], 1e-6)
    cases = np.array([31_000, 69_000]) * risks
    truth = cases @ true_sensitivities(whole["cut"]) / cases.sum()
    close([whole["coverage"], truth], 0.8, 0.015)


def test_stated_risks_reweight_a_study_that_was_matched_by_stratum(two_ancestries):
    study = two_ancestries | {"cohort": None}
    table = screen(**study, population=100_000, risks=0.003, stratum_risks="EUR=0.008", centile=90).set_index("stratum")
    close(table.loc[["EUR", "other"], "mean_risk"], [0.008, 0.003])
    columns = ["population", "positives", "cases", "cases_detected"]
    close(table.loc[["EUR", "other"], columns].sum(), table.loc["(all)", columns], 1e-6)
    cases = np.array([70_000 * 0.008, 30_000 * 0.003])
    whole = table.loc["(all)"]
    close(whole["coverage"], cases @ true_sensitivities(whole["cut"]) / cases.sum(), 0.015)
    close(whole[["population", "positives"]], [100_000, 10_000], 20)


def test_without_labels_the_whole_is_the_sum_of_its_strata(two_ancestries):
    given = {"labels": two_ancestries["labels"], "by": "ancestry", "auc": 0.9, "stratum_risks": {"EUR": 0.008}}
    table = screen(two_ancestries["cohort"], **given, population=100_000, risks=0.003).set_index("stratum")
    close(table["cases_detected"].iloc[1:].sum(), table.loc["(all)", "cases_detected"], 1e-6)
    close(table.loc["(all)", "coverage"], 0.8, 1e-3)


def test_keep_picks_the_cohorts_people_too_unless_it_names_only_the_studys(two_ancestries, tmp_path):
    labels, births = two_ancestries["labels"], two_ancestries["cohort"]
    europeans = labels["sample_id"][labels["ancestry"] == "EUR"]
    of_births = births["sample_id"].isin(europeans)
    for kept, flagged in ((europeans, births["m"][of_births] > 1), (europeans[:20_000], births["m"] > 1)):
        kept.to_csv(tmp_path / "keep.txt", index=False, header=False)
        given = two_ancestries | {"by": None, "keep": tmp_path / "keep.txt"}
        close(screen(**given, population=100_000, risks=0.003, cut=1)["flag_rate"], [flagged.mean()])


def test_the_weighted_interval_covers_the_truth():
    random, truth, births = np.random.default_rng(0), np.array([0.9, 0.7, 0.5, 0.8]), [3000, 4000, 2000, 1000]
    programme, covered = Programme(Screen(scores="unused", population=1000, risks=0.01), 0.01), []
    for _ in range(1500):
        strata = {
            str(n): {
                "cases": Tally(400, cases, random.binomial(cases, truth[n]), 0),
                "cohort": Tally(10_000, born, 900, 0),
            }
            for n, (cases, born) in enumerate(zip([280, 60, 30, 30], births, strict=True))
        }
        row = programme.row(strata, draws=1000)
        covered.append(row["coverage_low"] <= truth @ births / 10_000 <= row["coverage_high"])
    close(np.mean(covered), 0.95, 0.02)


def test_strata_with_births_but_no_cases_in_the_study(two_ancestries):
    def with_unstudied(births):
        labels = two_ancestries["labels"].copy()
        labels.loc[len(labels) - births :, "ancestry"] = "new"
        return screen(**two_ancestries | {"labels": labels}, population=100_000, risks=0.003)

    table = with_unstudied(2_000)
    row = table.set_index("stratum").loc["new"]
    assert np.isnan(row["cases_detected"]) and row["cases"] == pytest.approx(6)
    assert any("no cases in" in note for note in table.attrs["notes"])
    with pytest.raises(InputError, match=r"no cases in 'new', where 30\.0% of future cases are"):
        with_unstudied(30_000)


@pytest.mark.parametrize(
    ("stated", "message"),
    [("AFR=0.01", "no stratum 'AFR'"), ("EUR=0,8%", "between 0 and 1"), (["EUR=0.1", "EUR=0.2"], "twice")],
)
def test_bad_stratum_risks_are_named(stated, message):
    with pytest.raises(InputError, match=message):
        from_study(SMALL.assign(site="EUR"), by="site", stratum_risks=stated)
