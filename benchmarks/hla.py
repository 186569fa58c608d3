"""Speed and accuracy of the HLA model and recipe, through the installed command.

python benchmarks/hla.py [scoring] [training] [accuracy] [--folder DIR] [--people N]
"""

import argparse
import json
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from cohortrisk.core.model_loading import load_model
from cohortrisk.genotypes.options import ModelOptions
from cohortrisk.hla.ambiguity import resolve
from cohortrisk.hla.spec import LOCI
from cohortrisk.hla.store import HlaGroup
from measure import COHORTRISK, Timing, in_turn, report, run

MODEL = Path(__file__).parent.parent / "lib/cohortrisk/hla/builtin/t1d-hla-oor"
# The same scores by comparing everyone with each exemplar in turn. Its names have been made numbers beforehand.
COMPARISON = """
import numpy as np
def compare(saved):
    people, scores = saved["people"], 0
    for (one, other), beta in zip(saved["exemplars"], saved["betas"]):
        straight = (people[0] == one).astype(np.int8) + (people[1] == other)
        crossed = (people[0] == other).astype(np.int8) + (people[1] == one)
        scores = scores + beta * (np.maximum(straight, crossed) / 2).mean(axis=1)
    return scores
"""
NUMPY_PEER = f"""{COMPARISON}
import sys, pandas as pd
saved = np.load(sys.argv[1])
pd.DataFrame({{"sample_id": saved["ids"], "score": compare(saved)}}).to_parquet(sys.argv[2])
"""


def cohort(folder, name, *options):
    """Simulated people, and their store."""
    run([COHORTRISK, "simulate", "hla", "--out", folder / name, *options])
    run([COHORTRISK, "import", "hla", folder / name, "--to", folder / f"{name}.zarr"])
    return folder / name, folder / f"{name}.zarr"


def train(made, store, out):
    labels = ["--labels", made / "labels.tsv", "--label", "case"]
    return [COHORTRISK, "train", "hla-oor", store, *labels, "--out", out, "--overwrite"]


def peer_inputs(made, path):
    """Names as numbers that are equal exactly where the model takes the names to agree."""
    from safetensors.numpy import load_file

    settings, table = (
        json.loads((MODEL / "model.json").read_text())["settings"],
        pd.read_csv(made / "hla.tsv", sep="\t"),
    )
    names = sorted({name for pairs in settings["exemplars"].values() for pair in pairs for name in pair})

    def number(name):
        name = settings["same_as"].get(":".join(name.split(":")[:2]), name)
        covering = [n for n, known in enumerate(names) if known and f"{name}:".startswith(f"{known}:")]
        return covering[-1] if covering else -1

    columns = [[pd.factorize(table[f"{locus}_{copy}"]) for locus in settings["exemplars"]] for copy in (1, 2)]
    people = [[np.array(list(map(number, different)), np.int16)[which] for which, different in row] for row in columns]
    exemplars = np.vectorize(names.index)(np.array(list(settings["exemplars"].values()))).transpose(1, 2, 0)
    np.savez(
        path,
        people=np.ascontiguousarray(np.transpose(people, (0, 2, 1))),
        exemplars=exemplars.astype(np.int16),
        betas=load_file(MODEL / "weights.safetensors")["log_odds_ratios"],
        ids=table["sample_id"].to_numpy(str),
    )


def arithmetic(store, peer_path):
    """Without starting Python, reading or writing, on either side."""
    model, saved, peer = load_model("t1d-hla-oor", ModelOptions()), dict(np.load(peer_path)), {}
    blocks = [HlaGroup(store).loci(LOCI, rows) for rows in HlaGroup(store).blocks]
    exec(COMPARISON, peer)
    works = (
        lambda: [model.exemplars.score(resolve(loci), model.log_odds_ratios) for loci in blocks],
        lambda: peer["compare"](saved),
    )
    ours, theirs = (Timing(min(timeit.repeat(work, number=1, repeat=3))) for work in works)
    return ours, "NumPy", theirs


def scoring(folder, people):
    made, store = cohort(folder, f"people{people}", "--samples", people)
    peer_inputs(made, folder / "peer.npz")
    ours = [COHORTRISK, "score", store, "--model", "t1d-hla-oor", "--out", folder / "ours"]
    peer = [sys.executable, "-c", NUMPY_PEER, folder / "peer.npz", folder / "peer.parquet"]
    timings = in_turn([ours, peer], [folder / "ours", folder / "none"], 3)
    scores = pd.read_parquet(folder / "ours/scores.parquet")["t1d-hla-oor"]
    assert np.abs(scores - pd.read_parquet(folder / "peer.parquet")["score"]).max() < 1e-9
    report(f"t1d-hla-oor, {people:,} people", timings[0], "NumPy", timings[1])
    report("its arithmetic alone, on one core", *arithmetic(store, folder / "peer.npz"))


def training(folder, people):
    people //= 20
    made, store = cohort(folder, f"study{people}", "--samples", people, "--cases", people // 5)
    report(
        f"train hla-oor, {people:,} people", in_turn([train(made, store, folder / "model")], [folder / "model"], 1)[0]
    )


def accuracy(folder, _):
    for name, effects in (("signal", []), ("none", ["--allele-effects", 0, "--dr3-dq8", 0])):
        aucs = []
        for seed in range(10):
            study = cohort(folder, f"{name}{seed}", "--samples", 705, "--cases", 479, "--seed", seed, *effects)
            made, store = cohort(
                folder, f"{name}{seed}-new", "--samples", 5000, "--cases", 2500, "--seed", 100 + seed, *effects
            )
            run(train(*study, folder / "fitted"))
            run([COHORTRISK, "score", store, "--model", folder / "fitted", "--out", folder / "new", "--overwrite"])
            labels, scores = pd.read_csv(made / "labels.tsv", sep="\t"), pd.read_parquet(folder / "new/scores.parquet")
            held_out = json.loads((folder / "fitted/metrics.json").read_text())["auc"]
            aucs.append(
                [*(roc_auc_score(labels["case"], each) for each in (labels["true_score"], scores["fitted"])), held_out]
            )
        print(
            "effects: {}; AUC of the truth {:.4f}, of the model {:.4f}; its headline {:.4f}".format(
                name, *np.mean(aucs, 0)
            )
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["scoring", "training", "accuracy"])
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "cohortrisk-benchmarks/hla"))
    parser.add_argument("--people", type=int, default=1_000_000)
    arguments = parser.parse_args()
    for case in arguments.cases:
        {"scoring": scoring, "training": training, "accuracy": accuracy}[case](arguments.folder, arguments.people)
