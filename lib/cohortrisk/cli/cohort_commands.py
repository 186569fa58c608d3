"""Commands that make, read and score cohorts."""

from typing import Annotated, Any

import typer

from cohortrisk.cli.display import SIMULATED, note, print_facts, print_json, print_table, progress_bar
from cohortrisk.cli.options import Cluster, Json, Threads, with_options_of
from cohortrisk.schemas.steps import Import, Impute, Score, Simulate

app = typer.Typer()


def run_step(step: Any, cluster: str | None = None, threads: int | None = None) -> dict[str, Any]:
    from cohortrisk.jobs.commands import run_command

    with progress_bar() as listener:
        record = run_command(step, cluster=cluster, threads=threads, listener=listener)
    note(record.get("notes", []))
    if record.get("simulated"):
        print(SIMULATED)
    return record


@app.command()
@with_options_of(Simulate, arguments=["kind"], required=["kind", "out"])
def simulate(spec: Simulate) -> None:
    record = run_step(spec)
    print(f"Wrote {record['people']:,} people, {record['cases']:,} of them cases, to {spec.out}.")


@app.command("import")
@with_options_of(Import, arguments=["kind", "sources"], required=["kind", "out"], renamed={"out": "to"})
def import_(spec: Import, cluster: Cluster = None, threads: Threads = None) -> None:
    record = run_step(spec, cluster, threads)
    print(
        f"{spec.out} holds {record['people']:,} people and {record['variants']:,} variants, as {record['genotypes']}."
    )


@app.command()
@with_options_of(Score, arguments=["inputs"], required=["models", "out"])
def score(spec: Score, cluster: Cluster = None, threads: Threads = None) -> None:
    record = run_step(spec, cluster, threads)
    rows = [["model", "rows used", "weight covered", "scored", "no result"]]
    for name, model in record["models"].items():
        scored = model["people_outcomes"].get("scored", 0)
        used = f"{model['rows_used']:,} of {model['rows']:,}"
        rows.append([name, used, f"{model['weight_covered']:.1%}", f"{scored:,}", f"{record['people'] - scored:,}"])
    print_table(rows)
    print(f"Scores are in {(spec.out or '').rstrip('/')}/scores.{spec.format}.")


@app.command()
@with_options_of(Impute, arguments=["inputs"])
def impute(spec: Impute, cluster: Cluster = None, threads: Threads = None) -> None:
    record = run_step(spec, cluster, threads)
    print(f"Filled {record['calls_filled']:,} calls in {record['variants']:,} variants; see {spec.out}/imputed.zarr.")


@app.command()
def purge(
    store: Annotated[str, typer.Argument(help="A cohort store.")],
    remove: Annotated[str, typer.Option(help="A list of the sample ids to delete.")],
    cluster: Cluster = None,
    threads: Threads = None,
) -> None:
    """Delete withdrawn people from a store, for good."""
    from cohortrisk import files
    from cohortrisk.store.root import check_store

    check_store(files.locate(store))
    record = run_step(Import(sources=[store], out=store, remove=remove, overwrite=True), cluster, threads)
    print(f"Deleted {record['people_left_out']:,} people; {store} now holds {record['people']:,}.")


@app.command()
def inspect(
    target: Annotated[str, typer.Argument(help="A store, model, reference or run.")],
    verify: Annotated[bool, typer.Option("--verify", help="Read every chunk of a store and check it.")] = False,
    json: Json = False,
) -> None:
    """Describe a store, model, reference or run."""
    from cohortrisk import api

    facts = api.inspect(target, verify=verify)
    print_json(facts) if json else print_facts(facts)


@app.command()
def models() -> None:
    """List the built-in models."""
    from cohortrisk import api

    table = api.list_models()
    print_table([list(table.columns), *table.to_numpy().tolist()], left=(0, 2))
