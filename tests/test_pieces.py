"""A cohort that arrives in pieces: everyone gets the score of their own file."""

import numpy as np
import pandas as pd
import pytest

import cohortrisk
from cohortrisk import InputError, import_genotypes, score
from cohortrisk.genotypes.models.haplotype_tables import builtin_table
from helpers import END, Cohort, cli, close, match_log, tool, write_vcf, write_weights
from pieces import DEPTHS, FORMATS, Genomes

GRCH37, GRCH38 = "##contig=<ID=22,length=51304566>", "##contig=<ID=22,length=50818468>"


def scores_of(sources, model, **options):
    scores = score(sources, model, **options).set_index("sample_id")
    return scores[scores.columns[0]]


def cut_up(genomes, by_ref, folder, random):
    """Give the files of each of some random sets of people."""
    people = random.permutation(len(genomes.samples))
    # A .bed holds a multiallelic site as split records, each of which counts the other ALT alleles as REF.
    needs_alts = by_ref & (genomes.sites["alts"].str.len() > 1).to_numpy()
    for number, some in enumerate(np.split(people, np.sort(random.choice(range(1, len(people)), 4, replace=False)))):
        if len(some) < 4 and random.random() < 0.7:
            yield from ([genomes.take(people=[n]).gvcf(folder / f"{n}.g.vcf")] for n in some)
            continue
        plate, paths = genomes.flipped() if random.random() < 0.3 else genomes, []
        part = random.integers(random.integers(1, 4), size=len(by_ref))
        for piece in np.unique(part):
            sites, kind = np.flatnonzero(part == piece), random.choice(FORMATS)
            # One part of the genome may come in two files of different people.
            for half, theirs in enumerate(np.array_split(random.permutation(some), min(len(some), piece + 1, 2))):
                stem = folder / f"{number}-{piece}-{half}"
                if kind == "bed" and needs_alts[sites].any():
                    paths.append(plate.take(sites[needs_alts[sites]], theirs).write(stem, "vcf", random))
                paths.append(
                    plate.take(sites[~needs_alts[sites]] if kind == "bed" else sites, theirs).write(stem, kind, random)
                )
        yield [paths[n] for n in random.permutation(len(paths))]


@pytest.mark.parametrize("seed", range(12))
def test_a_cohort_cut_in_any_way_scores_as_it_does_whole(tmp_path, seed):
    genomes, random = Genomes.random(seed), np.random.default_rng(seed)
    model, expected, by_ref = genomes.weights(tmp_path / "w.txt", seed)
    whole = write_vcf(tmp_path / "whole.vcf", genomes.samples, list(genomes.records()))
    close(scores_of(whole, model), expected)
    sources = []
    for paths in cut_up(genomes, by_ref, tmp_path, random):
        if random.random() < 0.4:
            import_genotypes(paths, tmp_path / "store", append=True, chunk_variants=16, chunk_samples=8)
            paths = [tmp_path / "store"]
        sources += paths
    sources = [sources[n] for n in random.permutation(len(sources))]
    scores = scores_of(sources, model, fasta=genomes.fasta(tmp_path / "genome.fa"), tasks=int(random.integers(1, 9)))
    close(scores[expected.index], expected)


def without_deletions(genomes):
    """Both alleles of a deletion fit the genome, so only someone who carries it can show which is REF."""
    return genomes.take(np.flatnonzero(genomes.sites["ref"].str.len() == 1))


def one_file_each(genomes, folder):
    return [genomes.take(people=[n]).gvcf(folder / f"baby{n}.g.vcf") for n in range(len(genomes.samples))]


def test_one_gvcf_each_as_a_pattern_a_list_a_store_and_on_a_cluster(tmp_path, cluster):
    genomes = without_deletions(Genomes.random(1, people=60))
    model, expected, _ = genomes.weights(tmp_path / "w.txt", 1)
    paths, fasta = one_file_each(genomes, tmp_path), genomes.fasta(tmp_path / "genome.fa")
    (tmp_path / "babies.txt").write_bytes(
        "\ufeff# week 1\r\n\r\n".encode() + b"".join(f"{p.name}\r\n".encode() for p in paths)
    )
    close(scores_of(tmp_path / "baby*.g.vcf", model, fasta=fasta), expected)
    close(scores_of(tmp_path / "babies.txt", model, fasta=fasta, cluster=cluster, out=tmp_path / "run"), expected)
    assert "reading each person's file: 4 of 4 parts" in cohortrisk.logs(tmp_path / "run")
    # Someone carries each variant, and their record says which allele is the reference.
    close(scores_of(paths, model), expected)
    import_genotypes(paths[:12], tmp_path / "store", for_models=model)
    close(scores_of(tmp_path / "store", model, fasta=fasta), expected[:12])
    (tmp_path / "few.txt").write_text("p3\np40\n")
    close(scores_of(paths, model, fasta=fasta, keep=tmp_path / "few.txt"), expected[["p3", "p40"]])


