"""The Python face: one function for each command.

Keyword options are the command's, with underscores. Functions that compute also take ``cluster`` (a folder, profile or
address) and ``threads``. Bad input raises ``InputError``.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from cohortrisk.clinical.spec import Outcomes
from cohortrisk.cohort.spec import Impute, Purge
from cohortrisk.cohort.summary import describe_store, verify_store
from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.garbage import collecting_rarely
from cohortrisk.core.model_loading import (
    is_model_folder,
    load_model,
    model_names,
    models_named,
    named_model,
)
from cohortrisk.core.registry import kinds_of
from cohortrisk.core.run_files import Record, read_record
from cohortrisk.core.step_spec import StepSpec
from cohortrisk.core.validation import make_spec
from cohortrisk.engine import submit as submission
from cohortrisk.engine.cluster.profile import LocalProfile
from cohortrisk.engine.commands import analyse, run_command
from cohortrisk.engine.demo import run_demo
from cohortrisk.engine.executor import Listener
from cohortrisk.engine.job import Job
from cohortrisk.engine.job_file import load_job
from cohortrisk.engine.planning import plan_job
from cohortrisk.engine.run_folder import RunFolder
from cohortrisk.evaluation.spec import Evaluate
from cohortrisk.genotypes.options import ModelOptions
from cohortrisk.hla.spec import Similarity
from cohortrisk.io.export import write_tables
from cohortrisk.io.scores import recorded_facts
from cohortrisk.io.store.groups import groups_in, open_group
from cohortrisk.io.store.root import GENOTYPES, check_store, is_store
from cohortrisk.io.table import column_key, read_table
from cohortrisk.reference_build.spec import BuildReference
from cohortrisk.report.spec import Report
from cohortrisk.scoring.spec import Score
from cohortrisk.screening.spec import Screen

if TYPE_CHECKING:
    import xarray as xr

Where = str | Path
OneOrMore = Where | Sequence[Where]


@collecting_rarely()
def _run(kind: Any, values: dict[str, Any]) -> Record:
    how = {name: values.pop(name, None) for name in ("cluster", "threads", "listener")}
    return run_command(make_spec(kind, values), **how)


@contextmanager
def _folder(out: Where | None, options: dict[str, Any]) -> Iterator[Path]:
    if out is not None:
        yield files.locate(out)
    elif options.get("cluster"):
        raise InputError("With a cluster, give out=: a folder that its workers can see.")
    else:
        with tempfile.TemporaryDirectory(prefix="cohortrisk-") as temporary:
            yield Path(temporary)


def _read_parquet(path: Path) -> pd.DataFrame:
    return read_table(path, expect=()).frame.reset_index(drop=True)


def score(inputs: OneOrMore, models: OneOrMore, *, out: Where | None = None, **options: Any) -> pd.DataFrame:
    """One row for each person, as in ``scores.parquet``; ``attrs["run"]`` is ``run.json``. ``out`` keeps the run."""
    with _folder(out, options) as folder:
        record = _run(Score, {"inputs": inputs, "models": models, "out": folder, **options})
        scores = _read_parquet(folder / "scores.parquet")
    scores.attrs["run"] = record
    return scores


@collecting_rarely()
def open_cohort(store: Where, group: str | None = None) -> Any:
    """One group of a store, lazily: ``genotypes``, ``hla`` or ``clinical`` as an xarray dataset, or ``cells`` as
    AnnData. By default it is the first of those that the store has."""
    from cohortrisk.genotypes.sources.dataset import genotype_dataset

    path = files.locate(store)
    group = group or [*groups_in(path), GENOTYPES][0]
    return genotype_dataset(path) if group == GENOTYPES else open_group(path, group).dataset()


def _kind(run: str, name: str) -> type[StepSpec]:
    if name not in kinds_of(run):
        raise InputError(f"{name!r}: cannot {run} that. Name one of {', '.join(kinds_of(run))}.")
    return kinds_of(run)[name]


@collecting_rarely()
def _import(kind: str, sources: OneOrMore, to: Where, options: dict[str, Any]) -> Any:
    _run(_kind("import", kind), {"sources": sources, "out": to, **options})
    return open_cohort(to, kind)


def import_genotypes(sources: OneOrMore, to: Where, **options: Any) -> "xr.Dataset":
    """Import files into a store, and open it. ``for_models`` is the command's ``--for``."""
    return _import("genotypes", sources, to, options)


