"""Workers, and optionally the scheduler, run as Slurm jobs."""

import re
import shlex
import socket
from typing import Any, cast

from cohortrisk.engine.cluster.folder import ClusterFolder
from cohortrisk.engine.cluster.profile import SlurmProfile
from cohortrisk.engine.cluster.programs import run_program
from cohortrisk.engine.cluster.settings import LOOPBACK, WORKER_SETTINGS, as_environment

_LONGEST_MARGIN_SECONDS = 300


def retirement(walltime: str) -> tuple[int, int]:
    """Give a worker's lifetime and the stagger either side of it, in seconds, both well inside the wall time."""
    *days, hours, minutes, seconds = map(int, re.split("[-:]", walltime))
    total = ((sum(days) * 24 + hours) * 60 + minutes) * 60 + seconds
    margin = min(total // 5, _LONGEST_MARGIN_SECONDS)
    return total - 3 * margin // 2, margin // 2


def _sbatch_options(profile: SlurmProfile) -> list[str]:
    named = {"partition": profile.partition, "account": profile.account}
    return [f"--{name}={value}" for name, value in named.items() if value] + profile.directives


async def slurm_cluster(profile: SlurmProfile, folder: ClusterFolder) -> Any:
    from dask_jobqueue import SLURMCluster
    from dask_jobqueue.slurm import SLURMJob

    lifetime, stagger = retirement(profile.walltime)
    host = profile.host or socket.gethostname()
    exports = [f"export {name}={shlex.quote(value)}" for name, value in as_environment(WORKER_SETTINGS).items()]
    # dask-jobqueue would paste the paths of the keys into its script unquoted.
    keys = {"--tls-ca-file": folder.certificate, "--tls-cert": folder.certificate, "--tls-key": folder.key}

    class Job(SLURMJob):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **{**options, "security": None})

    return await SLURMCluster(
        job_cls=cast(Any, Job),
        job_name="cohortrisk-worker",
        cores=profile.workers_per_job * profile.threads,
        processes=profile.workers_per_job,
        memory=profile.memory,
        walltime=profile.walltime,
        job_extra_directives=[*_sbatch_options(profile), f"--output={shlex.quote(str(folder.path))}/worker-%j.log"],
        job_script_prologue=profile.prologue + exports,
        worker_extra_args=[
            *(f"{option} {shlex.quote(str(path))}" for option, path in keys.items()),
            f"--no-dashboard --dashboard-address {LOOPBACK} --lifetime {lifetime}s --lifetime-stagger {stagger}s",
            *([f"--interface {shlex.quote(profile.interface)}"] if profile.interface else []),
        ],
        protocol="tls://",
        security=folder.security(),
        scheduler_options={
            "host": host,
            "port": profile.port,
            "dashboard": profile.dashboard,
            "dashboard_address": LOOPBACK,
        },
        asynchronous=True,
    )


def submit_scheduler(profile: SlurmProfile, folder: ClusterFolder, command: list[str]) -> str:
    """Queue the cluster's owner as a Slurm job, and give the job's id."""
    script = "\n".join([*profile.prologue, "exec " + shlex.join(command)])
    options = [
        "--job-name=cohortrisk-scheduler",
        f"--time={profile.scheduler_walltime}",
        "--mem=2G",
        f"--output={folder.log}",
    ]
    return run_program("sbatch", "--parsable", *options, *_sbatch_options(profile), f"--wrap={script}").split(";")[0]


def queued_jobs() -> set[str]:
    """List the ids of this user's jobs that are waiting or running, in hidden partitions too."""
    return set(run_program("squeue", "--me", "--all", "--noheader", "--format=%i").split())