def test_frequencies_are_counted_over_all_pieces_and_saved_for_later_ones(tmp_path):
    genomes, random = without_deletions(Genomes.random(2, people=80)), np.random.default_rng(0)
    model, _, _ = genomes.weights(tmp_path / "w.txt", 2)
    write_weights(model, pd.read_csv(model, sep="\t").drop(columns="allelefrequency_effect"))
    expected = scores_of(write_vcf(tmp_path / "whole.vcf", genomes.samples, list(genomes.records())), model)
    import_genotypes(
        genomes.take(people=slice(40)).write(tmp_path / "a", "vcf", random), tmp_path / "store", chunk_samples=16
    )
    plate = genomes.flipped().take(people=slice(40, 70)).write(tmp_path / "b", "bcf", random)
    babies, fasta = one_file_each(genomes.take(people=slice(70, 80)), tmp_path), genomes.fasta(tmp_path / "genome.fa")
    close(scores_of([tmp_path / "store", plate, *babies], model, fasta=fasta, out=tmp_path / "run"), expected)
    for sources, people in ((babies[0], slice(70, 71)), (babies, slice(70, 80)), ([plate, babies[0]], slice(40, 71))):
        close(scores_of(sources, model, fasta=fasta, reference=tmp_path / "run"), expected[people])


def test_a_reference_is_built_from_pieces_as_from_the_whole(tmp_path):
    cohort = Cohort.random(120, 400)
    model, whole = write_weights(tmp_path / "w.txt", cohort.weights()), cohort.bed(tmp_path / "whole.bed")
    plate = cohort.take(people=slice(70, None)).swapped(np.arange(400) % 2 == 0).flipped(np.ones(400, bool))
    pieces = [cohort.take(people=slice(70)).vcf(tmp_path / "a.vcf"), plate.bed(tmp_path / "b.bed")]
    cohortrisk.build_reference(whole, model, out=tmp_path / "whole")
    cohortrisk.build_reference(pieces, model, out=tmp_path / "pieces")
    expected = score(whole, model, reference=tmp_path / "whole")
    assert expected["pc1"].notna().all()
    for sources, reference in ((whole, "pieces"), (pieces, "whole")):
        pd.testing.assert_frame_equal(score(sources, model, reference=tmp_path / reference), expected, atol=1e-7)
    filled = cohortrisk.impute(pieces, out=tmp_path / "filled").call_dosage
    close(filled, cohortrisk.impute(whole, out=tmp_path / "filled-whole").call_dosage, 1e-6)


def in_grch37(panel):
    positions = builtin_table("t1d-grs2", "variants").set_index("id")["position_grch37"]
    return Cohort(
        panel.samples, panel.variants.assign(position=panel.variants["id"].map(positions), id="."), panel.copies
    )


def test_each_plate_has_its_own_build_strand_and_proxies(tmp_path, panel):
    proxy = (
        builtin_table("t1d-grs2", "variants")
        .query("proxy_for != '' and ref.str.len() == 1 and alt.str.len() == 1")
        .iloc[0]
    )
    with_proxy = panel.take(people=slice(200, 300))
    row = with_proxy.variants["id"] == proxy["proxy_for"]
    with_proxy.variants.loc[row, ["position", "id", "ref", "alt"]] = proxy[
        ["position_grch38", "id", "ref", "alt"]
    ].tolist()
    is_snp = ((panel.variants["ref"] + panel.variants["alt"]).str.len() == 2).to_numpy()
    plates = [
        in_grch37(panel.take(people=slice(100))).vcf(tmp_path / "a.vcf", [GRCH37]),
        panel.take(people=slice(100, 200)).flipped(is_snp).swapped(np.ones(67, bool)).bed(tmp_path / "b.bed"),
        with_proxy.vcf(tmp_path / "c.vcf", [GRCH38]),
    ]
    alone = pd.concat([score(plate, "t1d-grs2") for plate in plates], ignore_index=True)
    assert alone["t1d-grs2"].notna().all()
    for plate in plates:
        import_genotypes(plate, tmp_path / "store", append=True)
    for sources in (plates, tmp_path / "store"):
        together = score(sources, "t1d-grs2")
        pd.testing.assert_frame_equal(together, alone, rtol=0, atol=1e-9)
        assert together.attrs["run"]["models"]["t1d-grs2"]["strand"] == "mixed"


