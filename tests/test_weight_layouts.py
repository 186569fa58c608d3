"""Weights as other programs write them. Each person has one pattern of copies, so a score is plain arithmetic."""

import re

import numpy as np
import pandas as pd
import pytest

import cohortrisk
from cohortrisk import InputError
from helpers import Cohort, close, match_log, tool

VARIANTS = pd.DataFrame(
    {"chrom": "1", "position": range(100, 900, 100), "id": [f"rs{n}" for n in range(8)], "ref": "A", "alt": "G"}
)
COPIES = np.random.default_rng(1).integers(3, size=(8, 6)).astype(float)
WEIGHTS = np.array([0.25, -0.5, 0.125, 0.75, -0.25, 0.375, 0.5, -0.125])
RIGHT = WEIGHTS @ COPIES
CATALOG = "rsID\teffect_allele\teffect_weight"


def lines(row, weights=WEIGHTS):
    values = zip(VARIANTS["id"], VARIANTS["position"], weights, strict=True)
    return "".join(
        row.format(n=n, id=id_, pos=pos, w=w, twice=2 * w, odds=np.exp(w)) + "\n"
        for n, (id_, pos, w) in enumerate(values, 1)
    )


@pytest.fixture
def scored(tmp_path):
    vcf = Cohort(list("abcdef"), VARIANTS, COPIES).vcf(tmp_path / "c.vcf")

    def run(text, name="w.txt", more=(), **options):
        (tmp_path / name).write_text(text)
        scores = cohortrisk.score(vcf, [tmp_path / name, *more], out=tmp_path / "run", overwrite=True, **options)
        return {name[:-8]: scores[name[:-8]] for name in scores if name.endswith("_outcome")}

    return run


@pytest.mark.parametrize(
    ("name", "header", "row", "column"),
    [
        ("t2d_pst_eff_a1_b0.5_phiauto_chr1.txt", "", "1\t{id}\t{pos}\tG\tA\t{w}", "effect_weight"),
        ("joined.txt", "", "1\t{id}\t{pos}\tG\tA\t{w:.6e}", "effect_weight"),
        ("plink.score", "# made by hand\n", "{id}  G  {w}", "effect_weight"),
        ("ldpred2.txt", '"chr" "pos" "a0" "a1" "beta_auto"\n', '"{n}" 1 {pos} "A" "G" {w}', "beta_auto"),
        ("sbayesrc.txt", "SNP\tA1\tBETA\tSE\tPIP\tBETAlast\n", "{id}\tG\t{w}\t0.1\t0.5\t9", "BETA"),
        ("gctb.snpRes", " Id  Name A1 A2 A1Frq A1Effect SE\n", "  {n}  {id} G A 0.3 {w} 0.1", "A1Effect"),
        ("gcta.jma.cojo", "Chr\tSNP\tbp\trefA\tfreq\tb\tp\tbJ\tbJ_se\n", "1\t{id}\t{pos}\tG\t.3\t9\t.1\t{w}\t1", "bJ"),
        ("gcta.ma", "SNP A1 A2 freq b se p N\n", "{id} G A 0.3 {w} 0.1 0.1 99", "b"),
        ("gcta.sblup.cojo", "", "{id}\tG\t9\t{w}", "effect_weight"),
        ("gcta.snp.blp", "", "{id}\tG\t{w}\t9\t", "effect_weight"),
        (
            "p.glm.linear",
            "#CHROM\tPOS\tID\tREF\tALT\tA1\tTEST\tBETA\tP\n",
            "1\t{pos}\t.\tA\tG\tG\tADD\t{w}\t.1",
            "BETA",
        ),
    ],
)
def test_what_programs_write_is_read_unedited(scored, tmp_path, name, header, row, column):
    [values] = scored(header + lines(row), name).values()
    close(values, RIGHT)
    assert any(
        f"the weights are the column {column}." in note for note in cohortrisk.inspect(tmp_path / "run")["notes"]
    )


