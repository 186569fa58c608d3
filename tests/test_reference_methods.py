"""The arithmetic of references, each piece against an independent answer."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score

from cohortrisk.evaluation.assumed_accuracy import LikelihoodRatios
from cohortrisk.genotypes.calls.blocks import to_fixed_point
from cohortrisk.reference.components import Components, projection_shrinkage
from cohortrisk.reference.distributions import Adjustment, Distribution
from cohortrisk.reference.standardised import WINDOW_BASES, ld_prune, pack_by_variant, standardised
from cohortrisk.reference.summaries import fit_ancestry, large_populations
from cohortrisk.reference_build import components as reference_components
from cohortrisk.reference_build import sketch
from cohortrisk.reference_build.relatives import relatives_in
from helpers import close
from populations import Populations


def standard(copies, frequency=None):
    frequency = np.nanmean(copies, axis=1, keepdims=True) / 2 if frequency is None else frequency
    return np.nan_to_num((copies - 2 * frequency) / np.sqrt(2 * frequency * (1 - frequency)))


def test_dosages_are_packed_as_their_nearest_calls():
    copies = np.array([[0, 0.4, 0.6, 1.4, 1.6, 2, np.nan], [2, 2, 1, 0, 0, np.nan, np.nan]])
    packed, counts = pack_by_variant(to_fixed_point(copies, 1000), 1000)
    close(counts, [[6, 6], [5, 5]])
    close(standardised(packed, np.array([0.5, 0.3]), 7), standard(np.rint(copies), np.array([[0.5], [0.3]])), 1e-6)


def test_thinning_equals_a_slow_twin():
    random = np.random.default_rng(0)
    copies = random.binomial(2, 0.4, (300, 200)).astype(float)
    for row in range(1, 300):
        copies[row] = np.where(random.random(200) < random.random(), copies[max(row - 3, 0)], copies[row])
    positions, r2, kept = np.cumsum(random.integers(1, 500_000, 300)), np.corrcoef(copies) ** 2, []
    for row in range(300):
        if all(r2[row, other] <= 0.1 for other in kept if positions[row] - positions[other] <= WINDOW_BASES):
            kept.append(row)
    genotypes = standard(copies).astype(np.float32)
    found = ld_prune([(genotypes[rows], positions[rows]) for rows in np.array_split(np.arange(300), 7)], 200, 0.1)
    assert np.flatnonzero(found).tolist() == kept and 100 < len(kept) < 250


def test_the_sketch_gives_the_exact_leading_components():
    genotypes = standard(Populations.random(900, fst=0.02).cohort(np.arange(300) % 4, "p").copies)
    pieces = np.array_split(genotypes.astype(np.float32), 3)
    block, basis, passes = sketch.first_block(300, 5, 1), np.zeros((300, 0)), []
    for _ in range(sketch.PASSES):
        passes.append([sketch.multiply([piece], block) for piece in pieces])
        basis = np.hstack([basis, block])
        block = sketch.next_block(basis, sum(result["product"] for result in passes[-1]))
    loaders = [partial(np.hstack, [each[n]["sketch"] for each in passes], dtype=float) for n in range(3)]
    loadings, eigenvalues = sketch.decompose(loaders, [300] * 3, basis.shape[1], 5)
    left, singular, _ = np.linalg.svd(genotypes, full_matrices=False)
    close(np.abs((loadings * left[:, :5]).sum(axis=0))[:3], 1, 1e-6)
    close(eigenvalues / singular[:5] ** 2, 1, 2e-3)


def test_shrinkage_is_what_new_people_show_and_left_out_places_are_a_real_jackknife():
    populations, members = Populations.random(4000, 3, fst=0.004), np.arange(150) % 3
    copies = populations.cohort(members, "p", missing=0).copies
    frequency = copies.mean(axis=1, keepdims=True) / 2
    genotypes = standard(copies)
    left, singular, _ = np.linalg.svd(genotypes, full_matrices=False)
    kept, clear = projection_shrinkage(singular[:4] ** 2, (singular**2).sum(), 4000, 150)
    own = genotypes.T @ left[:, :4]
    new = standard(populations.cohort(np.arange(1500) % 3, "q", missing=0, seed=2).copies, frequency).T @ left[:, :4]
    close(kept, new.std(axis=0) / own.std(axis=0), 0.04)
    assert kept.max() < 0.5 and clear == 0

    populations = Populations.random(4000, 3, fst=0.04)
    genotypes = standard(populations.cohort(members, "p", missing=0).copies)
    left, singular, _ = np.linalg.svd(genotypes, full_matrices=False)
    kept, clear = projection_shrinkage(singular[:4] ** 2, (singular**2).sum(), 4000, 150)
    own, gram, exact = genotypes.T @ left[:, :2], genotypes.T @ genotypes, []
    for person in range(0, 150, 5):
        others = np.arange(150) != person
        values, vectors = np.linalg.eigh(gram[others][:, others])
        loadings = genotypes[:, others] @ vectors[:, -2:] / np.sqrt(values[-2:])
        exact.append(genotypes[:, person] @ loadings @ loadings.T @ left[:, :2])
    components = Components(np.arange(4000), np.zeros(4000), left[:, :2], kept[:2], 2, np.ones(2))
    left_out, _ = components.as_if_left_out(own / kept[:2], (genotypes**2).sum(axis=0) - (own**2).sum(axis=1))
    assert clear == 2 and np.abs(own[::5] - exact).max() > 0.2 * own.std()
    close((left_out * kept[:2])[::5], exact, 0.05 * own.std())


def test_groups_are_those_of_quadratic_discriminant_analysis():
    random, groups = np.random.default_rng(0), np.repeat([0, 1, 2], [400, 200, 100])
    places = random.normal(size=(700, 3)) * np.array([1, 2, 0.5])[groups, None] + 1.5 * np.eye(3)[groups]
    ancestry = fit_ancestry(places, np.ones(700), large_populations(groups, list("abc"), np.ones(700, bool)), 3)
    placed, _ = ancestry.place(places, np.ones(700), np.zeros(700))
    peer = QuadraticDiscriminantAnalysis(priors=np.ones(3) / 3).fit(places, groups).predict(places)
    assert (placed == peer).mean() > 0.99 and (placed == groups).mean() < 0.9


@pytest.mark.parametrize("people", [300, 20_000])
def test_centiles_follow_a_skewed_distribution(people):
    values = np.random.default_rng(0).gamma(3, size=people)
    asked = np.quantile(values, [0.03, 0.1, 0.3, 0.5, 0.9, 0.97])
    close(Distribution.fit(values).centiles(asked), stats.percentileofscore(values, asked, "mean"), 15 / people**0.5)
    centiles = Distribution.fit(values).centiles(np.linspace(-20, 50, 999))
    assert (np.diff(centiles) >= 0).all() and (centiles[0], centiles[-1]) == (0.1, 99.9)


def test_a_score_that_many_share_stands_at_their_middle():
    values = np.repeat([0.1, 0.2, 0.7], [600, 300, 100])
    close(Distribution.fit(values).centiles(np.array([0.1, 0.2, 0.7])), [30, 75, 95], 1e-3)


def test_summaries_hold_nobodys_own_score():
    values = np.random.default_rng(0).normal(size=500)
    knots = np.array(Distribution.fit(values).scores)
    assert np.abs(knots[:, None] - values).min() > 1e-7 and len(knots) <= 50
    assert np.sort(values)[2] < knots[0] and knots[-1] < np.sort(values)[-3]
    # The whole less the groups would otherwise describe the three who are left over.
    members = large_populations(np.repeat([0, 1, 2, -1], [40, 35, 2, 1]), list("abc"), np.ones(78, bool))
    assert {name: people.sum() for name, people in members.items()} == {"a": 40, "b": 35, "all": 75}


def test_the_adjustments_are_least_squares_and_the_full_likelihood():
    random = np.random.default_rng(0)
    places = random.normal(size=(800, 2)) * 0.1
    values = 5 + places @ [8, -3] + random.normal(size=800) * np.exp(places @ [4, 1])
    fitted, design = Adjustment.fit(values, places), np.column_stack([np.ones(800), places])
    residuals = values - LinearRegression().fit(places, values).predict(places)
    close(fitted.in_mean(values, places), residuals / residuals.std())
    best = optimize.minimize(
        lambda x: -stats.norm.logpdf(values, design @ x[:3], np.exp(design @ x[3:] / 2)).sum(), np.zeros(6)
    ).x
    close(
        fitted.in_mean_and_variance(values, places), (values - design @ best[:3]) / np.exp(design @ best[3:] / 2), 1e-4
    )


def test_risks_are_those_of_a_population_with_that_auc():
    random = np.random.default_rng(0)
    case = random.random(400_000) < 0.02
    scores = np.exp(random.normal(1.8 * case))
    centiles = 100 * (stats.rankdata(scores) - 0.5) / len(scores)
    risks = LikelihoodRatios.binormal(roc_auc_score(case, scores), case.mean()).risks(centiles, case.mean())
    close(risks.mean() / case.mean(), 1, 1e-3)
    for low, high in ((50, 90), (90, 99), (99, 100)):
        band = (centiles > low) & (centiles <= high)
        close(risks[band].mean() / case[band].mean(), 1, 0.06)
    close(LikelihoodRatios.binormal(0.5, 0.02).risks(np.array([1, 99, np.nan]), 0.02), [0.02, 0.02, np.nan], 1e-6)


def test_children_and_later_siblings_are_relatives():
    rows = [
        ("father", "0", "0", "a"),
        ("child", "father", "0", "a"),
        ("sister", "x", "y", "b"),
        ("brother", "x", "y", "b"),
        ("half", "z", "y", "b"),
        ("stranger", "x", "y", "c"),
        ("alone", "", "NA", "c"),
        ("7", "0.0", "0.00E+00", "d"),
        ("8", "0.0", "0.00E+00", "d"),
        ("9", "7.0", "-9", "d"),
    ]
    ids, fathers, mothers, families = (pd.Series(column) for column in zip(*rows, strict=True))
    assert ids[relatives_in(ids, [fathers, mothers], families)].tolist() == ["child", "brother", "half", "9"]


def test_a_large_cohort_is_sampled_evenly_by_group():
    groups = np.repeat([0, 1, -1], [50_000, 300, 20_000])
    chosen = reference_components.fitting_people(groups, 1)
    assert np.bincount(groups[chosen] + 1).tolist() == [4850, 4850, 300] and (np.diff(chosen) > 0).all()