def test_a_plate_whose_strand_is_in_doubt_is_named(tmp_path, panel):
    is_snp = ((panel.variants["ref"] + panel.variants["alt"]).str.len() == 2).to_numpy()
    mixed = panel.take(people=slice(100, 200)).flipped(is_snp & (np.arange(67) % 2 == 0))
    with pytest.raises(InputError, match=r"do not prove the strand of .*b\.bed"):
        score([panel.take(people=slice(100)).vcf(tmp_path / "a.vcf"), mixed.bed(tmp_path / "b.bed")], "t1d-grs2")


@pytest.mark.parametrize(
    ("records", "of_ref", "of_alt"),
    [
        ([(10, "G", "T", "0/1")], 1, 0),
        ([(10, "G", "T", "1/1")], 0, 0),
        ([(10, "G", "T,C", "1/2")], 0, 0),
        ([(10, "G", "A", "1/0"), (10, "G", "T", "0/1")], 0, 1),
        ([(10, "G", "C", "1/0"), (10, "G", "T", "0/1")], 0, 0),
        ([(10, "G", "GTT", "1/1")], 2, 0),
        ([(8, "CCGC", "C", "0/1")], 1, 0),
        ([(10, "G", "*", "0/1")], 1, 0),
        ([(9, "CG", "TA", "0/1")], np.nan, np.nan),
        ([(10, "G", "T", "./.")], np.nan, np.nan),
        ([(14, "C", "T", "0/1")], 2, 0),
    ],
)
def test_other_alleles_at_a_site_still_say_who_has_ref(tmp_path, records, of_ref, of_alt):
    (tmp_path / "genome.fa").write_text(">1\nCCCCCCCCCGCCCCCCCC\n")
    baby = write_vcf(tmp_path / "a.vcf", "a", [(1, position, ".", *rest) for position, *rest in records])
    carrier = write_vcf(tmp_path / "b.vcf", "b", [(1, 10, ".", "G", "A", "0/1")])
    models = [write_weights(tmp_path / f"{effect}.txt", [(1, 10, effect, other, 1)]) for effect, other in ("GA", "AG")]
    options = {"absent_as_reference": True, "fasta": tmp_path / "genome.fa"}
    close(score([baby, carrier], models, **options)[["G", "A"]], [[of_ref, of_alt], [1, 1]])
    if not np.isnan(of_ref):
        close(score(baby, models, **options)[["G", "A"]], [[of_ref, of_alt]])


def test_an_assumption_gives_way_to_the_same_persons_other_file(tmp_path):
    snps = write_vcf(tmp_path / "a.vcf", "ab", [(1, 5, ".", "C", "T", "0/1 0/1")])
    more = write_vcf(tmp_path / "b.vcf", "ab", [(1, 5, ".", "C", "T", "0/1 0/1"), (1, 9, ".", "G", "A", "1/1 ./.")])
    model = write_weights(tmp_path / "w.txt", [(1, 9, "A", "G", 1)])
    close(scores_of([snps, more], model, absent_as_reference=True), [2, np.nan])


def test_a_variants_only_vcf_is_told_of_the_option(tmp_path, cohort, weights):
    babies = []
    for person in range(8):
        one = cohort.take(people=[person])
        babies.append(one.take(np.flatnonzero(one.copies[:, 0] == 1)).vcf(tmp_path / f"{person}.vcf"))
    with pytest.raises(InputError, match="pass --absent-as-reference"):
        score(babies[0], weights)
    together = score(babies, weights)
    assert together["w"].isna().all() and "pass --absent-as-reference" in " ".join(together.attrs["run"]["notes"])
    with pytest.raises(InputError) as refusal:
        score(cohort.take(slice(9)).bed(tmp_path / "array.bed"), weights)
    assert "absent-as-reference" not in str(refusal.value)


