"""This module fits the summaries that a reference keeps, from the scores and places of its own people."""

from dataclasses import replace
from typing import Final

import numpy as np
import pandas as pd

from cohortrisk.core.errors import InputError, listed
from cohortrisk.evaluation.study import Categories
from cohortrisk.genotypes.hardy_weinberg import FEWEST_PEOPLE
from cohortrisk.genotypes.matching.match_log import MatchLog
from cohortrisk.io.scores import ModelFacts
from cohortrisk.io.text_columns import is_among
from cohortrisk.reference.components import MISSING_COLUMN, RESIDUAL_COLUMN, Components
from cohortrisk.reference.distributions import SMALLEST_GROUP
from cohortrisk.reference.folder import Reference
from cohortrisk.reference.populations import EVERYONE, Ancestry
from cohortrisk.reference.summaries import (
    ScoredOn,
    Summaries,
    as_bits,
    filled_by_ancestry,
    fit_ancestry,
    fit_norms,
    large_populations,
)
from cohortrisk.reference_build.people import ReferencePeople
from cohortrisk.scoring.matching import MatchedModels

_MODEL_FACTS: Final = ("rows", "rows_used", "weight_covered")


def _ancestry(
    components: Components, table: pd.DataFrame, populations: Categories, fitting: pd.Series
) -> tuple[Ancestry, np.ndarray, dict[str, float]]:
    """Fit the ancestry, and give everyone's place as a newcomer and the share of each population placed in it."""
    places, residuals = table[components.columns].to_numpy(copy=True), table[RESIDUAL_COLUMN].to_numpy(copy=True)
    own = is_among(table["sample_id"], fitting)
    places[own], residuals[own] = components.as_if_left_out(places[own], residuals[own])
    members = large_populations(populations.codes, populations.names, ~np.isnan(residuals))
    if members[EVERYONE].sum() < SMALLEST_GROUP:
        raise InputError("Too few people have calls at the components' variants. Pass --components 0.")
    ancestry, places = fit_ancestry(places, residuals, members, components.used), places[:, : components.used]
    placed, _ = ancestry.place(places, residuals, table[MISSING_COLUMN].to_numpy())
    shares = {name: round(float((placed[members[name]] == n).mean()), 2) for n, name in enumerate(ancestry.groups)}
    return ancestry, np.where(np.isnan(residuals)[:, None], np.nan, places), shares


def _scored_on(facts: ModelFacts, log: MatchLog | None) -> ScoredOn:
    bits = (as_bits(log.used), as_bits(log.matches.used)) if log else ()
    return ScoredOn(facts["fingerprint"], facts["variant_set"], facts["rows_used"], *bits)


def summarise(
    draft: Reference, matched: MatchedModels, table: pd.DataFrame, people: ReferencePeople, fitting: pd.Series
) -> tuple[Reference, list[str]]:
    """Give the whole reference, and notes, from a ``table`` of scores. The ids in ``fitting`` made the components."""
    populations, described, notes = people.populations(table["sample_id"]), matched.facts, []
    ancestry, places, placed = None, None, dict[str, float]()
    if draft.components:
        ancestry, places, placed = _ancestry(draft.components, table, populations, fitting)
    norms = {}
    for model in (each.model for each in matched.models.values()):
        scores = table[model.id].to_numpy()
        known = ~np.isnan(scores)
        members = large_populations(populations.codes, populations.names, known)
        if members[EVERYONE].sum() < FEWEST_PEOPLE or not np.ptp(scores[members[EVERYONE]]):
            raise InputError(
                f"{model.id}: {known.sum():,} of the reference's {len(known):,} people have a result, and it needs "
                f"{FEWEST_PEOPLE} whose scores differ. `cohortrisk score` on the same input says why."
            )
        if not known.all():
            notes.append(f"{model.id}: no result for {(~known).sum():,}, who are left out.")
        is_probability = model not in matched.sums and bool(((scores[known] >= 0) & (scores[known] <= 1)).all())
        scored_on = _scored_on(described[model.id], matched.match_logs.get(model.id))
        scores = filled_by_ancestry(scores, matched.centiles.filled(model.id, table), members, places)
        norms[model.id] = fit_norms(scored_on, scores, members, places, is_probability)
    members = large_populations(populations.codes, populations.names, np.ones(len(table), bool))
    present = [name for number, name in enumerate(populations.names) if (populations.codes == number).any()]
    if small := [name for name in present if name not in members]:
        notes.append(f"{len(small)} group(s) have under {SMALLEST_GROUP} people, too few to describe.")
    if populations.names and (unlabelled := int((populations.codes < 0).sum())):
        notes.append(f"{unlabelled:,} have no population in the labels, and are in no group.")
    if small and len(members) == 1:
        raise InputError(
            f"{people.labels and people.labels.path}: none of the groups {listed(small)} has {SMALLEST_GROUP} "
            "people here. Name a column of broader populations with --by, or leave that out."
        )
    card = draft.card | {
        "people": len(table),
        "groups": {
            name: {"people": int(some.sum()), **({"placed_in_it": placed[name]} if name in placed else {})}
            for name, some in members.items()
        },
        "models": {id_: {key: facts[key] for key in _MODEL_FACTS} for id_, facts in described.items()},
    }
    return replace(draft, card=card, summaries=Summaries(norms, ancestry)), notes
