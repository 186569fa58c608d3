"""Killing real processes in mid-job, and who may talk to a cluster."""

import errno
import fcntl
import os
import shutil
import signal
import socket
import ssl
import stat
import subprocess
import sys

import psutil
import pytest

import cohortrisk
from cohortrisk.engine.cluster.connect import connect
from helpers import COMMAND, ROOT, Cohort, cli, cli_json, close, tool, wait_for, write_weights
from slow_job import PARTS


def state(run):
    return cohortrisk.status(run)["state"]


def worker_pids(cluster):
    with connect(str(cluster)) as client:
        return list(client.run(os.getpid).values())


def resumes_with_only_the_rest(slow_job, run):
    done = {path: path.stat().st_mtime_ns for path in slow_job.parts(run)}
    assert 0 < len(done) < PARTS and not (run / "scores/scores.parquet").exists()
    cli("resume", run)
    assert f"scoring: {PARTS - len(done)} of {PARTS} parts to compute" in cli("logs", run).stdout
    slow_job.check(run)


@pytest.mark.slow
def test_a_killed_worker_does_not_stop_the_job(slow_job, own_cluster, background, tmp_path):
    cluster, run = own_cluster("--workers", 2), tmp_path / "run"
    victim, client = worker_pids(cluster)[0], background("submit", slow_job.file, "--out", run, "--cluster", cluster)
    slow_job.wait_until_under_way(run)
    os.kill(victim, signal.SIGKILL)
    assert len(slow_job.parts(run)) < PARTS
    assert client.wait(120) == 0
    slow_job.check(run)


@pytest.mark.slow
def test_a_detached_job_ends_with_no_client_though_its_driver_is_killed(slow_job, own_cluster, background, tmp_path):
    cluster, run = own_cluster("--workers", 2), tmp_path / "run"
    cli("submit", slow_job.file, "--out", run, "--cluster", cluster, "--detach")
    watcher = background("status", run, "--watch")
    slow_job.wait_until_under_way(run)
    watcher.kill()
    os.kill(cohortrisk.status(run)["owner"]["pid"], signal.SIGKILL)
    assert state(run) != "dead"
    assert cli_json("status", run, "--watch", timeout=120)["steps"][0]["parts_reused"] >= 3
    slow_job.check(run)


@pytest.mark.slow
def test_a_detached_job_goes_on_when_its_driver_retires(slow_job, own_cluster, background, tmp_path):
    cluster, run = own_cluster("--workers", 0), tmp_path / "run"
    cohortrisk.submit(slow_job.file, out=run, cluster=cluster, detach=True)
    first = background("cluster", "join", cluster)
    slow_job.wait_until_under_way(run)
    with connect(str(cluster)) as client:
        # This is what a worker does at the end of its lifetime.
        client.run(lambda dask_worker: dask_worker.loop.add_callback(dask_worker.close_gracefully))
    first.wait(60)
    assert state(run) == "waiting for workers" and len(slow_job.parts(run)) < PARTS
    background("cluster", "join", cluster)
    cli("status", run, "--watch", timeout=120)
    slow_job.check(run)


@pytest.mark.parametrize("detach", [[], ["--detach"]])
@pytest.mark.slow
def test_after_the_scheduler_is_killed_resume_finishes(slow_job, own_cluster, background, tmp_path, detach):
    cluster, run = own_cluster("--workers", 2), tmp_path / "run"
    owner = psutil.Process(cohortrisk.cluster_status(cluster)["pid"])
    workers, client = (
        owner.children(recursive=True),
        background("submit", slow_job.file, "--out", run, "--cluster", cluster, *detach),
    )
    slow_job.wait_until_under_way(run)
    owner.kill()
    wait_for(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in workers))
    assert client.wait(120) == (0 if detach else 1)
    assert detach or ("The cluster has gone" in (message := client.stderr.read()) and "Traceback" not in message)
    assert state(run) in ("dead", "failed") and cohortrisk.cluster_status(cluster)["state"] == "dead"
    resumes_with_only_the_rest(slow_job, run)


def test_a_local_run_opens_no_port_shuts_out_a_second_and_resumes_after_a_kill(slow_job, background, tmp_path):
    run = tmp_path / "run"
    process = background("submit", slow_job.file, "--out", run)
    slow_job.wait_until_under_way(run)
    process.send_signal(signal.SIGSTOP)
    assert psutil.Process(process.pid).net_connections() == []
    assert state(run) == "running"
    assert "another run is writing there" in cli("submit", slow_job.file, "--out", run, code=2).stderr
    process.kill()
    process.wait()
    assert cli_json("status", run)["state"] == "dead"
    resumes_with_only_the_rest(slow_job, run)


