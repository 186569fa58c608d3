"""What a version of a format wrote must open in every later version. Nothing under ``formats`` is ever rewritten."""

import shutil

import numpy as np
import pytest

import cohortrisk
from helpers import ROOT, close, write_vcf

CALLS = [[0, 1, 2, np.nan], [2, 2, 1, 0]]
DOSAGES = [[0.125, 1, 1.5, np.nan]]


@pytest.fixture
def v1(tmp_path):
    return shutil.copytree(ROOT / "tests/formats/v1", tmp_path / "v1")


def test_stores(v1):
    close(cohortrisk.open_cohort(v1 / "calls.zarr").call_dosage, np.tile(CALLS, 13))
    dosages = cohortrisk.open_cohort(v1 / "dosages.zarr")
    close(dosages.call_dosage, DOSAGES)
    close(dosages.call_heterozygous, [[0.125, 0.5, 0, np.nan]])


def test_a_reference(v1):
    # The reference's ALT frequency for the first variant is one half.
    scores = cohortrisk.score(v1 / "calls.zarr", v1 / "weights.txt", reference=v1 / "run/reference", min_coverage=0.1)
    close(scores["weights"][:4], [20, 21, 12, 1])


def test_a_run(v1):
    assert cohortrisk.status(v1 / "run")["state"] == "finished"
    assert cohortrisk.inspect(v1 / "run")["models"]["weights"]["rows_used"] == 2
    assert "finished" in cohortrisk.logs(v1 / "run")
    assert "2 of 2" in cohortrisk.write_report(v1 / "run").read_text()


def test_hla_types_and_a_model_of_exemplars(v1):
    types = cohortrisk.open_cohort(v1 / "hla.zarr").call_allele
    assert types.sel(sample_id="b", locus="DRB345").values.tolist() == ["absent", ""]
    close(cohortrisk.score(v1 / "hla.zarr", v1 / "hla-oor")["hla-oor"], [2.752083808638, -3.08710194887])


def test_a_snp_network(v1):
    scores = cohortrisk.score(v1 / "snp-net/people.vcf", v1 / "snp-net", min_coverage=0.5, strand="forward")
    close(scores["snp-net"], [0.247010535328, 0.245318882492])


def test_a_store_of_version_2_with_an_appended_batch_and_a_withdrawal(tmp_path):
    store = shutil.copytree(ROOT / "tests/formats/v2/appended.zarr", tmp_path / "store")
    opened = cohortrisk.open_cohort(store)
    assert list(opened.sample_id.values) == ["a", "b", "c", "d"]
    close(opened.call_dosage, [[0, 1, np.nan, np.nan], [2, np.nan, 0.25, 1.5], [np.nan, np.nan, 2, 0]])
    assert cohortrisk.inspect(store, verify=True)["batches"] == 2
    again = write_vcf(tmp_path / "again.vcf", ["gone", "e"], [(1, 200, "rs2", "C", "T", "0/1 1/1")])
    assert list(cohortrisk.import_genotypes(again, store, append=True).sample_id.values) == list("abcde")
