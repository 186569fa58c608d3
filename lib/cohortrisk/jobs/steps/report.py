"""The ``report`` step."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.evaluation.study import density_counts, density_edges
from cohortrisk.jobs.context import Record, StepContext, read_record
from cohortrisk.jobs.output_folder import RECORD
from cohortrisk.jobs.planning import Upstream
from cohortrisk.jobs.run_folder import RunFolder
from cohortrisk.jobs.shape import Estimate
from cohortrisk.jobs.training.trained_model import REPORT_DATA
from cohortrisk.readers.scores import Scores
from cohortrisk.reference.components import component_columns
from cohortrisk.reference.summaries import DRAWN_COMPONENTS
from cohortrisk.report.ancestry import component_cells
from cohortrisk.report.figures import MOST_LINES
from cohortrisk.report.page import REPORTED_STEPS, write_report
from cohortrisk.schemas.analysis import Report

OUTPUTS = ("report.html", "tables")
_FEWEST_TO_NAME = 21
_NOTHING = (
    "has no finished score, train, evaluate or screen step to report. Give those commands --out, and name that folder."
)


def _step_folders(source: Path) -> Iterator[Path]:
    """A step's folder, or those of a job's steps, with the score runs that they read."""
    run = RunFolder(source)
    steps = [files.locate(step.out or "") for step in run.read_job().steps.values()] if run.job.is_file() else []
    for folder in (source, *steps):
        options = (read_record(folder) or {}).get("options", {})
        read = [files.locate(options[name]) for name in ("scores", "cohort") if options.get(name)]
        yield from [
            *(path if path.is_dir() else path.parent for path in read if path.is_dir() or path.stem == "scores"),
            folder,
        ]


def _records(sources: list[str]) -> dict[Path, Record]:
    folders = dict.fromkeys(folder for source in sources for folder in _step_folders(files.locate(source)))
    return {
        folder: record for folder in folders if (record := read_record(folder)) and record["step"] in REPORTED_STEPS
    }


def estimate(spec: Report, upstream: Upstream) -> Estimate:
    coming = [maker[0].run for source in spec.sources if (maker := upstream.will_make(source))]
    if not set(coming) & set(REPORTED_STEPS) and not _records(spec.sources):
        raise InputError(f"The job {_NOTHING}")
    return Estimate("one page, and its tables")


def _densities(folder: Path, record: Record) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    histograms = {}
    for model, values in Scores(folder, list(record["models"])[:MOST_LINES]).models.items():
        if len(ordered := np.sort(values[~np.isnan(values)])):
            edges = density_edges(*np.quantile(ordered, [0.005, 0.995]))
            histograms[model] = edges, density_counts(ordered, edges)
    return histograms


def _cells(folder: Path, clouds: dict[str, Record], count: int) -> list[Record]:
    places = Scores(folder, component_columns(min(count, DRAWN_COMPONENTS))).models
    return component_cells(np.column_stack(list(places.values())), clouds)


def run(spec: Report, context: StepContext) -> Record:
    read = (RECORD, "scores.parquet", REPORT_DATA)
    context.inputs.add(folder / name for folder in _records(spec.sources) for name in read)
    found = _records(spec.sources)
    if not found:
        raise InputError(f"{', '.join(spec.sources)}: {_NOTHING}")
    if record := context.reuse_or_begin(OUTPUTS):
        return record
    context.stage("drawing")
    evaluated = {files.locate(each["options"]["scores"]) for each in found.values() if each["step"] == "evaluate"}
    records: dict[str, Record] = {}
    for folder, each in found.items():
        # The folder of a few people's scores may be named after them.
        name = "scores" if each["step"] == "score" and each["people"] < _FEWEST_TO_NAME else folder.name
        name = name if name not in records else f"{name} ({len(records) + 1})"
        records[name] = each | (
            {"densities": _densities(folder, each)} if each["step"] == "score" and folder not in evaluated else {}
        )
        if clouds := each.get("ancestry", {}).get("clouds"):
            records[name]["cells"] = _cells(folder, clouds, each["reference"]["components"]["count"])
        if each["step"] == "train":
            records[name]["details"] = files.read_json(folder / REPORT_DATA)
    write_report(context.staging, records, title=spec.title, min_count=spec.min_count)
    return context.publish({"simulated": any(each["simulated"] for each in records.values())})