@pytest.mark.parametrize("detach", [False, True])
@pytest.mark.slow
def test_cancel_stops_a_run_and_keeps_its_parts(slow_job, cluster, background, tmp_path, detach):
    run = tmp_path / "run"
    background("submit", slow_job.file, "--out", run, "--cluster", cluster, *["--detach"] * detach)
    slow_job.wait_until_under_way(run)
    assert cohortrisk.cancel(run)["state"] == "cancelled"
    assert 0 < len(slow_job.parts(run)) < PARTS
    cli("resume", run, "--detach")
    cli("status", run, "--watch", timeout=120)
    slow_job.check(run)


@pytest.mark.slow
def test_a_job_without_workers_says_so_and_goes_on_when_one_joins(slow_job, own_cluster, background, tmp_path):
    cluster, runs = own_cluster("--workers", 0), [tmp_path / name for name in ("low", "high", "attached", "dropped")]
    for run, priority in zip(runs[:2], (0, 5), strict=True):
        cohortrisk.submit(slow_job.file, out=run, cluster=cluster, detach=True, priority=priority)
    assert cohortrisk.submit(slow_job.file, out=runs[3], cluster=cluster, detach=True)["state"] == "waiting for workers"
    assert cohortrisk.cancel(runs[3])["state"] == "cancelled"
    assert "another run" in cli("submit", slow_job.file, "--out", runs[0], code=2).stderr
    attached = background("submit", slow_job.file, "--out", runs[2], "--cluster", cluster)
    assert attached.stderr.readline() == "waiting for workers\n"
    cohortrisk.cancel(runs[2])
    assert attached.wait(30) == 1
    background("cluster", "join", cluster)
    wait_for(lambda: state(runs[1]) == "finished", 120)
    assert state(runs[0]) == "running"
    wait_for(lambda: state(runs[0]) == "finished", 120)
    assert [state(run) for run in runs[2:]] == ["cancelled", "cancelled"]
    slow_job.check(runs[0])


@pytest.mark.slow
def test_a_worker_of_another_version_is_reported_before_work_starts(slow_job, own_cluster, background, tmp_path):
    old = tmp_path / "old/cohortrisk"
    shutil.copytree(ROOT / "lib/cohortrisk", old, ignore=shutil.ignore_patterns("__pycache__"))
    (old / "version.py").write_text((old / "version.py").read_text() + '__version__ = "0.0.1"\n')
    cluster = own_cluster("--workers", 0)
    background("cluster", "join", cluster, prefix=["env", f"PYTHONPATH={old.parent}"])
    wait_for(lambda: cohortrisk.cluster_status(cluster)["workers"])
    for detach in ([], ["--detach"]):
        result = cli("submit", slow_job.file, "--out", tmp_path / "run", "--cluster", cluster, *detach, code=2)
        assert "has cohortrisk 0.0.1" in result.stderr and not (tmp_path / "run/scores").exists()


def private_mounts():
    command = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("needs mount namespaces")
    return command


@pytest.mark.slow
def test_a_worker_that_cannot_see_the_paths_is_reported(slow_job, own_cluster, background, tmp_path):
    cluster, hidden = own_cluster("--workers", 0), slow_job.file.parent
    background(
        "cluster",
        "join",
        cluster,
        prefix=[*private_mounts(), "sh", "-c", f'mount -t tmpfs none "{hidden}" && exec "$@"', "sh"],
    )
    wait_for(lambda: cohortrisk.cluster_status(cluster)["workers"])
    result = cli("submit", slow_job.file, "--out", tmp_path / "run", "--cluster", cluster, code=2)
    assert f"cannot see {hidden}/store" in result.stderr


@pytest.mark.parametrize("room", ["180k", "520k"])
@pytest.mark.slow
def test_a_full_disk_is_a_clear_error_and_resume_works_once_there_is_room(slow_job, tmp_path, room):
    (tmp_path / "disk").mkdir()
    script = f"""
        mount -t tmpfs -o size={room} none disk
        "$0" submit "$1" --out disk/run; echo "exit $?" >&2
        test ! -e disk/run/scores/scores.parquet && mount -o remount,size=50m disk &&
            "$0" resume disk/run && cp -r disk/run run
    """
    result = subprocess.run(
        [*private_mounts(), "sh", "-c", script, COMMAND, slow_job.file], cwd=tmp_path, capture_output=True, text=True
    )
    assert "no space is left" in result.stderr and "exit 1" in result.stderr and "Traceback" not in result.stderr
    slow_job.check(tmp_path / "run")


