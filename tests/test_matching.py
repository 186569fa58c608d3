"""Finding a model's variants: every row gets the right record, or a logged reason."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cohortrisk import InputError, import_genotypes, score
from helpers import DS, END, Cohort, close, match_log, shared, tool, write_vcf, write_weights

GRCH38 = "##contig=<ID=22,length=50818468>"


def copies(tmp_path, records, row, header=(), **options):
    """Each person's copies of the effect allele of one scoring row: (chrom, position, effect, other)."""
    samples = [f"p{n}" for n in range(len(records[0][5].split()))]
    vcf, model = write_vcf(tmp_path / "c.vcf", samples, records, header), write_weights(tmp_path / "w.txt", [(*row, 1)])
    return list(score(vcf, model, **options)["w"].fillna(-1))


@given(seed=st.integers(0, 10_000), files=st.integers(1, 4))
def test_swaps_flips_shuffles_and_splits_change_no_score(tmp_path_factory, seed, files):
    folder, random, cohort = tmp_path_factory.mktemp("same"), np.random.default_rng(seed), Cohort.random(seed=seed)
    table = cohort.weights(seed).assign(is_dominant=random.random(40) < 0.3)
    expected = pd.Series(cohort.slow_scores(table), cohort.samples)
    changed = cohort.swapped(random.random(40) < 0.5).flipped(random.random(40) < 0.5)
    changed.variants["chrom"] = random.choice(["", "chr"]) + changed.variants["chrom"]
    paths = []
    for number, rows in enumerate(np.array_split(random.permutation(40), files)):
        part = changed.take(rows, random.permutation(60))
        paths.append(part.bed(folder / f"{number}.bed") if number % 2 else part.vcf(folder / f"{number}.vcf"))
    model = write_weights(folder / "w.txt", table.sample(frac=1, random_state=seed).drop(columns="rsID"))
    scores = score(paths, model, min_coverage=0.5).set_index("sample_id")["w"]
    close(scores[expected.index], expected)


@given(seed=st.integers(0, 10_000))
def test_splitting_multiallelic_records_changes_no_score(tmp_path_factory, seed):
    folder, random = tmp_path_factory.mktemp("split"), np.random.default_rng(seed)
    sites = [("G", "A,C"), ("A", "G,C,T"), ("CAT", "C,CATAT"), ("TAAG", "CAAG,T")]
    trimmed = [[("A", "G"), ("C", "G")], [("G", "A"), ("C", "A")], [("C", "CAT")], [("C", "T"), ("T", "TAAG")]]
    records, rows, expected = [], [], np.zeros(8)
    for number, ((ref, alt), pairs) in enumerate(zip(sites, trimmed, strict=True)):
        alleles, index = random.integers(alt.count(",") + 2, size=(8, 2)), random.integers(len(pairs))
        records.append((1, 100 * number + 1, ".", ref, alt, [f"{a}/{b}" for a, b in alleles]))
        if number != 2:
            rows.append((1, 100 * number + 1, *pairs[index], number + 1))
            expected += (number + 1) * (alleles == index + 1).sum(axis=1)
    merged, model = write_vcf(folder / "m.vcf", "abcdefgh", records), write_weights(folder / "w.txt", rows)
    tool("bcftools", "norm", "-m-", merged, "-o", folder / "s.vcf")
    tool("plink2", "--vcf", merged, "--make-pgen", "--out", folder / "m")
    for source in (merged, folder / "s.vcf", folder / "m.pgen"):
        close(score(source, model, strand="forward")["w"], expected)


@pytest.mark.parametrize(
    ("effect", "other", "expected"),
    [
        ("A", "G", [0, 1, 0, 1]),
        ("T", "G", [0, 0, 2, 1]),
        ("G", "A", [2, 0, 0, 0]),
        ("G", "", [2, 0, 0, 0]),
        ("C", "A", [0, 1, 0, 0]),
    ],
)
def test_the_named_allele_of_a_multiallelic_record_is_counted(tmp_path, effect, other, expected):
    records = [(1, 5, ".", "G", "A,C,T", "0/0 1/2 3/3 1|3")]
    assert copies(tmp_path, records, (1, 5, effect, other), strand="forward") == expected
    tool("plink2", "--vcf", tmp_path / "c.vcf", "--make-pgen", "--out", tmp_path / "c")
    import_genotypes(tmp_path / "c.pgen", tmp_path / "store")
    for source in ("c.pgen", "store"):
        assert list(score(tmp_path / source, tmp_path / "w.txt", strand="forward")["w"]) == expected