@pytest.mark.parametrize(
    "spelling",
    [
        *("1:{pos}", "chr1:{pos}:A:G", "1:{pos}:G:A", "1_{pos}_A_G", "chr1_{pos}_A_G_b38", "1-{pos}-A-G"),
        *("1:{pos}_A/G", "chr1:{pos}:A>G", "1:{pos}[b37]A,G", "NC_000001.11:g.{pos}A>G", "1:{pos}:SNP"),
        "1:{pos}:A:G:rs9{n}",
    ],
)
def test_ids_that_spell_a_position(scored, spelling):
    close(scored(f"{CATALOG}\n" + lines(spelling + "\tG\t{w}"))["w"], RIGHT)


def test_a_spelled_id_gives_the_other_allele_and_the_build(scored, tmp_path):
    text = f"{CATALOG}\n" + lines("1_{pos}_A_G_b38\tG\t{w}")
    close(scored(text.replace("300_A", "300_T"))["w"], RIGHT - WEIGHTS[2] * COPIES[2])
    assert match_log(tmp_path / "run")["outcome"].iloc[2] == "allele_mismatch"
    with pytest.raises(InputError, match="GRCh38"):
        scored(text, build="GRCh37")


def test_spelled_ids_still_match_by_id_where_the_genotypes_were_lifted(tmp_path):
    lifted = VARIANTS.assign(id=[f"1:{position}" for position in VARIANTS["position"]])
    vcf = Cohort(list("abcdef"), lifted.assign(position=lifted["position"] + 7), COPIES).vcf(tmp_path / "c.vcf")
    (tmp_path / "w.txt").write_text(lines("1:{pos} G {w}"))
    close(cohortrisk.score(vcf, tmp_path / "w.txt")["w"], RIGHT)


def test_columns_and_weight_column(scored, tmp_path):
    (tmp_path / "catalog.txt").write_text(f"#pgs_id=PGS000009\n{CATALOG}\n" + lines("{id}\tG\t{twice}"))
    more = [tmp_path / "catalog.txt"]
    for header in ("", "name,A1,A2,mine\n"):
        both = scored(header + lines("{id},A,G,{w}"), more=more, columns="rsID,-,effect_allele,effect_weight")
        close([both["w"], both["PGS000009"]], [RIGHT, 2 * RIGHT])
    text = "rsid a1 beta beta_auto\n" + lines("{id} G {twice} {w}")
    close(list(scored(text, more=more, weight_column="beta_auto").values()), [RIGHT, 2 * RIGHT])
    both = scored(text, weight_column=["beta", "beta_auto"])
    close([both["w_beta"], both["w_beta_auto"]], [2 * RIGHT, RIGHT])


def test_a_wide_file_gives_each_score_its_own_rows(scored, tmp_path):
    text = "rsID,effect_allele,effect_weight_eur,effect_weight_afr,effect_weight_se\n" + lines("{id},G,{w},{twice},1")
    both = scored(text + "".join(f"rs9{n},G,,{n % 2},1\n" for n in range(2)), min_coverage=0.7)
    assert list(both) == ["w_eur", "w_afr"]
    close(list(both.values()), [RIGHT, 2 * RIGHT])
    facts = cohortrisk.inspect(tmp_path / "w.txt")["scores"]
    assert [each["rows"] for each in facts.values()] == [8, 9]


@pytest.mark.parametrize("column", ["accession", "score", "trait", "PRS", "disease", "Model", "trait_name"])
def test_a_long_file_gives_each_score_as_it_is_alone(scored, column):
    both = scored(f"{column},SNP,A1,beta\n" + lines("T1,{id},G,{w}\nT2,{id},A,{twice}"))
    close([both["T1"], both["T2"]], [RIGHT, 2 * WEIGHTS @ (2 - COPIES)])


