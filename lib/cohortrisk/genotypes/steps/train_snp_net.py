"""This module runs the ``train snp-net`` step."""

from dataclasses import asdict
from typing import TypedDict

import numpy as np
import pandas as pd

from cohortrisk.core.executor import Executor
from cohortrisk.core.model_card import ModelCard
from cohortrisk.core.model_folder import ModelFolder
from cohortrisk.core.run_files import Record
from cohortrisk.core.step import TRAINING_MEMORY, Estimate, Upstream
from cohortrisk.evaluation.calibration import BAND_PREVALENCE
from cohortrisk.evaluation.discrimination import auc_of
from cohortrisk.genotypes.models.training_panel import PanelInputs, PanelSource, TrainingPanel, load_panel
from cohortrisk.genotypes.snp_net.fits import logistic_line
from cohortrisk.genotypes.snp_net.grid import grid
from cohortrisk.genotypes.snp_net.missing_draws import MISSING, Frequencies, hard_calls
from cohortrisk.genotypes.snp_net.model import SnpNetwork
from cohortrisk.genotypes.snp_net.panel import NetworkPanel
from cohortrisk.genotypes.snp_net.search import Searched, search
from cohortrisk.genotypes.snp_net.spec import TrainSnpNet
from cohortrisk.genotypes.snp_net.tables import paper_tables
from cohortrisk.genotypes.sources.shape import planned_shape
from cohortrisk.genotypes.variants import chromosome_of
from cohortrisk.learning import trained_model
from cohortrisk.learning.folds import families_of, split
from cohortrisk.learning.people import TrainingPeople, check_labels, groups_read, read_training_labels
from cohortrisk.learning.trained_model import Trained, publish_model

OUTPUTS = (*trained_model.OUTPUTS, "grid.tsv", "table_1.tsv", "table_2.tsv", "table_3.tsv", "training_input.tsv")
summary = trained_model.summary
_PEOPLE_AT_ONCE, _MOST_GENOTYPES_PERMUTED = 1 << 15, 50_000_000
_BYTES_PER_GENOTYPE = 24


class _Importance(TypedDict):
    variant: list[str]
    auc_lost: np.ndarray


class _Missingness(TypedDict):
    people: int
    with_a_missing_call: int


def estimate(spec: TrainSnpNet, upstream: Upstream) -> Estimate:
    shape, stacks = planned_shape(upstream, spec.inputs, spec), grid(spec)
    variants = len(load_panel(spec.panel, spec).panel) if spec.panel else shape.variants
    check_labels(spec, upstream)
    memory = TRAINING_MEMORY + _BYTES_PER_GENOTYPE * shape.people * variants
    return Estimate(
        f"{sum(map(len, stacks)) * spec.folds + 1:,} networks on {variants:,} variants of {shape.people:,} people",
        tasks=len(stacks) + 1,
        read=min(shape.stored_bytes, shape.bytes_of(4 * variants)),
        scratch=3 * shape.people * variants + 4 * shape.people * sum(map(len, stacks)),
        worker_memory=memory,
        driver_memory=memory,
    )


