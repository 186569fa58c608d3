"""The arithmetic for cells, against scanpy, scikit-learn and slow twins."""

from itertools import pairwise

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.sparse import csr_array
from sklearn import metrics
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression

from cell_helpers import as_a_peer, changed, logged, make_cells, scanpy_genes
from cohortrisk import InputError
from cohortrisk.cells import expression
from cohortrisk.cells.genes import match_genes
from cohortrisk.cells.models.forest import LEAF, is_sound, mdi, total_votes
from cohortrisk.cells.simulation import SimulatedCells
from cohortrisk.cells.spec import Scale, SimulateCells, TrainCellPlsda
from cohortrisk.cells.training import trees, validation
from cohortrisk.cells.training.confounders import association, suspects
from cohortrisk.cells.training.pls import fit_pls, ridge_logistic
from cohortrisk.evaluation.confusion import classification_metrics
from cohortrisk.evaluation.discrimination import auc_of
from helpers import close, shared

COUNTS, PER_10K = Scale(kind="counts"), Scale(kind="logged", total=1e4)


def spec(**options):
    return TrainCellPlsda(inputs="store", label="disease", **options)


def arrays(matrix):
    return matrix.data, matrix.indices, matrix.indptr


def our_genes(matrix, scale, count, cells=slice(None), min_cells=0):
    folds = np.full((matrix.shape[0], 1), -1)
    folds[cells] = 0
    totals = np.asarray(matrix.sum(axis=1, dtype=float)).ravel()
    moments = expression.fold_moments(arrays(matrix), totals, scale, PER_10K, folds, (1, matrix.shape[1]))
    return expression.highly_variable(moments[0], (folds == 0).sum(), count, min_cells)


def our_expression(matrix):
    (cells, genes), totals = matrix.shape, np.asarray(matrix.sum(axis=1, dtype=float)).ravel()
    return expression.log_expression(arrays(matrix), np.arange(cells), np.arange(genes), genes, totals, COUNTS, PER_10K)


@pytest.fixture(scope="module")
def study():
    cells = make_cells(400, 100, effect=0.5)
    return csr_array(logged(cells).X), (cells.obs["disease"] == "case").to_numpy() & (np.arange(400) < 300)


def test_normalisation_and_genes_equal_scanpys():
    cells = make_cells(60, 900)
    close(our_expression(cells.X).toarray(), logged(cells).X.toarray(), 1e-12)
    for count in (1, 50, 400, 900):
        assert list(our_genes(cells.X, COUNTS, count)) == list(np.flatnonzero(scanpy_genes(logged(cells), count)))
    by_twos = logged(cells, base=2)
    assert list(our_genes(by_twos.X, Scale(kind="logged", base=2), 50)) == list(
        np.flatnonzero(scanpy_genes(by_twos, 50))
    )
    common = np.flatnonzero(cells.X.getnnz(axis=0) >= 15)
    theirs = common[scanpy_genes(changed(logged(cells), genes=common), 50)]
    assert list(our_genes(cells.X, COUNTS, 50, min_cells=15)) == list(theirs)


@pytest.mark.parametrize(("name", "count"), [("fang2019_beta_small_csc", 2_000), ("xin2016_subset_log", 300)])
def test_genes_equal_scanpys_on_real_cells(name, count):
    with as_a_peer():
        cells = anndata.read_h5ad(shared(f"data/scrna/{name}.h5ad"))
    matrix, scale = cells.X.tocsr().astype(np.float32), COUNTS if "fang" in name else Scale(kind="logged")
    theirs = logged(cells) if "fang" in name else changed(cells, X=matrix.astype(float))
    assert list(our_genes(matrix, scale, count)) == list(np.flatnonzero(scanpy_genes(theirs, count)))


