"""This command builds a reference population."""

import typer

from cohortrisk.cli.options import with_options_of
from cohortrisk.cli.step_commands import run_and_summarise
from cohortrisk.reference_build.spec import BuildReference

app = typer.Typer(help="Build reference populations.", no_args_is_help=True)
app.command("build")(with_options_of(BuildReference, arguments=["inputs"])(run_and_summarise))
