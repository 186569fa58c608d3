"""Training on cells and scoring new ones, from file to report."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegression

import cohortrisk
from cell_helpers import TRAINING, as_a_peer, changed, logged, make_cells, read_tsv, saved, scanpy_genes, stored
from cohortrisk import InputError
from helpers import ROOT, cli, close, shared
from report_checks import assert_figures_hold

RECIPES = {"pls": ("cell-plsda", {"components": 2}), "trees": ("cell-trees", {"trees": 30})}


@pytest.fixture(scope="module")
def cells():
    return make_cells()


@pytest.fixture(scope="module")
def new():
    return make_cells(64, seed=1)


@pytest.fixture(scope="module")
def trained(cells, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells")
    stored(cells, folder / "store", chunk_cells=100)
    for name, (recipe, options) in RECIPES.items():
        cohortrisk.train(recipe, folder / "store", out=folder / name, **TRAINING | options | {"permutations": 19})
    return folder


def scored(trained, cells, folder, importing=None, **options):
    shutil.rmtree(folder / "new", ignore_errors=True)
    store = stored(cells, folder / "new", **importing or {})
    return cohortrisk.score(store, [trained / name for name in RECIPES], **options).set_index("sample_id")


def read_metrics(model):
    return json.loads((model / "metrics.json").read_text())


def peer_fit(cells, tested):
    """scanpy and scikit-learn: the genes, and the components and probabilities of the tested cells."""
    genes, is_case = scanpy_genes(logged(cells), 60), (cells.obs["disease"] == "case").to_numpy()
    pls = PLSRegression(2).fit(logged(cells).X[:, genes].toarray(), is_case)
    line = LogisticRegression(class_weight="balanced", solver="newton-cg", tol=1e-12).fit(pls.x_scores_, is_case)
    components = pls.transform(logged(tested).X[:, genes].toarray())
    return cells.var_names[genes], components, line.predict_proba(components)[:, 1]


@pytest.mark.slow
def test_new_cells_score_as_by_scanpy_and_scikit_learn(trained, cells, new, tmp_path):
    genes, components, chances = peer_fit(cells, new)
    cli("import", "cells", saved(new, tmp_path / "new.h5ad"), "--to", tmp_path / "new")
    cli("score", tmp_path / "new", "--model", trained / "pls", "--out", tmp_path / "run", "--format", "tsv")
    scores = pd.read_parquet(tmp_path / "run/scores.parquet")
    assert list(scores["sample_id"]) == list(new.obs_names)
    close(scores["pls"], chances, 1e-6)
    ours = scores[["pls_component_1", "pls_component_2"]].to_numpy()
    close(ours * np.sign((ours * components).sum(axis=0)), components, 1e-9)
    assert set(read_tsv(trained / "pls/genes.tsv")["gene"]) == set(genes)
    donors, by_donor = read_tsv(tmp_path / "run/pls_donors.tsv"), pd.Series(chances).groupby(list(new.obs["donor"]))
    assert list(donors["donor"]) == list(by_donor.groups)
    close(donors[["cells", "mean_score", "median_score"]], by_donor.agg(["size", "mean", "median"]), 1e-6)


def test_each_fold_learns_only_from_its_training_donors(trained, cells):
    held_out, donors = pd.read_parquet(trained / "pls/scores.parquet")["pls"], read_tsv(trained / "pls/donors.tsv")
    is_case, aucs = (cells.obs["disease"] == "case").to_numpy(), []
    for _, names in donors.groupby("fold")["donor"]:
        tested = cells.obs["donor"].isin(names).to_numpy()
        chances = peer_fit(changed(cells, ~tested), changed(cells, tested))[2]
        close(held_out[tested], chances, 1e-6)
        aucs.append(metrics.roc_auc_score(is_case[tested], chances))
    found = read_metrics(trained / "pls")
    assert len(aucs) == found["folds"] == 4
    close(found["auc"], np.mean(aucs))
    for name in ("accuracy", "precision", "recall", "f1"):
        close(found["by_donor"][name], getattr(metrics, f"{name}_score")(is_case, held_out > 0.5))
    # Four folds of a case and a control can be labelled in 16 ways, and only the truth and its mirror fit.
    assert [read_metrics(trained / name)["p"] for name in RECIPES] == [2 / 16] * 2


def test_importances_add_up_and_the_saved_trees_are_the_fitted_ones(trained):
    close((read_tsv(trained / "pls/genes.tsv")["vip"] ** 2).mean(), 1)
    close(read_tsv(trained / "trees/genes.tsv")["mdi"].sum(), 1)
    scores = cohortrisk.score(trained / "store", [trained / name for name in RECIPES])
    for name in RECIPES:
        close(scores[name], pd.read_parquet(trained / name / "trained_on.parquet")["score"])


def test_evaluate_refuses_the_training_cells(trained, cells, new, tmp_path):
    pd.concat([cells.obs, new.obs]).to_csv(tmp_path / "labels.csv", index_label="sample_id")
    options = {"labels": tmp_path / "labels.csv", "label": "disease"}
    for name in RECIPES:
        with pytest.raises(InputError, match="was trained on 240 of these"):
            cohortrisk.evaluate(cohortrisk.score(trained / "store", trained / name), **options)
        pooled = cohortrisk.evaluate(trained / name, **options)["auc"].item()
        assert abs(pooled - read_metrics(trained / name)["auc"]) <= 0.05
        recorded = json.loads((trained / name / "run.json").read_text())["results"][name]
        assert recorded["auc"] == read_metrics(trained / name)["auc"] and "average_precision" not in recorded
    assert (cohortrisk.evaluate(scored(trained, new, tmp_path), **options)["auc"] > 0.9).all()


def test_evaluate_refuses_folds_that_do_not_share_a_scale(tmp_path):
    """With a few donors of very different sizes, the folds' mean AUC is 0.50 and the pooled one 0.32."""
    made = {"samples": 900, "genes": 200, "donors": 6, "effect": 0, "donor_effect": 1, "seed": 2}
    cells = cohortrisk.simulate_cohort("cells", out=tmp_path / "made", **made)
    kept = (cells["donor"].factorize()[0] < 2) | (cells.groupby("donor").cumcount() < 10)
    cohortrisk.import_cells(tmp_path / "made/cells.h5ad", tmp_path / "store", keep=cells["sample_id"][kept])
    options = {"labels": tmp_path / "made/labels.tsv", "label": "disease"}
    model = tmp_path / "model"
    held_out = cohortrisk.train("cell-plsda", tmp_path / "store", out=model, group="donor", permutations=0, **options)
    for scores in (model, held_out):
        with pytest.raises(InputError, match=r"cannot be judged together. Pooling them would move the AUC by -0\.18"):
            cohortrisk.evaluate(scores, **options)


