"""Small files in the shape of those from public bug reports, each with its command and its right scores."""

import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from cohortrisk import InputError
from cohortrisk.cli.app import app
from helpers import close

CASES = sorted((Path(__file__).parent / "cases").glob("*/*"))
# Where a case allows a refusal, these are the ones that are refused, and the cause that the message must name.
REFUSALS = {
    "weight-type-or": "declared as 'OR' and look like odds or hazard ratios",
    "hla-no-such-allele": "DRB1 has no allele group 40",
    "chrx-ds-only": "DS without GT",
    "id-used-twice": "'b3': is not one person in .*old.bed.*plate.bed",
    "more-columns-than-names": "calls for 3 people, but the header names 2",
}


def run_commands(case, *more):
    for line in (case / "command").read_text().splitlines():
        result = CliRunner().invoke(app, [*shlex.split(line)[1:], *more], catch_exceptions=False)
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, tmp_path, monkeypatch):
    shutil.copytree(case, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    if case.name in REFUSALS:
        assert (case / "may_refuse").exists() or not (case / "expected.tsv").exists()
        with pytest.raises(InputError, match=REFUSALS[case.name]):
            run_commands(case)
        assert not Path("out/scores.parquet").exists()
        if case.name != "weight-type-or":
            return
        run_commands(case, "--ratio-weights", "log")
    else:
        run_commands(case)
    expected = pd.read_csv("expected.tsv", sep="\t", dtype={"sample_id": str}, index_col="sample_id")
    scores = pd.read_parquet("out/scores.parquet").set_index("sample_id").reindex(expected.index)
    close(
        scores[[name.removesuffix("_outcome") for name in scores if name.endswith("_outcome")]],
        expected,
        1e-4 if "phred" in case.name else 1e-5,
    )
