"""BGEN, VCF Zarr, and cohorts that come as several files."""

import bgen
import numpy as np
import pandas as pd
import pytest
import zarr

import cohortrisk
from cohortrisk import InputError, import_genotypes, score
from helpers import COMPLEMENT, Cohort, cli, close, plink_sums, shared, tool, write_weights


def write_bgen(path, cohort, probabilities, *, ploidy=2, **options):
    variant = {name: options.pop(name) for name in ("phased", "bit_depth") if name in options}
    with bgen.BgenWriter(path, len(cohort.samples), cohort.samples, **options) as writer:
        for row, values in zip(cohort.variants.itertuples(), probabilities, strict=True):
            writer.add_variant(row.id, row.id, row.chrom, row.position, [row.ref, row.alt], values, ploidy, **variant)
    return path


def certain(cohort):
    return np.where(np.isnan(cohort.copies)[..., None], np.nan, cohort.copies[..., None] == np.arange(3))


def write_vcf_zarr(path, cohort, zarr_format, dosages=None):
    group, table = zarr.open_group(path, mode="w", zarr_format=zarr_format), cohort.variants
    calls = np.stack([cohort.copies == 2, cohort.copies >= 1], axis=2).astype(np.int8)
    calls[np.isnan(cohort.copies)] = -1
    contig, names = pd.factorize(table["chrom"])
    arrays = {
        "sample_id": np.array(cohort.samples, "T"),
        "contig_id": np.array(list(names), "T"),
        "variant_contig": contig,
        "variant_position": table["position"].to_numpy(),
        "variant_allele": np.array(table[["ref", "alt"]].assign(padding="").to_numpy().tolist(), "T"),
        "call_genotype": calls,
    }
    for name, values in (arrays | ({} if dosages is None else {"call_DS": dosages})).items():
        group.create_array(name, data=values, chunks=(7, *values.shape[1:]))
    return path


def test_one_cohort_in_all_formats_gives_the_same_scores(tmp_path, cohort, weights):
    sources = [cohort.vcf(tmp_path / "c.vcf"), cohort.bed(tmp_path / "c.bed")]
    for name, options in {
        "1": {"layout": 1, "compression": "zlib"},
        "z": {"compression": "zlib"},
        "s": {},
        "n": {"compression": None},
    }.items():
        sources.append(write_bgen(tmp_path / f"{name}.bgen", cohort, certain(cohort), **options))
    tool("plink2", "--vcf", sources[0], "--export", "bgen-1.2", "bits=3", "--out", tmp_path / "plink")
    sources += [
        tmp_path / "plink.bgen",
        write_vcf_zarr(tmp_path / "2.vcz", cohort, 2),
        write_vcf_zarr(tmp_path / "3.vcz", cohort, 3),
    ]
    for number, source in enumerate(sources):
        import_genotypes(source, tmp_path / f"store{number}")
        for each in (source, tmp_path / f"store{number}"):
            scores = score(each, weights)
            close(scores["w"], cohort.slow_scores(cohort.weights()))
            assert list(scores["sample_id"]) == cohort.samples


@pytest.mark.parametrize("dimensions", [2, 3])
def test_vcf_zarr_dosages_are_used(tmp_path, cohort, dimensions):
    dosages = np.random.default_rng(0).integers(2001, size=cohort.copies.shape) / 1000
    stored = dosages.astype(np.float32).reshape(dosages.shape + (1,) * (dimensions - 2))
    close(
        import_genotypes(write_vcf_zarr(tmp_path / "c.vcz", cohort, 3, stored), tmp_path / "store").call_dosage,
        dosages,
        1e-6,
    )


@pytest.mark.parametrize(("bits", "phased"), [(8, False), (8, True), (5, False), (16, False), (23, True)])
def test_bgen_probabilities_equal_the_bgen_packages(tmp_path, cohort, bits, phased):
    random = np.random.default_rng(0)
    values = random.dirichlet([1] * (2 if phased else 3), (40, 60, 2 if phased else 1)).reshape(40, 60, -1)
    values[3, 4] = np.nan
    path = write_bgen(tmp_path / "c.bgen", cohort, values, bit_depth=bits, phased=phased)
    with bgen.BgenReader(path) as reader:
        p = np.array([variant.probabilities for variant in reader])
    store, exact = import_genotypes(path, tmp_path / "store"), 1e-6 if bits <= 8 else 2e-5
    close(store.call_dosage, p[..., 1] + (p[..., 3] if phased else 2 * p[..., 2]), exact)
    one_copy = p[..., 0] * p[..., 3] + p[..., 1] * p[..., 2] if phased else p[..., 1]
    close(store.call_heterozygous, one_copy, 2e-5)


