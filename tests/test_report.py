"""The report, in a real browser, and what it must not reveal."""

import base64
import html
import json
import os
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import cohortrisk
from cohortrisk.report.disclosure import Disclosure
from helpers import cli, close, tool

SCRIPT, FORMULA = "<script>document.title='run'</script>", "=cmd()"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A job on people who are not marked as simulated: 113 cases, of whom 3 are in a group of their own."""
    folder, random = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    case = np.arange(1007) < 113
    table = pd.DataFrame(
        {
            "sample_id": [f"secret{n}" for n in range(1007)],
            SCRIPT: random.normal(1.5 * case),
            FORMULA: random.normal(case),
        }
    )
    table.iloc[-2:, 1] = np.nan
    table.to_csv(folder / "scores.csv", index=False)
    site = np.where(np.arange(1007) < 3, "tiny", np.resize([FORMULA, "$x^$ <b>"], 1007))
    table[["sample_id"]].assign(case=case, site=site, age=random.normal(size=1007)).to_csv(
        folder / "labels.csv", index=False
    )
    common = {"scores": "scores.csv", "labels": "labels.csv", "label": "case", "by": "site"}
    steps = {
        "accuracy": {"run": "evaluate", **common, "covariates": "age", "thresholds": [-0.5, 1, 3]},
        "yield": {"run": "screen", **common, "model": SCRIPT, "population": 115000, "risks": [0.005, 0.01]},
        "report": {"run": "report"},
    }
    (folder / "job.yaml").write_text(json.dumps({"out": "run", "steps": steps}))
    cli("submit", folder / "job.yaml")
    return folder / "run"


def table(report, name):
    return pd.read_csv(next(report.glob(f"tables/*_{name}*.tsv")), sep="\t", dtype=str, keep_default_na=False)


def test_the_page_opens_offline_and_names_stay_text(run, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync"
    sandbox = ["--no-sandbox"] * (os.geteuid() == 0)
    page = (run / "report/report.html").as_uri()
    dom = tool("chromium", *flags.split(), *sandbox, f"--user-data-dir={tmp_path}", "--dump-dom", page, timeout=120)
    assert "<title>Screening report</title>" in dom and "<script" not in dom and "<b>" not in dom
    assert html.escape(SCRIPT, quote=False) in dom
    assert dom.count("for research, not diagnosis") == 1
    assert dom.index("future cases (") < dom.index("<table")
    assert all(source.startswith("data:") for source in re.findall(r'src="([^"]*)"', dom))
    figures = [ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r'base64,([^"]*)"', dom)]
    assert len(figures) == 13
    texts = {text.strip() for figure in figures for text in figure.itertext()}
    assert {FORMULA, "cases, $x^$ <b>"} <= texts


def test_every_table_is_a_file_with_no_formula_and_no_sample_id(run):
    page = (run / "report/report.html").read_text()
    links = re.findall(r'href="(tables/[^"]*)"', page)
    assert len(links) >= page.count("<table") and sorted(links) == sorted(
        f"tables/{path.name}" for path in run.glob("report/tables/*")
    )
    for path in (*run.glob("report/tables/*"), run / "accuracy/evaluation.tsv", run / "yield/yield.tsv"):
        assert not re.search(r'(^|\t)"?=', path.read_text(), re.MULTILINE)
    assert "'=cmd()" in set(table(run / "report", "discrimination")["model"])
    assert not any("secret" in path.read_text() for path in run.glob("report/**/*.*"))


@pytest.mark.parametrize("minimum", [5, 21])
def test_small_counts_are_hidden_and_every_rate_comes_from_rounded_counts(run, tmp_path, minimum):
    cli("report", run, "--min-count", minimum, "--out", tmp_path / "report")
    assert not any("tiny" in path.read_text() for path in (tmp_path / "report").glob("**/[!.]*.*"))
    row = table(tmp_path / "report", "discrimination").iloc[0]
    cases = round(113 / minimum) * minimum
    assert (row["cases"], row["no result"]) == (str(cases), f"<{minimum}")
    for cell in table(tmp_path / "report", "risk_bands").iloc[:, 2:].to_numpy().ravel():
        assert cell == f"<{minimum}" or (int(cell.replace(",", "")) % minimum == 0 and cell != "0")
    found = table(tmp_path / "report", "roc")["sensitivity"].astype(float) * cases / minimum
    close(found, found.round())
    found = table(tmp_path / "report", "yield_of")["found"].astype(float) * cases / minimum
    close(found, found.round())


def test_a_title_gives_the_prevalence_only_if_all_models_share_it(run, tmp_path):
    assert "Precision and recall, at the sample's prevalence" in html.unescape((run / "report/report.html").read_text())
    labels = "--labels", run.parent / "labels.csv", "--label", "case"
    cli("evaluate", run.parent / "scores.csv", *labels, "--prevalence", 0.02, "--out", tmp_path / "stated")
    page = cohortrisk.write_report(tmp_path / "stated").read_text()
    assert "Precision and recall, at a prevalence of 2" in page and "Decision curve, at a prevalence of 2" in page


def test_a_hidden_count_cannot_be_had_from_the_other_parts():
    disclosure = Disclosure(5)
    for small in range(5):
        # Whatever the hidden count, what is published is the same.
        assert disclosure.parts([50 - small, small, 48]) == [50, 0, 50]
        assert disclosure.show(disclosure.rounded(small)) == "<5"


def test_a_report_on_scores_alone_and_on_nothing(panel, tmp_path):
    cohortrisk.score(panel.vcf(tmp_path / "c.vcf"), "t1d-grs2", out=tmp_path / "run")
    assert "67 of 67" in cohortrisk.write_report(tmp_path / "run").read_text()
    cohortrisk.write_report(tmp_path / "run", min_count=21)
    assert "--overwrite" in cli("report", tmp_path / "run", code=2).stderr
    assert "no finished score, train, evaluate or screen" in cli("report", tmp_path, code=2).stderr
