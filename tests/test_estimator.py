"""Other people's estimators give their own predictions, or are refused."""

import copy
import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from torch import nn
from xgboost import XGBClassifier

import cohortrisk
from cohortrisk import Estimator, InputError, ModelFolder
from cohortrisk.estimator import skops_file
from helpers import Cohort, close, write_weights

COHORT = Cohort.random(people=80, variants=8, missing=0)
# The first 24 people lack one call, and the first four of those another.
COHORT.copies[np.arange(24) % 8, np.arange(24)] = COHORT.copies[7, :4] = np.nan
VARIANTS = COHORT.weights().drop(columns="effect_weight").assign(allelefrequency_effect=np.linspace(0.2, 0.8, 8))
GAPPY = np.where((VARIANTS["effect_allele"] == COHORT.variants["alt"]).to_numpy(), COHORT.copies.T, 2 - COHORT.copies.T)
FILLED = np.where(np.isnan(GAPPY), 2 * VARIANTS["allelefrequency_effect"].to_numpy(), GAPPY)
NO_FREQUENCIES = VARIANTS.drop(columns="allelefrequency_effect")
CASES = np.arange(80) % 2


class Forward(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(8, 1), function

    def forward(self, inputs):
        return self.function(self.layer, inputs)


def network():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(True), nn.Dropout(0.5), nn.Linear(16, 1))
    module(torch.tensor(FILLED).float())
    return module.append(nn.Sigmoid())


def forest():
    return RandomForestClassifier(10, random_state=0).fit(FILLED, CASES)


def in_float64(module, inputs=FILLED):
    return copy.deepcopy(module).double().eval()(torch.tensor(inputs)).detach().ravel()


@pytest.fixture
def score(tmp_path):
    """Score a cohort in which half of the variants list their alleles the other way round."""

    def run(fitted, variants=VARIANTS, cohort=COHORT, **options):
        genotypes = cohort.swapped(np.arange(len(cohort.variants)) % 2 == 0).bed(tmp_path / "g.bed")
        return cohortrisk.score(genotypes, Estimator("mine", fitted, variants=variants), **options)

    return run


def test_a_forest_and_a_module_give_their_own_predictions_on_two_workers(cluster, tmp_path):
    trees, module = forest(), network().double()
    models = [Estimator(name, each, variants=VARIANTS) for name, each in {"forest": trees, "net": module}.items()]
    genotypes = COHORT.swapped(np.arange(8) % 2 == 0).take(np.arange(8)[::-1]).vcf(tmp_path / "g.vcf")
    scores = cohortrisk.score(genotypes, models, cluster=cluster, out=tmp_path / "out")
    close(scores["forest"], trees.predict_proba(FILLED)[:, 1])
    close(scores["net"], in_float64(module))
    close(scores["net_missing_weight"], np.isnan(GAPPY).mean(axis=1))
    assert pd.read_parquet(tmp_path / "out/match_log.parquet")["outcome"].eq("matched").sum() == 16


def test_a_float32_module_is_run_in_float64_and_left_as_it_was(score):
    module = network()
    before = copy.deepcopy(module.state_dict())
    close(score(module)["mine"], in_float64(module))
    assert module.training
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_a_module_may_cast_reshape_and_hold_plain_tensors(score):
    centre = torch.linspace(0, 1, 8)

    def forward(layer, inputs):
        with torch.no_grad():
            left, right = (inputs.float() - centre).chunk(2, dim=1)
        return layer(torch.cat([left, right], 1).view(inputs.size(0), -1)).squeeze()

    module = Forward(forward)
    close(score(module)["mine"], in_float64(module.layer, FILLED - centre.double().numpy()))


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.convolve = nn.Embedding(3, 4), nn.Conv1d(8, 8, 3, padding=1)
        self.attend, self.recur = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), nn.LSTM(4, 2, batch_first=True)

    def forward(self, inputs):
        hidden = self.attend(nn.functional.silu(self.convolve(self.embed(inputs.round().long()))))
        return self.recur(hidden)[0].mean(1).softmax(1)[:, 1]


