"""This module finds an earlier result for a store that has grown since, whose people need not be scored again."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow.parquet

from cohortrisk.core.run_files import Record, is_unchanged, read_record
from cohortrisk.genotypes.sources.joined import JoinedGenotypes
from cohortrisk.genotypes.store.batch import GenotypeStore
from cohortrisk.io.scores import ModelFacts

# This key of run.json has the fingerprint of all that the scores depend on but the batches of genotypes.
BASIS = "fingerprint_without_genotypes"
_PEOPLE_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class EarlierScores:
    """The run in ``folder`` left this ``record``. It scored the cohort's first ``batches``, and no others."""

    folder: Path
    record: Record
    batches: int

    @staticmethod
    def find(folder: Path, basis: str, cohort: JoinedGenotypes) -> "EarlierScores | None":
        record = read_record(folder)
        if not record or record.get(BASIS) != basis or not isinstance(cohort.files[-1], GenotypeStore):
            return None
        before = [each["fingerprint"] for each in record["inputs"][: record["genotype_inputs"]]]
        if len(before) >= len(cohort.files) or before != [file.fingerprint() for file in cohort.files[: len(before)]]:
            return None
        is_whole = is_unchanged(folder, record)
        return EarlierScores(folder, record, len(before)) if is_whole else None

    def still_hold(self, cohort: JoinedGenotypes, models: Mapping[str, ModelFacts], *, assumes_ref: bool) -> bool:
        """Say whether there are new people, while the others have the data and the models' rows that they had."""
        # A new file can show which allele is REF, or put that in doubt, and so change the others' missing calls.
        if any(each.get("rows_of_unknown_reference") for each in (*models.values(), *self.record["models"].values())):
            return False
        # The first VCF takes the assumption away from the files before it.
        if assumes_ref and all(cohort.is_array[: self.batches]):
            return False
        is_new = [{file >= self.batches for file in each.files} for each in cohort.subcohorts]
        used = [{id_: each["variant_set"] for id_, each in facts.items()} for facts in (models, self.record["models"])]
        return {True} in is_new and {True, False} not in is_new and used[0] == used[1]

    def tables(self, like: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """Give the earlier scores in pieces, with the columns and the types of a table of new ones."""
        with (self.folder / "scores.parquet").open("rb") as handle:
            for batch in pyarrow.parquet.ParquetFile(handle).iter_batches(_PEOPLE_AT_ONCE, columns=list(like.columns)):
                yield batch.to_pandas(use_threads=False).astype(like.dtypes)
