"""This module starts, inspects, joins and stops clusters."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from distributed import Client
from distributed.comm import get_address_host
from distributed.utils import get_ip

from cohortrisk.core import files, locks
from cohortrisk.core.errors import CohortriskError, InputError
from cohortrisk.engine.cluster import kubernetes, slurm
from cohortrisk.engine.cluster.connect import UnreachableError, connect, is_profile
from cohortrisk.engine.cluster.folder import ClusterFolder
from cohortrisk.engine.cluster.owner import UNTIL_INPUT_CLOSES, own_cluster
from cohortrisk.engine.cluster.profile import KubernetesProfile, Profile, SlurmProfile
from cohortrisk.engine.cluster.programs import require_program, run_program
from cohortrisk.engine.cluster.settings import LOOPBACK, WORKER_SETTINGS, as_environment
from cohortrisk.io.spec_file import read_spec

_START_SECONDS, _QUEUE_SECONDS, _STOP_SECONDS = 120, 30, 60


def read_profile(path: Path) -> Profile:
    return read_spec(path, Profile, "the cluster profile")


def _wait_until(condition: Callable[[], Any], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def _is_alive(folder: ClusterFolder) -> bool:
    record = folder.read_record()
    queued = "address" not in record and "slurm_job" in record and record["slurm_job"] in slurm.queued_jobs()
    return locks.is_held(folder.lock) or queued or record.get("kind") == "kubernetes"


def _prepare(path: Path, profile: Profile) -> ClusterFolder:
    folder = ClusterFolder(path)
    if _is_alive(folder):
        raise InputError(f"{path}: a cluster is already running there. Stop it with `cohortrisk cluster stop`.")
    for module, needed, extra in (
        ("dask_jobqueue", profile.kind == "slurm", "slurm"),
        ("bokeh", getattr(profile, "dashboard", False), "dashboard"),
    ):
        if needed and importlib.util.find_spec(module) is None:
            raise InputError(
                f"This cluster needs {module}. Install cohortrisk with its extra: pip install '.[{extra}]'."
            )
    if profile.kind != "local":
        require_program("sbatch" if profile.kind == "slurm" else "kubectl")
    folder.create()
    folder.record.unlink(missing_ok=True)
    files.write_json(folder.profile, profile.model_dump())
    return folder


def _launch(folder: ClusterFolder, profile: Profile, *, tied: bool) -> subprocess.Popen[bytes] | None:
    """Start the owner. A ``tied`` one stops when this process ends, however it ends."""
    command = [sys.executable, "-m", "cohortrisk.engine.cluster.owner", str(folder.path)]
    if isinstance(profile, KubernetesProfile):
        kubernetes.start(profile, folder)
        return None
    if isinstance(profile, SlurmProfile) and profile.scheduler_walltime and not tied:
        job = slurm.submit_scheduler(profile, folder, command)
        if not _wait_until(folder.read_record, _QUEUE_SECONDS):
            files.write_json(folder.record, {"kind": profile.kind, "slurm_job": job})
        return None
    with folder.log.open("wb") as log:
        owner = subprocess.Popen(
            command + [UNTIL_INPUT_CLOSES] * tied,
            stdin=subprocess.PIPE if tied else subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder.path,
            start_new_session=True,
        )
    _wait_until(lambda: folder.read_record() or owner.poll() is not None, _START_SECONDS)
    if not folder.read_record():
        owner.kill()
        owner.communicate()
        last_line = [*folder.log.read_text().splitlines()[-1:], "no message"][0]
        raise CohortriskError(f"The cluster did not start: {last_line}. See {folder.log}.")
    return owner


def start(path: Path, profile: Profile, *, foreground: bool = False) -> None:
    """Leave a cluster running, or with ``foreground`` run it until it is stopped."""
    folder = _prepare(path, profile)
    if foreground and not isinstance(profile, KubernetesProfile):
        own_cluster(path)
    elif owner := _launch(folder, profile, tied=False):
        # It is meant to outlive us, so Python need not warn that it is still running.
        owner.returncode = 0


@contextmanager
def temporary_cluster(path: Path, profile: Profile) -> Iterator[None]:
    owner = _launch(_prepare(path, profile), profile, tied=True)
    try:
        yield
    finally:
        if owner:
            owner.communicate(timeout=_STOP_SECONDS)
        else:
            stop(path)


def _existing(path: Path) -> ClusterFolder:
    folder = ClusterFolder(path)
    if not folder.profile.is_file():
        raise InputError(f"{path}: is not a cluster's folder. `cohortrisk cluster start` makes one.")
    return folder


def status(path: Path) -> dict[str, Any]:
    folder = _existing(path)
    record = folder.read_record()
    if not _is_alive(folder):
        return {"state": "dead" if record else "stopped", "log": str(folder.log)}
    if "address" not in record:
        return {"state": "starting", **record}
    try:
        with connect(str(path)) as client:
            threads = client.nthreads()
    except UnreachableError:
        return {"state": "unreachable", **record}
    return {"state": "running", **record, "workers": len(threads), "threads": sum(threads.values())}


def stop(path: Path) -> None:
    folder = _existing(path)
    record, profile = folder.read_record(), folder.read_profile()
    if isinstance(profile, KubernetesProfile):
        kubernetes.stop(profile)
    elif _is_alive(folder) and "address" not in record and "slurm_job" in record:
        run_program("scancel", record["slurm_job"])
    elif _is_alive(folder):
        # The owner may be on another host, so it is asked through its scheduler rather than signalled.
        with connect(str(path)) as client, suppress(OSError):
            client.sync(client.scheduler.cohortrisk_stop)
        if not _wait_until(lambda: not locks.is_held(folder.lock), _STOP_SECONDS):
            raise CohortriskError(f"The cluster has not stopped. End process {record['pid']} on {record['host']}.")
    folder.record.unlink(missing_ok=True)


def join(path: Path, *, workers: int, threads: int, host: str | None, lifetime: str | None) -> NoReturn:
    """Become workers of a cluster, given its folder or a copy of it."""
    folder = _existing(path)
    with connect(str(path)) as client:
        address = client.scheduler.address
    # Dask would listen on every interface; the one that leads to the scheduler is enough.
    host = host or get_ip(get_address_host(address))
    command = [
        sys.executable,
        "-m",
        "distributed.cli.dask_worker",
        address,
        f"--nworkers={workers}",
        f"--nthreads={threads}",
    ]
    command += [f"--tls-ca-file={folder.certificate}", f"--tls-cert={folder.certificate}", f"--tls-key={folder.key}"]
    command += ["--no-dashboard", f"--dashboard-address={LOOPBACK}", "--death-timeout=60", "--memory-limit=0"]
    command += [f"--{name}={value}" for name, value in (("host", host), ("lifetime", lifetime)) if value]
    os.execve(sys.executable, command, os.environ | as_environment(WORKER_SETTINGS))


@contextmanager
def reach(cluster: str, scratch: Path) -> Iterator[Client]:
    """Connect to a cluster. For a profile, start one under ``scratch`` that lasts as long as the block."""
    with ExitStack() as stack:
        if is_profile(cluster):
            profile = read_profile(files.locate(cluster))
            scratch = scratch if files.is_local(scratch) else Path.home()
            scratch.mkdir(parents=True, exist_ok=True)
            cluster = stack.enter_context(tempfile.TemporaryDirectory(prefix=".cluster-", dir=scratch))
            stack.enter_context(temporary_cluster(Path(cluster), profile))
        yield stack.enter_context(connect(cluster))
