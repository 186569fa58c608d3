"""This module runs the ``impute`` step, which writes filled dosages or clinical values as an ordinary Zarr dataset."""

from cohortrisk.clinical.imputing import FilledValues, clinical_model, impute_clinical
from cohortrisk.cohort.spec import Impute
from cohortrisk.core import files
from cohortrisk.core.executor import Executor
from cohortrisk.core.model_loading import require_models
from cohortrisk.core.run_files import Record
from cohortrisk.core.step import BASE_MEMORY, Estimate, Upstream
from cohortrisk.genotypes.imputing import OUTPUT, FilledCalls, estimate_imputing, impute_genotypes
from cohortrisk.io.store.finding import planned_people
from cohortrisk.io.store.groups import groups_in
from cohortrisk.io.store.root import GENOTYPES

OUTPUTS = (OUTPUT,)
_CLINICAL = "clinical"


def _fills_clinical(spec: Impute, upstream: Upstream) -> bool:
    if spec.data:
        return spec.data == _CLINICAL
    held = {group for name in spec.inputs for group in groups_in(files.locate(name))}
    held |= {command.split()[-1] for path, command in upstream.commands if path in map(files.locate, spec.inputs)}
    models = require_models(upstream.existing(spec.models), spec)
    if models and not any(model.variant_request for model in models):
        return _CLINICAL in held
    only_stores = all(upstream.will_make(name) or groups_in(files.locate(name)) for name in spec.inputs)
    return only_stores and _CLINICAL in held and GENOTYPES not in held


def estimate(spec: Impute, upstream: Upstream) -> Estimate:
    if _fills_clinical(spec, upstream):
        clinical_model(upstream.existing(spec.models), spec)
        people = planned_people(upstream, spec.inputs, _CLINICAL)
        return Estimate("clinical values", scratch=200 * people, driver_memory=BASE_MEMORY + 200 * people)
    return estimate_imputing(spec, spec.models, upstream)


def run(spec: Impute, executor: Executor) -> Record:
    if _fills_clinical(spec, Upstream()):
        return impute_clinical(spec.inputs, clinical_model(spec.models, spec), spec, executor, OUTPUT)
    notes = []
    if not spec.data and any(_CLINICAL in groups_in(files.locate(name)) for name in spec.inputs):
        notes.append("Only genotypes were filled. --data clinical fills the clinical values.")
    return impute_genotypes(spec, spec.models, executor, notes)


def summary(spec: Impute, record: FilledValues | FilledCalls) -> str:
    if "values_filled" in record:
        filled = record["values_filled"]
        return f"Filled {sum(filled.values()):,} values in {len(filled)} variables; see {spec.out}/imputed.zarr."
    return f"Filled {record['calls_filled']:,} calls in {record['variants']:,} variants; see {spec.out}/imputed.zarr."
