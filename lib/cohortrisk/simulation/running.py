"""This module does what every ``simulate`` step does before and after it makes up its cohort."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cohortrisk.core.executor import Executor
from cohortrisk.core.run_files import Record
from cohortrisk.core.step_spec import Simulate
from cohortrisk.io.export import marked, write_tables
from cohortrisk.simulation.study import Simulation, SimulationRecord


def run_simulation(
    spec: Simulate, executor: Executor, simulate: Callable[[Any, Path], Simulation], outputs: Sequence[str]
) -> Record:
    """Run a simulation and publish it. ``simulate`` writes those ``outputs`` that are not its tables."""
    if record := executor.reuse_or_begin(outputs):
        return record
    executor.stage("simulating")
    tables, facts = simulate(spec, executor.staging)
    for name, table in tables.items():
        write_tables(executor.staging / name, [marked(table, simulated=True)], ["tsv"])
    return executor.publish({**facts, "simulated": True})


def study_summary(spec: Simulate, record: SimulationRecord) -> str:
    return f"Wrote {record['people']:,} people, {record['cases']:,} of them cases, to {spec.out}."
