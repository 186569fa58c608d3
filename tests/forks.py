"""Real commands that stop at a chosen write. Each is forked from one warm process, so it starts at no cost."""

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path

from helpers import Cohort, write_weights

_CHANGES = {"os.rename", "os.remove", "os.rmdir"}


@dataclass
class Process:
    """``code`` is None while it is paused, and minus the signal's number if that ended it."""

    pid: int
    code: int | None
    output: str
    writes: list[str]


class Forks:
    def __init__(self, folder):
        self.folder, self.paused = folder, set()
        self.server = subprocess.Popen(
            [sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def _ask(self, **request):
        print(json.dumps(request | {"folder": str(self.folder)}), file=self.server.stdin, flush=True)
        pid, code = json.loads(self.server.stdout.readline())
        (self.paused.add if code is None else self.paused.discard)(pid)
        output, writes = ((self.folder / f"{pid}.{kind}").read_text() for kind in ("output", "writes"))
        assert "Traceback" not in output, output
        return Process(pid, code, output, writes.splitlines())

    def start(self, *arguments, at=None, send=signal.SIGKILL, most_files=None):
        """Run a command. It sends itself a signal before the renaming or deletion whose number or text is ``at``."""
        return self._ask(arguments=[*map(str, arguments)], at=at, send=send, most_files=most_files)

    def go_on(self, process):
        return process if process.code is not None else self._ask(pid=process.pid)

    def run(self, *arguments, code=0, **options):
        process = self.start(*arguments, **options)
        assert process.code == code, process.output
        return process

    def close(self):
        for pid in self.paused:
            os.kill(pid, signal.SIGKILL)
        self.server.communicate()


def _be_the_command(arguments, at, send, most_files, folder):
    from cohortrisk.cli import main

    output, writes = (
        os.open(f"{folder}/{os.getpid()}.{kind}", os.O_WRONLY | os.O_CREAT) for kind in ("output", "writes")
    )
    os.dup2(output, 1), os.dup2(output, 2)
    count, is_armed = 0, at is not None

    def watch(event, details):
        nonlocal count, is_armed
        path = str(details[event == "os.rename"]) if event in _CHANGES else ".tmp"
        # How often a status is written depends on the clock.
        if path.endswith((".tmp", "status.json")):
            return
        if is_armed and (at == count if isinstance(at, int) else at in f"{event} {path}"):
            is_armed = False
            os.kill(os.getpid(), send)
        count += 1
        os.write(writes, f"{event} {path}\n".encode())

    sys.addaudithook(watch)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if most_files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    sys.argv, code = ["cohortrisk", *arguments], 0
    try:
        main()
    except SystemExit as ending:
        code = ending.code or 0
    except BaseException:
        traceback.print_exc()
        code = 1
    sys.stdout.flush(), sys.stderr.flush()
    os._exit(code)


def _warm_up(folder):
    """Load the libraries and the compiled code."""
    import cohortrisk
    import cohortrisk.cli.app

    cohort, store, one = Cohort.random(), folder / "store", {"threads": 1}
    cohortrisk.import_genotypes(cohort.bed(folder / "c.bed"), store, **one)
    cohortrisk.simulate_cohort("hla", out=folder / "hla", samples=60, cases=30, **one)
    cohortrisk.import_hla(folder / "hla", store, **one)
    (folder / "clinical.csv").write_text("sample_id,age\np1,40\np2,50\n")
    cohortrisk.import_clinical(folder / "clinical.csv", store, **one)
    (folder / "gone.txt").write_text("p1\n")
    cohortrisk.purge(store, folder / "gone.txt", **one)
    cohortrisk.score(store, write_weights(folder / "w.txt", cohort.weights()), **one)
    cohortrisk.train("hla-oor", store, labels=folder / "hla/labels.tsv", label="case", out=folder / "model", **one)


def _serve():
    with tempfile.TemporaryDirectory() as folder:
        _warm_up(Path(folder))
    for request in map(json.loads, sys.stdin):
        if pid := request.get("pid"):
            os.kill(pid, signal.SIGCONT)
        elif not (pid := os.fork()):
            _be_the_command(**request)
        status = os.waitpid(pid, os.WUNTRACED)[1]
        print(json.dumps([pid, None if os.WIFSTOPPED(status) else os.waitstatus_to_exitcode(status)]), flush=True)


if __name__ == "__main__":
    _serve()
