"""The demo: the Swedish newborn job, on a cluster that lives as long as it does."""

from pathlib import Path

from cohortrisk.jobs.context import Listener, Record
from cohortrisk.jobs.job_file import load_job
from cohortrisk.jobs.submit import run_attached

_HERE = Path(__file__).parent


def run_demo(out: str | Path, listener: Listener | None = None) -> Record:
    """Gives the record of the job's screen step."""
    job = load_job(_HERE / "swedish_newborns.yaml", out)
    return run_attached(job, cluster=str(_HERE / "demo_cluster.yaml"), listener=listener)["screening"]