@pytest.mark.slow
def test_a_score_depends_on_the_cell_and_the_model_alone(trained, new, tmp_path):
    expected = scored(trained, new, tmp_path)[list(RECIPES)]
    wider = make_cells(64, 170, seed=2)
    wider = changed(wider, X=np.hstack([new.X.toarray(), wider.X.toarray()[:, 150:]]))
    same = [
        changed(new, [5]),
        changed(new, slice(None, None, -1), slice(None, None, -1)),
        changed(new, var=new.var[[]], var_names=[f"{id_}.7" for id_ in new.var["gene_ids"]]),
        changed(new, var=new.var[[]]),
        changed(new, var_names=[f"RENAMED{n}" for n in range(150)]),
        changed(wider, obs_names=new.obs_names),
    ]
    for cells in same:
        scores = scored(trained, cells, tmp_path, {"chunk_cells": 25})[list(RECIPES)]
        close(scores, expected.loc[scores.index])
    # Logged values are stored in float32, and are not normalised again.
    for cells in (logged(new), logged(new, 1e6, 2)):
        close(scored(trained, cells, tmp_path)[list(RECIPES)], expected, 1e-4)


def test_absent_genes_are_logged_and_too_many_are_refused(trained, new, tmp_path):
    ranked = read_tsv(trained / "pls/genes.tsv")["gene"]
    whole = scored(trained, new, tmp_path)
    scores = scored(trained, changed(new, genes=~new.var_names.isin(ranked[-12:])), tmp_path, out=tmp_path / "run")
    log = pd.read_parquet(tmp_path / "run/input_log.parquet").query("model == 'pls'")
    assert set(log["input"][log["outcome"] == "absent"]) == set(ranked[-12:])
    for name in RECIPES:
        assert 0 < (scores[name] - whole[name]).abs().mean() < 0.05
    with pytest.raises(InputError, match=f"of the model's weight.*{ranked[0]}"):
        scored(trained, changed(new, genes=~new.var_names.isin(ranked[:9])), tmp_path)
    with pytest.raises(InputError, match="of the counts that make up a library size"):
        scored(trained, changed(new, genes=new.var_names.isin(ranked)), tmp_path)


