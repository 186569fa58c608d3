"""HLA types in every layout and spelling, and the store's ``hla`` group."""

import json

import numpy as np
import pandas as pd
import pytest

import cohortrisk
from cohortrisk import InputError, import_hla
from cohortrisk.hla.names import parse_call
from helpers import cli, shared

PEOPLE = {
    "007": {"DRB1": ["03:01", "04:01"], "DQA1": ["03:01", "05:01"], "DQB1": ["02:01", "03:02"]},
    "7": {"DRB1": ["01:01", "01:01"], "DQA1": ["01:01", "01:01"], "DQB1": ["05:01", "05:01"]},
}
EXPECTED = {
    id_: {gene: [f"{gene}*{name}" for name in pair] for gene, pair in genes.items()} for id_, genes in PEOPLE.items()
}


def typed(dataset):
    calls = dataset.call_allele.values
    return {
        id_: {locus: sorted(pair) for locus, pair in zip(dataset.locus.values, row, strict=True) if any(pair)}
        for id_, row in zip(dataset.sample_id.values, calls, strict=True)
    }


def imported(tmp_path, text, name="types.txt", **options):
    (tmp_path / name).write_text(text)
    return typed(import_hla(tmp_path / name, tmp_path / "store", overwrite=True, **options))


@pytest.mark.parametrize(
    ("text", "gene", "call"),
    [
        ("HLA-DRB1*04:01:01", None, "DRB1*04:01:01"),
        (" hla_drb1*04:01:01:02 ", "DRB1", "DRB1*04:01:01:02"),
        ("*04:01", "DRB1", "DRB1*04:01"),
        ("0401", "DRB1", "DRB1*04:01"),
        ("401", "DRB1", "DRB1*04:01"),
        ("DRB1*040101", None, "DRB1*04:01:01"),
        ("DRB1_0401", None, "DRB1*04:01"),
        ("DPB1*104:01", None, "DPB1*104:01"),
        ("Cw*0702", None, "C*07:02"),
        ("04:01:01G", "DRB1", "DRB1*04:01:01G"),
        ("04:01P", "DRB1", "DRB1*04:01P"),
        ("DRB4*01:03:01:02N", "DRB345", "DRB4*01:03:01:02N"),
        ("4*01:03", "DRB345", "DRB4*01:03"),
        ("DRB1*07:01:01:01SG", None, "DRB1*07:01:01:01"),
        ("11:01/09/12", "DRB1", "DRB1*11:01/DRB1*11:09/DRB1*11:12"),
        ("DQB1*02:01/HLA-DQB1*02:02", None, "DQB1*02:01/DQB1*02:02"),
        ("49:01 50:01", "B", "B*49:01/B*50:01"),
        ("04:ABCD", "DRB1", "DRB1*04"),
        ("04:XX", "DRB1", "DRB1*04"),
        ("4:01:00", "DRB1", "DRB1*04:01"),
        ("0,0840277777777778", "DQB1", "DQB1*02:01"),
        ("Abs", "DRB345", "absent"),
        ("DRB5*99:01", "DRB5", "absent"),
        ("DPB1*99:01", None, "DPB1*99:01"),
        ("-", "DRB345", ""),
        ("unknown", "DRB345", ""),
    ],
)
def test_names(text, gene, call):
    assert parse_call(text, gene)[1] == call


@pytest.mark.parametrize(
    "text",
    [
        "sample_id,DRB1_1,DRB1_2,DQA1_1,DQA1_2,DQB1_1,DQB1_2\n007,0301,0401,0301,0501,0201,0302\n7,101,101,101,101,501,501\n",
        "Title\n\nIID;HLA-DRB1;HLA-DRB1;DQA1.1;DQA1.2;DQB1a;DQB1b;age\r\n007;3:01;4:01;03:01;05:01;02:01;03:02;3\r\n"
        "7;01:01;01:01;01:01;01:01;05:01;05:01;4\r\n",
        "subject\tDRB11\tDRB12\tDQA11\tDQA12\tDQB11\tDQB12\n"
        + "".join("\t".join([id_, *np.ravel(list(genes.values()))]) + "\n" for id_, genes in EXPECTED.items()),
        "".join(" ".join([id_, *np.ravel(list(genes.values()))]) + "\n" for id_, genes in EXPECTED.items()),
        "Sample,Gene,Allele 1,Allele 2\n"
        + "".join(f"{id_},HLA-{gene},{a},{b}\n" for id_, genes in PEOPLE.items() for gene, (a, b) in genes.items()),
        "id,allele\n"
        + "".join(f"{id_},{name}\n" for id_, genes in EXPECTED.items() for name in np.ravel(list(genes.values()))),
        "sample_id\tGL String\n"
        "007\tHLA-DRB1*03:01~HLA-DQA1*05:01~HLA-DQB1*02:01+HLA-DRB1*04:01~HLA-DQA1*03:01~HLA-DQB1*03:02\n"
        "7\thla#3.58.0#HLA-DRB1*01:01+HLA-DRB1*01:01^HLA-DQA1*01:01+HLA-DQA1*01:01^HLA-DQB1*05:01+HLA-DQB1*05:01\n",
    ],
)
def test_every_layout_gives_the_same_types(text, tmp_path):
    assert imported(tmp_path, text) == EXPECTED


