"""Timing whole processes in turn."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

COHORTRISK = str(Path(sys.executable).parent / "cohortrisk")
CORES = len(os.sched_getaffinity(0))
# pip compiles a package as it installs it. An editable one would be compiled at every run.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

Command = Sequence[object]


@dataclass
class Timing:
    seconds: float
    peak_mb: float = 0

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s" + f", {self.peak_mb:,.0f} MB" * bool(self.peak_mb)


def run(command: Command) -> Timing:
    """The peak is that of the largest process. GNU time takes it, since a child of ours would inherit our own."""
    with tempfile.NamedTemporaryFile("r") as peak:
        started = time.perf_counter()
        done = subprocess.run(["time", "-f%M", f"-o{peak.name}", *map(str, command)], capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode:
            raise SystemExit(f"{' '.join(map(str, command))}\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return Timing(seconds, int(peak.read()) / 1024)


def _read_inputs(command: Command) -> None:
    """Bring the data that a command names into the cache; a virtual machine may drop them within seconds."""
    buffer = bytearray(1 << 24)
    for before, word in pairwise(map(str, command)):
        suffix = {"--pfile": ".pgen", "--bfile": ".bed"}.get(before, "")
        for name in re.findall(r"/[^'\s]+", word + suffix):
            for path in filter(Path.is_file, (Path(name), *Path(name).glob("[ghc]*/**/*"))):
                with path.open("rb", buffering=0) as handle:
                    while handle.readinto(buffer):
                        pass


def in_turn(commands: Sequence[Command], outputs: Sequence[Path], repeats: int) -> list[Timing]:
    """Median times, after a run of the first command that fills its caches. Outputs are deleted before each run."""

    def afresh(command: Command, output: Path) -> Timing:
        shutil.rmtree(output, ignore_errors=True)
        _read_inputs(command)
        return run(command)

    afresh(commands[0], outputs[0])
    rounds = [list(map(afresh, commands, outputs)) for _ in range(repeats)]
    return [
        Timing(statistics.median(timing.seconds for timing in timings), max(timing.peak_mb for timing in timings))
        for timings in zip(*rounds, strict=True)
    ]


def report(work: str, ours: Timing, peer_name: str = "", peer: Timing | None = None) -> None:
    against = f"{peer_name}: {peer} | {peer.seconds / ours.seconds:.1f}x" if peer else " | "
    print(f"| {work} | {ours} | {against} |", flush=True)
