"""The genotypes that a network is trained on: a cohort's calls at the variants of ``--panel``."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from cohortrisk.core import files
from cohortrisk.core.errors import InputError, listed
from cohortrisk.core.executor import Executor
from cohortrisk.core.model_loading import load_model, named_model
from cohortrisk.core.outcomes import column_name
from cohortrisk.genotypes.hardy_weinberg import variant_weights
from cohortrisk.genotypes.matching.query import UNKNOWN, Placement, Query
from cohortrisk.genotypes.models.call_evidence import evidence_in
from cohortrisk.genotypes.models.cohort_check import TRUST_CALLS, CohortCheck
from cohortrisk.genotypes.models.haplotype_score import HaplotypeScore, score_on
from cohortrisk.genotypes.models.inputs import GenotypeInputs
from cohortrisk.genotypes.models.panel import Panel
from cohortrisk.genotypes.models.panel_calls import PanelCalls
from cohortrisk.genotypes.models.polygenic import PolygenicScore
from cohortrisk.genotypes.options import ModelOptions
from cohortrisk.genotypes.sources.shape import Shape
from cohortrisk.genotypes.spec import TrainsOnGenotypes
from cohortrisk.genotypes.variants import POOLED
from cohortrisk.io import delimited
from cohortrisk.io.table import is_text
from cohortrisk.io.text_columns import as_text

MOST_VARIANTS = 5_000
_NAME = "the panel"
_PEOPLE_AT_ONCE = 1 << 15
_ID_HEADERS = {"id", "rsid", "snp", "variant", "variant_id"}


def _plain_panel(query: Query) -> Panel:
    return Panel(_NAME, query, np.full(len(query), np.nan), np.ones(len(query)))


def _listed_ids(name: str) -> pd.Series | None:
    """The ids of a file that has one on each line; None for anything else."""
    path = files.locate(name)
    if named_model(name) or not path.is_file() or not is_text(path):
        return None
    lines = (line.strip().strip(",;").strip('"') for line in islice(delimited.lines(path), 10 * MOST_VARIANTS))
    ids = [line for line in lines if line and not delimited.COMMENT.match(line) and line.lower() not in _ID_HEADERS]
    return as_text(list(dict.fromkeys(ids))) if ids and not any(set(id_) & set("\t ,;") for id_ in ids) else None


def load_panel(name: str, options: ModelOptions) -> tuple[Panel, np.ndarray | None]:
    """The panel, and each variant's beta where the source has them. A list of ids gives a panel without alleles."""
    if (ids := _listed_ids(name)) is not None:
        blank = as_text([""] * len(ids))
        return _plain_panel(Query(ids, blank, blank, [], np.full(len(ids), UNKNOWN, np.int8))), None
    model = load_model(name, options)
    if isinstance(model, HaplotypeScore):
        return model.as_panel(variant_weights(model.values, model.frequencies)), model.values[:, 1]
    if isinstance(model, PolygenicScore):
        return model.as_panel()
    raise InputError(f"{name}: is no panel. Give t1d-grs2, t1d-grs1, a scoring file, or a list of variant ids.")


def _refuse_too_many(source: str, variants: int) -> None:
    if variants > MOST_VARIANTS:
        raise InputError(
            f"{source}: has {variants:,} variants; a network takes up to {MOST_VARIANTS:,}. Give a smaller --panel."
        )


class TrainingPanel:
    """Without ``--panel``, it is all of the cohort's variants. ``read`` comes before ``copies``."""

    def __init__(self, spec: TrainsOnGenotypes) -> None:
        self._spec, self._asked, self.betas = spec, None, None
        if spec.panel:
            self._asked, self.betas = load_panel(spec.panel, spec)
        self.inputs = GenotypeInputs(spec, [self._asked] if self._asked else [])
        self.cohort = self.inputs.cohort
        self.notes: list[str] = []
        _refuse_too_many(
            spec.panel or self.cohort.name, len(self._asked) if self._asked else Shape.of(self.cohort).variants
        )

    def _named_by_cohort(self) -> Panel:
        """ALT is the allele counted."""
        index = self.inputs.index
        table = index.table.assign(site=index.sites).query(f"alt_index != {POOLED} and span == 0 and alt != ''")
        if self._asked:
            ids = self._asked.query.ids
            if len(lacking := ids[~ids.isin(table["id"])]):
                raise InputError(
                    f"{self._spec.panel}: {listed(lacking)} not found in {self.cohort.name}. Remove or correct them."
                )
            table = table[table["id"].isin(ids)]
        table = table.reset_index(drop=True)
        placement = Placement(index.build, table["site"].to_numpy())
        return _plain_panel(Query(table["id"], table["alt"], table["ref"], [placement], np.zeros(len(table), np.int8)))

    def read(self, executor: Executor) -> None:
        """Sets ``panel``, and ``found``: its variants in the cohort."""
        own = self._asked is None or self.betas is None
        self.inputs.scan(executor, as_listed=own)
        self.panel = replace(self._asked, id=_NAME) if self._asked and not own else self._named_by_cohort()
        # A cohort's own variants are on its own strand.
        options = self._spec.model_copy(update={"strand": "forward", "ambiguous": "keep"}) if own else self._spec
        self.found = self.panel.bind(self.inputs.index, options)
        self._calls = PanelCalls(executor.work / "panel")
        self._calls.read(self.inputs, self.found, executor)
        if score := score_on(self.panel.query):
            self._check_calls(score, executor)

    def _check_calls(self, score: HaplotypeScore, executor: Executor) -> None:
        """A network that learned a SNP on the wrong strand would be wrong in every sound cohort."""
        check, people = CohortCheck(score.id, score, self.found.log), np.arange(len(self.cohort.samples))
        for some in np.array_split(people, 1 + len(people) // _PEOPLE_AT_ONCE):
            evidence = pd.DataFrame(evidence_in(score, self.copies(some)))
            check.observed(evidence.rename(columns=lambda what: column_name(score.id, what)))
        fault = check.fault()
        if fault and not self._spec.trust_calls:
            executor.discard_work()
            raise InputError(f"{fault.text} {TRUST_CALLS}")
        self.notes = [fault.text] if fault else check.notes()

    def copies(self, rows: np.ndarray) -> np.ndarray:
        """For these of the cohort's people, as ``PanelCalls`` gives them."""
        return self._calls.copies(rows) if len(rows) else np.zeros((0, len(self.panel)))
