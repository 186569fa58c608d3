"""This module reads job files."""

from pathlib import Path

from cohortrisk.core import files
from cohortrisk.engine.job import Job
from cohortrisk.engine.resolve import resolve_job
from cohortrisk.io.spec_file import read_spec


def load_job(where: str | Path, out: str | Path | None = None) -> Job:
    """Read a job, whose paths are relative to its file. Its run folder is ``out``, the file's, or ``runs/NAME``."""
    path = files.locate(where)
    job: Job = read_spec(path, Job, "the job file")
    if out is not None or job.out is None:
        job = job.model_copy(update={"out": str(files.locate(out or f"runs/{path.stem}"))})
    return resolve_job(job, path.parent)