def test_pls_equals_scikit_learns_in_every_lane(study):
    matrix, is_case = study
    genes, trains = np.arange(0, 100, 2), np.random.default_rng(0).random((400, 5)) < 0.7
    # A gene that no training cell of the first lane expresses.
    trains[:, 0] &= matrix[:, [np.argmin(matrix.sum(axis=0)[genes]) * 2]].toarray()[:, 0] == 0
    fits = fit_pls(
        lambda: (matrix[a:b] for a, b in pairwise([0, 1, 170, 400])), 100, genes, is_case[:, None], trains, 6
    )
    expression = matrix[:, genes].toarray()
    for lane, cells in enumerate(trains.T):
        peer = PLSRegression(6).fit(expression[cells], is_case[cells])
        theirs, ours = peer.transform(expression), fits.scores[:, :, lane].T
        close(ours * np.sign((ours * theirs).sum(axis=0)), theirs, 1e-9)
        close(fits.predictions(lane, slice(None))[-1] + is_case[cells].mean(), peer.predict(expression))
        # The paper's Equation 1.
        explained = np.corrcoef(is_case[cells], peer.x_scores_.T)[0, 1:] ** 2
        close(fits.explained[:, lane], explained)
        close(fits.vip(lane, 6) ** 2, 50 * peer.x_weights_**2 @ explained / explained.sum())
        close((fits.vip(lane, 2) ** 2).mean(), 1, 1e-12)


def test_components_beyond_the_rank_add_nothing(study):
    matrix, is_case = study
    fits = fit_pls(lambda: [matrix], 100, np.arange(2), is_case[:, None], np.ones((400, 1), bool), 4)
    assert not fits.scores[2:].any()
    close((fits.vip(0, 4) ** 2).mean(), 1)


@pytest.mark.parametrize("gap", [1, 30])
def test_balanced_logistic_equals_scikit_learns(study, gap):
    is_case = study[1]
    scores = np.random.default_rng(0).normal(size=(3, 400)) + gap * is_case
    peer = LogisticRegression(class_weight="balanced", solver="newton-cg", tol=1e-12).fit(scores.T, is_case)
    ours = ridge_logistic(scores, is_case, validation.class_weights(is_case, "weights"))
    close(ours, [*peer.intercept_, *peer.coef_[0]], 1e-6)


def grown(matrix, is_case, trains, count, min_leaf=1, weights=None):
    columns = trees.tree_cells([matrix[trains][:77], matrix[trains][77:]])
    weights, seeds = weights or validation.class_weights(is_case[trains], "weights"), [[tree] for tree in range(count)]
    return trees.grow_forest(columns, is_case[trains], weights, seeds, min_leaf)


@pytest.mark.parametrize("min_leaf", [1, 8])
def test_trees_and_mdi_equal_a_slow_walk(study, min_leaf):
    (matrix, is_case), trains = study, np.arange(400) % 3 > 0
    forest, decreases = grown(matrix, is_case, trains, 3, min_leaf)
    values, weights = (
        matrix.toarray().astype(np.float32),
        np.array(validation.class_weights(is_case[trains], "weights"))[is_case * 1],
    )
    slow, votes, blind = np.zeros(100), np.zeros(400), np.zeros(400)
    absent = np.arange(100) < 30

    def impurity(cells):
        share = np.average(is_case[cells], weights=weights[cells])
        return weights[cells].sum() * 2 * share * (1 - share)

    def walk(node, cells, shares):
        if forest.gene[node] == LEAF:
            assert (cells & trains).sum() >= min_leaf
            close(forest.value[node], np.average(is_case[cells & trains], weights=weights[cells & trains]), 1e-7)
            votes[cells] += forest.value[node]
            blind[:] += shares * forest.value[node]
            return
        above = values[:, forest.gene[node]] > forest.value[node]
        own = cells & trains
        slow[forest.gene[node]] += impurity(own) - impurity(own & above) - impurity(own & ~above)
        way = above[own].mean() if absent[forest.gene[node]] else above
        walk(node + 1, cells & above, shares * way)
        walk(node + forest.skip[node], cells & ~above, shares * (1 - way))

    for root in forest.roots:
        walk(root, np.ones(400, bool), np.ones(400))
    close(decreases, slow)
    close(mdi(decreases).sum(), 1, 1e-12)
    close(total_votes(forest, matrix), votes)
    close(total_votes(forest, matrix, absent), blind, 1e-3)
    if min_leaf == 1:
        close(votes[trains], 3 * is_case[trains])
    assert is_sound(forest, 100)
    assert not is_sound(forest, 50)
    assert not is_sound(forest._replace(skip=forest.skip * 1_000), 100)