@pytest.mark.parametrize("name", ["example.8bits.bgen", "example.16bits.zstd.bgen", "haplotypes.bgen"])
def test_the_bgen_authors_examples_are_read(tmp_path, name):
    path = shared(f"data/genotypes/format_cases/bgen/{name}")
    with bgen.BgenReader(path) as reader:
        expected, samples = np.array([variant.alt_dosage for variant in reader]), reader.samples
    store = import_genotypes(path, tmp_path / "store")
    close(store.call_dosage, expected, 2e-5)
    assert list(store.sample_id.values) == samples


def test_a_bgen_with_odd_ploidy_is_scored_where_it_can_be(tmp_path):
    path = shared("data/genotypes/format_cases/bgen/complex.bgen")
    with pytest.raises(InputError, match="more than two alleles"):
        import_genotypes(path, tmp_path / "store")
    model = write_weights(tmp_path / "w.txt", [(1, 1, "G", "A", 1), (1, 2, "G", "A", 10), (1, 4, "T", "A", 100)])
    close(score(path, model, strand="forward")["w"], score(path.with_suffix(".vcf"), model, strand="forward")["w"])


def test_1000_genomes_scores_alike_from_bgen_and_vcf_with_x_and_palindromes(tmp_path):
    folder, model = shared("data/genotypes/1kg_pgs000586"), shared("data/pgs/catalog/PGS000586_hmPOS_GRCh38.txt.gz")
    from_vcf, from_bgen = (score(folder / f"PGS000586_GRCh38.{suffix}", model) for suffix in ("vcf.gz", "bgen"))
    pd.testing.assert_frame_equal(from_vcf, from_bgen, rtol=0, atol=1e-9)
    rows = pd.read_csv(model, sep="\t", comment="#")
    assert (
        from_vcf.attrs["run"]["models"]["PGS000586"]["rows_used"]
        > 809 + (rows["effect_allele"].map(COMPLEMENT) == rows["other_allele"]).sum()
    )


def test_bgen_dosage_scores_equal_plink2s(tmp_path):
    path = shared("data/genotypes/format_cases/bgen/example.8bits.bgen")
    table = pd.DataFrame(
        {"rsID": [f"RSID_{n}" for n in range(2, 201)], "effect_allele": "G", "effect_weight": np.linspace(1, 2, 199)}
    )
    expected = plink_sums(tmp_path, ["--bgen", path, "ref-first"], table)
    # plink2 holds each dosage to the nearest 1/16384.
    close(score(path, write_weights(tmp_path / "w.txt", table))["w"], expected, table["effect_weight"].sum() / 32768)


def test_a_sample_file_names_people_and_negative_ids_are_left_out(tmp_path, cohort, weights):
    path = write_bgen(tmp_path / "c.bgen", cohort, certain(cohort))
    ids = [-1, -2, *range(1000, 1058)]
    sample = tmp_path / "ukb.sample"
    sample.write_text("ID_1 ID_2 missing\n0 0 0\n" + "".join(f"{id_} {id_} 0\n" for id_ in ids))
    scores = score(path, weights, sample=sample)
    assert list(scores["sample_id"]) == list(map(str, ids[2:]))
    close(scores["w"], cohort.take(people=slice(2, None)).slow_scores(cohort.weights()))
    assert scores.attrs["run"]["people_left_out"] == 2
    sample.write_text("ID_1 ID_2 missing\n0 0 0\na a 0\n")
    with pytest.raises(InputError, match="lists 1 people"):
        score(path, weights, sample=sample)


def test_someone_absent_from_one_chromosomes_file_is_missing_there(tmp_path, cohort, weights):
    first, second = cohort.take(slice(35)), cohort.take(slice(35, None), np.arange(59, 0, -1))
    paths = [second.vcf(tmp_path / "b.vcf"), first.bed(tmp_path / "a.bed")]
    cohort.copies[35:, 0] = np.nan
    import_genotypes(paths, tmp_path / "store")
    for source in (paths, tmp_path / "store"):
        scores = score(source, weights).set_index("sample_id").loc[cohort.samples]
        close(scores["w"], cohort.slow_scores(cohort.weights()))