def test_multiallelic_dosages_follow_their_alleles(tmp_path):
    records = [(1, 5, ".", "G", "A,T", "0.25,1.5 0,0.125", "DS")]
    assert copies(tmp_path, records, (1, 5, "T", "G"), [DS]) == [1.5, 0.125]
    assert copies(tmp_path, records, (1, 5, "G", "A"), [DS]) == [0.25, 1.875]


def test_records_at_one_position_are_told_apart_and_a_repeat_counts_once(tmp_path):
    records = [(1, 5, ".", "G", "GT", "1/1 1/1"), (1, 5, ".", "G", "A", "0/1 1/1"), (1, 5, ".", "G", "A", "0/1 1/1")]
    assert copies(tmp_path, records, (1, 5, "A", "G")) == [1, 2]
    assert copies(tmp_path, records, (1, 5, "G", "")) == [1, 0]


def test_an_insertion_and_a_deletion_with_one_spelling_are_not_guessed_between(tmp_path):
    with pytest.raises(InputError, match="ambiguous record"):
        copies(tmp_path, [(1, 5, ".", "T", "TA", "0/1 1/1"), (1, 5, ".", "TA", "T", "0/0 0/1")], (1, 5, "TA", "T"))


def test_indels_match_after_trimming(tmp_path):
    assert copies(tmp_path, [(1, 5, ".", "AAAAG", "AAAAGAAAG", "0/1 1/1")], (1, 5, "AAAAG", "A")) == [1, 2]
    assert copies(tmp_path, [(1, 5, ".", "A", "AAAAG", "0/1 1/1")], (1, 5, "AAAAGAAAG", "AAAAG")) == [1, 2]
    assert copies(tmp_path, [(1, 5, ".", "CTA", "CTG", "0/1 1/1")], (1, 7, "g", "a")) == [1, 2]


def test_a_list_of_inferred_other_alleles_is_searched(tmp_path):
    assert copies(tmp_path, [(1, 5, ".", "G", "A", "0/1 0/0")], (1, 5, "G", "T/A")) == [1, 2]


def test_a_padded_row_matches_though_another_row_lists_several_other_alleles(tmp_path):
    vcf = write_vcf(tmp_path / "c.vcf", "ab", [(1, 5, ".", "G", "A", "0/1 0/0"), (1, 9, ".", "A", "AG", "0/1 1/1")])
    model = write_weights(tmp_path / "w.txt", [(1, 5, "G", "T/A", 1), (1, 9, "AGG", "AG", 1.5)])
    assert list(score(vcf, model)["w"]) == [1 + 1.5, 2 + 3]


def test_missing_and_half_calls_and_records_without_gt_are_missing(tmp_path):
    assert copies(tmp_path, [(1, 5, ".", "G", "A", ". ./. 0/. ./1 1/1")], (1, 5, "A", "G")) == [-1, -1, -1, -1, 2]
    depth = '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="">'
    assert copies(tmp_path, [(1, 5, ".", "G", "A", "7 9", "DP")], (1, 5, "A", "G"), [depth]) == [-1, -1]


