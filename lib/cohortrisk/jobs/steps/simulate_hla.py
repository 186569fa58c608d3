"""The ``simulate hla`` step."""

from cohortrisk import files
from cohortrisk.jobs.context import Record, StepContext
from cohortrisk.jobs.planning import Upstream
from cohortrisk.jobs.shape import BASE_MEMORY, Estimate
from cohortrisk.jobs.simulation import run_simulation, study_summary
from cohortrisk.readers.hla_tables import read_haplotypes
from cohortrisk.schemas.hla import SimulateHla
from cohortrisk.simulate.hla import simulate_hla

OUTPUTS, summary = ("hla.tsv", "labels.tsv"), study_summary


def estimate(spec: SimulateHla, upstream: Upstream) -> Estimate:
    if spec.haplotypes:
        read_haplotypes(files.locate(spec.haplotypes))
    size = 250 * spec.samples
    return Estimate(f"{spec.samples:,} simulated people", scratch=size, driver_memory=BASE_MEMORY + 3 * size)


def run(spec: SimulateHla, context: StepContext) -> Record:
    return run_simulation(spec, context, lambda spec, _: simulate_hla(spec), OUTPUTS)
