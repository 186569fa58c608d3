"""This module chooses whom a reference is built from: a cohort without its known relatives."""

from pathlib import Path

import numpy as np
import pandas as pd

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.evaluation.labelled_scores import LabelledPeople
from cohortrisk.evaluation.study import Categories
from cohortrisk.genotypes.formats.plink_tables import PlinkFile
from cohortrisk.genotypes.hardy_weinberg import FEWEST_PEOPLE
from cohortrisk.genotypes.sources.joined import JoinedGenotypes
from cohortrisk.io.labels import PeopleTable, rows_among
from cohortrisk.io.store.labels import open_labels
from cohortrisk.io.store.people import chosen_people
from cohortrisk.reference_build.relatives import relatives_in
from cohortrisk.reference_build.spec import BuildReference
from cohortrisk.scoring.inputs import ScoreInputs

# A column named just "father" may say whether he had the disease.
_PARENT_COLUMNS = (("pat", "father_id", "fatherid", "paternal_id"), ("mat", "mother_id", "motherid", "maternal_id"))
_FAMILY_COLUMNS = ("fid", "family_id", "familyid")


def read_populations(spec: BuildReference, cohort: JoinedGenotypes | None) -> PeopleTable | None:
    """Read the labels or, if a column is named without them, a .psam among the inputs."""
    named = [column for column in (spec.by, spec.family) if column]
    own = [file.sample_path for file in (cohort.files if cohort else []) if isinstance(file, PlinkFile)]
    paths = [files.locate(spec.labels)] if spec.labels else [path for path in own if named and path.suffix == ".psam"]
    if not paths and named:
        raise InputError(f"{named[0]!r} should be a column of --labels, which is not given. Name that table.")
    if not paths:
        return None
    optional = [name for names in (*_PARENT_COLUMNS, _FAMILY_COLUMNS) for name in names]
    labels = open_labels(paths[0], id_column=spec.id_column, columns=[*named, *optional])
    for column in named:
        labels.table.require(column, remedy="Check the name")
    return labels


def _pedigrees(cohort: JoinedGenotypes | None, labels: PeopleTable | None) -> list[pd.DataFrame]:
    """Give tables of id, father, mother and family, from the labels and from PLINK's sample files."""
    tables = []
    if labels:
        table = labels.table
        columns = [table.text(table.find(*names)) for names in (*_PARENT_COLUMNS, _FAMILY_COLUMNS)]
        tables.append([labels.ids, *columns])
    for file, header in zip(cohort.files, cohort.headers, strict=True) if cohort else ():
        if isinstance(file, PlinkFile):
            frame = file.pedigree().reindex(columns=["IID", "PAT", "MAT", "FID"], fill_value="")
            # Where ids had to be made of FID and IID, so must the parents' be.
            prefix = "" if frame["IID"].equals(header.samples) else frame["FID"] + "_"
            parents = [frame[name].where(frame[name] == "0", prefix + frame[name]) for name in ("PAT", "MAT")]
            tables.append([header.samples, *parents, frame["FID"]])
    return [pd.DataFrame(dict(zip(("id", "father", "mother", "family"), each, strict=True))) for each in tables]


class ReferencePeople:
    """``ids`` are those of everyone in the inputs but the known relatives, whom ``relatives`` counts."""

    def __init__(self, spec: BuildReference, inputs: ScoreInputs) -> None:
        self._spec, self._source = spec, Path(spec.inputs[0])
        cohort = inputs.genotypes.cohort if inputs.genotypes else None
        self.labels = read_populations(spec, cohort)
        typed = [group.sample_ids() for group in inputs.groups.values()]
        every = [*([cohort.samples] if cohort else []), *(ids[chosen_people(ids, spec)] for ids in typed)]
        ids = pd.concat(every).drop_duplicates(ignore_index=True)
        everyone = len(ids)
        for pedigree in _pedigrees(cohort, self.labels):
            listed = pedigree.reindex(rows_among(pedigree["id"], ids)).fillna("").reset_index(drop=True)
            ids = ids[~relatives_in(ids, [listed["father"], listed["mother"]], listed["family"])].reset_index(drop=True)
        if self.labels and spec.family:
            families = LabelledPeople(ids, self._source, self.labels).clusters(spec.family)
            ids = ids[~pd.Series(families).duplicated()].reset_index(drop=True)
        if self.labels and spec.by and (self.populations(ids).codes < 0).all():
            raise InputError(f"{self.labels.path}: {spec.by} is empty for all of the cohort's people. Correct --by.")
        self.ids, self.relatives = ids, everyone - len(ids)
        if len(ids) < FEWEST_PEOPLE:
            without = f", without {self.relatives:,} relatives" if self.relatives else ""
            raise InputError(
                f"{spec.inputs[0]}: has {len(ids)} people{without}; a reference needs {FEWEST_PEOPLE}. "
                "Give a larger cohort" + (", or check --family." if spec.family else ".")
            )

    def populations(self, ids: pd.Series) -> Categories:
        if not (self.labels and self._spec.by):
            return Categories(np.full(len(ids), -1), [])
        return LabelledPeople(ids, self._source, self.labels).groups(self._spec.by)