def import_hla(sources: OneOrMore, to: Where, **options: Any) -> "xr.Dataset":
    """Import HLA types into a store, and open them."""
    return _import("hla", sources, to, options)


def import_clinical(sources: OneOrMore, to: Where, **options: Any) -> "xr.Dataset":
    """Import clinical tables into a store, and open them."""
    return _import("clinical", sources, to, options)


def import_cells(sources: OneOrMore, to: Where, **options: Any) -> Any:
    """Import single-cell counts into a store, and open them as lazy AnnData."""
    return _import("cells", sources, to, options)


def train(recipe: str, inputs: OneOrMore, *, label: str, out: Where, **options: Any) -> pd.DataFrame:
    """Write a model folder, and give its held-out scores. ``attrs["metrics"]`` is its ``metrics.json``."""
    record = _run(_kind("train", recipe), {"inputs": inputs, "label": label, "out": out, **options})
    scores = _read_parquet(files.locate(out) / "scores.parquet")
    models = recorded_facts(files.locate(out) / "scores.parquet")["models"]
    scores.attrs.update(metrics=record["metrics"], notes=record["notes"], run={"models": models})
    return scores


@collecting_rarely()
def _written_dataset(kind: type[StepSpec], name: str, values: dict[str, Any]) -> "xr.Dataset":
    import xarray as xr

    _run(kind, values)
    return xr.open_zarr(str(files.locate(values["out"]) / name), consolidated=False)


def impute(inputs: OneOrMore, *, out: Where, **options: Any) -> "xr.Dataset":
    """Write genotypes or clinical values with the missing ones filled, and open them."""
    return _written_dataset(Impute, "imputed.zarr", {"inputs": inputs, "out": out, **options})


def similarity(inputs: OneOrMore, *, out: Where, **options: Any) -> "xr.Dataset":
    """Write each person's HLA similarity to a model's exemplars, and open it."""
    return _written_dataset(Similarity, "similarity.zarr", {"inputs": inputs, "out": out, **options})


def outcomes(inputs: OneOrMore, *, label: str, out: Where, **options: Any) -> pd.DataFrame:
    """Write labels from events and follow-up, and give them. ``attrs["run"]`` has the counts and any calibration."""
    record = _run(Outcomes, {"inputs": inputs, "label": label, "out": out, **options})
    labels = _read_parquet(files.locate(out) / "labels.parquet")
    labels.attrs["run"] = record
    return labels


def build_reference(inputs: OneOrMore, models: OneOrMore, *, out: Where, **options: Any) -> pd.DataFrame:
    """Write a reference folder, and give a row for each model and group. ``attrs["reference"]`` is its card."""
    from cohortrisk.reference.folder import Reference

    record = _run(BuildReference, {"inputs": inputs, "models": models, "out": out, **options})
    table = Reference.load(files.locate(out)).distributions()
    table.attrs.update(reference=record["reference"], notes=record["notes"])
    return table


def simulate_cohort(kind: str = "genotypes", *, out: Where, **options: Any) -> pd.DataFrame:
    """Write a made-up cohort, and give its labels."""
    _run(_kind("simulate", kind), {"out": out, **options})
    with (files.locate(out) / "labels.tsv").open("rb") as handle:
        return pd.read_csv(handle, sep="\t", dtype={"sample_id": "str"})


