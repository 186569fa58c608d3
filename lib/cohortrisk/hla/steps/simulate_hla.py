"""This module runs the ``simulate hla`` step."""

from functools import partial

from cohortrisk.core import files
from cohortrisk.core.executor import Executor
from cohortrisk.core.run_files import Record
from cohortrisk.core.step import BASE_MEMORY, Estimate, GroupSize, Upstream
from cohortrisk.hla.formats import read_haplotypes
from cohortrisk.hla.simulation import simulate_hla
from cohortrisk.hla.spec import SimulateHla
from cohortrisk.simulation.running import run_simulation, study_summary

OUTPUTS, summary = ("hla.tsv", "labels.tsv"), study_summary


def estimate(spec: SimulateHla, upstream: Upstream) -> Estimate:
    if spec.haplotypes:
        read_haplotypes(files.locate(spec.haplotypes))
    size = 250 * spec.samples
    return Estimate(
        f"{spec.samples:,} simulated people",
        scratch=size,
        driver_memory=BASE_MEMORY + 3 * size,
        holds=partial(GroupSize, spec.samples),
    )


def run(spec: SimulateHla, executor: Executor) -> Record:
    return run_simulation(spec, executor, lambda spec, _: simulate_hla(spec), OUTPUTS)
