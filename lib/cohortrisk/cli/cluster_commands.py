"""These commands start, inspect, join and stop a cluster."""

from typing import Annotated, Any

import typer

from cohortrisk.cli.display import print_facts, print_json
from cohortrisk.cli.options import Json

app = typer.Typer(help="Start, inspect, join and stop a Dask cluster under mutual TLS.", no_args_is_help=True)

Folder = Annotated[str, typer.Argument(help="The cluster's folder, which holds its key.")]


@app.command()
def start(
    folder: Folder,
    workers: Annotated[int | None, typer.Option(help="Worker processes.  [default: one for each core]")] = None,
    threads: Annotated[int | None, typer.Option(help="Threads in each worker.  [default: 1]")] = None,
    profile: Annotated[str | None, typer.Option(help="A profile: local, Slurm or Kubernetes.")] = None,
    host: Annotated[str | None, typer.Option(help="An address of this machine that other hosts can reach.")] = None,
    port: Annotated[int | None, typer.Option(help="The scheduler's port.  [default: a free one]")] = None,
    dashboard: Annotated[bool, typer.Option("--dashboard", help="Serve Dask's dashboard on loopback.")] = False,
    foreground: Annotated[bool, typer.Option("--foreground", help="Stay until stopped, as in a container.")] = False,
) -> None:
    """Start a cluster and leave it running."""
    from cohortrisk import api

    settings: dict[str, Any] = {
        "workers": workers,
        "threads": threads,
        "host": host,
        "port": port,
        "dashboard": dashboard or None,
    }
    print_facts(api.cluster_start(folder, profile=profile, foreground=foreground, **settings))


@app.command()
def status(folder: Folder, json: Json = False) -> None:
    """Show whether a cluster is running, and its workers."""
    from cohortrisk import api

    facts = api.cluster_status(folder)
    print_json(facts) if json else print_facts(facts)


@app.command()
def join(
    folder: Folder,
    workers: Annotated[int, typer.Option(min=1, help="Worker processes to run here.")] = 1,
    threads: Annotated[int, typer.Option(min=1, help="Threads in each worker.")] = 1,
    host: Annotated[str | None, typer.Option(help="This machine's address, as other workers reach it.")] = None,
    lifetime: Annotated[str | None, typer.Option(help="Retire after this long, such as 55m.")] = None,
) -> None:
    """Run workers on this machine for a cluster, until it stops."""
    from cohortrisk.core import files
    from cohortrisk.engine.cluster import lifecycle

    lifecycle.join(files.locate(folder), workers=workers, threads=threads, host=host, lifetime=lifetime)


@app.command()
def stop(folder: Folder) -> None:
    """Stop a cluster. Its runs can be resumed."""
    from cohortrisk import api

    api.cluster_stop(folder)
    print("stopped")