def test_a_spreadsheet_and_a_choice_of_genotypes(tmp_path):
    pd.DataFrame({"sample_id": ["a"], "gl": ["DRB1*03:01+DRB1*04:01|DRB1*04:04+DRB1*03:01"]}).to_excel(
        tmp_path / "t.xlsx", index=False
    )
    assert typed(import_hla(tmp_path / "t.xlsx", tmp_path / "s")) == {
        "a": {"DRB1": ["DRB1*03:01", "DRB1*04:01/DRB1*04:04"]}
    }


def test_uk_biobank_dosages_in_columns_and_in_one_field(tmp_path):
    names = [
        "DRB5_101",
        "DRB5_9901",
        "DRB4_103",
        "DRB4_9901",
        "DRB3_9901",
        "DRB1_101",
        "DRB1_401",
        "DRB1_1501",
        "DQA1_301",
    ]
    rows = {"1": "0,2,1,1,2,0.98,1,0,1", "2": "2,0,0,2,2,0,0,1.9,0.69", "-3": "0,2,0,2,2,2,0,0,0"}
    expected = {
        "1": {"DRB1": ["DRB1*01:01", "DRB1*04:01"], "DRB345": ["DRB4*01:03", "absent"], "DQA1": ["", "DQA1*03:01P"]},
        "2": {"DRB1": ["DRB1*15:01"] * 2, "DRB345": ["DRB5*01:01"] * 2},
    }
    (tmp_path / "header.txt").write_text("\t".join(names) + "\n")
    packed = "eid,p22182\n" + "".join(f'{id_},"{row}"\n' for id_, row in rows.items())
    for found in (
        imported(tmp_path, ",".join(["eid", *names]) + "\n" + "".join(f"{id_},{row}\n" for id_, row in rows.items())),
        imported(tmp_path, packed, ukb_header=tmp_path / "header.txt"),
    ):
        assert {
            id_: {g: p for g, p in genes.items() if g[-2:] not in ("B3", "B4", "B5")} for id_, genes in found.items()
        } == expected
    with pytest.raises(InputError, match="--ukb-header"):
        imported(tmp_path, packed)