def test_forests_are_distributed_as_scikit_learns(study):
    (matrix, is_case), trains = study, np.arange(400) % 3 > 0
    # Whole weights: with others, rounding makes scikit-learn split some nodes that are already pure.
    forest, decreases = grown(matrix, is_case, trains, 600, weights=(1.0, 2.0))
    peer = ExtraTreesClassifier(600, class_weight={False: 1, True: 2}, random_state=0)
    peer.fit(matrix[trains].toarray(), is_case[trains])
    sizes = np.diff([*forest.roots, len(forest.gene)])
    assert stats.ttest_ind(sizes, [tree.tree_.node_count for tree in peer.estimators_]).pvalue > 0.01
    assert np.corrcoef(decreases, peer.feature_importances_)[0, 1] > 0.98
    gaps = total_votes(forest, matrix[~trains]) / 600 - peer.predict_proba(matrix[~trains].toarray())[:, 1]
    # Two forests of 600 trees differ by sampling: about 0.027.
    assert abs(gaps.mean()) < 0.01
    assert gaps.std() < 0.035


def test_large_trees_keep_track_of_their_cells():
    """Above 4,096 cells, small nodes are copied out to columns of their own."""
    random = np.random.default_rng(0)
    matrix = csr_array(random.poisson(0.5, (9_000, 40)) * random.random((9_000, 40)))
    is_case = random.random(9_000) < 0.3
    forest, decreases = grown(matrix, is_case, np.ones(9_000, bool), 2, weights=(1.0, 1.0))
    close(total_votes(forest, matrix), 2 * is_case)
    close(decreases.sum() / 2, 2 * 9_000 * is_case.var(), 1e-6)


def test_cells_that_no_gene_tells_apart_share_a_leaf():
    matrix, is_case = csr_array(np.ones((100, 4))), np.arange(100) < 20
    forest, decreases = grown(matrix, is_case, np.ones(100, bool), 2)
    close(total_votes(forest, matrix) / 2, np.full(100, 0.5))
    assert not mdi(decreases).any()


@pytest.mark.parametrize("balance", ["weights", "undersample"])
def test_no_donor_is_on_both_sides_of_any_fold(balance):
    donors = np.repeat(np.arange(14), np.arange(5, 19))
    is_case = donors < 4
    design = validation.design_validation(spec(balance=balance), is_case, donors)
    assert design.splits == {"donor": range(4), "cell": range(4, 9)}
    for fit, roles in enumerate(design.roles[:-1]):
        held_out, trains = design.held_out(fit), roles != validation.UNUSED
        assert set(is_case[held_out]) == {True, False}
        assert not (held_out & trains).any()
        assert (is_case[trains].mean() == 0.5) == (balance == "undersample")
        if fit < 4:
            assert not set(donors[held_out]) & set(donors[trains])
            assert pd.Series(roles[trains]).groupby(donors[trains]).nunique().max() == 1
    with pytest.raises(InputError, match="cannot be told from the donor"):
        validation.design_validation(spec(), donors == 0, donors)