def purge(store: Where, remove: Where, **options: Any) -> Any:
    """Delete the people on a list from a store for good, and open it unless nobody is left."""
    _run(Purge, {"out": store, "remove": remove, **options})
    return open_cohort(store) if groups_in(files.locate(store)) else None


@collecting_rarely()
def _analyse(kind: type[Evaluate | Screen], values: dict[str, Any]) -> Record:
    cluster = values.pop("cluster", None)
    with tempfile.TemporaryDirectory(prefix="cohortrisk-") as temporary:
        for name, table in values.items():
            if isinstance(table, pd.DataFrame):
                values[name] = Path(temporary, name, "scores.parquet" if name != "labels" else "labels.parquet")
                described = table.attrs.get("run", {}).get("models", {})
                models = {model: facts for model, facts in described.items() if model in table}
                table = table.reset_index() if table.index.name else table
                write_tables(values[name].with_suffix(""), [table], ["parquet"], {"models": models})
        return analyse(make_spec(kind, values), cluster=cluster)


def evaluate(scores: Where | pd.DataFrame, *, labels: Where | pd.DataFrame, label: str, **options: Any) -> pd.DataFrame:
    """One row for each model. ``attrs["results"]`` has all that ``evaluate --json`` prints."""
    from cohortrisk.evaluation.step import summary_table

    if isinstance(labels, pd.DataFrame):
        # A frame reaches the step as a file, which keeps the categories' numbers but not their type.
        typed = {column_key(str(name)) for name in labels.select_dtypes("category")}
        given = make_spec(Evaluate, options | {"scores": "", "labels": "", "label": label, "cluster": None})
        coded = [name for name in given.covariate_columns if column_key(name) in typed]
        options["categorical"] = [*given.categorical, *coded]
    record = _analyse(Evaluate, {"scores": scores, "labels": labels, "label": label, **options})
    table = summary_table(record).set_index("model")
    table.attrs.update(results=record["results"], notes=record["notes"])
    return table


def screen(scores: Where | pd.DataFrame | None = None, *, population: int, risks: Any, **options: Any) -> pd.DataFrame:
    """One row for each risk, and stratum. ``attrs["assumptions"]`` says what the figures rest on."""
    from cohortrisk.screening.step import yield_table

    record = _analyse(Screen, {"scores": scores, "population": population, "risks": risks, **options})
    table = yield_table(record)
    table.attrs.update(assumptions=record["assumptions"], notes=record["notes"])
    return table


@collecting_rarely()
def write_report(run: Where, *, out: Where | None = None, **options: Any) -> Path:
    """Write a run's report, in ``run/report`` unless told, and give the page's path."""
    return report_on(make_spec(Report, {"sources": run, "out": out, **options}))


@collecting_rarely()
def demo(out: Where = "demo") -> pd.DataFrame:
    """Run the Swedish newborn job on simulated people, and give its yield."""
    from cohortrisk.screening.step import yield_table

    return yield_table(run_demo(out))


def list_models() -> pd.DataFrame:
    """The built-in models."""
    cards = {name: load_model(name).describe() for name in model_names()}
    return pd.DataFrame(
        [{"model": name, "inputs": card["rows"], "title": card["title"]} for name, card in cards.items()]
    )


def inspect(target: Where, *, verify: bool = False) -> dict[str, Any]:
    """Facts about a store, model, reference or run. ``verify`` reads every chunk of a store."""
    path = files.locate(target)
    if named_model(str(target)) or not path.is_dir() or is_model_folder(path):
        # Nothing is scored, so ratios need no decision here.
        models = models_named(str(target), ModelOptions(ratio_weights="as-written"))
        cards = {model.id: {"model": model.id, **model.describe()} for model in models}
        return cards[models[0].id] if len(models) == 1 else {"source": str(path), "scores": cards}
    if is_store(path):
        if verify:
            verify_store(path)
        return describe_store(path)
    if (path / "reference.json").is_file():
        from cohortrisk.reference.folder import Reference

        return Reference.load(path).card
    if record := read_record(path):
        return record
    if not RunFolder(path).status.is_file():
        check_store(path)
    return status(path)


