"""HLA names that were damaged, are old, or name no allele."""

import re

import pytest

import cohortrisk
from cohortrisk import import_hla
from cohortrisk.hla.allele_ranges import AlleleError, require_possible
from cohortrisk.hla.names import GENES, parse_call
from helpers import cli, shared
from test_hla_import import imported, typed


@pytest.mark.parametrize(
    ("text", "gene", "call"),
    [
        ("30101", "DRB1", "DRB1*03:01:01"),
        ("10101", "DRB1", "DRB1*01:01:01"),
        ("40111", "DRB1", "DRB1*04:01:11"),
        ("3010101", "DRB1", "DRB1*03:01:01:01"),
        ("40101", "DPB1", "DPB1*04:01:01"),
        ("10401", "DPB1", "DPB1*104:01"),
        ("03011", "DRB1", "DRB1*03:01:01"),
        ("DRB1*15011", None, "DRB1*15:01:01"),
        ("13021", "DRB1", "DRB1*13:02:01"),
        ("02010", "DQB1", None),
        ("04150", "DRB1", "DRB1*04:150"),
        ("301.0", "DRB1", "DRB1*03:01"),
        ("30101.0", "DRB1", "DRB1*03:01:01"),
        ("14XX", "DRB1", "DRB1*14"),
        ("C*14XX", None, "C*14"),
        ("04:ASG", "DRB1", "DRB1*04"),
        ("****", "DRB1", ""),
        ("DRB1*****", None, ""),
        ("-9", "DQB1", ""),
        ("n/a", "DQB1", ""),
        ("-9.0", "DQB1", ""),
        ("DRBX*NNNN", "DRB345", "absent"),
        ("HLA-DRBX*NNNN", "DRB4", "absent"),
        ("DRB1*04:420", None, "DRB1*04:420"),
        ("DRBX*NNNN", "DRB1", None),
        ("11101", "DRB1", None),
        ("40:01", "DRB1", None),
        ("4001", "DRB1", None),
        ("03:901", "DRB1", None),
        ("01:01", "DQB1", None),
        ("04:01/40:01", "DRB1", None),
        ("04:20", "DPB1", None),
    ],
)
def test_a_name_is_read_or_refused(text, gene, call):
    if call is None:
        with pytest.raises(AlleleError):
            parse_call(text, gene)
    else:
        assert parse_call(text, gene)[1] == call


def test_every_allele_of_the_nomenclature_is_possible_and_old_names_are_never_misread():
    lines = shared("data/hla/nomenclature/hla_nom_g.txt").read_text().splitlines()
    alleles = {
        (gene[:-1], tuple(re.sub("[A-Z]", "", name).split(":")[:3]))
        for gene, names, _ in (line.split(";") for line in lines if line[0] != "#")
        for name in names.split("/")
    }
    assert len(alleles) > 30_000
    for gene, fields in alleles:
        require_possible(gene, fields)
        if gene in GENES[:9] and len(fields) == 3 and all(re.fullmatch(r"0\d", field) for field in fields):
            assert parse_call("".join(fields)[1:], gene)[1] == f"{gene}*{':'.join(fields)}"


def test_an_absent_second_drb_gene_in_a_gl_string(tmp_path):
    text = "id,gl\na,DRB1*04:01+DRB1*01:01^DRB4*01:03+DRBX*NNNN^MICA*008:01\nb,DRBX*NNNN+DRBX*NNNN\n"
    found = imported(tmp_path, text)
    assert [found[person]["DRB345"] for person in "ab"] == [["DRB4*01:03", "absent"], ["absent", "absent"]]


def test_a_bad_name_at_a_gene_that_no_model_uses_is_left_untyped(tmp_path):
    (tmp_path / "t.csv").write_text("id,A_1,A_2,DRB1_1,DRB1_2\na,A2,01:01,0401,0401\nb,97:01,new,0401,0401\n")
    assert "3 names at A are no alleles" in cli("import", "hla", tmp_path / "t.csv", "--to", tmp_path / "s").stderr
    assert typed(cohortrisk.open_cohort(tmp_path / "s"))["a"] == {"A": ["", "A*01:01"], "DRB1": ["DRB1*04:01"] * 2}


def test_the_gold_standard_of_1000_genomes(tmp_path):
    found = typed(import_hla(shared("data/hla/1kg/G1K_gold_standard_Ggroups.txt"), tmp_path / "store"))
    assert len(found) == 1267 and found["NA06991"]["DRB1"] == ["DRB1*04:04:01G", "DRB1*15:01:01G"]


def test_headers_that_repeat_the_gene(tmp_path):
    text = "Sample A*A1 A*A2 DRB1*DRB11 DRB1*DRB12\np A*03:01 A*02:01 DRB1*15:01 DRB1*04:04\n"
    assert imported(tmp_path, text) == {"p": {"A": ["A*02:01", "A*03:01"], "DRB1": ["DRB1*04:04", "DRB1*15:01"]}}


def test_logs_beside_hla_la_files_are_passed_over(tmp_path):
    (tmp_path / "out/logs").mkdir(parents=True)
    (tmp_path / "out/s1.txt").write_text("Locus\tChromosome\tAllele\tQ1\nDRB1\t1\tDRB1*03:01:01G\t1\n")
    for name in ("s1.log", "slurm-12.out", "s1.e77", "logs/s1.txt", "s1_log.txt", "s1.summaryStatistics.txt", "x.bam"):
        (tmp_path / "out" / name).write_text("Processing locus DRB1\n")
    assert typed(import_hla(tmp_path / "out", tmp_path / "store")) == {"s1": {"DRB1": ["", "DRB1*03:01:01G"]}}


@pytest.mark.parametrize(
    ("dqa1", "options", "is_said"),
    [("05:01", {}, True), ("05:01", {"names_are": "alleles"}, False), ("05:05", {}, False), ("05:01:01G", {}, False)],
)
def test_too_few_people_to_show_g_groups_is_said_in_the_scoring_run(tmp_path, dqa1, options, is_said):
    rows = "".join(f"{id_},11:01,15:01,{dqa1},01:02,03:01,06:02,04:01,04:01\n" for id_ in "ab")
    imported(tmp_path, f"id,DRB1_1,DRB1_2,DQA1_1,DQA1_2,DQB1_1,DQB1_2,DPB1_1,DPB1_2\n{rows}", **options)
    (tmp_path / "gone.txt").write_text("b\n")
    cohortrisk.purge(tmp_path / "store", tmp_path / "gone.txt")
    cohortrisk.score(tmp_path / "store", "t1d-hla-oor", out=tmp_path / "run")
    assert any("too few people" in note for note in cohortrisk.inspect(tmp_path / "run")["notes"]) == is_said