def test_a_haploid_call_is_two_copies_unless_one_is_asked_for(tmp_path):
    records = [("chrX", 5_000_000, ".", "G", "A", "1 0 0/1")]
    assert copies(tmp_path, records, (23, 5_000_000, "A", "G")) == [2, 0, 1]
    assert copies(tmp_path, records, ("X", 5_000_000, "A", "G"), haploid_copies=1) == [1, 0, 1]
    assert copies(tmp_path, records, ("X", 5_000_000, "G", "A")) == [0, 2, 1]
    assert copies(tmp_path, records, ("X", 5_000_000, "G", "A"), haploid_copies=1) == [0, 1, 1]
    (tmp_path / "sex.txt").write_text("#IID SEX\np0 1\np1 1\np2 2\n")
    for kind, suffix in (("bed", "bed"), ("pgen", "pgen")):
        tool(
            "plink2",
            "--vcf",
            tmp_path / "c.vcf",
            "--update-sex",
            tmp_path / "sex.txt",
            f"--make-{kind}",
            "--out",
            tmp_path / kind,
        )
        assert list(score(tmp_path / f"{kind}.{suffix}", tmp_path / "w.txt", haploid_copies=1)["w"]) == [0, 1, 1]
    import_genotypes(tmp_path / "c.vcf", tmp_path / "store", haploid_copies=1)
    assert list(score(tmp_path / "store", tmp_path / "w.txt")["w"]) == [0, 1, 1]
    dosages = [("X", 5_000_000, ".", "G", "A", "1:0.75 0/1:0.75", "GT:DS")]
    assert copies(tmp_path, dosages, ("X", 5_000_000, "A", "G"), [DS]) == [1.5, 0.75]
    assert copies(tmp_path, dosages, ("X", 5_000_000, "G", "A"), [DS], haploid_copies=1) == [0.25, 1.25]
    assert score(tmp_path / "c.vcf", tmp_path / "w.txt").attrs["run"]["haploid_copies"] == 2


def test_x_without_sex_does_not_stop_an_autosomal_score(tmp_path):
    records = [(1, 5, ".", "G", "A", "0/1 1/1"), ("X", 9, ".", "G", "A", "1 0/1")]
    assert copies(tmp_path, records, (1, 5, "A", "G")) == [1, 2]


def test_reference_calls_blocks_and_absent_sites(tmp_path):
    assert copies(tmp_path, [(1, 5, ".", "G", ".", "0/0 ./.")], (1, 5, "G", "A")) == [2, -1]
    assert copies(tmp_path, [(1, 5, ".", "G", ".", "0/0 ./.")], (1, 5, "A", "G")) == [0, -1]
    fasta = tmp_path / "genome.fa"
    fasta.write_text(">chr1\nCCCCGCCCCCCCCCCC\n")
    block = [(1, 2, ".", "C", "<NON_REF>", "0/0 ./.", "GT", "END=9")]
    with pytest.raises(InputError, match="--fasta"):
        copies(tmp_path, block, (1, 5, "G", "A"), [END])
    assert copies(tmp_path, block, (1, 5, "G", "A"), [END], fasta=fasta) == [2, -1]
    assert copies(tmp_path, block, (1, 5, "A", "G"), [END], fasta=fasta) == [0, -1]
    elsewhere = [(1, 12, ".", "C", "T", "0/1 1/1")]
    with pytest.raises(InputError, match="absent"):
        copies(tmp_path, elsewhere, (1, 5, "G", "A"), fasta=fasta)
    assert copies(tmp_path, elsewhere, (1, 5, "G", "A"), fasta=fasta, absent_as_reference=True) == [2, 2]


@pytest.mark.parametrize("indexed", [False, True])
def test_a_gvcf_and_a_variants_only_vcf_give_a_built_ins_score(panel, tmp_path, indexed):
    person = panel.take(people=[0])
    expected = score(person.vcf(tmp_path / "whole.vcf"), "t1d-grs2")["t1d-grs2"]
    carried = person.copies[:, 0] > 0
    records = [
        (*row, ["0/0", "0/1", "1/1"][int(n)])
        if n
        else (row.chrom, row.position - 7, ".", "N", "<NON_REF>", "0/0", "GT", f"END={row.position + 7}")
        for row, n in zip(person.variants.itertuples(index=False), person.copies[:, 0], strict=True)
    ]
    gvcf = write_vcf(tmp_path / "g.vcf", person.samples, records, [END])
    if indexed:
        tool("bcftools", "view", gvcf, "-o", gvcf := tmp_path / "g.vcf.gz")
        tool("bcftools", "index", gvcf)
    close(score(gvcf, "t1d-grs2")["t1d-grs2"], expected)
    first_on_chromosome = ~person.variants["chrom"].duplicated().to_numpy()
    sparse = person.take(np.flatnonzero(carried | first_on_chromosome)).vcf(tmp_path / "v.vcf")
    close(score(sparse, "t1d-grs2", absent_as_reference=True)["t1d-grs2"], expected)
    with pytest.raises(InputError, match="GRCh38 positions"):
        score(sparse, "t1d-grs2", absent_as_reference=True, build="GRCh37")


