"""What ``score`` adds to raw scores: each person's group, centiles, Z scores and absolute risk."""

from collections import Counter
from typing import Any, cast

import numpy as np
import pandas as pd

from cohortrisk.core.errors import InputError, listed
from cohortrisk.core.model import Model
from cohortrisk.core.outcomes import MISSING_WEIGHT, ModelRefusedError, column_name, filled_share
from cohortrisk.core.run_files import Record
from cohortrisk.genotypes.matching.match_log import MatchLog
from cohortrisk.genotypes.matching.query import Matches
from cohortrisk.genotypes.models.haplotype_score import HaplotypeScore
from cohortrisk.genotypes.models.inputs import GenotypeInputs
from cohortrisk.genotypes.models.score_distribution import centiles_in
from cohortrisk.genotypes.models.sum_model import SumModel
from cohortrisk.io.store.root import GENOTYPES
from cohortrisk.reference.components import LEAST_PRESENT, MISSING_COLUMN, RESIDUAL_COLUMN, Components, Projection
from cohortrisk.reference.distributions import CENTILE_RANGE, SMALLEST_GROUP
from cohortrisk.reference.folder import Reference
from cohortrisk.reference.groups import EVERYONE, NO_SIMILAR_GROUP, OUTCOMES, OUTLIER, TOO_FEW_VARIANTS, Ancestry
from cohortrisk.reference.standing import CENTILE, Standing, in_stated_group
from cohortrisk.reference.summaries import Norms, Summaries, from_bits
from cohortrisk.scoring.risks import RISK, Risks
from cohortrisk.scoring.spec import Score

APPROXIMATE = "approximate_european_centile"
_GENETIC_GROUPS = (GENOTYPES, "hla")
_APPROXIMATED_MODEL = "t1d-grs2"
_POOR_FIT = 0.08
_REBUILD = "Build the reference again with --match and this cohort"
_WITHOUT_GROUP = {
    NO_SIMILAR_GROUP: "they lie between the reference's groups, so only their adjusted scores allow for ancestry",
    OUTLIER: "they are unlike anyone in the reference, and get no adjusted score either",
    TOO_FEW_VARIANTS: f"they have under {LEAST_PRESENT:.0%} of the components' variants",
}


def is_genetic(model: Model) -> bool:
    return model.group in _GENETIC_GROUPS


def _difference(norms: Norms, log: MatchLog | None) -> str:
    """Sentences on how the variants differ, and the remedy."""
    if log is None:
        return "Build it from people typed at the same loci."
    theirs = from_bits(norms.scored_on.rows, len(log.used))
    for rows, only, otherwise in (
        (theirs & ~log.used, "the reference", " or, for a VCF of variant sites only, pass --absent-as-reference"),
        (log.used & ~theirs, "the cohort", ""),
    ):
        if count := int(rows.sum()):
            more = f" and {count - 1:,} more" * (count > 1)
            return f"Only {only} has {log.name_of(int(rows.argmax()))}{more}. {_REBUILD}{otherwise}."
    return f"One of them takes a proxy where the other does not. {_REBUILD}."


def _obstacle(components: Components, matches: Matches, builds: set[str | None]) -> str:
    """Why a cohort cannot be projected, if it cannot."""
    if components.hides_reference_calls(matches):
        return "many of the components' variants are only called 'reference'. Pass --fasta to say which allele that is."
    if (present := components.present(matches)) >= LEAST_PRESENT:
        return ""
    remedy = (
        "The two are on different genome builds, and share too few variant ids."
        if len(builds - {None}) > 1
        else "If it is more than a small panel, build the reference with --match."
    )
    return (
        f"the cohort has {present:.0%} of the components' {len(components.rows):,} variants, and "
        f"{LEAST_PRESENT:.0%} is needed. {remedy}"
    )


