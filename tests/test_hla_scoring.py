"""Similarity and ``t1d-hla-oor``, against the published table and a slow twin."""

import json
from itertools import permutations

import numpy as np
import pandas as pd
import pytest

import cohortrisk
from cohortrisk import InputError
from cohortrisk.hla.alleles import DP, DR_DQ, known_haplotypes, members_of
from cohortrisk.hla.spec import LOCI
from helpers import ROOT, cli, cli_json, close, shared

MODEL = "t1d-hla-oor"
FOLDER = ROOT / "lib/cohortrisk/hla/builtin" / MODEL
SETTINGS = json.loads((FOLDER / "model.json").read_text())["settings"]
COLUMNS = [f"{locus}_{copy}" for locus in LOCI for copy in (1, 2)]
USUAL_DP = "01:03:01 01:03:01 04:01:01 04:01:01"
DR3_DR7 = "03:01:01 07:01:01 DRB3*01:01:02 DRB4*01:01:01 05:01:01 02:01:01 02:01:01 02:02:01 " + USUAL_DP


def store_of(tmp_path, rows, name="store"):
    table = pd.DataFrame([row.split(" ") if isinstance(row, str) else row for row in rows], columns=COLUMNS)
    table.rename_axis("sample_id").to_csv(tmp_path / f"{name}.csv")
    cohortrisk.import_hla(tmp_path / f"{name}.csv", tmp_path / name, names_are="alleles", overwrite=True)
    return tmp_path / name


def scored(tmp_path, rows, **options):
    return cohortrisk.score(store_of(tmp_path, rows), MODEL, **options).rename(
        columns=lambda c: c.removeprefix(f"{MODEL}_")
    )


def changed(row, **alleles):
    return [alleles.get(column, name) for column, name in zip(COLUMNS, row.split(" "), strict=True)]


def slow_similarity(person, exemplar, weights):
    def same(mine, theirs):
        mine = SETTINGS["same_as"].get(":".join(mine.split(":")[:2]), mine)
        if "DPB1*19:01" in (mine, theirs) or not theirs:
            return mine == theirs
        return all(a == b for a, b in zip(mine.split(":"), theirs.split(":"), strict=False))

    total = 0
    for n, locus in enumerate(LOCI):
        theirs = SETTINGS["exemplars"][locus][exemplar]
        total += weights[n] * max(sum(map(same, mine, theirs)) for mine in permutations(person[2 * n : 2 * n + 2])) / 2
    return total / sum(weights)


@pytest.fixture(scope="module")
def random_people():
    """Alleles of two to four fields, paired without regard to haplotypes."""
    random, columns = np.random.default_rng(0), []
    for locus in LOCI:
        known = known_haplotypes(DP if locus in DP else DR_DQ)[0][locus]
        names = {name for pair in SETTINGS["exemplars"][locus] for name in pair if name} | set(known)
        names |= {spelled for name in names - {"absent"} for spelled in (":".join(name.split(":")[:2]), name + ":02")}
        columns += list(random.choice(sorted(names), (2, 300)))
    return np.transpose(columns).tolist()


def test_each_fully_typed_exemplar_gets_its_own_score(tmp_path):
    table = shared("tables/oor_exemplars.tsv")
    cli("import", "hla", table, "--to", tmp_path / "store")
    cli("score", tmp_path / "store", "--model", MODEL, "--out", tmp_path / "run")
    scores, expected = pd.read_parquet(tmp_path / "run/scores.parquet"), pd.read_csv(table, sep="\t")
    whole = expected["DRB345_1"] != "unknown"
    close(scores[MODEL][whole], expected["own_score"][whole], 1e-5)
    assert list(scores[f"{MODEL}_untyped"][~whole]) == ["DRB345"]


def test_the_fast_path_and_the_stored_array_equal_a_slow_twin(random_people, cluster, tmp_path):
    store, weights = store_of(tmp_path, random_people), [3, 0, 1, 1, 0.5, 1]
    stated = [f"{locus}={weight}" for locus, weight in zip(LOCI, weights, strict=True)]
    found = cohortrisk.similarity(store, out=tmp_path / "similar", gene_weights=stated, cluster=cluster)
    close(
        found.similarity, [[slow_similarity(person, e, weights) for e in range(26)] for person in random_people], 1e-6
    )
    equal = np.array([[slow_similarity(person, e, [1] * 6) for e in range(26)] for person in random_people])
    close(cohortrisk.score(store, MODEL)[MODEL], equal @ found.exemplar_log_odds_ratio.values)


def test_a_person_scores_the_same_alone_whatever_is_ambiguous(random_people, tmp_path):
    random = np.random.default_rng(1)
    people = [
        [random.choice([name, name, "", name + "G" * (name.count(":") == 2)]) for name in row] for row in random_people
    ]
    together = scored(tmp_path, people, min_coverage=0)[MODEL]
    assert together.notna().all()
    close([scored(tmp_path, [person], min_coverage=0)[MODEL][0] for person in people[:6]], together[:6])


