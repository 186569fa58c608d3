"""A job of many parts that lasts long enough to be interrupted, and its right answer."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import cohortrisk
from helpers import Cohort, close, wait_for, write_weights

PARTS = 128


@dataclass
class SlowJob:
    file: Path
    expected: np.ndarray

    @staticmethod
    def make(folder):
        # Tiny chunks make many tasks, each with many files to open.
        cohort = Cohort.random(128, 640)
        cohortrisk.import_genotypes(cohort.bed(folder / "c.bed"), folder / "store", chunk_samples=8, chunk_variants=16)
        write_weights(folder / "w.txt", cohort.weights())
        pd.DataFrame({"sample_id": cohort.samples, "case": np.arange(128) % 2}).to_csv(
            folder / "labels.csv", index=False
        )
        steps = {
            "scores": {"run": "score", "inputs": "store", "models": "w.txt", "tasks": 1024},
            "accuracy": {"run": "evaluate", "scores": "${scores}", "labels": "labels.csv", "label": "case"},
        }
        (folder / "job.yaml").write_text(json.dumps({"steps": steps}))
        return SlowJob(folder / "job.yaml", cohort.slow_scores(cohort.weights()))

    @staticmethod
    def parts(run):
        return list(run.glob("scores/.work/*/sums/*.npz"))

    def wait_until_under_way(self, run):
        wait_for(lambda: len(self.parts(run)) >= 3)

    def check(self, run):
        assert cohortrisk.status(run)["state"] == "finished"
        close(pd.read_parquet(run / "scores/scores.parquet")["w"], self.expected)
        assert (run / "accuracy/evaluation.tsv").is_file()