def test_a_reference_tells_the_scores_of_one_file_apart(tmp_path):
    cohort = Cohort.random(people=120, missing=0)
    table = cohort.weights().rename(columns={"effect_weight": "effect_weight_up"})
    table.assign(effect_weight_down=-table["effect_weight_up"]).to_csv(tmp_path / "w.csv", index=False)
    vcf = cohort.vcf(tmp_path / "c.vcf")
    cohortrisk.build_reference(vcf, models=tmp_path / "w.csv", out=tmp_path / "reference")
    scores = cohortrisk.score(vcf, tmp_path / "w.csv", reference=tmp_path / "reference")
    close(scores["w_up_z"], -scores["w_down_z"], 1e-6)
    assert scores["w_up_z"].std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("name", "header", "row", "adds"),
    [
        ("w.txt", "effect_type", "dominant", [0, 1, 1]),
        ("w.txt", "effect_type", "is_recessive", [0, 0, 1]),
        ("w.txt", "TEST", "DOM", [0, 1, 1]),
        ("w.txt", "Model", "Recessive", [0, 0, 1]),
        ("w.txt", "Model", "LDpred2", [0, 1, 2]),
        ("w.txt", "recessive", "TRUE", [0, 0, 1]),
        ("cohort_ALL_recessive_0.scorefile.gz", "note", "x", [0, 0, 1]),
    ],
)
def test_an_effect_type_is_honoured_wherever_it_is_stated(scored, name, header, row, adds):
    [values] = scored(f"{CATALOG}\t{header}\n" + lines("{id}\tG\t{w}\t" + row), name).values()
    close(values, WEIGHTS @ np.array(adds)[COPIES.astype(int)])


@pytest.mark.parametrize(
    "text",
    [
        "SNP A1 A2 effect_allele BETA\n" + lines("{id} A G G {w}"),
        '"A1" "beta"\n' + lines('"{id}" "G" {w}'),
        "SNP,chr,pos,A1,BETA\n" + lines("{id},1,{pos},G,{w}") + "rs99,1,-1,G,0.01\n",
        "SNP,chr,pos,A1,BETA\n" + lines("{id},1,{pos},G,{w}") + "  # rs1,1,200,G,9\n",
        "SNP A1 BETA ancestry model\n" + lines("{id} G {w} group{n} additive") + "rs99 G 0.01 group1 allelic\n",
    ],
)
def test_files_that_hold_one_plain_score(scored, text):
    close(scored(text)["w"], RIGHT)


def test_an_effect_type_above_the_header_is_that_of_every_row(scored):
    close(scored(f"#effect_type=recessive\n{CATALOG}\n" + lines("{id}\tG\t{w}"))["w"], WEIGHTS @ (COPIES == 2))


def test_plink2s_own_regression_with_a_covariate_and_a_failed_test(tmp_path):
    cohort, random = Cohort.random(people=200, missing=0), np.random.default_rng(0)
    cohort.copies[3] = 0
    vcf = cohort.vcf(tmp_path / "c.vcf")
    people = pd.DataFrame({"#IID": cohort.samples, "y": random.integers(1, 3, 200), "age": random.normal(size=200)})
    people.to_csv(tmp_path / "p.tsv", sep="\t", index=False)
    named = ("--pheno", tmp_path / "p.tsv", "--pheno-name", "y", "--covar", tmp_path / "p.tsv", "--covar-name", "age")
    tool("plink2", "--vcf", vcf, *named, "--glm", "--threads", 1, "--out", tmp_path / "g")
    [output] = tmp_path.glob("g.y.glm.*")
    tests = pd.read_csv(output, sep="\t").query("TEST == 'ADD'")
    copies = np.where((tests["A1"] == tests["ALT"]).to_numpy()[:, None], cohort.copies, 2 - cohort.copies)
    assert tests["OR"].isna().sum() == 1
    close(
        cohortrisk.score(vcf, output, ratio_weights="log").iloc[:, 1], np.log(tests["OR"]).fillna(0).to_numpy() @ copies
    )


