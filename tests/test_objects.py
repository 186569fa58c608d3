"""The functions take the objects that a notebook holds, and give what the same data gives in files."""

import shutil
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client

import cohortrisk
from cohortrisk import InputError
from helpers import DS, GP, Cohort, close, write_vcf

WEIGHT_COLUMNS = ["chr_name", "chr_position", "effect_allele", "other_allele", "effect_weight"]


@pytest.fixture(autouse=True)
def temporary(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.glob(".cohortrisk*"))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A cohort, and its store of twelve blocks of people, which once made Dask warn."""
    folder, cohort = tmp_path_factory.mktemp("objects"), Cohort.random(384, 40)
    cohort.samples = [f"{n:04}" for n in range(384)]
    dataset = cohortrisk.import_genotypes(cohort.bed(folder / "c.bed"), folder / "store", chunk_samples=32)
    assert dataset.call_dosage.data.numblocks[1] == 12
    return cohort, dataset, cohort.weights().assign(allelefrequency_effect=0.3), folder / "store"


def was_copied(scores_of):
    """Give the scores, and whether genotypes were copied to get them."""
    seen = []
    scores = scores_of(listener=lambda _: seen.extend(Path(tempfile.gettempdir()).rglob("zarr.json")))
    return scores, bool(seen)


def as_sgkit(cohort, layout="contig_id"):
    contigs, names = pd.factorize(cohort.variants["chrom"])
    calls = np.stack([cohort.copies >= 2, cohort.copies >= 1], axis=2).astype(np.int8)
    calls[np.isnan(cohort.copies)] = -1
    variables = {
        "sample_id": ("samples", np.array(cohort.samples, "S")),
        "variant_contig": ("variants", contigs),
        "variant_position": ("variants", cohort.variants["position"].to_numpy()),
        "variant_allele": (("variants", "alleles"), cohort.variants[["ref", "alt"]].to_numpy().astype("S")),
        "call_genotype": (("variants", "samples", "ploidy"), calls),
        "call_genotype_mask": (("variants", "samples", "ploidy"), calls < 0),
    }
    if layout == "contig_id":
        return xr.Dataset(variables | {"contig_id": ("contigs", list(names))})
    return xr.Dataset(variables, attrs={"contigs": list(names)})


@pytest.mark.parametrize(
    ("variants", "people"),
    [(slice(None), slice(None)), (slice(None), np.arange(384)[::-7]), (np.arange(39, 4, -1), slice(300, 20, -3))],
)
def test_a_subset_is_read_from_its_store_in_its_own_order(stored, variants, people):
    cohort, dataset, weights, _ = stored
    some = cohort.take(variants, people)
    subset = dataset.isel(variants=variants).sel(sample_id=some.samples)
    scores, copied = was_copied(lambda **more: cohortrisk.score(subset, {"mine": weights}, **more))
    assert scores["sample_id"].tolist() == some.samples
    assert not copied
    used = weights[weights["rsID"].isin(some.variants["id"])]
    assert scores.attrs["run"]["models"]["mine"]["rows_used"] == len(used)
    close(cohortrisk.score(subset, used)["weights"], some.slow_scores(used))


def test_a_subset_of_several_batches(whole):
    ids = whole.everyone.samples[58::-3]
    subset = cohortrisk.open_cohort(whole.folder / "store").sel(sample_id=ids).isel(variants=slice(2, None))
    scores, copied = was_copied(lambda **more: cohortrisk.score(subset, whole.weights[2:], **more))
    assert (scores["sample_id"].tolist(), copied) == (ids, False)
    close(scores["weights"], whole.of(ids).slow_scores(whole.weights[2:]))


def test_a_clinical_dataset_does_not_bring_its_stores_genotypes(whole):
    with pytest.raises(InputError, match="<inputs>"):
        cohortrisk.score(cohortrisk.open_cohort(whole.folder / "store", "clinical"), whole.weights)


def set_one_call(dataset):
    dataset = dataset.copy(deep=True)
    dataset["call_dosage"][3, 200] = 0.25
    return dataset


CHANGES = {
    "filled": lambda dataset: dataset.assign(call_dosage=dataset.call_dosage.fillna(1)),
    "one call": set_one_call,
    "other people's calls": lambda dataset: dataset.assign(
        call_dosage=(("variants", "samples"), dataset.call_dosage.data[:, ::-1])
    ),
    "other variants' calls": lambda dataset: dataset.assign(
        call_dosage=(("variants", "samples"), dataset.call_dosage.data[::-1])
    ),
    "alleles": lambda dataset: dataset.assign(variant_ref=dataset.variant_alt, variant_alt=dataset.variant_ref),
    "ids": lambda dataset: dataset.assign_coords(sample_id=("samples", np.arange(384)[::-1])),
    "in memory": lambda dataset: dataset.compute().transpose(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_values_are_the_ones_scored(stored, change):
    _, dataset, weights, _ = stored
    changed = CHANGES[change](dataset)
    held = Cohort.of_store(changed.transpose("variants", "samples"))
    scores = cohortrisk.score(changed, weights)
    assert scores["sample_id"].tolist() == list(map(str, held.samples))
    close(scores["weights"], held.slow_scores(weights))


def test_only_the_models_variants_of_a_lazy_dataset_are_computed(stored):
    cohort, dataset, weights, _ = stored
    heights = []

    def watched(block):
        heights.append(len(block))
        return block

    calls = dataset.call_dosage.compute().chunk(variants=1).data.map_blocks(watched, meta=np.empty((0, 0), np.float32))
    scores = cohortrisk.score(
        dataset.assign(call_dosage=(("variants", "samples"), calls)), weights[20:24], min_coverage=0
    )
    close(scores["weights"], cohort.slow_scores(weights[20:24]))
    # The first variant of each of the three chromosomes is kept too.
    assert heights == [1] * 7


def test_fields_beside_call_genotype_mean_what_they_do_in_a_vcf(stored):
    cohort, _, weights, _ = stored
    depth = np.where(np.arange(384) % 40 == np.arange(40)[:, None], 0, 30)
    filters = np.full(depth.shape, "PASS", object)
    filters[5] = ["LowGQ", "PASS"] * 192
    dataset = as_sgkit(cohort).assign(
        call_DP=(("variants", "samples"), depth), call_FT=(("variants", "samples"), filters)
    )
    usable = cohort.take()
    usable.copies[(depth == 0) | (filters != "PASS")] = np.nan
    close(cohortrisk.score(dataset, weights)["weights"], usable.slow_scores(weights))


def test_a_stores_probabilities_survive_a_copy(tmp_path):
    records = [(1, 100, "rs1", "A", "C", "0.5,0.2,0.3 0,1,0 .", "GP")]
    vcf = write_vcf(tmp_path / "c.vcf", ["a", "b", "c"], records, [GP])
    dataset = cohortrisk.import_genotypes(vcf, tmp_path / "store")
    weights = pd.DataFrame([(1, 100, "C", "A", 1.0)], columns=WEIGHT_COLUMNS).assign(is_recessive=True)
    for each in (dataset.compute(), dataset.isel(samples=[0, 1])):
        close(cohortrisk.score(each, weights)["weights"][:2], [0.3, 0])


@pytest.mark.parametrize("layout", ["contig_id", "attrs"])
def test_sgkits_layouts(stored, layout):
    cohort, _, weights, _ = stored
    dataset = as_sgkit(cohort, layout).assign_attrs(simulated=True)
    scores = cohortrisk.score(dataset.chunk(samples=100) if layout == "attrs" else dataset, weights)
    assert scores["sample_id"].tolist() == cohort.samples
    assert scores["simulated"].all()
    close(scores["weights"], cohort.slow_scores(weights))


def test_several_alts_haploid_and_missing_calls():
    dataset = xr.Dataset(
        {
            "sample_id": ("samples", ["a", "b", "c"]),
            "variant_contig": ("variants", ["1", "X"]),
            "variant_position": ("variants", [100, 5_000_000]),
            "variant_allele": (("variants", "alleles"), [["A", "C", "G"], ["T", "C", ""]]),
            "call_genotype": (
                ("variants", "samples", "ploidy"),
                [[[0, 2], [1, 2], [-1, 1]], [[1, -2], [0, 1], [0, -2]]],
            ),
        }
    )
    rows = [(1, 100, "G", "A", 1.0), ("X", 5_000_000, "C", "T", 10.0)]
    weights = pd.DataFrame(rows, columns=WEIGHT_COLUMNS).assign(allelefrequency_effect=0.25)
    close(cohortrisk.score(dataset, weights, min_coverage=0)["weights"], [21, 11, 0.5])
    close(cohortrisk.score(dataset, weights, min_coverage=0, haploid_copies=1)["weights"], [11, 11, 0.5])


def test_copies_of_ref_at_a_site_with_several_alts(tmp_path):
    records = [
        (1, 100, "rs1", "A", "C,G", "0/2:0,0.9 1/2:1,1 0/1:1.1,0", "GT:DS"),
        (1, 900, "rs2", "T", "C", "0/1:0.7 0/0:0 1/1:2", "GT:DS"),
    ]
    vcf = write_vcf(tmp_path / "c.vcf", ["a", "b", "c"], records, [DS])
    dataset = cohortrisk.import_genotypes(vcf, tmp_path / "store")
    weights = pd.DataFrame([(1, 100, "A", "G", 1.0), (1, 900, "C", "T", 10.0)], columns=WEIGHT_COLUMNS)
    for each in (dataset.compute(), dataset.isel(variants=[1, 2])):
        close(cohortrisk.score(each, weights)["weights"], [8.1, 0, 20.9])


def test_a_changed_dosage_loses_its_probabilities(tmp_path):
    records = [(1, 100, "rs1", "A", "C", "0.5,0.2,0.3 0.5,0.2,0.3 1,0,0 0.2,0.7,0.1", "GP")]
    dataset = cohortrisk.import_genotypes(write_vcf(tmp_path / "c.vcf", list("abcd"), records, [GP]), tmp_path / "s")
    weights = pd.DataFrame([(1, 100, "C", "A", 1.0)], columns=WEIGHT_COLUMNS).assign(is_dominant=True)
    changed = dataset.isel(samples=[3, 2, 1, 0]).compute()
    changed["call_dosage"][0] = [0, 1, 1.2, 0.8]
    chances = [[[0.2, 0.7, 0.1], [1, 0, 0], [0.5, 0.2, 0.3], [0.5, 0.2, 0.3]]]
    as_sgkit_has_them = changed.drop_vars("call_heterozygous").assign(
        call_genotype_probability=(("variants", "samples", "genotypes"), chances)
    )
    # The third person's dosage now counts the other allele, which leaves the chance of one copy as it was.
    for each in (changed, as_sgkit_has_them):
        close(cohortrisk.score(each, weights)["weights"], [0, 1, 0.7, 0.5])
    with pytest.raises(InputError, match="call_heterozygous is too high"):
        cohortrisk.score(changed.drop_encoding(), weights)


@pytest.mark.parametrize("later_alts", ["C,G,T", "T,G,C"])
def test_copies_of_ref_need_every_alt_of_a_changed_dataset(tmp_path, later_alts):
    for ids, alts in ((["a", "b"], "C,G,T"), (["c", "d"], later_alts)):
        records = [(1, 100, "rs1", "A", alts, "0/3 1/2", "GT"), (1, 900, "rs2", "T", "C", "0/1 0/0", "GT")]
        dataset = cohortrisk.import_genotypes(
            write_vcf(tmp_path / f"{ids[0]}.vcf", ids, records), tmp_path / "s", append=True
        )
    dataset = dataset.compute()
    rows = [(1, 100, "A", "G", 1.0), (1, 100, "G", "A", 10.0), (1, 900, "C", "T", 100.0)]
    weights = pd.DataFrame(rows, columns=WEIGHT_COLUMNS).assign(allelefrequency_effect=0.25)
    close(cohortrisk.score(dataset.isel(variants=[2, 3, 0, 1]), weights)["weights"], [101, 10, 101, 10])
    scores = cohortrisk.score(dataset.isel(variants=(dataset.variant_alt != "T").to_numpy()), weights)
    # The copies of REF are now missing, and are filled at the model's frequency.
    close(scores["weights"], [100.5, 10.5, 100.5, 10.5])
    assert (scores["weights_missing_weight"] > 0).all()


@pytest.mark.parametrize("form", [list, set, np.array, pd.Series, pd.Index, lambda ids: pd.DataFrame({"IID": ids})])
def test_lists_of_ids(stored, form):
    _, _, weights, store = stored
    scores = cohortrisk.score(store, weights, keep=form(["0007", "0003", "0100"]), remove=form(["0003"]))
    assert scores["sample_id"].tolist() == ["0007", "0100"]


@pytest.mark.parametrize("change", [lambda each: each, lambda each: each.compute()], ids=["lazy", "in memory"])
def test_a_kept_run_is_reused_only_for_equal_objects(stored, tmp_path, change):
    _, dataset, weights, _ = stored

    def score(people=slice(300), weights=weights, dataset=dataset):
        cohort = change(dataset.isel(samples=people))
        scores = cohortrisk.score(cohort, {"w": weights.copy()}, out=tmp_path, remove=["0001"])
        assert ".cohortrisk-" not in str(scores.attrs["run"])
        return cohortrisk.status(tmp_path)["steps"][0]["state"]

    assert [score(), score()] == ["finished", "reused"]
    for other in ({"people": slice(301)}, {"weights": weights[1:]}, {"dataset": set_one_call(dataset)}):
        with pytest.raises(InputError, match="other inputs"):
            score(**other)
    with pytest.raises(InputError, match="Call the same function"):
        cohortrisk.resume(tmp_path)


def test_errors_name_the_object_and_never_print_it(stored, temporary):
    cohort, dataset, weights, store = stored
    sgkit = as_sgkit(cohort)
    calls = {
        "<model w>: has no column 'effect_weight'": {"models": {"w": weights.drop(columns="effect_weight")}},
        "<model weights>: .*<out>/refused.* Give out=": {
            "models": weights.assign(rsID="rs0", chr_position=range(7, 47))
        },
        "cannot name a model": {"models": {"../w": weights}},
        "models: takes names": {"models": dataset},
        "<keep>: .*Spell the ids": {"inputs": store, "keep": [7, 8]},
        "<keep>: holds True and False": {"keep": dataset.sample_id == "0001"},
        "<inputs>: call_dosage has the value -": {"inputs": dataset.assign(call_dosage=dataset.call_dosage - 9)},
        "<inputs>: names the sample '0001' twice": {"inputs": dataset.isel(samples=[1, 1])},
        "<inputs>: needs the variable sample_id": {"inputs": dataset.isel(samples=1)},
        "<inputs>: needs the variable variant_position": {"inputs": dataset.drop_vars("variant_position")},
        "<inputs>: variant_position is repeated": {"inputs": dataset.where(dataset.sample_id < "0009", drop=True)},
        "<inputs>: has no clinical data.* Give a list": {"models": "t2d-clinical"},
        "<inputs>: has no call_dosage": {"inputs": dataset.drop_vars("call_dosage")},
        "<inputs>: variant_contig holds numbers": {"inputs": sgkit.drop_vars("contig_id")},
        "<inputs>: call_genotype_mask hides": {"inputs": sgkit.assign(call_genotype_mask=sgkit.call_genotype < 1)},
        "<inputs>, record 1:1000: a call names": {"inputs": sgkit.assign(call_genotype=sgkit.call_genotype * 2)},
        "inputs: takes paths": {"inputs": dataset.call_dosage},
        "build: takes no data": {"build": dataset},
        "cluster: takes": {"cluster": dataset},
    }
    for message, arguments in calls.items():
        with pytest.raises(InputError, match=message) as caught:
            cohortrisk.score(**{"inputs": dataset, "models": weights} | arguments)
        assert str(temporary) not in str(caught.value)
        assert "Dimensions" not in str(caught.value)


def test_a_client_gets_private_files_beside_the_run(stored, tmp_path):
    cohort, dataset, weights, _ = stored
    modes = set()

    def watch(_):
        modes.update(stat.S_IMODE(folder.stat().st_mode) for folder in tmp_path.glob(".cohortrisk-*"))

    with Client(processes=False, dashboard_address=None, n_workers=1) as client:
        kept = cohortrisk.score(dataset.compute(), weights, cluster=client, out=tmp_path / "run", listener=watch)
        for each in (dataset, dataset.assign(call_dosage=dataset.call_dosage + 0).persist()):
            close(cohortrisk.score(each, weights, cluster=client)["weights"], kept["weights"])
    close(kept["weights"], cohort.slow_scores(weights))
    assert modes == {0o700}
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    with pytest.raises(InputError, match="is closed"):
        cohortrisk.score(dataset, weights, cluster=client)


@dataclass
class Saves:
    id: str

    def save(self, path):
        shutil.copytree(Path(cohortrisk.__file__).parent / "clinical/builtin/t2d-clinical", path)


def test_clinical_datasets_and_models_that_save_themselves(tmp_path):
    cohortrisk.simulate_cohort("clinical", out=tmp_path / "made", samples=200, snps=2)
    dataset = cohortrisk.import_clinical(tmp_path / "made", tmp_path / "store")
    everyone = cohortrisk.score(tmp_path / "store", "t2d-clinical").set_index("sample_id")["t2d-clinical"]
    subset = dataset.isel(samples=slice(150, 10, -2))
    for each in (subset, subset.compute().drop_attrs()):
        for _ in range(2):
            scores = cohortrisk.score(each, [Saves("a"), {"b": Saves("a")}], out=tmp_path / str(id(each)))
        assert scores["sample_id"].tolist() == subset.sample_id.values.tolist()
        assert scores["simulated"].all()
        close(scores[["a", "b"]].T, [everyone[scores["sample_id"]]] * 2)
    older = subset.assign(age=subset.age + 5)
    assert not np.allclose(cohortrisk.score(older, Saves("a"))["a"], scores["a"], equal_nan=True)
    close(cohortrisk.impute(older.fillna({"age": 50}), out=tmp_path / "filled").age, older.age.fillna(50))
    close(cohortrisk.import_clinical(older, tmp_path / "second").age, older.age)
    labels = cohortrisk.outcomes(subset, label="diabetes", out=tmp_path / "labels")
    assert labels["sample_id"].tolist() == subset.sample_id.values.tolist()


def test_hla_datasets(tmp_path):
    cohortrisk.simulate_cohort("hla", out=tmp_path / "made", samples=60)
    dataset = cohortrisk.import_hla(tmp_path / "made", tmp_path / "store")
    everyone = cohortrisk.score(tmp_path / "store", "t1d-hla-oor")
    backwards = dataset.isel(samples=slice(None, None, -1))
    relabelled = backwards.assign_coords(sample_id=dataset.sample_id.variable.to_base_variable())
    for each in (backwards, relabelled):
        scores = cohortrisk.score(each, "t1d-hla-oor", keep=dataset.sample_id)
        assert scores["sample_id"].tolist() == each.sample_id.values.tolist()
        close(scores["t1d-hla-oor"], everyone["t1d-hla-oor"][::-1])
    near = cohortrisk.similarity(backwards, out=tmp_path / "near")
    assert near.sample_id.values.tolist() == backwards.sample_id.values.tolist()
    for name, each in (("second", backwards), ("third", backwards.compute())):
        xr.testing.assert_equal(cohortrisk.import_hla(each, tmp_path / name), backwards)


# anndata sets this option of pandas whenever it takes a subset.
@pytest.mark.filterwarnings("ignore:The 'mode.chained_assignment' option")
def test_anndata(tmp_path):
    cohortrisk.simulate_cohort("cells", out=tmp_path / "made", samples=240, donors=8, genes=60, planted=5, density=0.5)
    cells = cohortrisk.import_cells(tmp_path / "made", tmp_path / "store")
    options = {"label": "disease", "genes": 20, "permutations": 0, "components": 1, "folds": 2, "group": "donor"}
    cells.obs["disease"] = (cells.obs["donor"].cat.codes % 2).to_numpy()
    cohortrisk.train("cell-plsda", cells, out=tmp_path / "model", **options)
    everyone = cohortrisk.score(tmp_path / "store", tmp_path / "model").set_index("sample_id")["model"]
    subset = cohortrisk.open_cohort(tmp_path / "store")[200:20:-3]
    in_memory = subset.to_memory()
    for each, is_copied in ((subset, False), (in_memory, True)):
        scores, copied = was_copied(lambda **more: cohortrisk.score(each, tmp_path / "model", **more))  # noqa: B023
        assert (scores["sample_id"].tolist(), copied) == (subset.obs_names.tolist(), is_copied)
        assert scores["simulated"].all()
        close(scores["model"], everyone[subset.obs_names])
    for _ in range(2):
        again = cohortrisk.import_cells(in_memory, tmp_path / "second")
    close(again.X.compute().toarray(), in_memory.X.toarray())


def test_the_other_functions_take_objects(stored, tmp_path):
    cohort, dataset, weights, _ = stored
    some = cohort.take(people=slice(300, 100, -1))
    subset = dataset.sel(sample_id=some.samples)
    close(cohortrisk.impute(subset, out=tmp_path / "filled").call_dosage_mask, np.isnan(some.copies))
    placed = subset.assign(population=("samples", ["north", "south"] * 100))
    table = cohortrisk.build_reference(
        placed, {"w": weights}, out=tmp_path / "reference", by="population", components=0
    )
    assert {"north", "south"} <= set(table["group"])
    scores = cohortrisk.score(subset, {"w": weights})
    labels = pd.Series((scores["w"] > scores["w"].median()).to_numpy(), some.samples, name="ill")
    assert cohortrisk.evaluate(scores, labels=labels, label="ill", thresholds=np.zeros(1)).loc["w", "auc"] == 1
    copy = cohortrisk.import_genotypes(subset, tmp_path / "store")
    left = cohortrisk.purge(copy, some.samples[:50])
    close(left.call_dosage, some.copies[:, 50:])
