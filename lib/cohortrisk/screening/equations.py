"""This module computes screening yield from Equations 3 and 4 of Zhao et al. 2017 (doi:10.1002/dmrr.2921).

Every rate here is an array whose last axis starts with the estimate; any other values on it are draws that give its
interval.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cohortrisk.core.errors import InputError
from cohortrisk.evaluation.assumed_accuracy import AssumedAccuracy
from cohortrisk.evaluation.rates import ratio
from cohortrisk.screening.results import Assumed, Quantity, SampleName, Yield, as_yield
from cohortrisk.screening.spec import Screen

DRAWS = 40_000
WITH_INTERVALS: Sequence[Quantity] = (
    "positives", "flag_rate", "false_positives", "cases_detected", "cases_missed", "coverage", "ppv", "npv",
    "number_needed_to_screen", "number_needed_to_follow", "cost_per_case_detected",
)  # fmt: skip
# These need no assumed AUC, unless a second test follows.
_COUNTED: Sequence[Quantity] = ("positives", "flag_rate")


@dataclass(frozen=True)
class Tally:
    """A ``Tally`` counts a stratum's ``members`` among ``total`` people, and those flagged or with no result."""

    total: int
    members: int
    flagged: int
    no_result: int

    @staticmethod
    def together(strata: Sequence["Tally"]) -> "Tally":
        members, flagged, no_result = np.sum([(each.members, each.flagged, each.no_result) for each in strata], axis=0)
        return Tally(strata[0].total, int(members), int(flagged), int(no_result))


Tallies = dict[SampleName, Tally]
# Strata are keyed by name. People who are not divided are one stratum.
Strata = Mapping[str, Tallies]


class Sampling:
    """A ``Sampling`` reads rates from counts. Each rate is its estimate, followed by draws from Jeffreys' posterior.

    A report reads them from rounded counts instead, as ranges, so formulas use rates only through these methods or in
    ways that rise with them.
    """

    def __init__(self, draws: int = DRAWS) -> None:
        self._draws, self._random = draws, np.random.default_rng(0)

    def share(self, count: int, whole: int, of_nobody: float = 0) -> np.ndarray:
        estimate = count / whole if whole else of_nobody
        return np.append(estimate, self._random.beta(count + 0.5, whole - count + 0.5, self._draws))

    def fixed_share(self, count: int, whole: int) -> np.ndarray:
        """Give a share that gets no interval."""
        return np.array([count / max(whole, 1)])

    def rest(self, share: np.ndarray) -> np.ndarray:
        return 1 - share

    def mean(self, weights: Sequence[Any], values: Sequence[Any]) -> np.ndarray:
        return ratio(sum(weight * value for weight, value in zip(weights, values, strict=True)), sum(weights))

    def crossed(self, *rates: Any) -> Sequence[Any]:
        """Make rates ready to be combined by any formula."""
        return rates


def _centred(rate: np.ndarray) -> np.ndarray:
    """Centre the draws on the estimate. Each stratum's prior pulls towards one half, and in a sum the pulls add up."""
    if rate.shape[-1] == 1:
        return rate
    estimate, draws = rate[..., :1], rate[..., 1:]
    return np.concatenate([estimate, np.clip(draws - draws.mean(-1, keepdims=True) + estimate, 0, 1)], axis=-1)


def _yield(spec: Screen, people: Any, cases: Any, flagged: Any, detected: Any, no_result: Any) -> dict[Quantity, Any]:
    """Derive every quantity from the expected numbers at the genetic test. Only those flagged get a second test."""
    positives = flagged
    first_stage: dict[Quantity, Any] = {}
    if spec.second_sensitivity is not None and spec.second_specificity is not None:
        first_stage = {
            "first_stage_positives": flagged,
            "first_stage_cases_detected": detected,
            "first_stage_flag_rate": ratio(flagged, people),
            "first_stage_coverage": ratio(detected, cases),
        }
        false_positives = (flagged - detected) * (1 - spec.second_specificity)
        detected = detected * spec.second_sensitivity
        positives = detected + false_positives
    values: dict[Quantity, Any] = {
        "mean_risk": ratio(cases, people),
        "population": people,
        "positives": positives,
        "flag_rate": ratio(positives, people),
        "false_positives": np.maximum(positives - detected, 0),
        "cases": cases,
        "cases_detected": detected,
        "cases_missed": cases - detected,
        "coverage": ratio(detected, cases),
        "ppv": np.minimum(ratio(detected, positives), 1),
        "npv": np.maximum(1 - ratio(cases - detected, people - positives), 0),
        "number_needed_to_screen": ratio(people, detected),
        "number_needed_to_follow": np.maximum(ratio(positives, detected), 1),
        "no_result": no_result,
        **first_stage,
    }
    prices = [(spec.test_cost, people), (spec.second_cost, flagged), (spec.follow_up_cost, positives)]
    if any(price is not None for price, _ in prices):
        values["cost"] = sum(price * count for price, count in prices if price is not None)
        values["cost_per_case_detected"] = ratio(values["cost"], detected)
    return values


