"""Job files."""

from pathlib import Path

from cohortrisk import files
from cohortrisk.jobs.resolve import resolve_job
from cohortrisk.readers.spec_file import read_spec
from cohortrisk.schemas.job import Job


def load_job(where: str | Path, out: str | Path | None = None) -> Job:
    """A resolved job. Its paths are relative to its file; its run folder is ``out``, the file's, or ``runs/NAME``."""
    path = files.locate(where)
    job: Job = read_spec(path, Job, "the job file")
    if out is not None or job.out is None:
        job = job.model_copy(update={"out": str(files.locate(out or f"runs/{path.stem}"))})
    return resolve_job(job, path.parent)
