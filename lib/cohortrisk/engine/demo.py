"""The demo runs the Swedish newborn job, on a cluster that lives as long as it does."""

from pathlib import Path

from cohortrisk.core.run_files import Record
from cohortrisk.engine.executor import Listener
from cohortrisk.engine.job_file import load_job
from cohortrisk.engine.submit import run_attached

_HERE = Path(__file__).parent


def run_demo(out: str | Path, listener: Listener | None = None) -> Record:
    """Run the job, and give the record of its screen step."""
    job = load_job(_HERE / "swedish_newborns.yaml", out)
    return run_attached(job, cluster=str(_HERE / "demo_cluster.yaml"), listener=listener)["screening"]
