"""This module runs the ``simulate cells`` step."""

from functools import partial

from cohortrisk.cells.simulation import simulate_cells
from cohortrisk.cells.spec import SimulateCells
from cohortrisk.core.executor import Executor
from cohortrisk.core.run_files import Record
from cohortrisk.core.step import BASE_MEMORY, Estimate, GroupSize, Upstream
from cohortrisk.simulation.running import run_simulation
from cohortrisk.simulation.study import SimulationRecord

OUTPUTS = ("cells.h5ad", "labels.tsv", "planted.tsv")


def estimate(spec: SimulateCells, upstream: Upstream) -> Estimate:
    return Estimate(
        f"{spec.samples:,} simulated cells of {spec.donors:,} donors",
        scratch=int(spec.samples * (200 + 9 * spec.genes * spec.density)),
        driver_memory=BASE_MEMORY + 500 * spec.samples,
        holds=partial(GroupSize, spec.samples, spec.genes, int(spec.samples * spec.genes * spec.density)),
    )


def run(spec: SimulateCells, executor: Executor) -> Record:
    return run_simulation(spec, executor, simulate_cells, OUTPUTS)


def summary(spec: SimulateCells, record: SimulationRecord) -> str:
    return f"Wrote {spec.samples:,} cells of {spec.donors:,} donors, and {spec.genes:,} genes, to {spec.out}."
