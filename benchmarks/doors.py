"""Times every command that computes through three doors: the command line, its Python twin, and a running cluster.

    python benchmarks/doors.py [WORD ...] [--folder DIR] [--people N ...] [--repeats N]

WORDs choose the rows that hold them. The doors must write the same arrays, and the same tables to 1e-9.
"""

import argparse
import filecmp
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from measure import COHORTRISK, CORES, in_turn, run
from reference import write_cohorts

DOORS = ("command", "python", "cluster")
_FUNCTIONS = {"simulate": "simulate_cohort", "reference": "build_reference", "report": "write_report"}
_READERS = {".parquet": pd.read_parquet, ".tsv": pd.read_table}
_SINGULAR = {"models": "model", "risks": "risk"}
# Models are trained on this share of the people, and cells are as many.
_STUDIED = 25
_REFERENCE_VARIANTS = 5_000


@dataclass
class Work:
    """``name`` is its output folder, and ``options`` are spelled as in Python."""

    name: str
    command: str
    source: Path | None = None
    options: dict = field(default_factory=dict)

    def _options(self, out: Path) -> dict:
        return self.options | {"to" if self.command.startswith("import") else "out": out}

    def typed(self, out: Path) -> list:
        flags = {f"--{_SINGULAR.get(name, name).replace('_', '-')}": v for name, v in self._options(out).items()}
        words = [word for flag in flags.items() for word in flag]
        return [COHORTRISK, *self.command.split(), *filter(None, [self.source]), *words]

    def called(self, out: Path) -> list:
        first, *rest = self.command.split()
        function = self.command.replace(" ", "_") if first == "import" else _FUNCTIONS.get(first, first)
        arguments = [*(rest if first in ("simulate", "train") else []), *map(str, filter(None, [self.source]))]
        options = {name: str(v) if isinstance(v, Path) else v for name, v in self._options(out).items()}
        return [sys.executable, "-c", f"import cohortrisk; cohortrisk.{function}(*{arguments}, **{options})"]


def works(made: Path, people: int) -> Iterator[Work]:
    """Each may read what earlier ones wrote in ``made``."""
    studied = max(people // _STUDIED, 1_000)
    for kind in ("genotypes", "hla", "clinical"):
        study = {"samples": studied} | ({} if kind == "clinical" else {"cases": studied // 5})
        for name, options in ((kind, {"samples": people}), (f"{kind}-study", study)):
            yield Work(name, f"simulate {kind}", options=options)
            yield Work(f"{name}.zarr", f"import {kind}", made / name)
    yield Work("cells", "simulate cells", options={"samples": studied})
    yield Work("cells.zarr", "import cells", made / "cells/cells.h5ad")

    def labelled(name: str) -> dict:
        return {"labels": made / name / "labels.tsv", "label": "case"}

    yield Work(
        "snp-net", "train snp-net", made / "genotypes-study.zarr", labelled("genotypes-study") | {"panel": "t1d-grs2"}
    )
    yield Work("hla-oor", "train hla-oor", made / "hla-study.zarr", labelled("hla-study"))
    yield Work("clinical-net", "train clinical-net", made / "clinical-study.zarr", {"label": "case", "splits": 2})
    run([COHORTRISK, "import", "genotypes", made / "clinical-study", "--to", made / "paired.zarr"])
    run([COHORTRISK, "import", "clinical", made / "clinical-study", "--to", made / "paired.zarr"])
    yield Work("fusion-net", "train fusion-net", made / "paired.zarr", {"label": "case", "splits": 2})
    for recipe, more in (("cell-plsda", {}), ("cell-trees", {"trees": 100, "balance": "weights"})):
        yield Work(recipe, f"train {recipe}", made / "cells.zarr", {"label": "disease", "group": "donor"} | more)

    for model, store in (
        ("t1d-grs2", "genotypes"),
        (made / "snp-net", "genotypes"),
        ("t1d-hla-oor", "hla"),
        ("t2d-clinical", "clinical"),
        (made / "fusion-net", "paired"),
        (made / "cell-plsda", "cells"),
        (made / "cell-trees", "cells"),
    ):
        yield Work(f"{Path(model).name}-scores", "score", made / f"{store}.zarr", {"models": model})
    yield Work("genotypes-filled", "impute", made / "genotypes.zarr")
    yield Work("clinical-filled", "impute", made / "clinical.zarr")
    yield Work("similarities", "similarity", made / "hla.zarr")
    yield Work("onsets", "outcomes", made / "clinical.zarr", {"label": "diabetes", "follow_up": "follow_up_years"})

    if not (made / "weights.txt").exists():
        write_cohorts(made, people // 4 * 4, _REFERENCE_VARIANTS)
    model = {"models": made / "weights.txt"}
    yield Work(
        "built",
        "reference build",
        made / "reference.bed",
        model | {"labels": made / "reference.tsv", "by": "population"},
    )
    yield Work("centiles", "score", made / "cohort.bed", model | {"reference": made / "built"})

    scores = made / "t1d-grs2-scores"
    yield Work("accuracy", "evaluate", scores, labelled("genotypes"))
    yield Work("yield", "screen", scores, labelled("genotypes") | {"population": 115_000, "risks": 0.005})
    yield Work("page", "report", made / "accuracy")


def require_same(ours: Path, other: Path) -> None:
    compared = 0
    # A report's table of steps says when each finished.
    for path in (path for path in ours.rglob("*") if path.is_file() and not path.name.endswith("_steps.tsv")):
        twin = other / path.relative_to(ours)
        if read := _READERS.get(path.suffix):
            pd.testing.assert_frame_equal(read(path), read(twin), rtol=0, atol=1e-9)
        elif path.suffix == ".bed" or "c" in path.relative_to(ours).parts:
            assert filecmp.cmp(path, twin, shallow=False), f"{path} and {twin} differ"
        else:
            continue
        compared += 1
    assert compared, f"{ours} holds nothing to compare"


def time_doors(folder: Path, people: int, words: list[str], repeats: int) -> None:
    cluster = folder / "cluster-folder"
    run([COHORTRISK, "cluster", "start", cluster, "--workers", CORES])
    try:
        for work in works(folder / DOORS[0], people):
            title, outs = f"`{work.command}`, {work.name}", [folder / door / work.name for door in DOORS]
            commands = [work.typed(outs[0]), work.called(outs[1]), [*work.typed(outs[2]), "--cluster", cluster]]
            if "study" in work.name or (words and not any(word in title for word in words)):
                if not outs[0].exists():
                    run(commands[0])
                continue
            # A report is drawn by one process, and takes no cluster.
            doors = len(DOORS) - (work.command == "report")
            # The last door goes first, so that the untimed run has the workers import what they need.
            timings = in_turn(commands[:doors][::-1], outs[:doors][::-1], repeats)[::-1]
            for other in outs[1:doors]:
                require_same(outs[0], other)
            others = [f"{timing.seconds:.2f} s" for timing in timings[1:]]
            print(f"| {title} | {people:,} | {timings[0]} | {' | '.join(others)} |", flush=True)
    finally:
        run([COHORTRISK, "cluster", "stop", cluster])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "cohortrisk-benchmarks/doors"))
    parser.add_argument("--people", type=int, nargs="+", default=[5_000, 500_000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| work | people | command | Python | cluster |\n|---|---|---|---|---|")
    for people in options.people:
        time_doors(options.folder.absolute() / str(people), people, options.words, options.repeats)


if __name__ == "__main__":
    main()