def test_common_layers_give_their_own_predictions(score):
    module = Layers()
    close(score(module)["mine"], in_float64(module))


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(copy=False), LogisticRegression()),
        GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=2),
        HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=3),
        CalibratedClassifierCV(SVC(), cv=2),
        XGBClassifier(n_estimators=3, n_jobs=1),
        LinearRegression(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_common_estimators_give_their_own_predictions(score, estimator):
    def table():
        return pd.DataFrame(FILLED, columns=VARIANTS["rsID"].tolist())

    estimator.fit(table(), CASES)
    own = estimator.predict_proba(table())[:, 1] if hasattr(estimator, "classes_") else estimator.predict(table())
    scores = score(estimator)
    close(scores["mine"], own)
    assert scores.attrs["run"]["models"]["mine"]["participant_data"] == isinstance(estimator, CalibratedClassifierCV)


def test_without_frequencies_a_pipeline_fills_missing_calls_itself(score):
    pipeline = make_pipeline(SimpleImputer(), LogisticRegression()).fit(GAPPY, CASES)
    close(score(pipeline, NO_FREQUENCIES)["mine"], pipeline.predict_proba(GAPPY)[:, 1])


def test_a_missing_call_that_nothing_fills_gives_no_result(score):
    trees, gaps = forest(), np.isnan(GAPPY[:49]).any(axis=1)
    scores = score(trees, NO_FREQUENCIES, COHORT.take(people=slice(49)), min_coverage=0.5)
    close(scores["mine"], np.where(gaps, np.nan, trees.predict_proba(FILLED[:49])[:, 1]))
    assert scores["mine_outcome"].tolist() == np.where(gaps, "no_frequency", "scored").tolist()


def filled_from(people, inputs=GAPPY):
    return np.where(np.isnan(inputs), np.nanmean(people, axis=0), inputs)


def test_the_whole_cohort_fills_every_block_as_a_store_grows_and_its_frequencies_are_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("cohortrisk.scoring.blocks._GENOTYPES_IN_A_BLOCK", 8 * 16)
    module, store = nn.Linear(8, 1), tmp_path / "store"
    models = {"net": Estimator("net", module, variants=NO_FREQUENCIES).save(tmp_path / "net")}
    models["sum"] = write_weights(tmp_path / "sum.txt", COHORT.weights()[:3])
    for start, stop in ((0, 60), (60, 80)):
        plate = COHORT.take(people=slice(start, stop)).swapped(np.arange(8) % 2 == bool(start))
        cohortrisk.import_genotypes(plate.bed(tmp_path / f"{start}.bed"), store, append=True)
        for names in (["net"], ["net", "sum"]):
            scores = cohortrisk.score(store, [models[name] for name in names], out=tmp_path / f"run-{names[-1]}")
            close(scores["net"], in_float64(module, filled_from(GAPPY[:stop], GAPPY[:stop])))
    few = COHORT.take(people=slice(4, 12)).vcf(tmp_path / "few.vcf")
    close(cohortrisk.score(few, models["net"], reference=tmp_path / "run-sum")["net"], scores["net"][4:12])
    own = cohortrisk.score(few, Estimator("own", module, variants=VARIANTS), reference=tmp_path / "run-sum")
    close(own["own"], in_float64(module)[4:12])


def test_a_classifiers_score_is_evaluated_as_a_probability_of_unknown_prevalence(score):
    scores = score(LogisticRegression().fit(FILLED, CASES))
    labels = pd.DataFrame({"sample_id": COHORT.samples, "case": CASES})
    result = cohortrisk.evaluate(scores, labels=labels, label="case").attrs["results"]["mine"]
    assert (result["regressed_on"], result["probability_at"]) == ("log-odds", None)


def test_an_absent_variant_is_filled_and_counts_against_coverage(score):
    trees, inputs = forest(), FILLED.copy()
    inputs[:, 0] = 0.4
    too_much = np.isnan(GAPPY[:, 1:]).sum(axis=1) > 1
    scores = score(trees, cohort=COHORT.take(slice(1, None)))
    close(scores["mine"], np.where(too_much, np.nan, trees.predict_proba(inputs)[:, 1]))
    assert set(scores["mine_outcome"][too_much]) == {"too_much_missing"}
    with pytest.raises(InputError, match="match 5 of its 8 rows"):
        score(trees, cohort=COHORT.take(slice(3, None)))


def test_a_prediction_that_is_not_finite_gives_no_result(score):
    scores = score(Forward(lambda _, inputs: 1 / inputs[:, 0]))
    close(scores["mine"], 1 / np.where(FILLED[:, 0] == 0, np.nan, FILLED[:, 0]))
    assert set(scores["mine_outcome"][FILLED[:, 0] == 0]) == {"not_finite"}


def test_variants_and_variables_are_joined_by_id(tmp_path):
    random = np.random.default_rng(0)
    clinical = pd.DataFrame(
        {"age": random.integers(30, 70, 80), "bmi": random.uniform(20, 35, 80).round(1)}, dtype=float
    )
    both = LinearRegression().fit(np.hstack([FILLED, clinical]), CASES)
    alone = LinearRegression().fit(clinical, CASES)
    clinical.loc[3, "age"] = clinical.loc[4, "bmi"] = np.nan
    clinical.assign(sample_id=COHORT.samples)[::-1].to_csv(tmp_path / "clinical.csv", index=False)
    cohortrisk.import_genotypes(COHORT.take(people=slice(1, None)).bed(tmp_path / "g.bed"), tmp_path / "store")
    cohortrisk.import_clinical(tmp_path / "clinical.csv", tmp_path / "store")
    stated = {"variables": ["age", "bmi"], "fill_values": {"bmi": 25}}
    models = [
        Estimator("both", both, variants=VARIANTS, **stated),
        Estimator("alone", alone, **stated),
    ]
    scores = cohortrisk.score(tmp_path / "store", models, min_coverage=0.5).set_index("sample_id").loc[COHORT.samples]
    inputs = np.hstack([FILLED, clinical.fillna({"bmi": 25})])
    close(scores["alone"], inputs[:, 8:] @ alone.coef_ + alone.intercept_)
    close(scores["both"][1:], inputs[1:] @ both.coef_ + both.intercept_)
    assert scores["both_outcome"][["p0", "p3", "p4"]].tolist() == ["too_much_missing", "no_fill_value", "scored"]
    lacking = Estimator("lacking", both, variants=VARIANTS, variables=["age", "sbp"])
    with pytest.raises(InputError, match="has no numbers for 'sbp'"):
        cohortrisk.score(tmp_path / "store", lacking, min_coverage=0.5)


def test_a_reference_knows_an_estimator_again_and_fills_before_its_frequencies(tmp_path):
    genotypes, trees = COHORT.bed(tmp_path / "g.bed"), RandomForestRegressor(3, random_state=0).fit(FILLED, 9 * CASES)
    cohortrisk.build_reference(
        genotypes, Estimator("mine", trees, variants=VARIANTS), out=tmp_path / "ref", components=0
    )
    scores = cohortrisk.score(genotypes, Estimator("mine", trees, variants=VARIANTS), reference=tmp_path / "ref")
    own = trees.predict(filled_from(GAPPY))
    close(scores["mine"], own)
    close(scores["mine_z"], (own - own.mean()) / own.std(), 1e-6)


def named(columns):
    return LogisticRegression().fit(pd.DataFrame(FILLED, columns=list(columns)), CASES)


REFUSED = {
    "has not been fitted": lambda: make_pipeline(StandardScaler(), LogisticRegression()),
    "fitted to 7 inputs": lambda: LogisticRegression().fit(FILLED[:, 1:], CASES),
    "exactly two": lambda: LogisticRegression().fit(FILLED, np.arange(80) % 3),
    "several outcomes": lambda: RandomForestClassifier(1).fit(FILLED, np.column_stack([CASES, CASES])),
    "several numbers": lambda: LinearRegression().fit(FILLED, FILLED[:, :2]),
    "gives no probabilities": lambda: SVC().fit(FILLED, CASES),
    "neither a classifier": lambda: KMeans(2).fit(FILLED),
    "is a dict": dict,
    "'rs8' as input 1, but that is given as input 8": lambda: named(VARIANTS["rsID"][::-1]),
    "'chr3:22000' as input 1": lambda: named(f"chr{row[1]}:{row[2]}" for row in VARIANTS.to_numpy()[::-1]),
    "the allele that was counted": lambda: named(VARIANTS["rsID"] + "_" + VARIANTS["other_allele"]),
    "'rs11' where rs1 is given": lambda: named(VARIANTS["rsID"] + "1"),
    "may not run code": lambda: make_pipeline(FunctionTransformer(lambda x: x), LinearRegression()).fit(FILLED, CASES),
    "another score alone": lambda: DummyClassifier(strategy="stratified", random_state=0).fit(FILLED, CASES),
    "fails on a tensor": lambda: nn.Linear(7, 1),
    r"the shape \(1024, 2\)": lambda: nn.Linear(8, 2),
    "gives a tuple": lambda: Forward(lambda layer, x: (layer(x), x)),
    "no statistics of the batch": lambda: Forward(lambda layer, x: layer(x - x.mean(0))),
    "no dropout": lambda: Forward(lambda layer, x: layer(nn.functional.dropout(x))),
    "cannot be saved with torch.export": lambda: Forward(lambda layer, x: layer(x if x.sum() > 0 else -x)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_scored_rightly_is_refused(score, message):
    with pytest.raises(InputError, match=message):
        score(REFUSED[message]())


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "has no inputs"),
        ({"variants": VARIANTS.drop(columns="effect_allele")}, "no column 'effect_allele'"),
        ({"variants": VARIANTS.assign(allelefrequency_effect=[0.1] * 7 + [2])}, "mine: variants, row 8: allelefreq"),
        ({"variants": VARIANTS.assign(effect_allele=["A"] * 7 + [None])}, "row 8: names no variant"),
        ({"variants": VARIANTS, "build": "hg99"}, "no genome build"),
        ({"variables": ["age", "Age"]}, "names a column twice"),
        ({"variables": ["age"], "fill_values": {"bmi": 25}}, "fill_values has 'bmi'"),
        ({"variables": ["age"], "fill_values": {"age": np.nan}}, "finite numbers"),
    ],
)
def test_faults_in_the_inputs_are_named(inputs, message):
    with pytest.raises(InputError, match=message):
        Estimator("mine", LogisticRegression().fit(FILLED, CASES), **inputs)