def with_palindromes(count):
    cohort = Cohort.random(60, 40)
    cohort.variants.loc[: count - 1, ["ref", "alt"]] = ["A", "T"]
    return cohort, cohort.weights().assign(effect_weight=1.0)


def test_palindromic_snps_follow_a_proved_strand(tmp_path):
    cohort, table = with_palindromes(6)
    model = write_weights(tmp_path / "w.txt", table)
    for flipped, strand in ((False, "forward"), (True, "reverse")):
        scores = score(cohort.flipped(np.full(40, flipped)).vcf(tmp_path / "c.vcf"), model)
        close(scores["w"], cohort.slow_scores(table))
        assert scores.attrs["run"]["models"]["w"]["strand"] == strand
    close(score(tmp_path / "c.vcf", model, ambiguous="drop", min_coverage=0.5)["w"], cohort.slow_scores(table[6:]))


def test_palindromic_snps_are_dropped_and_logged_where_the_strand_is_mixed(tmp_path):
    cohort, table = with_palindromes(6)
    vcf, model = cohort.flipped(np.arange(40) > 30).vcf(tmp_path / "c.vcf"), write_weights(tmp_path / "w.txt", table)
    close(score(vcf, model, out=tmp_path / "run", min_coverage=0.5)["w"], cohort.slow_scores(table[6:]))
    log = match_log(tmp_path / "run")
    assert list(log["outcome"]) == ["ambiguous_strand"] * 6 + ["matched"] * 34
    assert log["flipped"].sum() == 9
    close(score(vcf, model, ambiguous="keep")["w"], cohort.slow_scores(table))


def test_every_row_has_one_outcome(tmp_path):
    cohort = Cohort.random(60, 40, missing=0)
    table = cohort.weights()
    table.loc[0, ["rsID", "chr_position"]] = ["rs999", 7]
    table.loc[1, ["effect_allele", "other_allele"]] = ["GGG", "G"]
    table.loc[2, "chr_position"] = 9
    table = pd.concat([table, table[5:6]])
    scores = score(cohort.vcf(tmp_path / "c.vcf"), write_weights(tmp_path / "w.txt", table), out=tmp_path / "run")
    close(scores["w"], cohort.slow_scores(table[2:40]))
    log = match_log(tmp_path / "run")
    assert list(log["outcome"]) == ["absent", "allele_mismatch", *["matched"] * 38, "duplicate"]
    assert list(log["line"]) == list(range(2, 43))
    assert list(np.flatnonzero(log["by_id"])) == [2]
    close(log["weight_share"].sum(), 1)


def test_coverage_is_judged_by_weight_too_and_the_row_is_named(tmp_path):
    cohort = Cohort.random(60, 20)
    table = cohort.weights().assign(effect_weight=[0.01] * 19 + [2])
    with pytest.raises(InputError, match=r"19 of its 20 rows.*line 21 \(rs20\)"):
        score(
            cohort.take(slice(19)).vcf(tmp_path / "c.vcf"),
            write_weights(tmp_path / "w.txt", table),
            out=tmp_path / "run",
        )
    assert [path.name for path in (tmp_path / "run").glob("[!.]*")] == ["refused_match_log.tsv"]
    assert not (tmp_path / "run/.work").exists()


def test_refusals_diagnose_the_build_the_chromosomes_and_sparse_data(tmp_path, cohort):
    table = cohort.weights().drop(columns="rsID")
    model = write_weights(tmp_path / "w.txt", table)
    with pytest.raises(InputError, match="no variants on chromosome 2, 3"):
        score(cohort.take(slice(14)).vcf(tmp_path / "c.vcf"), model)
    with pytest.raises(InputError, match="array data"):
        score(cohort.take(slice(None, None, 4)).vcf(tmp_path / "c.vcf"), model)
    moved = write_weights(
        tmp_path / "w.txt", table.assign(chr_position=table["chr_position"] + 77), header=["#genome_build=hg19"]
    )
    with pytest.raises(InputError, match="another genome build"):
        score(cohort.vcf(tmp_path / "c.vcf"), moved)
    with pytest.raises(InputError, match="GRCh37, but the genotypes are GRCh38"):
        score(cohort.vcf(tmp_path / "c.vcf", [GRCH38]), moved)
    with pytest.raises(InputError, match="--build says GRCh37"):
        score(tmp_path / "c.vcf", moved, build="GRCh37")


