"""A store with two batches of genotypes, HLA types and clinical data, and the checks that it is right."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import cohortrisk
from helpers import Cohort, close, write_weights

FIRST, SECOND, PLATE = slice(40), slice(40, 60), slice(60, 70)
GONE = ["person-07", "person-45"]
GROUPS = ("genotypes", "hla", "clinical")
SMALL_CHUNKS = ("--chunk-samples", 32, "--chunk-variants", 20)


@dataclass
class WholeStore:
    folder: Path
    everyone: Cohort
    weights: pd.DataFrame
    people: pd.DataFrame

    @staticmethod
    def make(folder):
        everyone, random = Cohort.random(70, 40), np.random.default_rng(0)
        everyone.samples = [f"person-{n:02}" for n in range(70)]
        people = pd.DataFrame({"age": 20 + np.arange(60), "case": np.arange(60) % 2}, everyone.samples[:60])
        for column in ("DRB1_1", "DRB1_2"):
            people[column] = random.choice(["03:01", "04:01", "15:01", "01:01"], 60)
        for name, columns in (("hla", ["DRB1_1", "DRB1_2"]), ("clinical", ["age"]), ("labels", ["case"])):
            people[columns].to_csv(folder / f"{name}.csv", index_label="sample_id")
        weights, store = everyone.weights().assign(allelefrequency_effect=0.4), folder / "store"
        write_weights(folder / "w.txt", weights)
        (folder / "gone.txt").write_text("".join(f"{id_}\n" for id_ in GONE))
        everyone.take(people=PLATE).bed(folder / "plate.bed")
        everyone.take(people=slice(59, None, -1)).bed(folder / "reversed.bed")
        for name, some in (("first", FIRST), ("second", SECOND)):
            bed = everyone.take(people=some).bed(folder / f"{name}.bed")
            cohortrisk.import_genotypes(bed, store, append=True, chunk_samples=32, chunk_variants=20)
        cohortrisk.import_hla(folder / "hla.csv", store)
        cohortrisk.import_clinical(folder / "clinical.csv", store)
        return WholeStore(folder, everyone, weights, people)

    def copy(self, folder):
        return shutil.copytree(self.folder / "store", folder / "store")

    def of(self, ids):
        return self.everyone.take(people=[self.everyone.samples.index(id_) for id_ in ids])

    def held_in(self, store):
        """Check that every group reads, with each person's own data, and give its people."""
        calls, types, clinical = (cohortrisk.open_cohort(store, name) for name in GROUPS)
        ids = [list(each.sample_id.values) for each in (calls, types, clinical)]
        close(calls.call_dosage.compute(scheduler="sync"), self.of(ids[0]).copies)
        alleles = types.call_allele.sel(locus="DRB1").compute(scheduler="sync").values.tolist()
        expected = self.people.loc[ids[1], ["DRB1_1", "DRB1_2"]].to_numpy().tolist()
        assert [sorted(name[-5:] for name in pair) for pair in alleles] == list(map(sorted, expected))
        close(clinical.age.compute(scheduler="sync"), self.people.loc[ids[2], "age"])
        assert all(len(each) == len(set(each)) for each in ids)
        return dict(zip(GROUPS, map(set, ids), strict=True))


def traces(store, *ids):
    """Give the files that hold one of the ids."""
    return [
        path for path in store.rglob("*") if path.is_file() and any(id_.encode() in path.read_bytes() for id_ in ids)
    ]


def leftovers(store):
    """Give the hidden files and the batches that no manifest lists, but for the record of a run that was resumed."""
    manifest = store / "genotypes/zarr.json"
    listed = manifest.read_text() if manifest.exists() else ""
    batches = [path for kind in ("segments", "batches") for path in store.glob(f"genotypes/{kind}/*/")]
    hidden = [path for path in store.rglob(".*") if path.name != ".cohortrisk"]
    return hidden + [path for path in batches if f'"{path.name}"' not in listed]
