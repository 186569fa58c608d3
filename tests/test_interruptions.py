"""A seeded sweep: whatever is killed or overlaps, each result is right or its failure is clear."""

import random
import re
import shutil
import signal
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest

import cohortrisk
from helpers import close
from whole_store import GONE, PLATE, SMALL_CHUNKS, leftovers, traces

COMMANDS = ("import", "append", "hla", "purge", "score", "train")
WRITERS = COMMANDS[:4]
CLEAR = (
    "another run is writing there|changed while this run was reading it|a purge was cut short|already holds 'person-60'"
)


class Sweep:
    def __init__(self, whole, forks, folder):
        self.whole, self.forks, self.folder = whole, forks, folder
        self.store = folder / "store"
        self.writes, self.held_out = cache(self._writes), cache(self._held_out)

    def arguments(self, name):
        data, store, labels = self.whole.folder, self.store, self.whole.folder / "labels.csv"
        return {
            "import": ("import", "genotypes", data / "reversed.bed", "--to", store, "--overwrite", *SMALL_CHUNKS),
            "append": ("import", "genotypes", data / "plate.bed", "--to", store, "--append"),
            "hla": ("import", "hla", data / "hla.csv", "--to", store, "--overwrite"),
            "purge": ("purge", store, "--remove", data / "gone.txt"),
            "score": ("score", store, "--model", data / "w.txt", "--tasks", 4, "--out", self.folder / name),
            "train": ("train", "hla-oor", store, "--labels", labels, "--label", "case", "--out", self.folder / name),
        }[name] + ("--threads", 1)

    def reset(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.whole.copy(self.folder)

    def _writes(self, name):
        self.reset()
        return len(self.forks.run(*self.arguments(name)).writes)

    def _held_out(self, *, purged):
        """Train undisturbed, on a store of its own."""
        data, folder = self.whole.folder, self.folder.with_name(f"undisturbed-{purged}")
        cohortrisk.import_hla(data / "hla.csv", folder / "store", remove=data / "gone.txt" if purged else None)
        return cohortrisk.train("hla-oor", folder / "store", labels=data / "labels.csv", label="case", out=folder / "m")

    def check_result(self, name, states):
        """A reader's result must be that of one state that the store has had."""
        if name in WRITERS:
            return
        scores = pd.read_parquet(self.folder / name / "scores.parquet")
        ids = list(scores["sample_id"])
        if name == "score":
            # From the moment that a purge has recorded its list, those people are left out.
            gone = [set(), set(GONE)] if "last_purge" in cohortrisk.inspect(self.store) else [set()]
            assert set(ids) in [state["genotypes"] - each for state in states for each in gone]
            close(scores["w"], self.whole.of(ids).slow_scores(self.whole.weights))
        else:
            possible = [self.held_out(purged=GONE[0] not in state["hla"]) for state in states]
            assert any(list(each["sample_id"]) == ids and np.allclose(each["m"], scores[name]) for each in possible)

    def try_out(self, first, share, send, second):
        """Stop ``first`` after a share of its writes, run ``second``, and then give again whatever did not finish."""
        at = int(share * self.writes(first))
        self.reset()
        states = [self.whole.held_in(self.store)]
        stopped = self.forks.start(*self.arguments(first), at=at, send=send)
        states.append(self.whole.held_in(self.store))
        other = self.forks.start(*self.arguments(second))
        states.append(self.whole.held_in(self.store))
        if other.code == 0:
            self.check_result(second, states)
        stopped = self.forks.go_on(stopped)
        states.append(self.whole.held_in(self.store))
        if stopped.code == 0:
            self.check_result(first, states)
        assert other.code == 0 or re.search(CLEAR, other.output), other.output
        assert stopped.code == 0 or send != signal.SIGSTOP or re.search(CLEAR, stopped.output), stopped.output

        unfinished = [name for name, process in ((first, stopped), (second, other)) if process.code]
        for name in sorted(unfinished, key=lambda name: (name != "purge", name not in WRITERS)):
            again = self.forks.start(*self.arguments(name))
            if again.code and name not in WRITERS and "--overwrite" in again.output:
                again = self.forks.start(*self.arguments(name), "--overwrite")
            assert again.code == 0 or (name == "append" and "already holds" in again.output), again.output
            self.check_result(name, [self.whole.held_in(self.store)])
        self.check_end({first, second})

    def check_end(self, names):
        everyone, held = self.whole.everyone.samples, self.whole.held_in(self.store)
        expected = set(everyone[:60]) - set(GONE if "purge" in names else ())
        assert held["hla"] == held["clinical"] == expected
        grown = expected | set(everyone[PLATE] if "append" in names else ())
        assert held["genotypes"] == grown or ("import" in names and held["genotypes"] == expected)
        assert "purge" not in names or not traces(self.store, *GONE)
        assert not leftovers(self.store) and not list(self.folder.rglob("*.tmp"))


@pytest.fixture(scope="module")
def sweep(whole, forks, tmp_path_factory):
    return Sweep(whole, forks, tmp_path_factory.mktemp("sweep") / "now")


def trials(seed, count):
    """Draw pairs of commands of which one writes the store, going through them all before any comes again."""
    draw = random.Random(seed)
    pairs = [pair for pair in product(COMMANDS, repeat=2) if set(pair) & set(WRITERS)]
    draw.shuffle(pairs)
    for number in range(count):
        first, second = pairs[number % len(pairs)]
        yield first, round(draw.random(), 2), draw.choice(["SIGKILL", "SIGINT", "SIGSTOP"]), second


@pytest.mark.parametrize(
    ("first", "share", "send", "second"),
    [*trials(1, 12), *(pytest.param(*trial, marks=pytest.mark.slow) for trial in trials(2, 96))],
)
def test_kills_and_overlaps(sweep, first, share, send, second):
    sweep.try_out(first, share, getattr(signal, send), second)


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
def test_a_kill_at_every_fifth_write(sweep, name):
    writes = sweep.writes(name)
    for at in range(0, writes, 5):
        sweep.try_out(name, (at + 0.5) / writes, signal.SIGKILL, "score")
