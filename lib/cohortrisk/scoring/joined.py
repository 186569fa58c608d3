"""Any models on one cohort: which inputs each reads, which are refused, and their scores joined by id."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.executor import Executor
from cohortrisk.core.model import Model
from cohortrisk.core.outcomes import ModelRefusedError, column_name
from cohortrisk.core.run_files import Record
from cohortrisk.genotypes.matching.match_log import MatchLog
from cohortrisk.genotypes.models.inputs import (
    GenotypeInputs,
    describe_cohort,
    limited_to,
    wanted_genotypes,
)
from cohortrisk.genotypes.models.panel import FoundPanel
from cohortrisk.genotypes.models.sum_model import BoundModel, SumModel
from cohortrisk.genotypes.sources.opening import has_genotypes
from cohortrisk.io.export import marked, write_tables
from cohortrisk.io.labels import rows_among
from cohortrisk.io.store.finding import find_group
from cohortrisk.io.store.groups import StoreGroup
from cohortrisk.io.store.root import GENOTYPES
from cohortrisk.reference.folder import Reference
from cohortrisk.scoring.blocks import BlockScoring
from cohortrisk.scoring.centiles import Centiles, is_genetic
from cohortrisk.scoring.checks import Checks
from cohortrisk.scoring.earlier import EarlierScores
from cohortrisk.scoring.spec import Score
from cohortrisk.scoring.sums import SumScoring

REFUSED_LOG = "refused_match_log"


def _input_summary(log: pd.DataFrame) -> dict[str, Any]:
    return {
        "rows": len(log),
        "rows_used": int(log["used"].sum()),
        "weight_covered": float(log["weight_share"][log["used"]].sum()),
        "row_outcomes": dict(Counter(log["outcome"])),
        "variant_set": files.fingerprint(log["used"].tolist()),
    }


class Scoring:
    """Call ``bind``, then ``compute``, read ``tables`` to the end, and then ask for ``facts``.

    ``projects`` opens the genotypes even if no model reads them. ``shared`` confines models to rows of their queries.
    """

    def __init__(
        self, spec: Score, models: Sequence[Model], refused: dict[str, str], *, projects: bool = False
    ) -> None:
        self.spec, self.refused = spec, refused
        self.groups: dict[str, StoreGroup] = {}
        self.models = [model for model in models if self._finds_its_group(model)]
        if not self.models:
            raise InputError("\n".join(refused.values()))
        wanted = wanted_genotypes(self.models, has_genotypes(spec.inputs))
        self.reference = reference = Reference.load(files.locate(spec.reference)) if spec.reference else None
        self.centiles, self.checks = Centiles(spec, reference), Checks(spec)
        if reference and reference.components and any(map(is_genetic, self.models)):
            projects = has_genotypes(spec.inputs)
        self.genotypes = GenotypeInputs(spec, wanted, reference) if wanted or projects else None
        made_up = [group.simulated for group in self.groups.values()]
        made_up += [self.genotypes.cohort.simulated] if self.genotypes else []
        # Real people scored with a model of simulated ones are labelled as simulated, and protected as real.
        self.only_simulated = all(made_up)
        self.simulated = any(made_up) or any(model.describe().get("simulated") for model in self.models)
        self.simulated |= bool(reference and reference.is_built and reference.card["simulated"])
        self.shared: dict[str, np.ndarray] = {}
        self.sums: SumScoring | None = None
        self.blocks: list[BlockScoring] = []
        self.match_logs: dict[str, MatchLog] = {}
        self.input_logs: dict[str, pd.DataFrame] = {}
        self._described: dict[str, Record] = {}
        self._people = 0
        self._earlier: EarlierScores | None = None

    def _finds_its_group(self, model: Model) -> bool:
        if model.group not in (GENOTYPES, *self.groups):
            try:
                self.groups[model.group] = find_group(self.spec.inputs, model.group)
            except InputError as error:
                self.refused[model.id] = f"{model.id}: {error}"
        return model.id not in self.refused

    def bind(self, executor: Executor) -> None:
        """Models that the cohort cannot be scored with join ``refused``, and their match log is written."""
        inputs, refused_logs = self.genotypes, {}
        bound: dict[Model, BoundModel] = {}
        if inputs and not inputs.scanned:
            inputs.scan(executor, also=[inputs.reference.query()] if inputs.reference and not inputs.models else ())
        executor.stage("matching")
        with executor.threads() as pool:
            searches = [pool.submit(self._found, model) for model in self.models]
            for model, search in zip(self.models, searches, strict=True):
                try:
                    # Sums share one pass over the genotypes. Any other model is given blocks of people.
                    if isinstance(model, SumModel):
                        self._accept(model, None, search.result().log)
                        bound[model] = search.result()
                    else:
                        self.blocks.append(self._bind_block_model(model, search.result()))
                except ModelRefusedError as error:
                    self.refused[model.id] = " ".join([str(error), *(inputs.cohort.notes if inputs else [])])
                    if error.log:
                        refused_logs[model.id] = error.log
                        self.refused[model.id] += f" Every row's outcome is in {executor.folder / REFUSED_LOG}.tsv."
        if refused_logs:
            write_tables(executor.staging / REFUSED_LOG, self.log_tables(refused_logs), ["tsv"])
            executor.publish_now(f"{REFUSED_LOG}.tsv")
        self.models = [model for model in self.models if model.id not in self.refused]
        if not self.models:
            executor.discard_work()
            raise InputError("\n".join(self.refused.values()))
        projection = self.centiles.projection(inputs) if inputs else None
        self.sums = SumScoring(inputs, bound, self.spec, projection) if inputs and (bound or projection) else None
        _require_distinct(self.sums.columns if self.sums else [])

    def _found(self, model: Model) -> Any:
        """The model, or its panel, bound to the genotypes; None if it does without them."""
        shared, part = self.shared.get(model.id, self.centiles.shared_rows(model)), model.variant_request
        return limited_to(part, shared).bind(self.genotypes.index, self.spec) if part and self.genotypes else None

    def _accept(self, model: Model, checked: pd.DataFrame | None, log: MatchLog | None) -> None:
        facts = model.describe() | {"fingerprint": model.fingerprint}
        facts |= ({} if checked is None else _input_summary(checked)) | (log.summary() if log else {})
        self.centiles.accept(model, facts, log)
        self.checks.accept(model, log)
        self._described[model.id] = facts | self.centiles.described(model.id)
        if checked is not None:
            self.input_logs[model.id] = checked
        if log:
            self.match_logs[model.id] = log

    def _bind_block_model(self, model: Model, found: FoundPanel | None) -> BlockScoring:
        group, inputs = self.groups.get(model.group), self.genotypes
        checked = model.check(group, self.spec) if group else None
        self._accept(model, checked, found.log if found else None)
        return BlockScoring(model, self.spec, group, inputs, found)

    def keep(self, earlier: EarlierScores) -> None:
        """Take the earlier people's scores as they are, unless the people who have come since could change them."""
        inputs = self.genotypes
        is_independent = not self.groups and not (self.sums and self.sums.depends_on_others)
        assumes = self.spec.absent_as_reference
        if inputs and is_independent and earlier.still_hold(inputs.cohort, self._described, assumes_reference=assumes):
            inputs.leave_out(earlier.record["people"])
            self._earlier = earlier

    def compute(self, executor: Executor) -> None:
        for scoring in filter(None, (self.sums, *self.blocks)):
            scoring.compute(executor)

    def described(self) -> dict[str, Record]:
        return {id_: dict(facts) for id_, facts in self._described.items()}

    def log_tables(self, logs: dict[str, MatchLog]) -> Iterator[pd.DataFrame]:
        models = pd.CategoricalDtype(list(logs))
        for number, log in enumerate(logs.values()):
            for table in log.tables():
                table.insert(0, "model", pd.Categorical.from_codes(np.full(len(table), number), dtype=models))
                yield marked(table, self.simulated)

    def tables(self) -> Iterator[pd.DataFrame]:
        """The rows of ``scores.parquet``, in pieces."""
        tables = self.checks.over([self._joined()] if self.blocks or not self.sums else self.sums.tables())
        if self._earlier:
            first = next(tables)
            tables = chain(self._earlier.tables(first), [first], tables)
        for table in tables:
            self._people += len(table)
            table = self.centiles.extended(table)
            _require_distinct(list(table.columns[1:]))
            yield marked(table, self.simulated)

    def _joined(self) -> pd.DataFrame:
        """Everyone whom any model reads. Someone whom one does not read gets an outcome such as ``no_hla``."""
        tables = [(GENOTYPES, pd.concat(self.sums.tables(), ignore_index=True))] if self.sums else []
        for each in self.blocks:
            names = {what: column_name(each.model.id, what) for what in each.scores if what != "sample_id"}
            tables.append((each.model.group, each.scores.rename(columns=names).reset_index(drop=True)))
        _require_distinct([name for _, table in tables for name in table.columns[1:]])
        ids = tables[0][1]["sample_id"]
        if not all(table["sample_id"].equals(ids) for _, table in tables[1:]):
            ids = pd.concat([table["sample_id"] for _, table in tables]).drop_duplicates(ignore_index=True)
        outcomes = {column_name(model.id, "outcome") for model in self.models}
        return pd.concat([ids, *map(partial(_for_everyone, ids, outcomes), tables)], axis=1)

    def facts(self) -> Record:
        """For ``run.json``."""
        outcomes = dict(self.sums.outcomes) if self.sums else {}
        reasons = dict.fromkeys(outcomes, self.sums.reasons()) if self.sums else {}
        described = self.described()
        notes = [*(self.genotypes.notes if self.genotypes else [])]
        notes += [f"{id_}: {note}" for id_, log in self.match_logs.items() for note in log.matches.notes]
        if self._earlier:
            kept = self._earlier.record["people"]
            notes.append(f"Scored {self._people - kept:,} new people, and kept the scores of the other {kept:,}.")
        notes += [note for facts in described.values() for note in facts.get("notes", [])] + self.checks.notes
        for each in self.blocks:
            outcomes[each.model.id] = Counter(each.scores["outcome"].value_counts(sort=False).to_dict())
            reasons[each.model.id] = dict(each.model.reasons)
            notes += [f"{each.model.id}: {note}" for note in each.model.notes(each.scores)]
        for model in self.models:
            counts, group = outcomes[model.id], model.group
            counts.update(self._earlier.record["models"][model.id]["people_outcomes"] if self._earlier else {})
            counts[f"no_{group}"] = self._people - counts.total()
            why = reasons[model.id] | {f"no_{group}": f"the cohort has no {group} data for them"}
            notes += [f"{model.id}: no result for {counts[name]:,}: {why[name]}." for name in why if counts[name]]
            described[model.id]["people_outcomes"] = dict(+counts)
        cohort = describe_cohort(self.genotypes.cohort) if self.genotypes else {"inputs": []}
        cohort["inputs"] += [{"path": str(g.path), "fingerprint": g.fingerprint()} for g in self.groups.values()]
        ancestry, more = self.centiles.facts()
        said = {"people": self._people, "simulated": self.simulated, "only_simulated": self.only_simulated}
        return cohort | said | ancestry | {"models": described, "refused": self.refused, "notes": notes + more}


def _require_distinct(columns: list[str]) -> None:
    if (clash := Counter(["sample_id", "simulated", *columns]).most_common(1)[0])[1] > 1:
        raise InputError(f"Two columns of the scores would be named {clash[0]!r}. Rename the model's file.")


def _for_everyone(ids: pd.Series, outcomes: set[str], scored: tuple[str, pd.DataFrame]) -> pd.DataFrame:
    group, table = scored
    rows, table = rows_among(table["sample_id"], ids), table.drop(columns="sample_id")
    if np.array_equal(rows, np.arange(len(table))):
        return table
    flags = dict.fromkeys(table.select_dtypes(bool), "boolean")
    table = table.astype(flags).reindex(rows).reset_index(drop=True)
    for name in outcomes & set(table):
        table[name] = table[name].cat.add_categories(f"no_{group}").fillna(f"no_{group}")
    return table