@collecting_rarely()
def _launch(
    job: Job, cluster: Where | None, detach: bool, threads: int | None, listener: Listener | None
) -> dict[str, Any]:
    plan_job(job)
    name = None if cluster is None else str(cluster)
    if detach:
        submission.run_detached(job, name)
    else:
        submission.run_attached(job, cluster=name, threads=threads, listener=listener)
    return status(job.out or "")


def submit(
    job_file: Where,
    *,
    out: Where | None = None,
    cluster: Where | None = None,
    detach: bool = False,
    priority: int | None = None,
    threads: int | None = None,
    listener: Listener | None = None,
) -> dict[str, Any]:
    """Check a whole job, run it or hand it to the cluster, and give its status."""
    job = load_job(job_file, out)
    job = job if priority is None else job.model_copy(update={"priority": priority})
    return _launch(job, cluster, detach, threads, listener)


def resume(
    run: Where,
    *,
    cluster: Where | None = None,
    detach: bool = False,
    threads: int | None = None,
    listener: Listener | None = None,
) -> dict[str, Any]:
    """Go on with a run from its finished parts. ``detach`` without ``cluster`` uses the cluster that it had."""
    folder = RunFolder.existing(run)
    if detach and cluster is None:
        cluster = folder.read_status().owner.get("cluster")
    return _launch(folder.read_job(), cluster, detach, threads, listener)


def plan(job_file: Where, *, out: Where | None = None) -> pd.DataFrame:
    """What ``submit --dry-run`` prints: a row for each step, with sizes in bytes."""
    job = load_job(job_file, out)
    rows = [{"step": name, "run": job.steps[name].run, **vars(estimate)} for name, estimate in plan_job(job).items()]
    return pd.DataFrame(rows).drop(columns=["makes", "scores"])


def status(run: Where) -> dict[str, Any]:
    return {"run": str(files.locate(run)), **asdict(submission.run_status(run))}


def logs(run: Where) -> str:
    return RunFolder.existing(run).read_log()


def cancel(run: Where) -> dict[str, Any]:
    submission.cancel_run(run)
    return status(run)


def cluster_start(
    folder: Where, *, profile: Where | None = None, foreground: bool = False, **settings: Any
) -> dict[str, Any]:
    """Start a cluster that outlives this process. ``settings``, such as ``workers``, override the profile's."""
    from cohortrisk.engine.cluster import lifecycle

    base = lifecycle.read_profile(files.locate(profile)) if profile else LocalProfile()
    changes = {name: value for name, value in settings.items() if value is not None}
    lifecycle.start(files.locate(folder), make_spec(type(base), base.model_dump() | changes), foreground=foreground)
    return cluster_status(folder)


def cluster_status(folder: Where) -> dict[str, Any]:
    from cohortrisk.engine.cluster import lifecycle

    return lifecycle.status(files.locate(folder))


def cluster_stop(folder: Where) -> None:
    from cohortrisk.engine.cluster import lifecycle

    lifecycle.stop(files.locate(folder))


def report_on(step: Report) -> Path:
    """Write a report, by default in its run's folder, and give the page.

    A report loses nothing by being drawn again, so an earlier one is replaced unless it hid more than this one would.
    """
    out = files.locate(step.out or files.locate(step.sources[0]) / "report")
    changes: dict[str, Any] = {"out": str(out)}
    if (earlier := read_record(out)) and earlier["step"] == step.run:
        changes["overwrite"] = step.overwrite or earlier["options"]["min_count"] <= step.min_count
        if step.title == Report.model_fields["title"].default:
            changes["title"] = earlier["options"]["title"]
    run_command(step.model_copy(update=changes))
    return out / "report.html"
