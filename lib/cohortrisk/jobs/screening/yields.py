"""Setting a cut, and the yield at it, in all and for each stratum."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from cohortrisk.errors import InputError, listed
from cohortrisk.evaluation.cuts import Mixture, Sample, candidate_cuts
from cohortrisk.evaluation.screening import Tally, binormal_flag_rate, check_consistent, tallied_yield
from cohortrisk.jobs.context import Record
from cohortrisk.jobs.screening.people import ScreenedPeople
from cohortrisk.schemas.analysis import DEFAULT_SENSITIVITY, Screen

NO_STRATUM, NO_GROUP = "(no value)", "(no group)"
_CURVE_SHARES = np.geomspace(0.001, 1, 61)


def _tallies(samples: dict[str, Sample], cut: float) -> dict[str, Tally]:
    return {name: sample.tally(cut) for name, sample in samples.items()}


def _has_results(samples: dict[str, Sample]) -> bool:
    return any(len(sample.ordered) for sample in samples.values())


class Screening:
    def __init__(self, spec: Screen, people: dict[str, ScreenedPeople], auc: float | None) -> None:
        self._spec, self._auc = spec, auc
        self.samples = {name: Sample.of(each.scores) for name, each in people.items()}
        if empty := [name for name, sample in self.samples.items() if not len(sample.ordered)]:
            raise InputError(f"{spec.scores}: nobody in the {empty[0]} has a result. See the score run's notes.")
        self._candidates = candidate_cuts(list(self.samples.values()))
        strata = {name: each.by_stratum(NO_STRATUM if spec.by else NO_GROUP) for name, each in people.items()}
        every = {stratum: {name: strata[name][stratum] for name in people} for stratum in next(iter(strata.values()))}
        self.strata = {
            stratum: samples for stratum, samples in every.items() if any(s.members for s in samples.values())
        }
        self.notes: dict[str, None] = {}
        if spec.centile_of and spec.centile_of not in self.strata:
            has = f"Name one of {listed(self.strata, 30)}" if self.strata else "Divide people with --by"
            raise InputError(f"{spec.scores}: has no stratum {spec.centile_of!r} for --centile-of. {has}.")
        if spec.centile_of and not self.population(spec.risks[0], spec.centile_of).share_with_result:
            raise InputError(f"{spec.scores}: nobody in {spec.centile_of!r} has a result. See the score run's notes.")

    def population(self, risk: float, stratum: str | None = None) -> Mixture:
        """The population cohort, else the study reweighted to the risk; or one stratum of that."""
        samples = self.samples if stratum is None else self.strata[stratum]
        shares = {"cohort": 1.0} if "cohort" in self.samples else {"cases": risk, "controls": 1 - risk}
        return Mixture([(samples[name], share) for name, share in shares.items()], self._candidates)

    def cut(self, risk: float) -> float:
        spec, population = self._spec, self.population(risk, self._spec.centile_of)
        if spec.cut is not None:
            return float(spec.cut)
        if spec.centile is not None:
            return population.lowest_cut_within((1 - spec.centile / 100) * population.share_with_result)
        if spec.capacity is not None:
            return population.lowest_cut_within(spec.capacity / spec.population)
        target = DEFAULT_SENSITIVITY if spec.sensitivity is None else spec.sensitivity
        cases = population if self._auc else Mixture([(self.samples["cases"], 1)], self._candidates)
        if target > (reach := cases.share_with_result):
            raise InputError(
                f"Only {reach:.1%} of cases have a result, so no cut finds {target:.1%}. Lower --sensitivity."
            )
        return cases.highest_cut_reaching(
            reach * binormal_flag_rate(target / reach, risk, self._auc) if self._auc else target
        )

    def _row(self, risk: float, tallies: dict[str, Tally], cut: float | None, **more: Any) -> Record:
        row = {"risk": risk, **more, **tallied_yield(self._spec, risk, tallies, self._auc), "cut": cut}
        return row | {"tallies": {name: asdict(tally) for name, tally in tallies.items()}}

    def _own_cuts(self, risk: float, cut: float) -> dict[str, float]:
        """For each stratum, the cut that flags the share of it that the common cut flags of those it was set on."""
        base, centile = self.population(risk, self._spec.centile_of), self._spec.centile
        share = base.share_above(cut) / base.share_with_result if centile is None else 1 - centile / 100
        each = {stratum: self.population(risk, stratum) for stratum in self.strata}
        return {stratum: people.lowest_cut_within(share * people.share_with_result) for stratum, people in each.items()}

    def _can_be(self, row: Record) -> bool:
        """A stratum that was asked for must be consistent. A reference's may be too small to be, and is left out."""
        try:
            check_consistent(row)
        except InputError:
            if self._spec.by:
                raise
            self.notes[f"Left out: {row['stratum']}, on which the study and the cohort disagree."] = None
            return False
        return True

    def result(self, risk: float) -> Record:
        """With ``strata``, each row has ``own_cut`` too: the same figures if every stratum has a cut of its own."""
        cut = self.cut(risk)
        whole = self._row(risk, _tallies(self.samples, cut), cut)
        check_consistent(whole)
        if not self.strata:
            return whole
        cuts = self._own_cuts(risk, cut)
        own = {stratum: _tallies(self.strata[stratum], each) for stratum, each in cuts.items()}
        rows = [
            self._row(risk, _tallies(samples, cut), cut, stratum=stratum)
            | {"own_cut": self._row(risk, own[stratum], cuts[stratum] if _has_results(samples) else None)}
            for stratum, samples in self.strata.items()
        ]
        together = {
            name: replace(sample.tally(cut), flagged=sum(tallies[name].flagged for tallies in own.values()))
            for name, sample in self.samples.items()
        }
        return whole | {"own_cut": self._row(risk, together, None), "strata": list(filter(self._can_be, rows))}

    def curve(self, risk: float) -> list[dict[str, Any]]:
        cuts = dict.fromkeys(map(self.population(risk).lowest_cut_within, _CURVE_SHARES))
        return [{name: asdict(sample.tally(cut)) for name, sample in self.samples.items()} for cut in cuts]
