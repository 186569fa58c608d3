"""These commands submit jobs and look after their runs."""

import time
from typing import Annotated, Any

import typer

from cohortrisk.cli.display import in_units, print_json, print_table, printable, progress_bar
from cohortrisk.cli.options import Cluster, Json, Threads
from cohortrisk.engine.status import ENDED

app = typer.Typer()

Run = Annotated[str, typer.Argument(help="The run's folder.")]
Detach = Annotated[bool, typer.Option("--detach", help="Leave the job to the cluster, and return at once.")]


def _print_status(status: dict[str, Any]) -> None:
    print(f"{status['run']}: {status['state']}")
    rows = [["step", "run", "state", "progress"]]
    for step in status["steps"]:
        tasks = f", {step['tasks_done']:,} of {step['tasks']:,} tasks" if step["tasks"] else ""
        progress = f"{step['stage']}{tasks}" if step["stage"] else f"{step['seconds']} s" if step["seconds"] else ""
        state = "stopped" if step["state"] == "running" and status["state"] in ENDED else step["state"]
        rows.append([step["name"], step["kind"], state, progress])
    print_table(rows, left=range(4))
    if status["error"]:
        print(printable(status["error"]))


@app.command()
def submit(
    job: Annotated[str, typer.Argument(help="A job file.")],
    out: Annotated[str | None, typer.Option(help="The run folder.  [default: the job's, else runs/NAME]")] = None,
    cluster: Cluster = None,
    detach: Detach = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the job and print its plan; run nothing.")] = False,
    priority: Annotated[int | None, typer.Option(help="Overrides the job's priority.")] = None,
    threads: Threads = None,
) -> None:
    """Check a job file and run it. What is still valid in its run folder is reused."""
    from cohortrisk import api

    if dry_run:
        rows = [["step", "run", "tasks", "to read", "scratch", "worker memory", "driver memory", "what"]]
        for step in api.plan(job, out=out).itertuples():
            sizes = map(in_units, (step.read, step.scratch, step.worker_memory, step.driver_memory))
            rows.append([step.step, step.run, f"{step.tasks:,}", *sizes, step.summary])
        print_table(rows, left=(0, 1, 7))
        return
    with progress_bar() as listener:
        status = api.submit(
            job, out=out, cluster=cluster, detach=detach, priority=priority, threads=threads, listener=listener
        )
    _print_status(status)


@app.command()
def status(
    run: Run,
    watch: Annotated[
        bool, typer.Option("--watch", help="Follow the run to its end; exit with 1 unless it finishes.")
    ] = False,
    json: Json = False,
) -> None:
    """Show how far a run has got, and whether it is still alive."""
    from cohortrisk import api
    from cohortrisk.engine.submit import run_status

    if watch:
        with progress_bar() as listener:
            while (current := run_status(run)).state not in ENDED:
                listener(current)
                time.sleep(0.5)
    facts = api.status(run)
    print_json(facts) if json else _print_status(facts)
    if watch and facts["state"] != "finished":
        raise typer.Exit(1)


@app.command()
def logs(run: Run) -> None:
    """Print a run's log."""
    from cohortrisk import api

    print(printable(api.logs(run)), end="")


@app.command()
def cancel(run: Run) -> None:
    """Stop a run, keeping its finished parts."""
    from cohortrisk import api

    _print_status(api.cancel(run))


@app.command()
def resume(run: Run, cluster: Cluster = None, detach: Detach = False, threads: Threads = None) -> None:
    """Go on with a run that failed, died or was cancelled."""
    from cohortrisk import api

    with progress_bar() as listener:
        facts = api.resume(run, cluster=cluster, detach=detach, threads=threads, listener=listener)
    _print_status(facts)