@pytest.mark.parametrize("people", [[[0], [1], [2]], [[0, 1]]])
def test_a_file_that_is_refused_alone_gets_no_score_among_others(tmp_path, panel, people):
    # Whoever has two haplotypes called is forgiven the other tags, and these are all that the files lack.
    is_tag = panel.variants["id"].isin(builtin_table("t1d-grs2", "haplotypes")["id"]).to_numpy()
    sparse = []
    for number, some in enumerate(panel.take(people=each) for each in people):
        some.copies[is_tag] = 2.0 * (some.variants["id"] == "rs9273369").to_numpy()[is_tag, None]
        sparse.append(some.take(np.flatnonzero(~is_tag | some.copies.any(axis=1))).vcf(tmp_path / f"{number}.vcf"))
    with pytest.raises(InputError, match="pass --absent-as-reference"):
        score(sparse, "t1d-grs2")
    plate = panel.take(people=slice(3, 60)).bed(tmp_path / "plate.bed")
    together, alone = score([plate, *sparse], "t1d-grs2"), scores_of(plate, "t1d-grs2")
    close(together["t1d-grs2"], [*alone, *[np.nan] * np.size(people)])
    assert "pass --absent-as-reference" in " ".join(together.attrs["run"]["notes"])


def with_frequencies(path, rows):
    columns = "chr_name chr_position effect_allele other_allele effect_weight allelefrequency_effect"
    return write_weights(path, rows, columns)


def test_what_an_array_or_a_gvcf_lacks_is_not_assumed_to_be_reference(tmp_path):
    model = with_frequencies(tmp_path / "w.txt", [(1, 5, "T", "C", 10, 0.5), (1, 9, "A", "G", 1, 0.4)])
    (tmp_path / "genome.fa").write_text(">1\nCCCCCCCCGCCC\n")
    sites = pd.DataFrame([("1", 5, ".", "C", "T")], columns=["chrom", "position", "id", "ref", "alt"])
    arrays = [Cohort([name], sites, np.ones((1, 1))).bed(tmp_path / f"{name}.bed") for name in "ab"]
    gvcf = write_vcf(tmp_path / "c.g.vcf", "c", [(1, 2, ".", "C", "<NON_REF>", "0/0", "GT", "END=7")], [END])
    vcfs = [write_vcf(tmp_path / f"{name}.vcf", name, [(1, 5, ".", "C", "T", "0/1")]) for name in "de"]
    options = {"absent_as_reference": True, "fasta": tmp_path / "genome.fa", "min_coverage": 0.5}
    close(scores_of([*arrays, gvcf, *vcfs], model, **options), [10.8, 10.8, 0.8, 10, 10])
    for source, expected in ((arrays[0], [10]), (vcfs[0], [10.8, 10])):
        import_genotypes(source, tmp_path / "store", append=True)
        close(scores_of(tmp_path / "store", model, out=tmp_path / "run", **options), expected)


def test_an_assumed_ref_on_x_is_refused_where_haploid_calls_count_once(tmp_path):
    men = [
        write_vcf(tmp_path / f"{name}.vcf", name, [("X", at, ".", "G", "A", "1")]) for name, at in (("a", 5), ("b", 9))
    ]
    options = {"absent_as_reference": True, "haploid_copies": 1}
    close(scores_of(men, write_weights(tmp_path / "alt.txt", [("X", 5, "A", "G", 1)]), **options), [1, 0])
    of_ref = write_weights(tmp_path / "ref.txt", [("X", 5, "G", "A", 1)])
    close(scores_of(men[0], of_ref, **options), [0])
    with pytest.raises(InputError, match="one copy or two"):
        score(men, of_ref, **options)


def test_the_genome_is_for_the_sources_that_need_it(tmp_path):
    model = tmp_path / "w.txt"
    model.write_text(
        "#genome_build=GRCh37\n#HmPOS_build=GRCh38\n"
        "chr_name\tchr_position\teffect_allele\tother_allele\teffect_weight\thm_chr\thm_pos\n22\t3\tG\tA\t1\t22\t9\n"
    )
    # At its position in GRCh37, this genome has the other allele. The index makes it as long as GRCh38.
    (fasta := tmp_path / "genome.fa").write_text(">22\nCCACCCCCGCCC\n")
    (tmp_path / "genome.fa.fai").write_text("22\t50818468\t4\t12\t13\n")
    block = [(22, 1, ".", "C", "<NON_REF>", "0/0", "GT", "END=12")]
    babies = [write_vcf(tmp_path / f"{name}.g.vcf", name, block, [END, GRCH38]) for name in "cd"]
    for header in ([GRCH37], []):
        plate = write_vcf(tmp_path / "plate.vcf", "ab", [(22, 3, ".", "G", "A", "0/1 1/1")], header)
        close(scores_of([plate, *babies], model, fasta=fasta), [1, 0, 2, 2])
    old = write_vcf(tmp_path / "e.g.vcf", "e", block, [END, GRCH37])
    with pytest.raises(InputError, match="is GRCh38, but some inputs that need it are GRCh37"):
        score([old, *babies], model, fasta=fasta)


