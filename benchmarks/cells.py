"""Times the cell recipes against scanpy and scikit-learn, and measures their honesty on simulated donors.

    python benchmarks/cells.py [plsda] [trees] [null] [planted] [--folder DIR] [--scale 0.1] [--simulations 200]

By default it runs the two timings. Ours is `import cells` and `train` with all its validation and its report; the peer
fits one model. At full size the peer needs about 13 GB. Inputs are made once and kept in the folder.
"""

import argparse
import json
import shutil
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import cohortrisk
from measure import COHORTRISK, Command, Timing, report, run

PEER = [sys.executable, Path(__file__).with_name("cells_peer.py")]
LABELS = ["--label", "disease", "--group", "donor"]


def measured(source: Path, *commands: Command) -> Timing:
    """Commands one after another, on a cached file. The peak is the largest sum over a command's processes."""
    with source.open("rb", buffering=0) as handle:
        while handle.read(1 << 24):
            pass
    done, sums = threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.1):
            with suppress(psutil.Error):
                sums.append(sum(child.memory_info().rss for child in psutil.Process().children(recursive=True)))

    threading.Thread(target=watch, daemon=True).start()
    timings = [run(command) for command in commands]
    done.set()
    return Timing(sum(each.seconds for each in timings), max(max(sums) / 2**20, *(each.peak_mb for each in timings)))


def simulated(folder: Path, cells: int) -> Path:
    out = folder / f"cells_{cells}"
    if not (out / "run.json").exists():
        sizes = ["--samples", cells, "--genes", 20_000, "--density", 0.05, "--donors", 56]
        run([COHORTRISK, "simulate", "cells", *sizes, "--out", out])
    return out / "cells.h5ad"


def ours(folder: Path, source: Path, recipe: str, *options: object) -> Timing:
    store, model = folder / "store", folder / "model"
    for path in (store, model):
        shutil.rmtree(path, ignore_errors=True)
    importing = [COHORTRISK, "import", "cells", source, "--to", store]
    return measured(source, importing, [COHORTRISK, "train", recipe, store, *LABELS, *options, "--out", model])


def compare(folder: Path, recipe: str, cells: int) -> None:
    # The peer weighs its classes, and fits every cell.
    options = ["--trees", 100, "--balance", "weights"] if recipe == "trees" else []
    # Compiled code is cached by its first use.
    ours(folder, simulated(folder, 500), f"cell-{recipe}", *options)
    source = simulated(folder, cells)
    least = ours(folder, source, f"cell-{recipe}", *options, "--folds", 2, "--permutations", 0)
    own = ours(folder, source, f"cell-{recipe}", *options)
    metrics = json.loads((folder / "model/metrics.json").read_text())
    peer = measured(source, [*PEER, recipe, source, folder / "peer.npz", metrics.get("components", 100)])
    theirs, genes = np.load(folder / "peer.npz"), pd.read_csv(folder / "model/genes.tsv", sep="\t", index_col="gene")
    assert set(genes.index) == set(theirs["genes"]), "other genes were chosen"
    if recipe == "plsda":
        gap = np.abs(pd.read_parquet(folder / "model/trained_on.parquet")["score"] - theirs["scores"]).max()
        assert gap < 1e-4, f"probabilities differ by {gap}"
        agreement = f"probabilities within {gap:.0e}"
    else:
        correlation = np.corrcoef(genes["mdi"][theirs["genes"]], theirs["importance"])[0, 1]
        assert correlation > 0.9, f"importances correlate at {correlation}"
        agreement = f"MDI correlates at {correlation:.3f}"
    print(f"cell-{recipe}, {cells:,} cells x 20,000 genes: the same genes as scanpy's, {agreement}")
    for work, timing in (("11 fits and the permutations (the default)", own), ("5 fits (--folds 2)", least)):
        memory = f"{timing.peak_mb / peer.peak_mb:.0%} of the memory"
        report(f"cell-{recipe}, {work}; {memory}", timing, "scanpy + scikit-learn, 1 fit", peer)


def both_recipes(folder: Path, training: dict, **simulation: object) -> list[Path]:
    cohortrisk.simulate_cohort("cells", out=folder / "simulated", overwrite=True, **simulation)
    cohortrisk.import_cells(folder / "simulated/cells.h5ad", folder / "small", overwrite=True)
    options = {"label": "disease", "group": "donor", "overwrite": True, "seed": simulation["seed"]}
    for recipe, more in training.items():
        cohortrisk.train(recipe, folder / "small", out=folder / recipe, balance="weights", **options, **more)
    return [folder / recipe for recipe in training]


def null(folder: Path, simulations: int) -> None:
    """Nine donors who differ strongly, and a disease that changes nothing."""
    training, rows = {"cell-plsda": {"genes": 100}, "cell-trees": {"genes": 100, "trees": 50}}, []
    sizes = {"samples": 270, "donors": 9, "genes": 300, "density": 0.3, "planted": 0, "donor_effect": 0.6}
    for seed in range(simulations):
        for model in both_recipes(folder, training, seed=seed, **sizes):
            found = json.loads((model / "metrics.json").read_text())
            aucs = found["auc"], found["by_donor"]["pooled_auc"], found["by_cell"]["auc"]
            rows.append([model.name, *aucs, found["p"] <= 0.05, not (found["auc_low"] or 0) > 0.5])
    columns = ["recipe", "headline", "pooled", "by cell", "p <= 0.05", "interval starts below 0.5"]
    print(pd.DataFrame(rows, columns=columns).groupby("recipe").agg(["mean", "sem"]).round(3).to_string())


def planted(folder: Path) -> None:
    for seed in range(1, 6):
        models = both_recipes(folder, {name: {"permutations": 0} for name in ("cell-plsda", "cell-trees")}, seed=seed)
        genes = set(pd.read_csv(folder / "simulated/planted.tsv", sep="\t")["gene"])
        found = [len(genes & set(pd.read_csv(model / "genes.tsv", sep="\t")["gene"][:50])) for model in models]
        print(f"seed {seed}: of {len(genes)} planted genes, the top 50 has {found[0]} by VIP and {found[1]} by MDI")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["plsda", "trees"])
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "cohortrisk-benchmarks-cells"))
    parser.add_argument("--scale", type=float, default=1, help="the share of the full number of cells")
    parser.add_argument("--simulations", type=int, default=200)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    cases = {
        "plsda": lambda: compare(given.folder, "plsda", round(300_000 * given.scale)),
        "trees": lambda: compare(given.folder, "trees", round(50_000 * given.scale)),
        "null": lambda: null(given.folder, given.simulations),
        "planted": lambda: planted(given.folder),
    }
    for name in given.cases:
        cases[name]()


if __name__ == "__main__":
    main()
