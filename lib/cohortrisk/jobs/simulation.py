"""What every kind of ``simulate`` step does around making up its cohort."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cohortrisk.jobs.context import Record, StepContext
from cohortrisk.report.export import marked, write_tables
from cohortrisk.schemas.steps import Simulate
from cohortrisk.simulate.study import Simulation


def run_simulation(
    spec: Simulate, context: StepContext, simulate: Callable[[Any, Path], Simulation], outputs: Sequence[str]
) -> Record:
    """``simulate`` writes those ``outputs`` that are not its tables."""
    if record := context.reuse_or_begin(outputs):
        return record
    context.stage("simulating")
    tables, facts = simulate(spec, context.staging)
    for name, table in tables.items():
        write_tables(context.staging / name, [marked(table, simulated=True)], ["tsv"])
    return context.publish(facts | {"simulated": True})


def study_summary(spec: Simulate, record: Record) -> str:
    return f"Wrote {record['people']:,} people, {record['cases']:,} of them cases, to {spec.out}."