def test_a_store_that_grows_by_one_persons_files_is_scored_as_a_new_one_is(tmp_path):
    genomes, store = without_deletions(Genomes.random(5, people=5)), tmp_path / "store"
    model, expected, _ = genomes.weights(tmp_path / "w.txt", 5)
    paths, fasta = one_file_each(genomes, tmp_path), genomes.fasta(tmp_path / "genome.fa")
    for some in (paths[:2], paths[2:]):
        import_genotypes(some, store, append=True)
        grown = score(store, model, fasta=fasta, out=tmp_path / "run")
    close(grown["w"], expected)
    assert "Scored 3 new people, and kept the scores of the other 2." in grown.attrs["run"]["notes"]


def test_a_new_file_that_shows_ref_completes_the_earlier_scores(tmp_path):
    model = with_frequencies(tmp_path / "w.txt", [(1, 5, "T", "C", 10, 0.5), (1, 9, "A", "G", 1, 0.4)])
    first, block = (1, 5, ".", "C", "T,<NON_REF>", "0/1"), (1, 6, ".", "C", "<NON_REF>", "0/0", "GT", "END=12")
    weeks = [
        write_vcf(tmp_path / "a.vcf", "a", [(1, 5, ".", "C", "T", "0/1"), (1, 9, ".", "G", "A", "0/1")]),
        write_vcf(tmp_path / "b.g.vcf", "b", [first, block], [END]),
        write_vcf(tmp_path / "c.g.vcf", "c", [first, (1, 9, ".", "G", "A,<NON_REF>", "1/1")]),
    ]
    for path, expected in zip(weeks, ([11], [11, 10.8], [11, 10, 12]), strict=True):
        import_genotypes(path, tmp_path / "store", append=True)
        close(scores_of(tmp_path / "store", model, out=tmp_path / "run"), expected)


@pytest.mark.parametrize("rows", [3, 300])
def test_one_id_for_two_people_is_refused_and_genotyping_error_is_not(tmp_path, rows):
    cohort, random = Cohort.random(60, 300), np.random.default_rng(0)
    model, first = write_weights(tmp_path / "w.txt", cohort.weights()[:rows]), cohort.bed(tmp_path / "a.bed")
    again = cohort.take(people=slice(20))
    errors = random.random(again.copies.shape) < 0.03
    again.copies[errors] = np.abs(again.copies[errors] - 1)
    assert len(score([first, again.vcf(tmp_path / "b.vcf")], model)) == 60
    # A sibling has the same call at about two thirds of the sites.
    again.copies[::2, 7] = cohort.copies[::2, 30]
    paths = [first, again.vcf(tmp_path / "b.vcf")]
    for attempt in (lambda: score(paths, model), lambda: import_genotypes(paths, tmp_path / "store")):
        with pytest.raises(InputError, match=r"^'p7': is not one person in .*a\.bed.*b\.vcf"):
            attempt()


def test_among_repeated_records_a_call_beats_a_missing_one(tmp_path):
    cohort = Cohort.random(60, 20)
    model, repeated = write_weights(tmp_path / "w.txt", cohort.weights()), cohort.take(np.repeat(np.arange(20), 2))
    repeated.copies[::2, :30], repeated.copies[1::2, 40:] = np.nan, np.nan
    repeated = repeated.swapped(np.arange(40) % 4 == 1)
    import_genotypes(repeated.bed(tmp_path / "c.bed"), tmp_path / "store", chunk_samples=16)
    for source in (tmp_path / "c.bed", repeated.vcf(tmp_path / "c.vcf"), tmp_path / "store"):
        close(score(source, model)["w"], cohort.slow_scores(cohort.weights()))