@pytest.mark.parametrize("indexed", [False, True])
def test_positions_of_another_build_give_way_to_ids_even_where_they_fit_by_chance(tmp_path, cohort, indexed):
    table = cohort.weights()
    moved = table.assign(chr_position=table["chr_position"] + 77)
    vcf = cohort.vcf(tmp_path / "c.vcf")
    decoy = (
        "1",
        moved["chr_position"][0],
        "rs0",
        *cohort.variants.loc[0, ["ref", "alt"]],
        ".",
        ".",
        ".",
        "GT",
        *["1/1"] * 60,
    )
    lines = vcf.read_text().splitlines()
    lines.insert(len(lines) - 39, "\t".join(map(str, decoy)))
    vcf.write_text("\n".join(lines) + "\n")
    if indexed:
        tool("bcftools", "view", vcf, "-o", vcf := tmp_path / "c.bcf")
        tool("bcftools", "index", vcf)
    close(score(vcf, write_weights(tmp_path / "w.txt", moved))["w"], cohort.slow_scores(table))


def test_a_chain_file_lifts_positions_and_strands(tmp_path):
    cohort, table = with_palindromes(40)
    cohort.variants.loc[:13, ["ref", "alt"]] = ["A", "G"]
    table = cohort.weights()
    # Chromosomes 1 and 2 move on by 100 bases, and 3 is turned round.
    old = table.drop(columns="rsID").assign(chr_position=table["chr_position"] - 100)
    turned = old["chr_name"] == "3"
    old.loc[turned, "chr_position"] = 198295559 - table["chr_position"][turned] + 1
    old.loc[turned, ["effect_allele", "other_allele"]] = table.loc[turned, ["other_allele", "effect_allele"]].to_numpy()
    (tmp_path / "over.chain").write_text(
        "chain 1 chr1 249250621 + 0 900000 chr1 248956422 + 90 900100 1\n500 5 15\n899495\n\n"
        "chain 1 chr2 243199373 + 0 900000 chr2 242193529 + 100 900100 2\n900000\n\n"
        "chain 1 chr3 198295559 + 0 198295559 chr3 198295559 - 0 198295559 3\n198295559\n".replace(
            "3 198295559 +", "3 198295560 +"
        )
    )
    model = write_weights(tmp_path / "w.txt", old, header=["#genome_build=GRCh37"])
    scores = score(cohort.vcf(tmp_path / "c.vcf", [GRCH38]), model, chain=tmp_path / "over.chain")
    close(scores["w"], cohort.slow_scores(table))


def test_variants_below_the_quality_filter_are_left_out(tmp_path):
    header = [DS, '##INFO=<ID=R2,Number=1,Type=Float,Description="">']
    records = [(1, n, ".", "G", "A", "0.5 1", "DS", f"R2={r2}") for n, r2 in enumerate([0.3, 0.9, 0.8, 0.29], 1)]
    vcf = write_vcf(tmp_path / "c.vcf", "ab", records, header)
    model = write_weights(tmp_path / "w.txt", [(1, n, "A", "G", 1) for n in range(1, 5)])
    tool("plink2", "--vcf", vcf, "dosage=DS", "--make-pgen", "--out", tmp_path / "c")
    import_genotypes(vcf, tmp_path / "store")
    for source in (vcf, tmp_path / "c.pgen", tmp_path / "store"):
        assert list(score(source, model)["w"]) == [2, 4]
        assert list(score(source, model, min_quality=0.3)["w"]) == [1.5, 3]


def test_split_chromosome_files_of_1000_genomes_hold_too_little_of_a_genome_wide_score():
    folder, model = shared("data/genotypes/1kg_pgs000586"), shared("data/pgs/catalog/PGS000586_hmPOS_GRCh38.txt.gz")
    with pytest.raises(InputError, match="no variants on chromosome 1, 2, 3"):
        score(folder / "split/*.vcf.gz", model)
