"""This module runs the ``train clinical-net`` step."""

from cohortrisk.clinical.spec import TrainClinicalNet
from cohortrisk.clinical.training.recipe import ClinicalTraining, estimate_training
from cohortrisk.clinical.training.results import publish_results
from cohortrisk.core.executor import Executor
from cohortrisk.core.run_files import Record
from cohortrisk.learning import trained_model

OUTPUTS = (*trained_model.OUTPUTS, "splits.tsv", "comparisons.tsv")
estimate, summary = estimate_training, trained_model.summary


def run(spec: TrainClinicalNet, executor: Executor) -> Record:
    training = ClinicalTraining(spec)
    if record := executor.reuse_or_begin(OUTPUTS, groups=["clinical"]):
        return record
    return publish_results(training, executor, training.fit(executor))