def test_a_repeated_row_of_a_model_counts_once_under_a_block(tmp_path):
    genomes = without_deletions(Genomes.random(3, people=3, missing=0))
    model, expected, _ = genomes.weights(tmp_path / "w.txt", 3)
    write_weights(model, pd.concat([pd.read_csv(model, sep="\t")] * 2))
    paths, fasta = one_file_each(genomes, tmp_path), genomes.fasta(tmp_path / "genome.fa")
    close(scores_of(paths[0], model, fasta=fasta), expected[:1])
    close(scores_of(paths, model, fasta=fasta, out=tmp_path / "run"), expected)
    assert list(match_log(tmp_path / "run")["outcome"]) == ["matched"] * 48 + ["duplicate"] * 48


@pytest.mark.parametrize("index", ["--tbi", "--csi"])
def test_an_index_finds_what_a_whole_pass_does(tmp_path, index):
    random, records, rows = np.random.default_rng(0), [], []
    for chrom in ("chr1", "chr2", "chr10"):
        starts = np.cumsum(np.where(random.random(20_000) < 0.001, 90_000, random.integers(2, 60, 20_000)))
        for start, end in zip(starts.tolist(), (starts[1:] - 1).tolist(), strict=False):
            depth = f"0/0:{random.integers(3)}:{random.integers(99)}"
            records.append((chrom, start, ".", "N", "<NON_REF>", depth, "GT:DP:GQ", f"END={end}"))
        rows += [(chrom, position, "T", "G", random.random()) for position in random.integers(1, starts[-1], 4)]
    plain = [write_vcf(tmp_path / f"{name}.g.vcf", name, records, [END, *DEPTHS]) for name in "ab"]
    for path in plain:
        tool("bcftools", "view", path, "-o", f"{path}.gz")
        tool("bcftools", "index", index, f"{path}.gz")
    (tmp_path / "genome.fa").write_text("".join(f">{chrom}\n{'T' * 4_000_000}\n" for chrom in ("1", "2", "10")))
    model, options = write_weights(tmp_path / "w.txt", rows), {"fasta": tmp_path / "genome.fa", "min_coverage": 0.1}
    with_reads = [
        any(r[0] == chrom and r[1] <= position <= int(r[7][4:]) and r[5][4] != "0" for r in records)
        for chrom, position, *_ in rows
    ]
    expected = 2 * np.array([row[4] for row in rows]) @ with_reads
    for sources in (plain[0], plain, f"{plain[0]}.gz", tmp_path / "*.g.vcf.gz"):
        scores = scores_of(sources, model, **options)
        close(scores, [expected] * len(scores))


def test_a_bad_file_among_many_is_named(tmp_path):
    genomes = Genomes.random(4, people=5)
    model, paths = genomes.weights(tmp_path / "w.txt", 4)[0], one_file_each(genomes, tmp_path)
    paths[3].write_text(paths[3].read_text().replace("\t1/1:", "\t1/x:", 1))
    assert "baby3.g.vcf, record" in cli("score", *paths, "--model", model, "--out", tmp_path / "run", code=2).stderr
    (tmp_path / "babies.txt").write_text("baby0.g.vcf\nbaby9.g.vcf\n")
    with pytest.raises(InputError, match=r"babies\.txt, line 2.*baby9\.g\.vcf: does not exist"):
        score(tmp_path / "babies.txt", model)


@pytest.mark.parametrize(("model", "components"), [("t1d-grs2", 0), ("t1d-grs2", 2), ("by id", 0)])
def test_a_reference_refuses_a_plate_on_another_build_that_it_does_not_state(tmp_path, panel, components, model):
    old, new = panel.take(people=slice(200)), panel.take(people=slice(200, None))
    positions = builtin_table("t1d-grs2", "variants").set_index("id")["position_grch37"]
    old.variants["position"] = positions[old.variants["id"]].to_numpy()
    inputs = [old.bed(tmp_path / "old.bed"), new.vcf(tmp_path / "new.vcf", [GRCH38])]
    if model == "by id":
        model = write_weights(tmp_path / "w.txt", panel.weights().drop(columns=["chr_name", "chr_position"]))
    with pytest.raises(InputError, match="another genome build"):
        cohortrisk.build_reference(inputs, model, out=tmp_path / "reference", components=components)
    with pytest.raises(InputError, match="another genome build"):
        cohortrisk.impute(inputs, out=tmp_path / "filled")
