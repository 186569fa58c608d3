"""The ``train clinical-net`` step."""

from cohortrisk.jobs.clinical.results import publish_results
from cohortrisk.jobs.clinical.training import ClinicalTraining, estimate_training
from cohortrisk.jobs.context import Record, StepContext
from cohortrisk.jobs.training import trained_model
from cohortrisk.schemas.clinical import TrainClinicalNet

OUTPUTS = (*trained_model.OUTPUTS, "splits.tsv", "comparisons.tsv")
estimate, summary = estimate_training, trained_model.summary


def run(spec: TrainClinicalNet, context: StepContext) -> Record:
    training = ClinicalTraining(spec)
    training.choose_people()
    if record := context.reuse_or_begin(OUTPUTS, groups=["clinical"]):
        return record
    return publish_results(training, context, training.fit(context))
