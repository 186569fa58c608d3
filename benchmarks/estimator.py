"""Scoring a store through `Estimator`, against the estimator's own time on the same people's inputs in memory.

python benchmarks/estimator.py [forest] [module] [--people N] [--processor] [--folder DIR]

The target is under 1.5 times the estimator's own time, plus 2 s. Each timing is the first in a new process that has
just opened the store and fitted the estimator, and includes making and saving the `Estimator`.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import cohortrisk
from measure import COHORTRISK, CORES, Timing, report, run

TRAINING_PEOPLE, REPEATS = 5_000, 3


def forest(inputs, cases):
    from sklearn.ensemble import RandomForestClassifier

    fitted = RandomForestClassifier(100, n_jobs=CORES, random_state=0).fit(inputs, cases)
    return fitted, lambda people: fitted.predict_proba(people)[:, 1]


def module(inputs, cases):
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = [nn.Linear(inputs.shape[1], 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 1)]
    fitted = nn.Sequential(*layers, nn.Sigmoid()).double()
    optimiser = torch.optim.Adam(fitted.parameters())
    for _ in range(5):
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy(fitted(torch.tensor(inputs))[:, 0], torch.tensor(cases).double()).backward()
        optimiser.step()
    return fitted, torch.no_grad()(lambda people: fitted(torch.from_numpy(people))[:, 0].numpy())


def store_of(folder, people):
    made, store = folder / f"simulated_{people}", folder / f"{people}.zarr"
    if not store.exists():
        run([COHORTRISK, "simulate", "genotypes", "--samples", people, "--missing", 0.005, "--out", made])
        run([COHORTRISK, "import", "genotypes", made, "--to", store])
    return store


def timed(case, store, clock):
    cohort = cohortrisk.open_cohort(store)
    columns = {"chr_name": "contig", "chr_position": "position", "effect_allele": "alt", "other_allele": "ref"}
    variants = pd.DataFrame({ours: cohort[f"variant_{name}"].values for ours, name in columns.items()})
    inputs = cohort.call_dosage.values.T.astype(np.float64, order="C")
    variants["allelefrequency_effect"] = np.nanmean(inputs, axis=0) / 2
    np.copyto(inputs, 2 * variants["allelefrequency_effect"].to_numpy(), where=np.isnan(inputs))
    training = inputs[:TRAINING_PEOPLE]
    liability = training[:, :20].sum(axis=1) + np.random.default_rng(0).normal(0, 3, len(training))
    fitted, predict = case(training, liability > np.median(liability))
    started = clock()
    own = predict(inputs)
    between = clock()
    scores = cohortrisk.score(store, cohortrisk.Estimator("mine", fitted, variants=variants))
    ended = clock()
    np.testing.assert_allclose(scores["mine"], own, rtol=0, atol=1e-9)
    return between - started, ended - between


def compare(case, store, people, clock):
    rounds = []
    for _ in range(REPEATS):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rounds.append(process.submit(timed, case, store, clock).result())
    own, ours = map(statistics.median, zip(*rounds, strict=True))
    work = f"Estimator with a {case.__name__}, {people:,} people; the target is {1.5 * own + 2:.2f} s"
    report(work, Timing(ours), "its own prediction", Timing(own))


if __name__ == "__main__":
    cases = {case.__name__: case for case in (forest, module)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--people", type=int, default=500_000)
    parser.add_argument("--processor", action="store_true", help="Count processor seconds, as on a busy machine.")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "cohortrisk-benchmarks/estimator"))
    arguments = parser.parse_args()
    for name in arguments.cases:
        clock = time.process_time if arguments.processor else time.perf_counter
        compare(cases[name], store_of(arguments.folder, arguments.people), arguments.people, clock)
