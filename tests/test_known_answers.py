"""Real and published files against their peers' results."""

import io

import numpy as np
import pandas as pd
import pytest

import cohortrisk
from helpers import COMPLEMENT, ROOT, SHARED, cli, close, match_log, plink_sums, shared, tool, write_weights


def test_1000_genomes_gets_the_sums_of_pgsc_calc(tmp_path):
    folder = shared("data/genotypes/1kg_pgs000586")
    rows = pd.read_csv(shared("data/pgs/catalog/PGS000586_hmPOS_GRCh38.txt.gz"), sep="\t", comment="#", dtype=str)
    rows = rows[rows["hm_chr"].str.isdecimal() & (rows["effect_allele"].map(COMPLEMENT) != rows["other_allele"])]
    model = write_weights(tmp_path / "same_rows.txt", rows, header=["#pgs_id=PGS000586", "#HmPOS_build=GRCh38"])
    cli("score", folder / "PGS000586_GRCh38.vcf.gz", "--model", model, "--out", tmp_path / "run")
    scores = pd.read_parquet(tmp_path / "run/scores.parquet").set_index("sample_id")
    expected = pd.read_csv(folder / "expected_pgsc_calc_v2_scores.csv.gz").set_index("FID")["SUM"]
    assert len(scores) == len(expected) == 3202
    assert match_log(tmp_path / "run")["used"].sum() == 809
    close(scores["PGS000586"][expected.index], expected)


@pytest.mark.parametrize("suffix", ["bed", "pgen", "vcf.gz"])
def test_cineca_gets_the_sums_of_plink2(tmp_path, suffix):
    folder = shared("data/genotypes/cineca")
    used = pd.read_csv(folder / "expected_plink2/cineca_22_additive_0.scorefile.gz", sep="\t")["ID"]
    rows = pd.read_csv(shared("data/pgs/excerpts/PGS001229_22.txt"), sep="\t", comment="#", dtype=str)
    model = write_weights(tmp_path / "w.txt", rows[rows["chr_position"].isin(used.str.split(":").str[1])])
    scores = cohortrisk.score(folder / f"cineca_synthetic_subset.{suffix}", model)
    text = tool("plink2", "--zst-decompress", folder / "expected_plink2/cineca_22_additive_0.sscore.zst")
    expected = pd.read_csv(io.StringIO(text), sep="\t")
    assert scores.attrs["run"]["models"]["w"]["rows_used"] == 782
    assert list(scores["sample_id"].str.split("_").str[0]) == list(expected["IID"])
    # plink2 prints six significant digits.
    np.testing.assert_allclose(scores["w"], expected["PGS001229_SUM"], rtol=5.1e-6, atol=1e-12)


@pytest.mark.parametrize("build", ["grch37", "grch38"])
def test_grs2_equals_prsedm(build):
    expected = pd.read_csv(ROOT / "tests/grs2/expected.tsv", sep="\t").set_index("sample_id")
    scores = cohortrisk.score(ROOT / f"tests/grs2/synthetic_{build}.vcf", "t1d-grs2")
    assert scores.attrs["run"]["models"]["t1d-grs2"]["positions_from"].lower() == build
    scores = scores.set_index("sample_id").loc[expected.index]
    assert len(scores) == 145
    close(scores["t1d-grs2"], expected["total"], 1e-6)
    for part in ("dq", "hla_class1", "hla_class2", "non_hla"):
        close(scores[f"t1d-grs2_{part}"], expected[part], 1e-6)
    assert list(scores["t1d-grs2_dq_call"]) == list(expected["dq_call"])
    assert list(scores["t1d-grs2_flags"] == "excess_calls") == list(expected["case"] == "excess_calls")


@pytest.mark.parametrize("suffix", ["bed", "pgen"])
def test_grs1_is_plink2s_linear_part_plus_the_published_pair_weights(tmp_path, suffix):
    prefix = shared("data/genotypes/1kg_t1d_grs1") / "t1d30_1000g_phase3_hg38_test_callset"
    table = pd.read_csv(shared("tables/grs1_variants.tsv"), sep="\t", dtype=str)
    table["id"] = table["chrom"] + ":" + table["pos_grch38"] + ":" + table["ref"] + ":" + table["alt"]

    def plink(rows):
        return plink_sums(tmp_path, ["--pfile", prefix], rows[["id", "effect_allele", "beta"]])

    dr3, dr4 = (plink(table[table["haplotype"] == name].assign(beta=1)) for name in ("DR3", "DR4"))
    pairs = {(0, 0): 0, (1, 0): 1.51, (0, 1): 1.95, (1, 1): 3.87, (2, 0): 3.05, (0, 2): 3.09}
    dq = [pairs[one, min(other, 2 - one)] for one, other in zip(dr3, dr4, strict=True)]
    scores = cohortrisk.score(f"{prefix}.{suffix}", "t1d-grs1")
    close(scores["t1d-grs1"], plink(table[table["haplotype"].isna()]) + dq, 1e-9)