def _summarised(values: dict[Quantity, Any], with_intervals: Sequence[Quantity]) -> Yield[float]:
    estimates, intervals = {}, {}
    for name, value in values.items():
        drawn = np.atleast_1d(value)
        estimates[name] = estimate = float(drawn[0])
        if name in with_intervals and np.isfinite(estimate) and np.isfinite(drawn[1:]).any():
            low, high = np.nanquantile(drawn[1:], [0.025, 0.975])
            intervals[name] = float(min(low, estimate)), float(max(high, estimate))
    return as_yield(estimates, intervals)


def stated_yield(spec: Screen, risk: float) -> Yield[float]:
    """Give the yield at a stated sensitivity and specificity, which have no intervals."""
    cases, others = spec.population * risk, spec.population * (1 - risk)
    detected, false_positives = cases * (spec.sensitivity or 0), others * (1 - (spec.specificity or 0))
    return _summarised(_yield(spec, cases + others, cases, detected + false_positives, detected, 0), ())


def _pooled(strata: Strata) -> Tallies:
    return {name: Tally.together([each[name] for each in strata.values()]) for name in next(iter(strata.values()))}


def _mean_over(
    strata: Strata,
    sample: SampleName,
    value_of: Callable[[str], float],
    reading: Sampling,
    share: Callable[[int, int], np.ndarray],
) -> Any:
    """Average each stratum's value over the people of a ``sample``, whose strata are read by ``share``."""
    values = list(map(value_of, strata))
    if len(set(values)) == 1:
        return values[0]
    return reading.mean([share(of[sample].members, of[sample].total) for of in strata.values()], values)


def accuracy_of(assumed: Assumed) -> AssumedAccuracy | None:
    return AssumedAccuracy(assumed["auc"], assumed.get("assumed_sensitivities")) if assumed["auc"] else None