def _calls(source: TrainingPanel, rows: np.ndarray) -> np.ndarray:
    return np.concatenate(
        [hard_calls(source.calls.copies(some)) for some in np.array_split(rows, 1 + len(rows) // _PEOPLE_AT_ONCE)]
    )


def _network_panel(spec: TrainSnpNet, source: TrainingPanel, named: PanelSource | None) -> NetworkPanel:
    genotypes, found = source.genotypes, source.found
    reference = np.full(len(found.rows), np.nan)
    if genotypes.reference:
        of_alt = np.where(found.rows >= 0, genotypes.reference.frequencies[found.rows], np.nan)
        reference = np.where(of_alt >= 0, np.where(found.effect_is_alt, of_alt, 1 - of_alt), np.nan)
    sites = np.where(
        found.rows >= 0, genotypes.index.sites[found.rows], found.log.matches.placement.sites[: len(found.rows)]
    )
    return NetworkPanel.of(spec, source.panel, named, chromosome_of(sites), reference)


def _card(
    spec: TrainSnpNet, panel: NetworkPanel, searched: Searched, is_case: np.ndarray, simulated: bool
) -> ModelCard:
    setting = asdict(searched.setting) | {
        "offset": panel.score_name if panel.is_offset else "",
        "class_weights": spec.class_weights,
    }
    return ModelCard(
        kind="snp-net",
        title=f"A neural network on {len(panel.panel):,} variants"
        + (f", starting from {panel.score_name}" if panel.is_offset else ""),
        output=f"A calibrated probability at {BAND_PREVALENCE:.0%} prevalence, the scale of the five bands. That is "
        "not a person's risk; `score --prevalence` adds one.",
        trained_on=f"{is_case.sum():,} cases and {(~is_case).sum():,} controls.",
        limits="It holds for people of the ancestry that it was trained on. Missing and absent variants are filled in "
        "from the training set's frequencies.",
        citation="The 256-128-64 network of 'Enhancing Type 1 Diabetes Polygenic Risk Prediction Through Neural "
        "Networks and Entropy-Derived Insights'.",
        simulated=simulated,
        settings={"panel": panel.panel.settings(), "setting": setting, "training_prevalence": is_case.mean()},
    )


def _beside(
    model: SnpNetwork, panel: NetworkPanel, drawn: np.ndarray, is_case: np.ndarray, calls: np.ndarray
) -> dict[str, np.ndarray]:
    """Give the panel's own score and a logistic regression, as probabilities on the network's scale."""
    from sklearn.linear_model import LogisticRegression

    trained, log_odds = Frequencies(model.weights["frequencies"], panel.tags), {}
    if panel.score:
        published = np.where(np.isnan(panel.panel.frequencies), trained.alleles, panel.panel.frequencies)
        intercept, slope = logistic_line(panel.score.of(drawn, trained)[0], is_case)
        log_odds[panel.score_name] = intercept + slope * panel.score.of(calls, Frequencies(published, panel.tags))[0]
    regression = LogisticRegression(solver="newton-cholesky").fit(drawn.astype(np.float64), is_case)
    log_odds["logistic-regression"] = regression.decision_function(
        np.where(calls == MISSING, 2 * trained.alleles, calls)
    )
    return {name: model.risk(values, BAND_PREVALENCE) for name, values in log_odds.items()}


def _importance(spec: TrainSnpNet, model: SnpNetwork, calls: np.ndarray, is_case: np.ndarray) -> _Importance:
    """Measure the held-out AUC that is lost when one variant's calls are shuffled among people."""
    random, variants = np.random.default_rng([spec.seed, 4]), calls.shape[1]
    most = max(_MOST_GENOTYPES_PERMUTED // variants**2 // 2, 100)
    rows = np.concatenate([random.permutation(np.flatnonzero(is_case == status))[:most] for status in (True, False)])
    calls, is_case = (
        Frequencies(model.weights["frequencies"], model.weights["tags"]).drawn(calls[rows], random),
        is_case[rows],
    )

    def auc(shuffled: int | None) -> float:
        changed = calls.copy()
        if shuffled is not None:
            random.shuffle(changed[:, shuffled])
        return auc_of(model.network.raw_log_odds(changed)[0], is_case)

    names = [id_ or f"variant {n + 1}" for n, id_ in enumerate(model.panel.query.ids[:variants])]
    return {"variant": names, "auc_lost": auc(None) - np.array([auc(variant) for variant in range(variants)])}


def _missingness(calls: np.ndarray, is_case: np.ndarray) -> dict[str, _Missingness]:
    """Count the cases and controls with a missing call, but not at variants that nobody has a call for."""
    gappy = (calls == MISSING)[:, (calls != MISSING).any(axis=0)].any(axis=1)
    classes = {"cases": is_case, "controls": ~is_case}
    return {
        name: {"people": int(mask.sum()), "with_a_missing_call": int(gappy[mask].sum())}
        for name, mask in classes.items()
    }


def run(spec: TrainSnpNet, executor: Executor) -> Record:
    inputs, labels = PanelInputs(spec), read_training_labels(spec)
    if record := executor.reuse_or_begin(OUTPUTS, groups=groups_read(spec, "genotypes")):
        return record
    source = inputs.read(executor)
    cohort = source.genotypes.cohort
    panel, everyone = _network_panel(spec, source, inputs.source), _calls(source, np.arange(len(cohort.samples)))
    unusable = {"with no call on the panel": (everyone == MISSING).all(axis=1)}
    people = TrainingPeople(spec, cohort.samples, cohort.files[0].path, labels, unusable)
    training = split(people.is_case, people.families, [1 - spec.test_share, spec.test_share], [spec.seed, 0]) == 0
    calls, is_case = everyone[people.rows], people.is_case[training]
    searched = search(spec, executor, panel, calls[training], is_case, families_of(people.families, training))

    executor.stage("testing")
    card = _card(spec, panel, searched, is_case, cohort.simulated)
    model, unseen = (
        SnpNetwork(ModelFolder(executor.folder, card, searched.weights)),
        np.append(people.rows[~training], people.others),
    )
    scores = model.columns(everyone[unseen], spec.min_coverage)[""]
    beside = _beside(model, panel, searched.drawn, is_case, everyone[unseen])
    held_out = pd.DataFrame({"sample_id": cohort.samples.array[unseen], "score": scores})
    missingness, ids = _missingness(calls, people.is_case), people.ids[training].array
    details = {"importance": _importance(spec, model, calls[~training], people.is_case[~training])}
    tables = {"grid": searched.table}
    if spec.keep_input:
        tables["training_input"] = pd.DataFrame(searched.drawn, columns=details["importance"]["variant"]).assign(
            sample_id=ids, case=is_case
        )
    trained = Trained(
        card,
        searched.weights,
        held_out.assign(**{name: np.where(np.isnan(scores), np.nan, values) for name, values in beside.items()}),
        fitted_to=pd.DataFrame({"sample_id": ids, "score": model.columns(calls[training], 0)[""]}),
        metrics={
            "setting": card.settings["setting"],
            "cv_auc": searched.table["cv_auc"].max(),
            "epochs": int(searched.table["epochs"][searched.table["cv_auc"].argmax()]),
            "missingness": missingness,
            "variants_absent": int((source.found.rows < 0).sum()),
            "left_out": people.left_out,
        },
        details=details | {"grid": searched.table.to_dict("list")},
        evaluation={"probability_at": BAND_PREVALENCE, "prevalence": spec.prevalence},
        tables=tables,
        tables_of_results=(lambda result: paper_tables(searched.table, result)) if spec.protocol == "paper" else None,
        notes=[*cohort.notes, *source.notes, *people.notes, *_missingness_notes(missingness)],
    )
    return publish_model(spec, executor, trained, labels)


def _missingness_notes(missingness: dict[str, _Missingness]) -> list[str]:
    cases, controls = (counts["with_a_missing_call"] / counts["people"] for counts in missingness.values())
    if not (cases or controls):
        return []
    return [
        f"{cases:.1%} of cases and {controls:.1%} of controls have a missing call. Those calls were drawn at random, "
        "so that the network could not learn from it."
    ]
