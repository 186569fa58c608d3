"""The arithmetic of the clinical recipes, each part against a peer or a slow twin."""

import copy

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import MinMaxScaler
from statsmodels.duration.survfunc import SurvfuncRight

from cohortrisk.clinical import networks
from cohortrisk.clinical.characteristics import characteristics
from cohortrisk.clinical.follow_up import FollowUp
from cohortrisk.clinical.training import graph_forest
from cohortrisk.clinical.training.calibration_line import Target, calibration_line
from cohortrisk.clinical.training.imbalance import Examples, balance
from cohortrisk.clinical.training.networks import Effort, Network, Settings, fit_network, load_state
from cohortrisk.clinical.training.preparation import fit_preparation
from cohortrisk.clinical.training.subsets import TEST, TRAINING, UNUSED, VALIDATION, assign_sets
from cohortrisk.learning import loop
from cohortrisk.learning.split_comparison import metrics_of, over_splits
from helpers import close


@pytest.fixture
def random():
    return np.random.default_rng(0)


def examples_of(random, people=400, snps=None):
    clinical = np.column_stack([random.random((people, 3)), random.integers(0, 3, people) / 2])
    is_case = random.random(people) < special.expit(6 * clinical[:, 0] - 5)
    genotypes = snps and random.integers(0, 3, (people, snps)) - 1.0
    return Examples(clinical, genotypes, is_case, np.arange(people * 3 // 4), np.arange(people * 3 // 4, people), [3])


@given(st.integers(0, 10_000))
def test_kaplan_meier_and_censoring_weights_agree_with_statsmodels(seed):
    random = np.random.default_rng(seed)
    # Whole years, so that events, censoring and the horizon all tie.
    follow_up = FollowUp(random.random(200) < 0.3, random.integers(1, 9, 200).astype(float))
    peer = SurvfuncRight(follow_up.years, follow_up.event)
    last = np.searchsorted(peer.surv_times, 5, "right") - 1
    close(follow_up.kaplan_meier(5), [1 - peer.surv_prob[last], peer.surv_prob_se[last]])
    weights = follow_up.censoring_weights(5)
    close([weights.sum(), np.average(follow_up.cases(5), weights=weights)], [200, 1 - peer.surv_prob[last]])


def test_calibration_recovers_the_true_risk_under_censoring(random):
    truth = random.normal(-3, 1.2, 60_000)
    onset = np.where(random.random(len(truth)) < special.expit(truth), random.uniform(0, 5, len(truth)), 99)
    last_visit = random.uniform(0, 12, len(truth))
    follow_up, people = FollowUp(onset <= last_visit, np.minimum(onset, last_visit)), np.arange(len(truth))
    target, distorted = Target(follow_up.cases(5), follow_up, 5), (truth + 3) / 2
    line = calibration_line(distorted, target, people, np.ones(len(people), bool))
    close(line, [-3, 2], 0.08)
    peer = sm.GLM(
        target.is_case, sm.add_constant(distorted), sm.families.Binomial(), var_weights=target.weights(people)
    )
    close(line[1], peer.fit().params[1], 0.01)
    close(special.expit(line[0] + line[1] * distorted).mean(), follow_up.kaplan_meier(5)[0])


def test_the_preparation_is_scikit_learns_whatever_the_blocks(random):
    features = ["triglycerides_mg_dl", "sex", "bmi"]
    values = np.column_stack([random.lognormal(5, 0.5, 90), random.integers(0, 2, 90), random.normal(25, 3, 90)])
    values[random.random(values.shape) < 0.2] = np.nan
    values[:7, 2] = np.nan
    logged = np.column_stack([np.log(values[:, 0]), values[:, 1:]])
    imputer = SimpleImputer().fit(logged[:60])
    expected = MinMaxScaler(clip=True).fit(imputer.transform(logged[:60])).transform(imputer.transform(logged))
    for cuts in ([], [7, 8, 40]):
        blocks = np.split(values[:60], cuts)
        inputs = fit_preparation(features, blocks.__getitem__, list(map(len, blocks))).inputs(values)
        close(inputs, np.column_stack([expected, 1 - expected[:, 1]]))


@pytest.mark.parametrize("snps", [None, 1, 23])
def test_scoring_in_numpy_is_what_torch_learned(random, snps):
    examples = examples_of(random, snps=snps)
    balanced = balance(examples, "both", random)
    weights = fit_network(balanced, None, Settings(), Effort(3, "cpu", lambda: None), random)
    assert weights["clinical.layers.0.norm.running_mean"].any()
    peer = Network(balanced, Settings(), random)
    load_state(peer, weights)
    inputs = [torch.tensor(each)[None] for each in (examples.clinical, examples.snps) if each is not None]
    close(networks.log_odds(weights, examples.clinical, examples.snps), peer.double().eval()(*inputs).detach()[0])


def test_transfer_copies_the_clinical_branch(random):
    examples, effort = examples_of(random, snps=9), Effort(0, "cpu", lambda: None)
    alone = balance(Examples(**vars(examples) | {"snps": None}), "both", random)
    start = fit_network(alone, None, Settings(), Effort(3, "cpu", lambda: None), random)
    fused = fit_network(balance(examples, "both", random), start, Settings(), effort, random)
    for name, values in networks.under(start, "clinical").items():
        close(fused[f"clinical.{name}"], values, 0)


@pytest.mark.parametrize("way", ["plain", "weighted-loss", "weighted-sampler", "both", "smote-nc"])
def test_each_way_with_imbalance_moves_the_odds_as_it_should(random, way):
    examples = examples_of(random, people=1600)
    examples = Examples(**vars(examples) | {"is_case": random.permutation(examples.is_case)})
    balanced, effort = balance(examples, way, random), Effort(4, "cpu", lambda: None)
    expected = {"plain": 1 / examples.controls_per_case, "both": 1.7}.get(way, 1)
    weights = fit_network(balanced, None, Settings(learning_rate=0.02), effort, random)
    close([np.log(balanced.odds), networks.log_odds(weights, examples.clinical).mean()], np.log(expected), 0.25)
    close(balanced.examples.validation, examples.validation, 0)
    if way == "smote-nc":
        made, cases = balanced.examples.clinical[1600:], examples.clinical[:1200][examples.is_case[:1200]]
        assert len(made) == 1200 - 2 * len(cases) and set(made[:, 3]) <= {0, 0.5, 1}
        assert (made >= cases.min(axis=0)).all() and (made <= cases.max(axis=0)).all()


@given(st.integers(0, 10_000), st.sampled_from([None, 150]))
def test_parts_keep_families_whole_and_seen_people_in_training(seed, train_size):
    random = np.random.default_rng(seed)
    is_case, groups = random.random(1500) < 0.2, random.integers(0, 900, 1500)
    labelled, paired, seen = is_case | (random.random(1500) < 0.7), *(random.random((2, 1500)) < [[0.7], [0.05]])
    sets = assign_sets(
        is_case=is_case,
        labelled=labelled,
        paired=paired,
        seen=seen,
        families=groups,
        train_size=train_size,
        seed=[seed],
    )
    assert len(set(zip(groups, sets, strict=True))) == len(set(groups))
    assert set(sets[seen]) <= {TRAINING, UNUSED}
    assert set(groups[sets == TEST]) <= set(groups[paired])
    counts = np.bincount(sets[labelled & paired])
    assert 0.13 < counts[TEST] / counts.sum() < 0.25
    assert abs(counts[TRAINING] + counts[VALIDATION] - (train_size or 0.82 * counts.sum())) < 50


def test_metrics_and_tests_agree_with_scikit_learn_and_scipy(random):
    truth, called = random.random((2, 300)) < [[0.2], [0.3]]
    ours = metrics_of([0.5, (truth & called).sum(), (~truth & called).sum(), truth.sum(), (~truth).sum()])
    peers = metrics.balanced_accuracy_score, metrics.f1_score, metrics.accuracy_score
    close([ours[name] for name in ("balanced_accuracy", "f1", "accuracy")], [peer(truth, called) for peer in peers])
    close(ours["f2"], metrics.fbeta_score(truth, called, beta=2))
    first, second = random.normal([[0.81], [0.8]], 0.02, (2, 20))
    result, peer = over_splits(first - second, 0.2), stats.ttest_rel(first, second)
    # With 20 splits and a quarter as many tested as not, the variance is 1 + 20 / 4 times as large.
    close([result["p_paired"], result["p_corrected"]], [peer.pvalue, 2 * stats.t.sf(abs(peer.statistic) / 6**0.5, 19)])
    close(result["high"] - result["mean"], 6**0.5 * np.diff(peer.confidence_interval())[0] / 2)


def test_characteristics_agree_with_scipy(random):
    is_case = random.random(300) < 0.3
    values = np.column_stack([random.normal(25 + is_case, 2 + is_case), random.binomial(2, 0.3 + 0.1 * is_case)])
    bmi, smoking = characteristics(["bmi", "smoking"], values, is_case)
    close(bmi["p"], stats.ttest_ind(values[is_case, 0], values[~is_case, 0], equal_var=False).pvalue)
    close(smoking["p"], stats.chi2_contingency(stats.contingency.crosstab(is_case, values[:, 1]).count).pvalue)


def test_links_are_those_of_all_pairs_and_are_bounded(random):
    copies = random.binomial(2, 0.4, (2000, 110)).astype(float)
    copies[1000:] = np.where(random.random((1000, 110)) < 0.08, copies[:1000][::-1], copies[:1000])
    exact = set(zip(*np.nonzero(np.corrcoef(copies) - np.eye(2000) >= 0.9), strict=True))
    found = set(zip(*graph_forest.link_people(copies, random), strict=True))
    assert len(exact) > 1000 and len(found ^ exact) <= 0.01 * len(exact)
    clones = graph_forest.link_people(np.tile(copies[0], (600, 1)), random)
    assert (np.bincount(clones[0]) == graph_forest.MOST_LINKS).all()


def test_the_graph_network_on_a_batch_is_that_of_the_whole_graph(random):
    snps, links = random.normal(size=(60, 7)), np.unique(random.integers(0, 60, (2, 70)), axis=1)
    links = links[:, links[0] != links[1]]
    network = graph_forest.GraphNetwork(snps, graph_forest.averaging_matrix(links, np.arange(40), 60), 1, 0.5, random)
    adjacent = np.zeros((60, 60))
    adjacent[tuple(links)] = 1
    adjacent[:, 40:] = 0
    adjacent += np.eye(60)
    values = torch.tensor(snps, dtype=torch.float32)
    for layer in network.layers:
        values = torch.relu(layer(torch.tensor(adjacent / adjacent.sum(axis=1, keepdims=True)).float() @ values))
    batch = np.array([50, 3, 3, 41])
    close(network.eval().embed(batch).detach(), values[batch].detach(), 1e-5)


@pytest.mark.parametrize(("name", "peer"), [("sgd", "SGD"), ("adam", "Adam"), ("adamw", "AdamW")])
def test_the_loop_steps_as_torchs_own_optimisers_do(random, name, peer):
    inputs, is_case = random.normal(size=(40, 3)), random.random(40) < 0.5
    ours = torch.nn.Sequential(torch.nn.Linear(3, 1), torch.nn.Flatten(1))
    theirs, everyone = copy.deepcopy(ours), loop.Rows([np.arange(40)])
    schedule = loop.Schedule(name, 0.1, batch=40, most_epochs=5, weight_decay=0.1)
    [state] = loop.fit(ours, [inputs], is_case, everyone, None, schedule, random).states
    optimiser = getattr(torch.optim, peer)(theirs.parameters(), 0.1, weight_decay=0.1)
    values, labels = (torch.tensor(each, dtype=torch.float32)[None] for each in (inputs, is_case))
    for _ in range(5):
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(theirs(values), labels).backward()
        optimiser.step()
    for key, expected in theirs.state_dict().items():
        close(state[key], expected.numpy(), 1e-5)
