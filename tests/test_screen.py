"""``screen`` against the HLA paper, counts by hand, and simulations with a known truth."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cohortrisk
from cohortrisk import InputError, screen
from cohortrisk.evaluation.cuts import Sample
from cohortrisk.evaluation.screening import tallied_yield
from cohortrisk.schemas.analysis import Screen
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
        row = tallied_yield(
            spec,
            risk,
            {name: Sample.of(s).tally(cut) for name, s in {"cases": cases, **others}.items()},
            None,
            draws=1500,
        )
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