@pytest.mark.parametrize(
    "text",
    [
        f"#weight_type=OR\n{CATALOG}\n" + lines("{id}\tG\t{odds}"),
        f"#weight_type=Hazard ratio (HR)\n{CATALOG}\n" + lines("{id}\tG\t{odds}"),
        f"{CATALOG}\tweight_type\n" + lines("{id}\tG\t{odds}\tOR"),
        "SNP A1 OR\n" + lines("{id} G {odds}"),
        f"#weight_type=Odds ratio, log-additive logistic model\n{CATALOG}\n" + lines("{id}\tG\t{odds}"),
        f"#weight_type=exp(beta)\n{CATALOG}\n" + lines("{id}\tG\t{odds}"),
    ],
)
def test_ratios_wait_for_the_users_word(scored, text):
    with pytest.raises(InputError, match=r"look like odds or hazard ratios.*--ratio-weights log"):
        scored(text)
    close(scored(text, ratio_weights="log")["w"], RIGHT)
    close(scored(text, ratio_weights="as-written")["w"], np.exp(WEIGHTS) @ COPIES)


@pytest.mark.parametrize(
    ("declared", "weights"), [("OR", WEIGHTS), ("OR", np.abs(WEIGHTS)), ("log(OR)", 1 + WEIGHTS), ("beta", 1 + WEIGHTS)]
)
def test_logarithms_are_not_logged_again(scored, declared, weights):
    for ratios in (None, "log"):
        text = f"#weight_type={declared}\n{CATALOG}\n" + lines("{id}\tG\t{w}", weights)
        close(scored(text, ratio_weights=ratios)["w"], weights @ COPIES)