def test_another_species_or_scale_is_refused(trained, new, tmp_path):
    mouse = changed(new, var=new.var[[]], var_names=new.var_names.str.capitalize())
    with pytest.raises(InputError, match=r"a model of human cells, and .* holds mouse"):
        scored(trained, mouse, tmp_path)
    with pytest.raises(InputError, match="--logged-total"):
        scored(trained, changed(logged(new), genes=slice(5, None)), tmp_path)


def test_a_model_of_logged_values_takes_them_as_they_are(cells, new, tmp_path):
    store = stored(changed(logged(cells), genes=slice(100)), tmp_path / "store")
    cohortrisk.train("cell-plsda", store, out=tmp_path / "m", components=1, **TRAINING)
    values = changed(logged(cells), genes=slice(100))
    pls = PLSRegression(1).fit(values.X[:, scanpy_genes(values, 60)].toarray(), cells.obs["disease"] == "case")
    close(cohortrisk.score(store, tmp_path / "m")["m_component_1"].abs(), np.abs(pls.x_scores_[:, 0]), 1e-5)
    for name, other, message in (("a", new, "Train on counts"), ("b", logged(new, base=2), "made another way")):
        with pytest.raises(InputError, match=message):
            cohortrisk.score(stored(other, tmp_path / name), tmp_path / "m")


def test_a_model_asks_its_filters_of_new_cells(cells, new, tmp_path):
    store = stored(cells, tmp_path / "store", where=["cell_type=beta", "disease=case|control"])
    (tmp_path / "gone.txt").write_text("d0-0\n")
    options = {"min_genes": 55, "among": "age<45", "remove": tmp_path / "gone.txt", "balance": "undersample"}
    held_out = cohortrisk.train("cell-plsda", store, out=tmp_path / "m", **TRAINING, **options)
    used = cells.obs.assign(genes=cells.X.getnnz(axis=1))
    assert list(held_out["sample_id"]) == list(
        used.query("cell_type == 'beta' and age < 45 and genes >= 55 and donor != 'd0-0'").index
    )
    assert cohortrisk.inspect(tmp_path / "m")["cell_filters"] == {"where": ["cell_type=beta"], "min_genes": 55}
    scores = cohortrisk.score(stored(changed(new, obs=new.obs[["cell_type"]]), tmp_path / "new"), tmp_path / "m")
    expected = np.select(
        [new.obs["cell_type"] != "beta", new.X.getnnz(axis=1) < 55], ["other_cells", "low_quality"], "scored"
    )
    assert list(scores["m_outcome"]) == list(expected)
    assert len(set(expected)) == 3
    assert list(scores["m"].notna()) == list(expected == "scored")
    with pytest.raises(InputError, match=r"has none\. Its cell_type is 'alpha'"):
        cohortrisk.score(stored(new, tmp_path / "alpha", where="cell_type=alpha"), tmp_path / "m")
    with pytest.raises(InputError, match="has no annotation 'cell_type'"):
        cohortrisk.score(stored(changed(new, obs=new.obs[[]]), tmp_path / "bare"), tmp_path / "m")


def test_the_donor_column_is_asked_for(trained, tmp_path):
    command = "train", "cell-plsda", trained / "store", "--label", "disease", "--out", tmp_path / "m"
    assert "such as --group donor" in cli(*command, code=2).stderr
    assert not (tmp_path / "m").exists()
    result = cohortrisk.train("cell-plsda", trained / "store", label="disease", split="cell", out=tmp_path / "m")
    assert result.attrs["metrics"]["auc"] == result.attrs["metrics"]["by_cell"]["auc"]
    assert "will not hold for new ones" in (tmp_path / "m/report.html").read_text()