def test_donors_swap_labels_within_their_folds():
    donors = np.repeat(np.arange(9), 4)
    design = validation.design_validation(spec(), donors < 3, donors)
    for permutations, count in ((99, 27), (10, 11)):
        labellings = validation.permuted_labels(design, permutations, 1)
        assert len(labellings) == count
        assert list(labellings[0]) == list(np.arange(9) < 3)
        assert (labellings @ np.eye(3)[design.folds[::4, 0]] == 1).all()
    assert len(np.unique(validation.permuted_labels(design, 99, 1), axis=0)) == 27
    paired = validation.design_validation(spec(), np.arange(36) % 2 == 0, donors)
    assert validation.permuted_labels(paired, 99, 1) is None


@pytest.mark.slow
def test_without_a_disease_effect_the_headline_is_a_half():
    """The whole command, for both recipes, is run on such studies by benchmarks/cells.py."""
    found = {"donor": [], "cell": []}
    for seed in range(200):
        made = SimulatedCells(
            SimulateCells(samples=90, donors=9, genes=100, density=0.4, planted=0, donor_effect=1, seed=seed)
        )
        matrix, is_case = (
            csr_array(np.vstack([each.toarray() for each in made.blocks()])),
            made.cells["disease"].eq("case").to_numpy(),
        )
        design = validation.design_validation(spec(seed=seed), is_case, made.cells["donor"].cat.codes.to_numpy())
        fits = fit_pls([our_expression(matrix)].__iter__, 100, np.arange(100), is_case[:, None], design.roles.T >= 0, 2)
        for name, folds in design.splits.items():
            cells = {fit: design.held_out(fit) for fit in folds}
            found[name] += [auc_of(fits.predictions(fit, at)[-1], is_case[at]) for fit, at in cells.items()]
    assert 0.45 < np.mean(found["donor"]) < 0.55
    assert np.mean(found["cell"]) > 0.9


def test_metrics_equal_their_peers(study):
    is_case, scores = study[1], np.random.default_rng(0).integers(5, size=400) + study[1]
    close(auc_of(scores, is_case), metrics.roc_auc_score(is_case, scores))
    # The paper's PLS-DA: 69 and 83 errors among 7,903 healthy and 5,620 diabetic cells.
    close(list(classification_metrics(5_620 - 83, 69, 83, 7_903 - 69).values()), [0.989, 0.988, 0.985, 0.986], 5e-4)
    aucs = np.array([0.6, 0.7, 0.65, 0.8, 0.72])
    interval = stats.t.interval(0.95, 4, aucs.mean(), np.sqrt((1 / 5 + 1 / 4) * aucs.var(ddof=1)))
    close(list(validation.mean_with_interval(aucs).values()), [aucs.mean(), *interval])


def test_confounders_are_judged_among_donors():
    donors = np.repeat(np.arange(12), 50)
    is_case = donors < 5

    def judged(name, values):
        return association(name, pd.Series(values), is_case, donors)

    assert judged("age", 70 - donors)["predicts"]
    assert judged("study", pd.Categorical(np.where(is_case, "a", "b")))["predicts"]
    assert not judged("sex", pd.Categorical(np.where(donors % 2, "F", "M")))["predicts"]
    assert not judged("batch", donors)["predicts"]
    assert judged("sex", pd.Categorical(np.where(is_case, "unknown", "M"))) is None
    assert suspects(["Sex", "donor_age", "percentage", "sex_ontology_term_id", "batch.id"]) == [
        "Sex",
        "donor_age",
        "batch.id",
    ]


def test_genes_match_by_id_and_then_by_exact_symbol():
    wanted = pd.DataFrame({"symbol": ["OLD", "GC", "INS", "TWICE", ""], "id": ["E1", "", "E9", "", "E5"]})
    known = pd.DataFrame({"symbol": ["INS", "NEW", "Gc", "TWICE", "TWICE", ""], "id": ["", "E1", "", "", "", ""]})
    rows, outcomes = match_genes(wanted, known)
    assert list(rows) == [1, -1, 0, -1, -1]
    assert list(outcomes) == ["matched", "absent", "matched", "ambiguous", "absent"]