@pytest.mark.parametrize(
    "row",
    [
        "HLA-DRB1*0301,6,,P,{},,HLA_allele,",
        "rs1;rs2,1,100;200,AG,{},True,,",
        "rs1,1,200,G,{},,,only in men",
        ",,,G,{},,,",
        "rs77,1,77,,{},,,",
    ],
)
def test_a_row_that_cannot_be_scored_is_logged_and_counts_against_coverage(scored, tmp_path, row):
    text = "rsID,chr_name,chr_position,effect_allele,effect_weight,is_haplotype,variant_type,inclusion_criteria\n"
    text += lines("{id},1,{pos},G,{w},,,")
    close(scored(text + row.format(0.01) + "\n")["w"], RIGHT)
    log = match_log(tmp_path / "run")
    assert list(log["outcome"]) == ["matched"] * 8 + ["unscorable"] and log["weight_share"].iloc[8] > 0
    with pytest.raises(InputError, match=r"rows that genotypes cannot settle.*line 10"):
        scored(text + row.format(5) + "\n")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (lines("1 {id} {pos} G A {w}"), {}, "has no header.*--columns chr_name,rsID,chr_position,effect_allele,other"),
        ("ID ALLELE1 BETA\n" + lines("{id} G {w}"), {}, "Name the columns with --columns"),
        (lines("{id} G {w} {w}"), {}, "Name its 4 columns"),
        (lines("{id} G {w}"), {"columns": "rsID,effect_allele"}, "3 cells.*--columns has 2 names"),
        (lines("{id} G {w} TRUE"), {"columns": "rsID,A1,beta,dominnant"}, "'dominnant', which means nothing"),
        ("rsid a1 beta beta_auto\n" + lines("{id} G 1 {w}"), {}, "'beta', 'beta_auto' could each be the weight"),
        (f"{CATALOG}\n" + lines("{id}\tG\t{w}"), {"weight_column": "mine"}, "no column 'mine'"),
        ("SNP A1 TEST BETA\n" + lines("{id} G ADD {w}\n{id} G DOMDEV 1"), {}, "the tests 'ADD', 'DOMDEV'"),
        ("SNP A1 TEST BETA\n" + lines("{id} G ADD {w}\n{id} G ADDxAGE 1"), {}, "cannot be added up"),
        ("SNP A1 tissue BETA\n" + lines("{id} G liver {w}\n{id} G islet 1"), {}, "line 3.*several scores or tests"),
        ("SNP A1 BETA ancestry\n" + lines("{id} G {w} EUR") + "rs1 G 1 AFR\n", {}, "line 10.*several scores"),
        ("SNP A1 A2 risk_allele BETA\n" + lines("{id} A G G {w}"), {}, "line 2: A1 and risk_allele differ"),
        ("SNP A1 OR\n" + lines("{id} G {odds}") + "rs9 G -9\n", {}, "look like odds"),
        ("SNP A1 OR\n" + lines("{id} G {odds}"), {"columns": "rsID,effect_allele,effect_weight"}, "look like odds"),
        ("SNP A1 beta beta_est\n" + lines("{id} G 1 {w}"), {}, "could each be the weight"),
        ("SNP A1 beta postBeta\n" + lines("{id} G 1 {w}"), {}, "could each be the weight"),
        (f"#pgs_id=A\n{CATALOG}\nrs0\tG\t1\n#pgs_id=B\n{CATALOG}\nrs1\tG\t1\n", {}, "line 4.*files joined"),
        ("SNP A1 BETA accession\n" + lines("{id} G {w} t2d") + "rs9 G 1 T2D\n", {}, "Spell one score one way"),
        ("SNP A1 BETA effect_type\n" + lines("{id} G {w} overdominant"), {}, "line 2: effect_type is 'overdominant'"),
        ("SNP A1 BETA effect_type is_dominant\n" + lines("{id} G {w} additive TRUE"), {}, "more than one of"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_could_be_read_in_two_ways_is_refused(scored, text, options, message):
    with pytest.raises(InputError, match=message):
        scored(text, **options)


def test_a_row_that_cannot_be_scored_stops_no_import_imputation_or_reference(tmp_path):
    cohort = Cohort.random(people=120)
    typed = pd.DataFrame({"chr_name": ["6"], "effect_allele": "P", "effect_weight": 0.001, "is_haplotype": True})
    pd.concat([cohort.weights(), typed]).to_csv(model := tmp_path / "w.csv", index=False)
    cohortrisk.import_genotypes(cohort.vcf(tmp_path / "c.vcf"), store := tmp_path / "store", for_models=model)
    assert cohortrisk.impute(store, models=model, out=tmp_path / "filled").sizes["variants"] == len(cohort.variants)
    cohortrisk.build_reference(store, models=model, out=tmp_path / "reference")
    scores = cohortrisk.score(store, model, reference=tmp_path / "reference")
    close(scores["w"], cohort.slow_scores(cohort.weights()))
    assert scores["w_z"].notna().sum() == scores["w"].notna().sum()


@pytest.mark.parametrize("blank", ["", "NA"])
def test_a_row_with_no_weight_counts_as_an_average_one(scored, tmp_path, blank):
    text = "SNP,A1,beta\n" + lines("{id},G,{w}")
    close(scored(text.replace("G,0.75", f"G,{blank}"))["w"], RIGHT - WEIGHTS[3] * COPIES[3])
    row = match_log(tmp_path / "run").iloc[3]
    assert (row["outcome"], row["weight_share"]) == ("unscorable", pytest.approx(1 / 8))
    with pytest.raises(InputError, match="5 of its 8 rows"):
        scored(re.sub(r"G,-.*", f"G,{blank}", text))


@pytest.mark.parametrize("column", ["final_beta_auto", "best_grid_nosp", "lassosum2", "PRScs", "shrunk_beta"])
def test_a_methods_weights_are_not_passed_over_for_the_gwas_beta(scored, column):
    with pytest.raises(InputError, match=f"'beta', '{column}' could each be the weight"):
        scored(f"rsid a1 beta {column}\n" + lines("{id} G 1 {w}"))
    close(scored(f"rsid a1 {column} {column}_se postp_est\n" + lines("{id} G {w} 1 1"))["w"], RIGHT)


def test_files_that_were_joined_with_their_headers(scored):
    close(scored(lines(" Id Name A1 A2 A1Effect\n {n} {id} G A {w}"))["w"], RIGHT)


def test_every_column_of_a_pgsc_calc_scorefile_is_a_score(scored):
    text = "ID\teffect_allele\tPGS000001_hmPOS_GRCh38\tmine\n" + lines("1:{pos}:A:G\tG\t{w}\t{twice}")
    both = scored(text, "cohort_ALL_additive_0.scorefile")
    close([both["PGS000001_hmPOS_GRCh38"], both["mine"]], [RIGHT, 2 * RIGHT])