def test_every_listening_socket_of_a_cluster_is_on_loopback_and_demands_the_certificate(cluster):
    facts = cli_json("cluster", "status", cluster)
    owner = psutil.Process(facts["pid"])
    listening = [
        each.laddr
        for process in (owner, *owner.children(recursive=True))
        for each in process.net_connections()
        if each.status == "LISTEN"
    ]
    # The scheduler, two workers and their two nannies.
    assert facts["workers"] == 2 and len(listening) == 5
    stranger = ssl.create_default_context()
    stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
    for address in listening:
        assert address.ip == "127.0.0.1"
        with (
            socket.create_connection(address, 5) as plain,
            stranger.wrap_socket(plain) as secure,
            pytest.raises(OSError),
        ):
            if not secure.recv(1):
                raise ConnectionResetError
    assert stat.S_IMODE(cluster.stat().st_mode) == 0o700 and stat.S_IMODE((cluster / "key.pem").stat().st_mode) == 0o600


@pytest.mark.slow
def test_an_address_works_with_the_certificate_and_not_with_another(cluster, own_cluster, cohort, weights, tmp_path):
    command = ["score", cohort.bed(tmp_path / "c.bed"), "--model", weights, "--out", tmp_path / "run"]
    command += ["--cluster", cohortrisk.cluster_status(cluster)["address"]]

    def presenting(folder):
        files = {
            "CA_FILE": cluster / "certificate.pem",
            "CLIENT__CERT": folder / "certificate.pem",
            "CLIENT__KEY": folder / "key.pem",
        }
        return os.environ | {f"DASK_DISTRIBUTED__COMM__TLS__{name}": str(path) for name, path in files.items()}

    assert "cannot connect" in cli(*command, code=2).stderr
    assert "cannot connect" in cli(*command, code=2, env=presenting(own_cluster("--workers", 0))).stderr
    cli(*command, env=presenting(cluster))
    assert "already running" in cli("cluster", "start", cluster, code=2).stderr


@pytest.mark.parametrize("pattern", ["*.npz", "*.arrow"])
@pytest.mark.parametrize("damage", ["cut", "one byte"])
def test_a_damaged_part_of_any_kind_is_computed_again(tmp_path, pattern, damage):
    cohort, run = Cohort.random(), tmp_path / "run"
    model = write_weights(tmp_path / "w.txt", cohort.weights())
    sources = [cohort.take(rows).vcf(tmp_path / f"{n}.vcf") for n, rows in enumerate((slice(20), slice(20, None)))]

    def interrupt(status):
        if status.state == "running" and status.steps[0].stage == "writing":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cohortrisk.score(sources, model, out=run, listener=interrupt)
    part = next((run / ".work").rglob(pattern))
    content = bytearray(part.read_bytes())
    content[len(content) // 2] ^= 1
    part.write_bytes(content[:100] if damage == "cut" else content)
    before = cohortrisk.logs(run)
    close(cohortrisk.score(sources, model, out=run)["w"], cohort.slow_scores(cohort.weights()))
    assert cohortrisk.logs(run).removeprefix(before).count(": 1 of ") == 1


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_without_locks_gets_a_remedy(cohort, weights, tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(cohortrisk.CohortriskError, match=r"no file locks.*Write to another disk"):
        cohortrisk.score(cohort.bed(tmp_path / "c.bed"), weights, out=tmp_path / "run")


def test_a_read_only_install_with_no_home_keeps_compiled_code_in_a_private_folder(tmp_path):
    script = """
        mount --bind "$1" "$1" && mount -o remount,bind,ro "$1" && mount -t tmpfs -o ro none home &&
        exec "$0" -c 'from cohortrisk.genotypes.calls import packing'
    """
    (tmp_path / "home").mkdir()
    settings = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    tool(*private_mounts(), "sh", "-c", script, sys.executable, ROOT / "lib", cwd=tmp_path, env=settings)
    [cache] = tmp_path.glob("cohortrisk-numba-*")
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700 and list(cache.iterdir())