def test_groups_are_settled_by_the_other_loci_or_else_averaged(tmp_path):
    groups = changed(DR3_DR7, DQA1_1="05:01:01G", DQB1_1="02:01:01G", DQB1_2="02:01P")
    unsure = changed(DR3_DR7, DRB345_2="DRB4*01:01:01G")
    found = scored(tmp_path, [DR3_DR7, groups, unsure, changed(DR3_DR7, DRB345_2="DRB4*01:03:01")])
    close(found[MODEL][1], found[MODEL][0])
    # DR7 with DQ2 carries DRB4*01:01 in 65 of 100 known haplotypes.
    close(found[MODEL][2], 0.65 * found[MODEL][0] + 0.35 * found[MODEL][3], 1e-3)
    assert list(found["inferred"]) == ["", "DQA1,DQB1", "", ""]
    assert list(found["averaged"]) == ["", "", "DRB345", ""]
    assert list(found["resolution"]) == ["3 fields", "groups", "groups", "3 fields"]


def test_an_untyped_locus_is_never_zero_similarity_in_silence(tmp_path):
    dr1 = "01:01:01 01:01:01 absent absent 01:01:01 01:01:01 05:01:01 05:01:01 " + USUAL_DP
    no_dp = dict.fromkeys(COLUMNS[8:], "")
    rows = [
        dr1,
        changed(dr1, DRB345_1="", DRB345_2="", DQA1_1=""),
        changed(dr1, **no_dp),
        changed(dr1, DRB1_1="01", DRB1_2="01", DQB1_1="05", DQB1_2="05"),
    ]
    found = scored(tmp_path, rows)
    close(found[MODEL][1], found[MODEL][0])
    assert list(found["untyped"]) == ["", "DRB345,DQA1", "DPA1,DPB1", ""]
    assert list(found["outcome"]) == ["scored", "scored", "too_much_missing", "too_much_missing"]
    assert found[MODEL][2:].isna().all()
    with pytest.raises(InputError, match="no types of DPA1, DPB1"):
        scored(tmp_path, [rows[2]])


def test_todays_names_for_the_tables_alleles(tmp_path):
    names = ["03:02", "03:03:01", "03:01:01", "01:01:01", "01:04:01", "01:05"]
    scores = scored(tmp_path, [changed(DR3_DR7, DQA1_2=name) for name in names])[MODEL]
    close(scores[[1, 4, 5]], scores[[0, 3, 3]])
    assert abs(scores[0] - scores[2]) > 0.1


def test_the_papers_cut_goes_by_name(random_people, tmp_path):
    scores = cohortrisk.score(store_of(tmp_path, random_people), MODEL, out=tmp_path / "run")[MODEL]
    options = [tmp_path / "run", "--population", 300, "--risk", 0.01]
    [row] = cli_json("screen", *options, "--cut", "paper", "--auc", 0.85)
    close([row["cut"], row["positives"]], [2.03, (scores > 2.03).sum()])
    assert cli_json("screen", *options, "--cut", -1.5, "--auc", 0.85)[0]["cut"] == -1.5
    assert "no published AUC" in cli("screen", *options, "--cut", "paper", code=2).stderr
    assert "'paper'" in cli("screen", *options, "--cut", "nan", "--auc", 0.85, code=2).stderr


def test_group_members_follow_the_nomenclature():
    known = {name for loci in (DR_DQ, DP) for name in known_haplotypes(loci)[0].to_numpy().ravel()}
    for line in shared("data/hla/nomenclature/hla_nom_g.txt").read_text().splitlines():
        if line.endswith("G") and line.startswith("D"):
            gene, members, group = line.split(";")
            members = {gene + ":".join(name.rstrip("NQLS").split(":")[:3]) for name in members.split("/")}
            assert set(members_of(gene + group)) == (members & known or {gene + group[:-1]}), group


def test_real_people_typed_twice(tmp_path):
    scores = []
    for name in ("G1K_HLA-LA_Ggroup.txt.gz", "SpecHLA_WGS_4field.tsv"):
        cohortrisk.import_hla(shared(f"data/hla/1kg/{name}"), tmp_path / name)
        scores.append(cohortrisk.score(tmp_path / name, MODEL).set_index("sample_id")[MODEL])
    groups, fields = scores
    psam = pd.read_csv(next(shared("data/genotypes/1kg_t1d_grs1").glob("*.psam")), sep="\t", index_col=0)
    europeans = groups[psam["SuperPop"].reindex(groups.index) == "EUR"]
    assert (groups.count(), len(europeans), fields.count()) == (2504, 503, 230)
    assert 0.08 <= (europeans > 2.03).mean() <= 0.11
    assert fields.corr(groups) > 0.96


def test_models_of_two_groups_are_joined_by_id(panel, tmp_path):
    table = pd.DataFrame([DR3_DR7.split(" ")] * 2, [panel.samples[5], "only-hla"], COLUMNS)
    table.rename_axis("sample_id").to_csv(tmp_path / "types.csv")
    cohortrisk.import_hla(tmp_path / "types.csv", tmp_path / "store")
    genotypes = panel.vcf(tmp_path / "g.vcf")
    both = cohortrisk.score([tmp_path / "store", genotypes], [MODEL, "t1d-grs2"]).set_index("sample_id")
    close(both["t1d-grs2"][panel.samples], cohortrisk.score(genotypes, "t1d-grs2")["t1d-grs2"])
    assert list(both[MODEL].dropna().index) == list(table.index)
    assert (both.at["only-hla", "t1d-grs2_outcome"], both.at[panel.samples[0], f"{MODEL}_outcome"]) == (
        "no_genotypes",
        "no_hla",
    )
    assert both.attrs["run"]["models"][MODEL]["people_outcomes"] == {"scored": 2, "no_hla": 299}
    assert "import hla" in cli("score", genotypes, "--model", MODEL, "--out", tmp_path / "run", code=2).stderr
