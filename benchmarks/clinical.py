"""Times importing and scoring a clinical table, and repeated splits of the fusion network through a kill.

    python benchmarks/clinical.py [scoring] [training] [--folder DIR] [--people N] [--paired N] [--splits N]

Inputs are made once and kept in the folder. Run it on a quiet machine.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from cohortrisk.core.model_loading import named_model
from measure import COHORTRISK, CORES, Timing, in_turn, report, run

PEERS = [sys.executable, Path(__file__).with_name("clinical_peers.py")]
MODEL = "t2d-clinical"
PAPERS_PEOPLE, PAPERS_PAIRED = 40_579, 32_307


def _cohort(folder: Path, people: int, genotyped: int, snps: int) -> Path:
    """Holds ``made`` and ``store``, and the table as Parquet for the peer."""
    folder /= f"clinical_{people}_{genotyped}"
    if not (folder / "table.parquet").exists():
        shutil.rmtree(folder, ignore_errors=True)
        sizes = ["--samples", people, "--genotyped", genotyped, "--snps", snps]
        run([COHORTRISK, "simulate", "clinical", *sizes, "--out", folder / "made"])
        for kind in ("genotypes", "clinical"):
            run([COHORTRISK, "import", kind, folder / "made", "--to", folder / "store"])
        pd.read_csv(folder / "made/clinical.tsv", sep="\t").to_parquet(folder / "table.parquet")
    return folder


def scoring(options: argparse.Namespace) -> None:
    folder, people = _cohort(options.folder, options.people, 100, 1), f"{options.people:,} people"
    ours, theirs = folder / "ours", folder / "theirs.parquet"
    command = [COHORTRISK, "import", "clinical", folder / "made", "--to", ours]
    report(f"import clinical, {people}, 23 columns", *in_turn([command], [ours], 1))
    commands = [
        [COHORTRISK, "score", folder / "store", "--model", MODEL, "--out", ours],
        [*PEERS, "score", folder / "table.parquet", named_model(MODEL), theirs],
    ]
    own, peer = in_turn(commands, [ours, theirs], options.repeats)
    risks = pd.read_parquet(ours / "scores.parquet")[MODEL]
    assert risks.notna().mean() > 0.99
    np.testing.assert_allclose(risks.dropna(), pd.read_parquet(theirs)["risk"][risks.notna()], rtol=0, atol=1e-9)
    report(f"{MODEL} from the store, {people}", own, "pandas and PyTorch, from Parquet", peer)


def training(options: argparse.Namespace) -> None:
    folder = _cohort(options.folder, options.paired * PAPERS_PEOPLE // PAPERS_PAIRED, options.paired, 110)
    out, splits = folder / "model", options.splits
    shutil.rmtree(out, ignore_errors=True)
    command = [COHORTRISK, "train", "fusion-net", folder / "store", "--label", "case", "--splits", splits, "--out", out]
    started, process = time.perf_counter(), subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL)
    while len(list(out.glob(".work/*/tasks/*/*.npz"))) < max(splits // 3, 1):
        assert process.poll() is None, "it ended before it could be killed"
        time.sleep(0.1)
    process.kill()
    process.wait()
    before, resumed = time.perf_counter() - started, run(command)
    status = json.loads(subprocess.check_output([COHORTRISK, "status", out, "--json"]))
    metrics = json.loads((out / "metrics.json").read_text())
    assert status["steps"][0]["parts_reused"] >= splits // 3 and metrics["splits"] == splits

    run([*PEERS, "train", folder / "made", 2 * CORES, folder / "theirs.json"])
    theirs = json.loads((folder / "theirs.json").read_text())
    assert metrics["auc"] > theirs["auc"] - 0.03, (metrics["auc"], theirs["auc"])
    report(
        f"fusion-net, {splits} splits of {options.paired:,} people and 110 SNPs, killed at a third and resumed "
        f"(AUC {metrics['auc']:.3f}; clinical only {metrics['beside']['clinical-only']:.3f})",
        Timing(before + resumed.seconds, resumed.peak_mb),
        f"PyTorch's DataLoader on every core (AUC {theirs['auc']:.3f}), scaled up from {2 * CORES} splits",
        Timing(theirs["seconds_for_a_split"] * splits / CORES),
    )


def main() -> None:
    cases = {"scoring": scoring, "training": training}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help="scoring or training; by default both")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "cohortrisk-benchmarks")
    parser.add_argument("--people", type=int, default=1_000_000, help="to score")
    parser.add_argument("--paired", type=int, default=PAPERS_PAIRED, help="to train on")
    parser.add_argument("--splits", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| work | cohortrisk | peer | ratio |\n|---|---|---|---|")
    for case in options.cases or cases:
        cases[case](options)


if __name__ == "__main__":
    main()
