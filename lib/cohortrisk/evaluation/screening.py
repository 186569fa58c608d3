"""Screening yield: Equations 3 and 4 of Zhao et al. 2017 (doi:10.1002/dmrr.2921), and what follows from them.

Every rate here is an array whose first value is the estimate; any others are draws that give its interval.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from cohortrisk.errors import InputError
from cohortrisk.evaluation.rates import ratio
from cohortrisk.schemas.analysis import Screen

DRAWS = 40_000
WITH_INTERVALS = (
    "positives", "flag_rate", "false_positives", "cases_detected", "cases_missed", "coverage", "ppv", "npv",
    "number_needed_to_screen", "number_needed_to_follow", "cost_per_case_detected",
)  # fmt: skip
# These need no assumed AUC.
_COUNTED = ("positives", "flag_rate")
_NORMAL = NormalDist()


@dataclass(frozen=True)
class Tally:
    """Of a ``total`` of people, the ``members`` of one stratum; of those, the ``flagged`` and those with no result."""

    total: int
    members: int
    flagged: int
    no_result: int


@dataclass(frozen=True)
class Rates:
    """A stratum's ``share`` of a class, and the rates within it."""

    share: Any
    flagged: Any
    no_result: float = 0

    @staticmethod
    def of(tally: Tally, random: np.random.Generator, draws: int) -> "Rates":
        def drawn(part: int, whole: int) -> np.ndarray:
            """The estimate, then draws from Jeffreys' posterior."""
            return np.append(part / max(whole, 1), random.beta(part + 0.5, whole - part + 0.5, draws))

        share = 1.0 if tally.members == tally.total else drawn(tally.members, tally.total)
        return Rates(share, drawn(tally.flagged, tally.members), tally.no_result / max(tally.members, 1))


def _separation(auc: float) -> float:
    return 2**0.5 * _NORMAL.inv_cdf(auc)


def binormal_flag_rate(sensitivity: float, risk: float, auc: float) -> float:
    """The share flagged, if some rising function of the score is normal with one variance in cases and in others."""
    if sensitivity in (0, 1):
        return sensitivity
    return risk * sensitivity + (1 - risk) * _NORMAL.cdf(_NORMAL.inv_cdf(sensitivity) - _separation(auc))


def binormal_sensitivity(flag_rate: float, risk: float, auc: float) -> float:
    """The inverse of ``binormal_flag_rate``."""
    from scipy.optimize import brentq

    return float(brentq(lambda sensitivity: binormal_flag_rate(sensitivity, risk, auc) - flag_rate, 0, 1, xtol=1e-14))


def _summarised(values: dict[str, Any], *, without_interval: bool = False) -> dict[str, float]:
    row = {}
    for name, value in values.items():
        drawn = np.atleast_1d(value)
        row[name] = estimate = float(drawn[0])
        if name in WITH_INTERVALS and np.isfinite(drawn[1:]).any() and (name in _COUNTED or not without_interval):
            low, high = np.nanquantile(drawn[1:], [0.025, 0.975])
            row[f"{name}_low"], row[f"{name}_high"] = float(np.fmin(low, estimate)), float(np.fmax(high, estimate))
    return row


def _yield(spec: Screen, people: Any, cases: Any, flagged: Any, detected: Any, no_result: Any) -> dict[str, Any]:
    """From the expected numbers at the genetic test. Only those whom it flags get a second test."""
    positives, first_stage = flagged, {}
    if spec.second_sensitivity is not None and spec.second_specificity is not None:
        first_stage = {"first_stage_positives": flagged, "first_stage_cases_detected": detected}
        false_positives = (flagged - detected) * (1 - spec.second_specificity)
        detected = detected * spec.second_sensitivity
        positives = detected + false_positives
    values = {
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


def _from_classes(spec: Screen, risk: float, of_cases: Rates, of_controls: Rates) -> dict[str, Any]:
    cases, others = spec.population * risk * of_cases.share, spec.population * (1 - risk) * of_controls.share
    detected = cases * of_cases.flagged
    no_result = cases * of_cases.no_result + others * of_controls.no_result
    return _yield(spec, cases + others, cases, detected + others * of_controls.flagged, detected, no_result)


def stated_yield(spec: Screen, risk: float) -> dict[str, float]:
    """From a stated sensitivity and specificity, which have no intervals."""
    return _summarised(_from_classes(spec, risk, Rates(1, spec.sensitivity), Rates(1, 1 - (spec.specificity or 0))))


def tallied_yield(
    spec: Screen, risk: float, tallies: dict[str, Tally], auc: float | None, draws: int = DRAWS
) -> dict[str, float]:
    """From ``cases`` and ``controls``, from ``cases`` and a population ``cohort``, or from a ``cohort`` and an AUC."""
    random = np.random.default_rng(0)
    rates = {name: Rates.of(tally, random, draws) for name, tally in sorted(tallies.items())}
    if "cohort" not in rates:
        return _summarised(_from_classes(spec, risk, rates["cases"], rates["controls"]))
    cohort = rates["cohort"]
    people = spec.population * cohort.share
    if auc is None:
        cases = spec.population * risk * rates["cases"].share
        detected = cases * rates["cases"].flagged
    else:
        cases, scored = people * risk, 1 - cohort.no_result
        detected = cases * scored * binormal_sensitivity(min(cohort.flagged[0] / scored, 1) if scored else 0, risk, auc)
    values = _yield(spec, people, cases, people * cohort.flagged, detected, people * cohort.no_result)
    # A published AUC comes with no interval that would hold for this cohort.
    return _summarised(values, without_interval=auc is not None)


def first_test_counts(row: dict[str, Any]) -> tuple[float, float]:
    """The people flagged and the cases found by the genetic test, whether or not a second test follows."""
    flagged, found = (row.get(f"first_stage_{name}", row[name]) for name in ("positives", "cases_detected"))
    return flagged, found


def check_consistent(row: dict[str, Any]) -> None:
    """A study and a cohort are separate samples, and can imply more cases found than people flagged."""
    flagged, found = first_test_counts(row)
    if found > flagged * (1 + 1e-9) or row["cases"] - found > (row["population"] - flagged) * (1 + 1e-9) + 1e-6:
        where = f" in {row['stratum']!r}" if row.get("stratum") else ""
        raise InputError(
            f"At a risk of {row['risk']:g}{where}, the study implies {found:,.0f} of {row['cases']:,.0f} cases "
            f"among the {flagged:,.0f} that the cohort flags, which cannot be. "
            "Check the risk, and that both are of one population."
        )