@pytest.mark.parametrize(("make", "file"), [(forest, "estimator.skops"), (network, "program.json")])
def test_a_folder_is_the_same_each_time_is_checked_and_unpickles_nothing(make, file, tmp_path, monkeypatch):
    folder, genotypes = (
        Estimator("mine", make(), variants=VARIANTS).save(tmp_path / "a"),
        COHORT.bed(tmp_path / "g.bed"),
    )
    assert Estimator("mine", make(), variants=VARIANTS).save(folder) == folder
    with pytest.raises(InputError, match="is not this model"):
        Estimator("mine", make(), variants=NO_FREQUENCIES).save(folder)
    skops_file._built.cache_clear()
    for module, name in ((pickle, "load"), (pickle, "loads"), (pickle, "Unpickler"), (torch, "load")):
        monkeypatch.delattr(module, name)
    assert cohortrisk.score(genotypes, folder)["a"].notna().all()
    monkeypatch.undo()
    for name in (file, "variants.tsv"):
        content = (folder / name).read_bytes()
        (folder / name).write_bytes(content + b"\n")
        with pytest.raises(InputError, match=f"{name}: has been changed"):
            cohortrisk.score(genotypes, folder)
        (folder / name).write_bytes(content)


def test_a_folder_with_right_checksums_still_runs_only_what_is_trusted(tmp_path):
    trees, net = (
        ModelFolder.load(Estimator("m", f(), variants=VARIANTS).save(tmp_path / f.__name__)) for f in (forest, network)
    )
    program = json.loads(net.attachments["program.json"])
    program["operations"][0]["operator"] = "aten.from_file.default"
    old = forest()
    old.__getstate__ = lambda: {"_sklearn_version": "0.24.2"}
    for folder, changed, message in (
        (trees, {"estimator.skops": skops.io.dumps(FunctionTransformer(json.loads))}, "holds 'json.loads'"),
        (trees, {"estimator.skops": skops.io.dumps(old)}, "saved by scikit-learn 0.24"),
        (net, {"program.json": json.dumps(program).encode()}, "the operation 'aten.from_file.default'"),
    ):
        replace(folder, attachments=folder.attachments | changed).save()
        with pytest.raises(InputError, match=message):
            cohortrisk.score(COHORT.bed(tmp_path / "g.bed"), folder.path)