class Centiles:
    """``accept`` each model once it is bound, pass every table through ``extended``, and then ask for ``facts``."""

    def __init__(self, spec: Score, reference: Reference | None) -> None:
        self._spec = spec
        self._reference = reference if reference and reference.summaries else None
        self._summaries = (reference and reference.summaries) or Summaries()
        self._norms: dict[str, Norms] = {}
        self._european: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._risks = Risks(spec)
        self._absent_weights: dict[str, float] = {}
        self._notes: dict[str, None] = {}
        self._groups, self._outcomes = Counter[str](), Counter[str]()
        self._residuals: dict[str, np.ndarray] = {}
        groups = self._reference.card["groups"] if self._reference else ()
        self._labelled = [name for name in groups if name != EVERYONE]
        has_components = reference and reference.components
        self._obstacle = "there are no genotypes to project." if has_components else "the reference has no components."
        names = dict.fromkeys(name for norms in self._summaries.models.values() for name in norms.groups)
        if spec.reference_group and spec.reference_group not in names:
            has = f"It has {listed(names, 30)}" if names else "Make one with `cohortrisk reference build --by`"
            raise InputError(f"{spec.reference}: has no group {spec.reference_group!r}. {has}.")

    def _norms_of(self, model: Model) -> Norms | None:
        known = self._summaries.models
        norms = next((each for each in known.values() if each.scored_on.fingerprint == model.fingerprint), None)
        if norms is None and model.id in known:
            raise ModelRefusedError(
                f"{model.id}: {self._spec.reference} was built with another file of that name, or another --ancestry. "
                "Score with that one, or build the reference again."
            )
        return norms

    def shared_rows(self, model: Model) -> np.ndarray | None:
        """The rows of a model's query that a reference built with ``--match`` confines it to."""
        norms, part = self._norms_of(model), model.variant_request
        matched = self._reference and self._reference.card["matched"]
        return from_bits(norms.scored_on.query_rows, len(part.query)) if norms and part and matched else None

    def accept(self, model: Model, facts: Record, log: MatchLog | None) -> None:
        """Raises ``ModelRefusedError`` if it is not scored here, as ``facts`` say, as it was in the reference."""
        spec, norms = self._spec, self._norms_of(model)
        if norms and norms.scored_on.variant_set != facts["variant_set"]:
            raise ModelRefusedError(
                f"{model.id}: {spec.reference} was scored on other variants ({norms.scored_on.rows_used:,} rows) than "
                f"this cohort ({facts['rows_used']:,}), so their scores do not compare. " + _difference(norms, log),
                log,
            )
        if norms and spec.reference_group and spec.reference_group not in norms.groups:
            raise ModelRefusedError(
                f"{model.id}: too few of {spec.reference_group!r} have a result in {spec.reference}. Name another."
            )
        if norms:
            self._norms[model.id] = norms
        elif self._reference and is_genetic(model):
            self._notes[f"{model.id}: the reference was built without it, and gives it no centile."] = None
        if not norms and log and model.id == _APPROXIMATED_MODEL and isinstance(model, HaplotypeScore):
            self._european[model.id] = model.distribution(log.used)
        if log and isinstance(model, SumModel):
            self._absent_weights[model.id] = log.lacking_share
        if is_genetic(model):
            self._risks.accept(model, log)

    def filled(self, id_: str, table: pd.DataFrame) -> np.ndarray:
        """The share of each person's score that was filled in. Only sums over variants are filled at a frequency."""
        if id_ not in self._absent_weights:
            return np.zeros(len(table))
        return filled_share(table[column_name(id_, MISSING_WEIGHT)].to_numpy(), self._absent_weights[id_])

    def projection(self, inputs: GenotypeInputs) -> Projection | None:
        """Onto the reference's components, if it has any and the cohort has enough of their variants."""
        reference = cast(Reference | None, inputs.reference)
        if self._norms and reference and reference.card["haploid_copies"] not in (None, inputs.cohort.haploid_copies):
            raise InputError(
                f"{self._spec.reference}: was built with --haploid-copies {reference.card['haploid_copies']}, and "
                "scores compare only on the same terms. Use the same for the cohort."
            )
        if not (reference and reference.components and inputs.reference_matches):
            return None
        builds = {reference.card["build"], inputs.build}
        self._obstacle = _obstacle(reference.components, inputs.reference_matches, builds)
        return None if self._obstacle else reference.components.bind(inputs.reference_matches)

    def _standing(self, table: pd.DataFrame, reference: Reference) -> tuple[pd.DataFrame, Standing]:
        if reference.components and self._obstacle:
            table = table.assign(
                **dict.fromkeys((*reference.components.columns, MISSING_COLUMN, RESIDUAL_COLUMN), np.nan)
            )
        standing = Standing.of(table, reference.components, self._summaries.ancestry)
        placed = standing.groups >= 0
        for counter, names, codes in (
            (self._groups, standing.names, standing.groups[placed]),
            (self._outcomes, OUTCOMES, standing.outcomes[~placed]),
        ):
            counter.update(dict(zip(names, np.bincount(codes, minlength=len(names)).tolist(), strict=True)))
        if not self._obstacle:
            residuals = table[RESIDUAL_COLUMN].to_numpy()
            for number, name in enumerate(standing.names):
                theirs = residuals[(standing.groups == number) & ~np.isnan(residuals)]
                self._residuals[name] = self._residuals.get(name, 0) + np.array([theirs.sum(), len(theirs)])
        return table, standing

    def _poor_fits(self, ancestry: Ancestry) -> list[str]:
        """On a few hundred variants one person's residual says little, but many people's mean is precise."""
        excess = {
            name: total / people / ancestry.groups[name].mean_residual - 1
            for name, (total, people) in self._residuals.items()
            if people >= SMALLEST_GROUP
        }
        return [
            f"Those placed in {name} fit the components {value:.0%} worse than its own people do. The reference may "
            "lack their ancestry, or the genotypes differ in quality, so their centiles and Z scores may be off."
            for name, value in excess.items()
            if value > _POOR_FIT
        ]

    def extended(self, table: pd.DataFrame) -> pd.DataFrame:
        added: list[tuple[str, Any]] = []
        if self._reference:
            table, standing = self._standing(table, self._reference)
            added += standing.person_columns().items()
        for id_ in dict.fromkeys((*self._norms, *self._european, *self._risks.wanted)):
            scores, filled, columns = table[id_].to_numpy(), self.filled(id_, table), {}
            stated, centiles, whose = self._spec.reference_group, None, ""
            if id_ in self._norms:
                columns = standing.model_columns(self._norms[id_], scores, filled, stated)
                centiles = columns[in_stated_group(CENTILE, stated) if stated else CENTILE]
                whose = stated or "the person's own group"
                if id_ in self._risks.wanted:
                    centiles = self._risks.where_accuracy_holds(id_, centiles, standing, self._labelled)
            if id_ in self._european:
                centiles, whose = centiles_in(*self._european[id_], scores), "people of European ancestry"
                columns[APPROXIMATE] = np.clip(centiles, *CENTILE_RANGE)
            # A model that was calibrated on outcomes gives a better risk itself.
            if id_ in self._risks.wanted and column_name(id_, RISK) not in table:
                columns |= self._risks.columns(id_, centiles, filled, whose)
            added += [(column_name(id_, what), values) for what, values in columns.items()]
        if not added:
            return table
        more = [pd.Series(values, table.index, name=name, copy=False) for name, values in added]
        return pd.concat([table, *more], axis=1)

    def described(self, id_: str) -> Record:
        built = {"reference": self._reference.card["fingerprint"]} if self._reference and id_ in self._norms else {}
        return built | self._risks.described(id_)

    def facts(self) -> tuple[Record, list[str]]:
        """For ``run.json``, and notes."""
        notes, ancestry = [*self._notes, *self._risks.notes], self._summaries.ancestry
        if not self._reference:
            return {}, notes
        if self._obstacle:
            notes.append(f"No ancestry adjustment: {self._obstacle}")
        else:
            notes += [f"No group for {count:,}: {_WITHOUT_GROUP[key]}." for key, count in (+self._outcomes).items()]
        notes += self._poor_fits(ancestry) if ancestry else []
        if self._labelled and not any(self._groups[name] for name in self._labelled) and not self._spec.reference_group:
            notes.append(f"To compare everyone with one of {listed(self._labelled)}, pass --reference-group.")
        clouds = {
            name: {"centre": cloud.centre, "covariance": cloud.covariance}
            for name, cloud in (ancestry.groups if ancestry and not self._obstacle else {}).items()
        }
        facts = {"groups": dict(self._groups), "without_group": dict(+self._outcomes), "clouds": clouds}
        return {"ancestry": facts}, notes
