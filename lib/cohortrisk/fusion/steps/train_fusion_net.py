"""This module runs the ``train fusion-net`` step."""

from dataclasses import replace
from functools import partial

import numpy as np

from cohortrisk.clinical.spec import GRAPH_FOREST
from cohortrisk.clinical.steps import train_clinical_net
from cohortrisk.clinical.training.recipe import ClinicalTraining, estimate_training
from cohortrisk.clinical.training.results import Genotypes, publish_results
from cohortrisk.core.errors import InputError, listed
from cohortrisk.core.executor import Executor
from cohortrisk.core.model_folder import ModelFolder
from cohortrisk.core.run_files import Record
from cohortrisk.core.step import Estimate, Upstream
from cohortrisk.fusion.model import FusionNetwork, has_enough_calls
from cohortrisk.fusion.spec import TrainFusionNet
from cohortrisk.genotypes.models.training_panel import MOST_VARIANTS, PanelInputs, TrainingPanel
from cohortrisk.genotypes.sources.shape import planned_shape
from cohortrisk.io.labels import refuse_lost_zeros, rows_among

OUTPUTS, summary = train_clinical_net.OUTPUTS, train_clinical_net.summary
_PEOPLE_AT_ONCE = 1 << 14


def estimate(spec: TrainFusionNet, upstream: Upstream) -> Estimate:
    return estimate_training(spec, upstream, min(planned_shape(upstream, spec.inputs, spec).variants, MOST_VARIANTS))


def _risks(
    paired: np.ndarray, copies: np.ndarray, min_coverage: float, folder: ModelFolder, values: np.ndarray
) -> np.ndarray:
    model = FusionNetwork(folder)
    risks = model.risks(values, None, 0)[0]
    for start in range(0, len(paired), _PEOPLE_AT_ONCE):
        people, theirs = paired[start : start + _PEOPLE_AT_ONCE], copies[start : start + _PEOPLE_AT_ONCE]
        risks[people] = model.risks(values[people], theirs.astype(np.float64), min_coverage)[0]
    return risks


def _genotypes(spec: TrainFusionNet, training: ClinicalTraining, source: TrainingPanel) -> Genotypes:
    """Pair the people with their genotypes. Someone with too few calls counts as having none, as in scoring."""
    people, cohort = training.people, source.genotypes.cohort
    samples = cohort.samples
    rows = rows_among(samples, people.ids)
    unmet = samples[rows_among(training.group.sample_ids(), samples) < 0]
    refuse_lost_zeros(unmet, cohort.files[0].path, people.ids[rows < 0], training.group.store)
    copies = source.calls.copies(rows[rows >= 0]).astype(np.float32)
    # A variant that nobody here has a call for teaches nothing, so nobody will be asked for it.
    panel = replace(source.panel, weights=np.where(np.isnan(copies).all(axis=0), 0, source.panel.weights))
    if not panel.weights.any() or not (enough := has_enough_calls(copies, panel.weights, spec.min_coverage)).any():
        raise InputError(
            f"{cohort.name}: has calls for none of the labelled people of {training.group.store}. It has "
            f"{listed(samples[:3])}; that has {listed(people.ids[:3])}. Spell the ids the same way."
        )
    paired = rows >= 0
    paired[paired] = enough
    copies, is_case, labelled = copies[enough], people.is_case[paired], people.labelled[paired]
    missing = np.isnan(copies[:, panel.weights > 0]).mean(axis=1)
    by_class = {name: missing[labelled & (is_case == state)] for name, state in (("cases", True), ("controls", False))}
    details = {"calls_missing": {name: shares.mean() for name, shares in by_class.items() if len(shares)}}
    if unpaired := int((people.labelled & ~paired).sum()):
        training.notes.append(f"{unpaired:,} cases and controls have no genotypes, or too few, and only pre-train.")
    risks = partial(_risks, np.flatnonzero(paired), copies, spec.min_coverage)
    return Genotypes(paired, copies, {"panel": panel.settings()}, risks, cohort.simulated, details)


def _links(spec: TrainFusionNet, copies: np.ndarray, executor: Executor) -> np.ndarray:
    from cohortrisk.clinical.training.graph_forest import link_people

    executor.stage("linking people")
    own_mean = np.nanmean(copies, axis=1, keepdims=True)
    return link_people(np.where(np.isnan(copies), own_mean, copies), np.random.default_rng(spec.seed))


def run(spec: TrainFusionNet, executor: Executor) -> Record:
    training, inputs = ClinicalTraining(spec), PanelInputs(spec)
    if record := executor.reuse_or_begin(OUTPUTS, groups=["genotypes", "clinical"]):
        return record
    source = inputs.read(executor)
    training.notes += source.notes
    genotypes = _genotypes(spec, training, source)
    links = _links(spec, genotypes.copies, executor) if GRAPH_FOREST in spec.compared() else None
    results = training.fit(executor, paired=genotypes.paired, copies=genotypes.copies, links=links)
    return publish_results(training, executor, results, genotypes)
