"""Real people never lose their protection by sharing a table or a store with simulated ones."""

import anndata
import numpy as np
import pandas as pd
import pytest

import cohortrisk
from cell_helpers import as_a_peer
from cohortrisk import InputError
from helpers import cli, write_vcf

PEOPLE = 40
MIXED = "some people are marked as simulated and some are not"
COLUMNS = {"clinical": {"bmi": 25, "age": 50}, "hla": {"DRB1_1": "03:01", "DRB1_2": "04:01"}}


def saved(path, first=0, **columns):
    pd.DataFrame({"sample_id": [f"p{first + n}" for n in range(PEOPLE)], **columns}).to_csv(path, index=False)
    return path


def cells(path, marks):
    counts = np.random.default_rng(0).poisson(2, (PEOPLE, 3)).astype(np.float32)
    with as_a_peer():
        annotations = pd.DataFrame({"donor": "a", **marks}, index=[f"{path.stem}{n}" for n in range(PEOPLE)])
        anndata.AnnData(counts, annotations, pd.DataFrame(index=["INS", "GCG", "SST"])).write_h5ad(path)
    return path


@pytest.mark.parametrize("first, rest", [("true", "false"), ("false", "true"), ("true", "")])
def test_a_table_with_some_rows_marked_is_refused(tmp_path, first, rest):
    marks = [first] + [rest] * (PEOPLE - 1)
    scores = saved(tmp_path / "scores.csv", score=np.arange(PEOPLE) / 7, simulated=marks)
    labels = saved(tmp_path / "labels.csv", case=np.arange(PEOPLE) % 2)
    with pytest.raises(InputError, match=MIXED):
        cohortrisk.evaluate(scores, labels=labels, label="case", out=tmp_path / "evaluated")
    for kind, columns in COLUMNS.items():
        table = saved(tmp_path / f"{kind}.csv", **columns, simulated=marks)
        with pytest.raises(InputError, match=MIXED):
            getattr(cohortrisk, f"import_{kind}")(table, tmp_path / kind)


@pytest.mark.parametrize("kind, further", [("clinical", {"sbp": 120}), ("hla", {"A_1": "01:01", "A_2": "02:01"})])
def test_an_unmarked_table_may_add_columns_to_simulated_people_but_no_people(tmp_path, kind, further):
    run = getattr(cohortrisk, f"import_{kind}")
    marked = saved(tmp_path / "marked.csv", **COLUMNS[kind], simulated=True)
    run([saved(tmp_path / "same.csv", **further), marked], tmp_path / "store")
    assert cohortrisk.open_cohort(tmp_path / "store", kind).attrs["simulated"] is True
    with pytest.raises(InputError, match=MIXED):
        run([marked, saved(tmp_path / "others.csv", 1, **further)], tmp_path / "mixed")


def test_real_and_simulated_cells_are_not_stacked(tmp_path):
    made_up, real = cells(tmp_path / "made.h5ad", {"simulated": True}), cells(tmp_path / "real.h5ad", {})
    some = cells(tmp_path / "some.h5ad", {"simulated": np.arange(PEOPLE) > 0})
    for sources in ([made_up, real], [some]):
        with pytest.raises(InputError, match=MIXED):
            cohortrisk.import_cells(sources, tmp_path / "store", donor="donor")
    cohortrisk.import_cells(made_up, tmp_path / "store", donor="donor")
    assert cohortrisk.open_cohort(tmp_path / "store", "cells").uns["simulated"] is True


def test_a_real_batch_does_not_join_simulated_genotypes(tmp_path):
    cli("simulate", "genotypes", "--samples", PEOPLE, "--out", tmp_path / "made")
    write_vcf(tmp_path / "real.vcf", ["a", "b"], [(1, 100, ".", "A", "G", "0/1 1/1")])
    with pytest.raises(InputError, match=MIXED):
        cohortrisk.import_genotypes([tmp_path / "made/genotypes.bed", tmp_path / "real.vcf"], tmp_path / "store")