@dataclass(frozen=True)
class Programme:
    """A ``Programme`` is a screen at one ``risk``, which holds for every stratum that has none in the ``spec``.

    A stratum's future cases are its people times its risk. A study alone, with no stratum's risk stated, instead stands
    for a population whose cases and controls have the study's mixes of strata.
    """

    spec: Screen
    risk: float
    accuracy: AssumedAccuracy | None = None

    @property
    def with_intervals(self) -> Sequence[Quantity]:
        """List the quantities that get an interval. A published AUC has none that would hold for this cohort."""
        if self.accuracy is None:
            return WITH_INTERVALS
        return _COUNTED if self.spec.second_sensitivity is None else ()

    def _risk_of(self, stratum: str) -> float:
        return self.spec.risk_by_stratum.get(stratum, self.risk)

    def _odds_of(self, stratum: str) -> float:
        return self._risk_of(stratum) / (1 - self._risk_of(stratum))

    def case_weights(self, strata: Strata, reading: Sampling) -> list[np.ndarray]:
        """Give each stratum's future cases, for each person in a cohort, or else for each person who stays well."""
        weights = []
        for stratum, tallies in strata.items():
            if "cohort" in tallies:
                factor, tally = self._risk_of(stratum), tallies["cohort"]
            else:
                factor, tally = self._odds_of(stratum), tallies["controls" if self.spec.stratum_risks else "cases"]
            weights.append(factor * reading.share(tally.members, tally.total))
        return weights

    def _assumed_sensitivity(self, accuracy: AssumedAccuracy, stratum: str, cohort: Tally, reading: Sampling) -> Any:
        scored = np.maximum(reading.rest(reading.fixed_share(cohort.no_result, cohort.members)), 1e-12)
        flagged = np.minimum(reading.fixed_share(cohort.flagged, cohort.members) / scored, 1)
        return scored * accuracy.sensitivity(flagged, self._risk_of(stratum))

    def sensitivity(self, strata: Strata, reading: Sampling) -> np.ndarray:
        """Give the share of these strata's future cases whom the genetic test flags.

        A stratum with no cases in the study has none by itself. Among others it takes the study's, with wide draws.
        """
        pooled = _pooled(strata)
        if self.accuracy:
            each = [
                self._assumed_sensitivity(self.accuracy, name, of["cohort"], reading) for name, of in strata.items()
            ]
        elif "cohort" in pooled or self.spec.stratum_risks:
            overall = float(ratio(pooled["cases"].flagged, pooled["cases"].members))
            each = [reading.share(of["cases"].flagged, of["cases"].members, overall) for of in strata.values()]
        else:
            return reading.share(pooled["cases"].flagged, pooled["cases"].members)
        return each[0] if len(each) == 1 else _centred(reading.mean(self.case_weights(strata, reading), each))

    def _from_cohort(self, strata: Strata, only: str | None, reading: Sampling) -> dict[Quantity, Any]:
        chosen = strata if only is None else {only: strata[only]}
        cohort = _pooled(chosen)["cohort"]
        share, risk, sensitivity, flag_rate, unscored = reading.crossed(
            1.0 if only is None else reading.share(cohort.members, cohort.total),
            _mean_over(chosen, "cohort", self._risk_of, reading, reading.share),
            self.sensitivity(chosen, reading),
            reading.share(cohort.flagged, cohort.members),
            reading.fixed_share(cohort.no_result, cohort.members),
        )
        people = self.spec.population * share
        cases = people * risk
        return _yield(self.spec, people, cases, people * flag_rate, cases * sensitivity, people * unscored)

    def _from_study(self, strata: Strata, only: str | None, reading: Sampling) -> dict[Quantity, Any]:
        chosen, stated = strata if only is None else {only: strata[only]}, self.spec.stratum_risks
        pooled = _pooled(chosen)
        of_cases, of_controls = pooled["cases"], pooled["controls"]
        unscored = [reading.fixed_share(of["cases"].no_result, of["cases"].members) for of in chosen.values()]
        # For one stratum, the mean odds only scale it, and drawing them for each would take the square of the time.
        mix = reading.share if only is None else reading.fixed_share
        odds, case_share, control_share, sensitivity, false_rate, cases_unscored, others_unscored = reading.crossed(
            _mean_over(strata, "controls", self._odds_of, reading, mix),
            1.0 if only is None or stated else reading.share(of_cases.members, of_cases.total),
            1.0 if only is None else reading.share(of_controls.members, of_controls.total),
            self.sensitivity(chosen, reading),
            reading.share(of_controls.flagged, of_controls.members),
            reading.mean(self.case_weights(chosen, reading), unscored)[..., :1]
            if stated and only is None
            else reading.fixed_share(of_cases.no_result, of_cases.members),
            reading.fixed_share(of_controls.no_result, of_controls.members),
        )
        well = self.spec.population / (1 + odds)
        others = well * control_share
        cases = others * self._odds_of(only) if stated and only is not None else well * odds * case_share
        detected, no_result = cases * sensitivity, cases * cases_unscored + others * others_unscored
        return _yield(self.spec, cases + others, cases, detected + others * false_rate, detected, no_result)

    def values(self, strata: Strata, only: str | None, reading: Sampling) -> dict[Quantity, Any]:
        """Give the quantities with their draws, for all the strata together or for ``only`` one."""
        has_cohort = "cohort" in next(iter(strata.values()))
        return (self._from_cohort if has_cohort else self._from_study)(strata, only, reading)

    def row(self, strata: Strata, only: str | None = None, draws: int = DRAWS) -> Yield[float]:
        """Give the yield with its intervals, for all the strata together or for ``only`` one."""
        return _summarised(self.values(strata, only, Sampling(draws)), self.with_intervals)


def check_consistent(row: Yield[float]) -> None:
    """Refuse a yield that cannot be. A study and a cohort can imply more cases found than people flagged."""
    flagged = row.get("first_stage_positives", row["positives"])
    found = row.get("first_stage_cases_detected", row["cases_detected"])
    if found > flagged * (1 + 1e-6) + 1e-6 or row["cases"] - found > (row["population"] - flagged) * (1 + 1e-6) + 1e-6:
        where = f" in {row['stratum']!r}" if row.get("stratum") else ""
        raise InputError(
            f"At a risk of {row['mean_risk']:g}{where}, the study implies {found:,.0f} of {row['cases']:,.0f} cases "
            f"among the {flagged:,.0f} that the cohort flags, which cannot be. "
            "Check the risk, and that both are of one population."
        )