def test_a_saved_forest_scores_in_a_job_without_torch(tmp_path):
    trees = forest()
    Estimator("forest", trees, variants=VARIANTS, simulated=True).save(tmp_path / "forest")
    COHORT.bed(tmp_path / "g.bed")
    (tmp_path / "job.yaml").write_text("steps:\n  scores: {run: score, inputs: g.bed, models: forest}\n")
    script = """
import sys, cohortrisk
assert cohortrisk.inspect("forest")["rows"] == 8 and "sklearn" not in sys.modules
cohortrisk.submit("job.yaml", out="run")
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    scores = pd.read_parquet(tmp_path / "run/scores/scores.parquet")
    close(scores["forest"], trees.predict_proba(FILLED)[:, 1])
    assert scores["simulated"].all()


def test_an_estimator_that_was_fitted_to_text_is_refused():
    encoder = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    sex = pd.DataFrame({"sex": ["F", "M"] * 5})
    for estimator, table in (
        (make_pipeline(encoder, LogisticRegression()), sex),
        (HistGradientBoostingClassifier(max_iter=1), sex.astype("category")),
    ):
        with pytest.raises(InputError, match="was fitted to text, such as 'F'"):
            Estimator("mine", estimator.fit(table, [0, 1] * 5), variables=["sex"])