@pytest.mark.parametrize(
    ("group", "message"), [("sample_id", "names cells"), ("cell_type", "divides the cells of one")]
)
def test_groups_that_divide_donors_are_refused(trained, tmp_path, group, message):
    with pytest.raises(InputError, match=message):
        cohortrisk.train("cell-plsda", trained / "store", label="disease", group=group, out=tmp_path / "m")


def test_cells_without_a_donor_are_left_out(cells, tmp_path):
    with as_a_peer():
        obs = cells.obs.assign(donor=cells.obs["donor"].mask(np.arange(240) % 10 == 0))
    store = stored(changed(cells, obs=obs), tmp_path / "store")
    held_out = cohortrisk.train("cell-plsda", store, out=tmp_path / "m", **TRAINING)
    assert len(held_out) == 216
    assert "Left out: 24 with no donor." in held_out.attrs["notes"]


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.slow
def test_order_blocks_and_workers_change_nothing(trained, cells, cluster, tmp_path, name):
    (recipe, options), order = RECIPES[name], np.random.default_rng(0).permutation(240)
    store = stored(changed(cells, order), tmp_path / "store", chunk_cells=37, cluster=cluster)
    options = TRAINING | options | {"permutations": 19, "cluster": cluster}
    held_out = cohortrisk.train(recipe, store, out=tmp_path / name, **options)
    close(held_out[name], pd.read_parquet(trained / name / "scores.parquet")[name][order])
    assert held_out.attrs["metrics"]["p"] == read_metrics(trained / name)["p"]


def test_the_report_names_no_cell_or_donor(trained):
    page = (trained / "trees/report.html").read_text()
    for words in (
        "ROC",
        "Confusion matrix",
        "F1",
        "Two components",
        "rank by VIP",
        "by cell, as in",
        "&lt;5 cases",
    ):
        assert words in page
    assert not any(
        name in path.read_text()
        for path in (trained / "trees/report.html", *(trained / "trees/tables").iterdir())
        for name in ("d0-", "c0-")
    )


@pytest.mark.slow
def test_the_job_on_simulated_cells_finds_the_planted_genes(tmp_path):
    job = (ROOT / "jobs/single_cell_paper.yaml").read_text()
    (tmp_path / "job.yaml").write_text(
        job.replace("samples: 4000", "samples: 1000").replace("trees: 1000", "trees: 100\n    permutations: 0")
    )
    cli("submit", tmp_path / "job.yaml", "--out", tmp_path / "run")
    planted = set(read_tsv(tmp_path / "run/simulated/planted.tsv")["gene"])
    tops = [set(read_tsv(tmp_path / "run" / name / "genes.tsv")["gene"][:50]) for name in ("plsda", "trees")]
    assert min(len(top & planted) for top in tops) > 0.7 * len(planted)
    assert read_metrics(tmp_path / "run/trees")["ranking_overlap"]["shared"] == len(tops[0] & tops[1])
    assert read_tsv(tmp_path / "run/trees/donors.tsv")["simulated"].all()
    assert "Simulated data" in (tmp_path / "run/report/report.html").read_text()


