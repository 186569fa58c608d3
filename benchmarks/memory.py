"""The memory that ``submit --dry-run`` estimates for each kind of step, beside its measured peak.

    python benchmarks/memory.py [NAME ...]

Each step runs alone, on one thread, so that one process is both the driver and a worker.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cohortrisk
from measure import COHORTRISK, run

PEOPLE, VARIANTS = 60_000, 2_000
STUDY = {"labels": "people/labels.tsv", "label": "case"}
OF_CELLS = {"run": "train", "inputs": "import_cells", "label": "disease", "group": "donor", "permutations": 0}
OF_CLINICAL = {"run": "train", "label": "case", "splits": 1, "epochs": 2}
# Later steps read the folders of earlier ones, by their names.
STEPS = {
    "people": {"run": "simulate", "samples": 500_000},
    "few": {"run": "simulate", "samples": 2_000, "cases": 400},
    "import": {"run": "import", "sources": "wide.bed"},
    "one_model": {"run": "score", "inputs": "wide.bed", "models": "0.txt"},
    "small_models": {"run": "score", "inputs": "wide.bed", "models": [f"{n}.txt" for n in range(1_000)]},
    "small_models_store": {"run": "score", "inputs": "import", "models": [f"{n}.txt" for n in range(1_000)]},
    "interactions": {"run": "score", "inputs": "wide.bed", "models": "pairs.txt"},
    "grs2": {"run": "score", "inputs": "people/genotypes.bed", "models": ["t1d-grs2", "t1d-entropy"]},
    "grs2_few": {"run": "score", "inputs": "few/genotypes.bed", "models": "t1d-grs2"},
    "evaluate": {"run": "evaluate", "scores": "grs2", **STUDY},
    "screen": {"run": "screen", "scores": "grs2", "model": "t1d-grs2", "population": 1_000, "risks": 0.01, **STUDY},
    "stated": {"run": "screen", "sensitivity": 0.8, "specificity": 0.8, "population": 1_000, "risks": 0.01},
    "report": {"run": "report", "sources": ["evaluate", "screen"]},
    "reference": {"run": "reference", "inputs": "wide.bed", "models": "0.txt"},
    "reference_few": {"run": "reference", "inputs": "few/genotypes.bed", "models": "t1d-grs2"},
    "impute": {"run": "impute", "inputs": "people/genotypes.bed", "models": "t1d-grs2"},
    "snp_net": {"run": "train", "recipe": "snp-net", "inputs": "few/genotypes.bed", "epochs": 2}
    | {"labels": "few/labels.tsv", "label": "case"},
    "score_net": {"run": "score", "inputs": "people/genotypes.bed", "models": "snp_net"},
    "hla": {"run": "simulate", "kind": "hla", "samples": 200_000},
    "import_hla": {"run": "import", "kind": "hla", "sources": "hla/hla.tsv"},
    "score_hla": {"run": "score", "inputs": "import_hla", "models": "t1d-hla-oor"},
    "similarity": {"run": "similarity", "inputs": "import_hla"},
    "hla_study": {"run": "simulate", "kind": "hla", "samples": 5_000, "cases": 1_000},
    "import_hla_study": {"run": "import", "kind": "hla", "sources": "hla_study/hla.tsv"},
    "hla_oor": {"run": "train", "recipe": "hla-oor", "inputs": "import_hla_study"}
    | {"labels": "hla_study/labels.tsv", "label": "case"},
    "clinical": {"run": "simulate", "kind": "clinical", "samples": 50_000},
    "many_clinical": {"run": "simulate", "kind": "clinical", "samples": 600_000, "genotyped": 1_000},
    "import_many_clinical": {"run": "import", "kind": "clinical", "sources": "many_clinical"},
    "import_clinical": {"run": "import", "kind": "clinical", "sources": "clinical"},
    "score_clinical": {"run": "score", "inputs": "import_clinical", "models": "t2d-clinical"},
    "outcomes": {"run": "outcomes", "inputs": "import_clinical", "label": "diabetes", "follow_up": "follow_up_years"},
    "clinical_net": {"recipe": "clinical-net", "inputs": "import_clinical", **OF_CLINICAL},
    "fusion_net": {"recipe": "fusion-net", "inputs": ["import_clinical", "clinical/genotypes.bed"], **OF_CLINICAL}
    | {"panel": "clinical/panel.txt"},
    "cells": {"run": "simulate", "kind": "cells", "samples": 20_000},
    "import_cells": {"run": "import", "kind": "cells", "sources": "cells/cells.h5ad"},
    "plsda": {"recipe": "cell-plsda", **OF_CELLS},
    "trees": {"recipe": "cell-trees", "trees": 10, **OF_CELLS},
}


def write_inputs(folder: Path) -> None:
    """Random calls, 1,000 scores of 50 variants, and one of 1,000 interactions."""
    random, ids = np.random.default_rng(0), pd.Series([f"rs{n}" for n in range(VARIANTS)])
    calls = np.array([0, 2, 3], np.uint8)[random.integers(3, size=(4, VARIANTS, PEOPLE // 4), dtype=np.uint8)]
    packed = calls[0] | calls[1] << 2 | calls[2] << 4 | calls[3] << 6
    (folder / "wide.bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    (folder / "wide.bim").write_text("".join(f"1\t{id_}\t0\t{1 + 9_000 * n}\tA\tC\n" for n, id_ in enumerate(ids)))
    (folder / "wide.fam").write_text("".join(f"0 p{n} 0 0 0 -9\n" for n in range(PEOPLE)))
    single = {"effect_allele": "A", "other_allele": "C", "effect_weight": 0.1}
    for n in range(1_000):
        pd.DataFrame({"rsID": ids.sample(50, random_state=n)} | single).to_csv(
            folder / f"{n}.txt", sep="\t", index=False
        )
    pairs = {
        "rsID": ids[::2].to_numpy() + "_x_" + ids[1::2].to_numpy(),
        "effect_allele": "A_x_A",
        "other_allele": "C_x_C",
    }
    pd.DataFrame(single | pairs | {"is_interaction": True}).to_csv(folder / "pairs.txt", sep="\t", index=False)


def main(folder: Path, names: list[str]) -> None:
    write_inputs(folder)
    print("| step | estimate, MB | peak, MB | ratio |\n|---|---|---|---|")
    for name in names or STEPS:
        job = folder / f"{name}.yaml"
        job.write_text(json.dumps({"out": f"runs/{name}", "steps": {name: STEPS[name] | {"out": str(folder / name)}}}))
        estimate = cohortrisk.plan(job)[["worker_memory", "driver_memory"]].max(axis=None) / 2**20
        peak = run([COHORTRISK, "submit", job, "--threads", 1]).peak_mb
        print(f"| {name} | {estimate:,.0f} | {peak:,.0f} | {estimate / peak:.2f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), sys.argv[1:])