def test_typing_programs_folders_and_genes_that_drb1_rules_out(tmp_path):
    calls = {"DRB1": ["03:01:01G", "15:01:01G"], "DRB3": ["01:01:02G", "01:01:02G"], "DRB4": ["01:01:01G", "03:01N"]}
    (tmp_path / "out/s1/hla").mkdir(parents=True)
    lines = [f"{gene}\t{n}\t{gene}*{name}\t1\t0\n" for gene, pair in calls.items() for n, name in enumerate(pair, 1)]
    (tmp_path / "out/s1/hla/R1_bestguess_G.txt").write_text("Locus\tChromosome\tAllele\tQ1\tQ2\n" + "".join(lines))
    (tmp_path / "out/s1/hla/summaryStatistics.txt").write_text("not types\n")
    (tmp_path / "out/s2.genotype.json").write_text(json.dumps({"DRB1": ["DRB1*10:01:01"]}))
    found = typed(import_hla(tmp_path / "out", tmp_path / "store"))
    assert found["s1"]["DRB345"] == ["", "DRB3*01:01:02G"]
    assert found["s2"] == {"DRB1": ["DRB1*10:01:01"] * 2}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,DQB1*03:02,04:01", "line 2: has 'DQB1\\*03:02' for DRB1: that is an allele of DQB1"),
        ("a,04:01,04:01\nb,DR4,04:01", "line 3: has 'DR4'"),
        ("a,4.01,04:01", "a spreadsheet seems"),
        ("a,absent,04:01", "only DRB3, DRB4 and DRB5 can be absent"),
        ("a,04:01,04:01\na,04:01,04:01", "line 3: repeats the id"),
        (",04:01,04:01", "has no sample id"),
        ("a,,", "holds no HLA types"),
    ],
)
def test_bad_tables_are_refused_and_leave_nothing(rows, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        imported(tmp_path, f"sample_id,DRB1_1,DRB1_2\n{rows}\n")
    assert not (tmp_path / "store").exists()


def test_a_misspelt_gene_is_refused_and_a_neighbour_passed_over(tmp_path):
    rows = "id,locus,allele\na,DRB1,04:01\na,MICA,008:01\n"
    assert imported(tmp_path, rows) == {"a": {"DRB1": ["", "DRB1*04:01"]}}
    with pytest.raises(InputError, match="line 4: 'DQ B1' is no HLA gene"):
        imported(tmp_path, rows + "a,DQ B1,03:02\n")


def test_names_that_stand_for_groups_must_be_declared(tmp_path):
    text = "id,DRB1_1,DRB1_2,DQB1_1,DQB1_2\n" + "".join(f"p{n},07:01,15:01,02:01,06:02\n" for n in range(10))
    with pytest.raises(InputError, match=r"nobody has DQB1\*02:02.*--names-are groups"):
        imported(tmp_path, text)
    assert imported(tmp_path, text, names_are="groups")["p0"]["DQB1"] == ["DQB1*02:01P", "DQB1*06:02"]


def test_files_join_by_id_and_must_agree(tmp_path):
    for name, text in {
        "dr": "id,DRB1_1,DRB1_2\na,0101,0401\nb,0301,0301",
        "dq": "id,DQB1_1,DQB1_2\nb,0201,0201",
    }.items():
        (tmp_path / name).write_text(text + "\n")
    found = typed(import_hla([tmp_path / "dq", tmp_path / "dr"], tmp_path / "store"))
    assert found["b"] == {"DRB1": ["DRB1*03:01"] * 2, "DQB1": ["DQB1*02:01"] * 2}
    (tmp_path / "again").write_text("id,DRB1_1,DRB1_2\na,0101,0404\n")
    with pytest.raises(InputError, match="types DRB1 of 'a' otherwise"):
        import_hla([tmp_path / "dr", tmp_path / "again"], tmp_path / "store", overwrite=True)
    with pytest.raises(InputError, match="already holds hla data"):
        import_hla(tmp_path / "dr", tmp_path / "store")
    assert typed(cohortrisk.open_cohort(tmp_path / "store")) == found


def test_a_store_of_two_groups_is_inspected_verified_and_purged(cohort, tmp_path):
    store = tmp_path / "store"
    cohortrisk.import_genotypes(cohort.vcf(tmp_path / "c.vcf"), store)
    imported(tmp_path, "id,DRB1_1,DRB1_2\np1,0101,0101\np2,04:99,0101\n")
    facts = cohortrisk.inspect(store, verify=True)
    assert (facts["people"], facts["hla"]["people"]) == (60, 2)
    (tmp_path / "gone.txt").write_text("p2\n")
    assert "Deleted 1 from the hla" in cli("purge", store, "--remove", tmp_path / "gone.txt").stdout
    assert list(typed(cohortrisk.open_cohort(store, "hla"))) == ["p1"]
    assert not any(b"04:99" in path.read_bytes() for path in store.rglob("*") if path.is_file())
    (store / "hla/DRB1_1/c/0").unlink()
    with pytest.raises(InputError, match="is missing"):
        cohortrisk.inspect(store, verify=True)


def test_a_commit_that_was_cut_short_is_finished_by_the_next_command(tmp_path):
    found, store = imported(tmp_path, "id,DRB1_1,DRB1_2\na,0101,0101\nb,0401,0101\n"), tmp_path / "store"
    manifest = json.loads((store / "hla/zarr.json").read_text())["attributes"]["cohortrisk"]
    del manifest["checksum"]
    (store / "hla/zarr.json").unlink()
    (store / "hla").rename(store / ".staged")
    (store / ".replacing-hla.json").write_text(json.dumps({"staged": ".staged", "manifest": manifest}))
    (tmp_path / "gone.txt").write_text("b\n")
    assert typed(cohortrisk.purge(store, tmp_path / "gone.txt")) == {"a": found["a"]}


@pytest.mark.parametrize(
    ("name", "people", "someone", "drb1"),
    [
        ("1kg/2018_1129_HLA_types_full_1000_Genomes_Project_panel.txt", 2693, "HG01879", ["03:02", "09:01"]),
        ("other_real/IHIW_cell_lines.tsv", 87, "PGF", ["15:01:01:01", "15:01:01:01"]),
        ("other_real/pould_european_glstrings.tsv", 419, "1", ["07:01", "15:01"]),
        ("synthetic/MiDAS_tut_HLA.txt", 1000, "C001", ["12:01", "15:01"]),
        ("tool_outputs/hla-la", 2, "HG00097", ["13:03:01G", "15:01:01G"]),
        ("tool_outputs/arcasHLA/test.genotype.json", 1, "test", ["10:01:01", "14:02:01"]),
    ],
)
def test_real_files(name, people, someone, drb1, tmp_path):
    found = typed(import_hla(shared(f"data/hla/{name}"), tmp_path / "store", number_rows="pould" in name))
    assert (len(found), found[someone]["DRB1"]) == (people, [f"DRB1*{each}" for each in drb1])