def test_the_atlas_job_runs_on_cells_laid_out_as_the_atlas_is(cells, tmp_path):
    with as_a_peer():
        obs = {
            "donor_id": cells.obs["donor"],
            "disease": cells.obs["disease"].map({"case": "type 2 diabetes mellitus", "control": "normal"}),
            "cell_type_reannotatedIntegrated": cells.obs["cell_type"],
            "dataset": pd.Categorical(np.array(["P16", "db/db", "mSTZ", "mSTZ"])[(cells.obs["age"] - 30) // 5]),
            "sex": cells.obs["disease"].map({"case": "male", "control": "female"}),
        }
        ids = [f"ENSMUSG{n:011}" for n in range(150)]
        raw = changed(cells, var=pd.DataFrame({"feature_name": list(cells.var_names.str.capitalize())}, index=ids))
        atlas = changed(logged(raw), obs=pd.DataFrame(obs), raw=raw)
    (tmp_path / "data").mkdir()
    saved(atlas, tmp_path / "data/mouse_islet_atlas.h5ad")
    job = (ROOT / "jobs/mouse_islet_atlas.yaml").read_text()
    (tmp_path / "job.yaml").write_text(job.replace("trees: 1000", "trees: 5"))
    cohortrisk.submit(tmp_path / "job.yaml", out=tmp_path / "run")
    model = cohortrisk.inspect(tmp_path / "run/trees")
    assert (model["species"], model["cell_filters"]) == ("mouse", {"where": ["cell_type_reannotatedIntegrated=beta"]})
    assert "can be predicted from sex" in (tmp_path / "run/report/report.html").read_text()


@pytest.mark.parametrize(
    ("name", "options", "by_donor", "by_cell"),
    [("fang2019_beta_small_csc", {}, 0.934, 0.976), ("xin2016_subset_log", {"where": "cell_type=beta"}, 0.787, 0.873)],
)
@pytest.mark.slow
def test_the_documented_figures_on_real_cells(tmp_path, name, options, by_donor, by_cell):
    cohortrisk.import_cells(shared(f"data/scrna/{name}.h5ad"), tmp_path / "store", **options)
    options = {"label": "disease", "positive": "T2D", "group": "donor", "out": tmp_path / "m"}
    found = cohortrisk.train("cell-plsda", tmp_path / "store", **options).attrs["metrics"]
    close([found["auc"], found["by_cell"]["auc"]], [by_donor, by_cell], 5e-4)
    assert [row["annotation"] for row in found["confounders"] if row["predicts"]] == ["age"] * ("fang" in name)


def test_labels_from_a_table_of_cells_or_of_donors(trained, cells, tmp_path):
    cells.obs[["disease"]].iloc[::-1].to_csv(tmp_path / "cells.csv", index_label="sample_id")
    cells.obs[["donor", "disease"]].drop_duplicates().to_csv(
        tmp_path / "donors.csv", header=["sample_id", "disease"], index=False
    )
    store = stored(changed(cells, obs=cells.obs[["donor"]]), tmp_path / "store")
    expected = pd.read_parquet(trained / "pls/scores.parquet")["pls"]
    for name in ("cells", "donors"):
        options = {"labels": tmp_path / f"{name}.csv", "components": 2, "out": tmp_path / name}
        close(cohortrisk.train("cell-plsda", store, **TRAINING, **options)[name], expected)
    again = cohortrisk.import_cells(store, tmp_path / "again", annotations=tmp_path / "donors.csv")
    assert list(again.obs["disease"]) == list(cells.obs["disease"])


def test_a_withdrawn_donor_is_not_scored(trained, new, tmp_path):
    (tmp_path / "gone.txt").write_text("d1-3\n")
    scores = scored(trained, new, tmp_path, remove=tmp_path / "gone.txt", out=tmp_path / "run")
    assert list(scores.index) == list(new.obs_names[new.obs["donor"] != "d1-3"])
    assert "d1-3" not in set(pd.read_parquet(tmp_path / "run/pls_donors.parquet")["donor"])


def test_counts_are_normalised_for_a_model_of_logged_values_only_if_it_knows_the_library(trained, cells, new, tmp_path):
    for name, genes in (("whole", slice(None)), ("part", slice(60))):
        store = stored(changed(logged(cells), genes=genes), tmp_path / f"{name}-store", logged_total=1e4)
        cohortrisk.train("cell-plsda", store, out=tmp_path / name, components=2, **TRAINING)
    expected = scored(trained, new, tmp_path)["pls"]
    close(cohortrisk.score(tmp_path / "new", tmp_path / "whole")["whole"], expected, 1e-5)
    with pytest.raises(InputError, match="too few genes to normalise counts"):
        cohortrisk.score(tmp_path / "new", tmp_path / "part")


@pytest.mark.parametrize("name", RECIPES)
def test_every_figure_of_the_report_holds_the_exact_one(trained, name):
    assert assert_figures_hold(trained / name) > 1000