def test_dq_calls_agree_with_typed_alleles():
    folder = shared("data/genotypes/1kg_mhc_dense")
    scores = cohortrisk.score(folder / "g1k_subset_snps.bed", "t1d-grs2").set_index("sample_id")
    dqb1 = pd.read_csv(shared("tables/grs2_dq_haplotypes.tsv"), sep="\t").set_index("haplotype")["dqb1"]
    # The typing gives G groups, which merge DQB1*02:02 into *02:01.
    dqb1 = dqb1.replace("02:02", "02:01")
    agree = []
    for line in (folder / "g1k_subset.chped").read_text().splitlines():
        cells = line.split("\t")
        typed = [cell[5:10] for cell in cells if cell.startswith("DQB1*")]
        for call in scores["t1d-grs2_dq_call"][cells[1]].split("/"):
            if call in dqb1:
                agree.append(dqb1[call] in typed)
    assert (sum(agree), len(agree)) == (29, 31)


def test_built_in_tables_are_the_published_ones():
    from cohortrisk.genotypes.models.haplotype_tables import builtin_table

    for name in ("grs1", "grs2"):
        published = pd.read_csv(shared(f"tables/{name}_variants.tsv"), sep="\t")
        ours = builtin_table(f"t1d-{name}", "variants").set_index("id").loc[published["rsid"]]
        for column in ("ref", "alt", "effect_allele", "beta", "pos_grch37", "pos_grch38"):
            assert list(ours[column.replace("pos_", "position_")]) == list(published[column])


GENOTYPE_FILES = sorted(
    path.relative_to(SHARED)
    for folder in ("genotypes", "vcf-spec")
    for path in (SHARED / "data" / folder).rglob("*")
    if path.name.endswith((".vcf", ".vcf.gz", ".bcf"))
)
REFUSED = {
    "PGS000586_GRCh38_Y.vcf.gz": "holds no variants",
    "passed_body_alt.vcf": "1:1900: a call names allele 1, but ALT lists 0",
    **dict.fromkeys(["complex.vcf", "passed_ploidy_000.vcf", "passed_ploidy_001.vcf"], "more than two alleles"),
    **dict.fromkeys(
        ["passed_fileformat_header_000.vcf", "passed_meta_contig.vcf", "passed_meta_format.vcf"], "no people"
    ),
}


@pytest.mark.parametrize("name", GENOTYPE_FILES, ids=lambda path: path.name)
def test_every_vcf_is_read_as_bcftools_reads_it_or_refused(name, tmp_path):
    path = shared(name)
    if path.name in REFUSED:
        with pytest.raises(cohortrisk.InputError, match=REFUSED[path.name]):
            cohortrisk.import_genotypes(path, tmp_path / "store", hard_calls=True)
        return
    store = cohortrisk.import_genotypes(path, tmp_path / "store", hard_calls=True)
    expected = []
    for line in tool("bcftools", "view", "-H", path).splitlines():
        cells = line.split("\t")
        fields, alts = cells[8].split(":"), cells[4].split(",")
        people = [dict(zip(fields, cell.split(":"), strict=False)) for cell in cells[9:]]
        unread = ["DS" not in fields and "0" in (person.get("DP"), person.get("MIN_DP")) for person in people]
        calls = [person.get("GT", ".").replace("|", "/").split("/") for person in people]
        for allele in range(1, len(alts) + 1):
            counts = (np.nan if "." in call else call.count(str(allele)) * 2 / len(call) for call in calls)
            expected.append(np.where(unread, np.nan, list(counts)))
    np.testing.assert_array_equal(store.call_dosage.values, expected)


@pytest.mark.parametrize(
    "name", ["1kg_target_chr20_38_imputed_chr20_1000.vcf", "michigan.chr14.dose.vcf.gz", "minimac4_small.vcf"]
)
def test_imputation_servers_dosages_are_used_by_default(name, tmp_path):
    path = shared(f"data/genotypes/dosage/{name}")
    stated = tool("bcftools", "query", "-f", "[%DS ]\n", path)
    expected = np.genfromtxt(io.StringIO(stated), missing_values=".", ndmin=2)
    close(cohortrisk.import_genotypes(path, tmp_path / "store").call_dosage, expected, 1e-6)
