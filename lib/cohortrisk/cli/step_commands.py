"""This module gives ``import``, ``simulate`` and ``train`` a subcommand for each kind of step."""

from typing import Any, cast

import typer

from cohortrisk.cli.display import SIMULATED, note, printable, progress_bar
from cohortrisk.cli.options import Cluster, Threads, with_options_of
from cohortrisk.core.registry import kinds_of
from cohortrisk.core.step_spec import StepSpec

app = typer.Typer()
_VERBS: dict[str, tuple[str, dict[str, Any]]] = {
    "simulate": ("Make up a cohort.", {}),
    "import": ("Import files into a cohort store.", {"arguments": ["sources"], "renamed": {"out": "to"}}),
    "train": ("Train a model by one of the recipes.", {"arguments": ["inputs"]}),
}


def run_step(step: StepSpec, cluster: str | None = None, threads: int | None = None) -> dict[str, Any]:
    from cohortrisk.engine.commands import run_command

    with progress_bar() as listener:
        record = run_command(step, cluster=cluster, threads=threads, listener=listener)
    note(record.get("notes", []))
    if record.get("simulated"):
        print(SIMULATED)
    return record


def run_and_summarise(spec: StepSpec, cluster: Cluster = None, threads: Threads = None) -> None:
    from cohortrisk.core.step import Summarised, step_of

    record = run_step(spec, cluster, threads)
    print(printable(cast(Summarised, step_of(spec)).summary(spec, record)))


for run, (purpose, layout) in _VERBS.items():
    verb = typer.Typer(help=purpose, no_args_is_help=True)
    for name, kind in kinds_of(run).items():
        verb.command(name)(with_options_of(kind, **layout)(run_and_summarise))
    app.add_typer(verb, name=run)
