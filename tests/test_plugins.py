"""A package of its own adds a kind of model, and faults in plugins are named."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from helpers import COMMAND, ROOT, cli, close

TOY = ROOT / "tests/toy_plugin"


@pytest.fixture(scope="module")
def with_toy(tmp_path_factory):
    """The environment of a command for which the toy plugin is installed."""
    folder = tmp_path_factory.mktemp("plugin")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--target", folder / "installed"]
    source = shutil.copytree(TOY, folder / "source")
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, source], check=True, capture_output=True)
    return os.environ | {"PYTHONPATH": str(folder / "installed")}


@pytest.fixture
def variants(cohort):
    return cohort.weights().assign(allelefrequency_effect=np.linspace(0.2, 0.8, 40))


@pytest.fixture
def score(cohort, variants, tmp_path):
    """The command that scores a cohort with a model of the toy's kind."""
    runpy.run_path(str(TOY / "cohortrisk_toy.py"))["save"](tmp_path / "largest", variants)
    return ["score", cohort.bed(tmp_path / "g.bed"), "--model", tmp_path / "largest", "--out", tmp_path / "out"]


def test_an_installed_plugin_scores_on_a_cluster(with_toy, score, cohort, variants, tmp_path):
    cli("cluster", "start", tmp_path / "cluster", "--workers", 2, env=with_toy)
    try:
        cli(*score, "--cluster", tmp_path / "cluster", env=with_toy)
    finally:
        cli("cluster", "stop", tmp_path / "cluster")
    each_variant = [cohort.slow_scores(variants[row : row + 1]) for row in range(len(variants))]
    close(pd.read_parquet(tmp_path / "out/scores.parquet")["largest"], np.max(each_variant, axis=0))
    assert len(pd.read_parquet(tmp_path / "out/match_log.parquet")) == len(variants)


def test_workers_that_lack_the_plugin_say_so(with_toy, score, cluster, tmp_path):
    said = " ".join(cli(*score, "--cluster", cluster, env=with_toy, code=2).stderr.split())
    assert "unknown kind 'largest-effect'" in said
    assert "for every worker" in said
    assert not (tmp_path / "out/scores.parquet").exists()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import a_library_that_is_missing", "The plugin toy does not load (No module named 'a_library_that"),
        ("PLUGIN = {}", "must name a cohortrisk.Plugin"),
        ("PLUGIN = Plugin({'largest-effect': 'cohortrisk_toy:Gone'})", "cohortrisk_toy:Gone does not load"),
        ("PLUGIN = Plugin({'snp-net': dict})", "adds the kind of model 'snp-net', as cohortrisk itself does"),
    ],
)
def test_a_broken_plugin_is_named(with_toy, score, tmp_path, code, message):
    broken = shutil.copytree(with_toy["PYTHONPATH"], tmp_path / "broken")
    (broken / "cohortrisk_toy.py").write_text(f"from cohortrisk import Plugin\n{code}\n")
    assert message in " ".join(cli(*score, env=os.environ | {"PYTHONPATH": str(broken)}, code=1).stderr.split())


@pytest.mark.slow
def test_the_guide_to_adding_a_model(with_toy, tmp_path):
    guide = (ROOT / "docs/guides/add-a-model.md").read_text()
    assert all((TOY / name).read_text() in guide for name in ("pyproject.toml", "cohortrisk_toy.py"))
    environment = with_toy | {"PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", guide, re.DOTALL):
        program = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
        done = subprocess.run([*program, code], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    forest, weighted, largest = (
        pd.read_parquet(tmp_path / f"{name}-scores/scores.parquet") for name in ("forest", "weighted", "largest")
    )
    cases = pd.read_csv(tmp_path / "theirs/labels.tsv", sep="\t")["case"]
    assert forest["forest"].corr(cases) > 0.4
    both = weighted.dropna()
    assert len(both) > 450
    close(both["weighted"], both["weighted_first"] + both["weighted_second"])
    assert largest["largest"].max() == 0.6