@pytest.mark.parametrize("second_format", ["bed", "vcf", "bgen"])
def test_batches_of_people_are_one_cohort(tmp_path, second_format):
    cohort = Cohort.random(90, 40)
    cohort.copies[3, 40:], cohort.copies[5, 40:] = 0, np.nan
    first, second = cohort.take(people=slice(40)), cohort.take(people=slice(40, None))
    second = second.swapped(np.arange(40) % 4 == 0).take([row for row in range(40) if row != 5])
    if second_format == "bgen":
        path = write_bgen(tmp_path / "b.bgen", second, certain(second))
    else:
        second.variants.loc[3, "alt"] = "."
        path = getattr(second, second_format)(tmp_path / f"b.{second_format}")
    paths, model = [first.bed(tmp_path / "a.bed"), path], write_weights(tmp_path / "w.txt", cohort.weights())
    import_genotypes(paths[::-1], tmp_path / "store", chunk_variants=8)
    for source in (paths, paths[::-1], tmp_path / "store"):
        close(
            score(source, model, tasks=5).set_index("sample_id")["w"][cohort.samples],
            cohort.slow_scores(cohort.weights()),
        )


def test_files_that_disagree_on_a_call_leave_it_missing(tmp_path, cohort):
    other = cohort.take(slice(10))
    other.copies[0, 0], cohort.copies[0, 0] = 0, 1
    store = import_genotypes([cohort.vcf(tmp_path / "a.vcf"), other.vcf(tmp_path / "b.vcf")], tmp_path / "store")
    cohort.copies[0, 0] = np.nan
    close(store.call_dosage, cohort.copies)


@pytest.mark.parametrize(
    "text",
    [
        "p1\np2\n",
        "Sample ID\np1\np2\n",
        "0 p1\n0 p2\n",
        "#FID\tIID\n0\tp1\n0\tp2\n",
        "```text\n0 p1\n0 p2\n```\n",
        "```\nsample_id\np1\np2\n```\n",
        '\ufeffSample ID;why\r\n"p1";x\r\np2;y\r\n',
    ],
)
def test_keep_and_remove_pick_people_from_files_and_stores_alike(tmp_path, cohort, weights, text):
    (tmp_path / "list.txt").write_text(text)
    bed, rest = cohort.bed(tmp_path / "c.bed"), cohort.take(people=[0, *range(3, 60)])
    import_genotypes(bed, tmp_path / "store", chunk_samples=16)
    for source in (bed, tmp_path / "store"):
        close(score(source, weights, remove=tmp_path / "list.txt")["w"], rest.slow_scores(cohort.weights()))
        assert list(score(source, weights, keep=tmp_path / "list.txt")["sample_id"]) == ["p1", "p2"]


def test_a_list_that_would_remove_nobody_by_mistake_is_refused(tmp_path, cohort, weights):
    (tmp_path / "list.csv").write_text("p1,withdrew in May\n")
    with pytest.raises(InputError, match="no header"):
        score(cohort.bed(tmp_path / "c.bed"), weights, remove=tmp_path / "list.csv")


def test_purge_leaves_no_trace_of_a_person(tmp_path, cohort):
    cohort.samples[7] = "withdrew-today"
    store = tmp_path / "store"
    import_genotypes(cohort.bed(tmp_path / "c.bed"), store, chunk_samples=16, chunk_variants=8)
    (tmp_path / "gone.txt").write_text("withdrew-today\n")
    assert "Deleted 1 from the genotypes" in cli("purge", store, "--remove", tmp_path / "gone.txt").stdout
    close(cohortrisk.open_cohort(store).call_dosage, np.delete(cohort.copies, 7, axis=1))
    assert not any(b"withdrew-today" in path.read_bytes() for path in store.rglob("*") if path.is_file())
    assert len([path for path in (store / "genotypes/segments").iterdir() if path.is_dir()]) == 1


def test_import_for_a_model_keeps_only_its_variants(tmp_path, panel):
    other = Cohort.random(300, 50)
    other.samples, other.variants["chrom"] = panel.samples, "6"
    paths = [panel.bed(tmp_path / "a.bed"), other.bed(tmp_path / "b.bed")]
    cli("import", "genotypes", *paths, "--to", tmp_path / "store", "--for", "t1d-grs2")
    # The first record of each file's chromosome stays too.
    assert cohortrisk.inspect(tmp_path / "store")["variants"] == 68
    close(score(tmp_path / "store", "t1d-grs2")["t1d-grs2"], score(paths, "t1d-grs2")["t1d-grs2"])
    with pytest.raises(InputError, match="only the variants of t1d-grs2"):
        score(tmp_path / "store", write_weights(tmp_path / "w.txt", other.weights()))
