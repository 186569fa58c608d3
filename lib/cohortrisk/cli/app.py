"""This module builds the tree of commands."""

from typing import Annotated

import typer

from cohortrisk.cli import (
    analysis_commands,
    cluster_commands,
    cohort_commands,
    reference_commands,
    run_commands,
    step_commands,
)
from cohortrisk.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"cohortrisk {__version__}")
        raise typer.Exit


@app.callback()
def cohortrisk(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Score cohorts for diabetes risk, and turn the scores into screening yields."""


for commands in (step_commands, cohort_commands, analysis_commands, run_commands):
    app.add_typer(commands.app)
app.add_typer(reference_commands.app, name="reference")
app.add_typer(cluster_commands.app, name="cluster")
