"""This module turns events and follow-up times into cases and controls, Kaplan-Meier's risk and censoring weights."""

from dataclasses import dataclass
from typing import NotRequired, TypedDict

import numpy as np

_FEWEST_STRATA, _MOST_STRATA = 3, 10


@dataclass(frozen=True)
class FollowUp:
    """A ``FollowUp`` says whether each person was ever diagnosed, and the years to that or to their last visit."""

    event: np.ndarray
    years: np.ndarray

    def __getitem__(self, people: np.ndarray) -> "FollowUp":
        return FollowUp(self.event[people], self.years[people])

    def cases(self, onset_within: float) -> np.ndarray:
        return self.event & (self.years <= onset_within)

    def controls(self, free_for: float) -> np.ndarray:
        return ~self.event & (self.years >= free_for)

    def _life_table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Give each distinct time, with the numbers at risk, diagnosed and censored then."""
        times, which, leaving = np.unique(self.years, return_inverse=True, return_counts=True)
        events = np.bincount(which, self.event, len(times))
        return times, np.cumsum(leaving[::-1])[::-1], events, leaving - events

    def kaplan_meier(self, horizon: float) -> tuple[float, float]:
        """Give the risk by ``horizon`` and Greenwood's standard error, or NaN if nobody's state is known by then."""
        times, at_risk, events, censored = self._life_table()
        if not len(times) or (times[-1] < horizon and censored[-1]):
            return np.nan, np.nan
        at_risk, events = at_risk[times <= horizon], events[times <= horizon]
        free = float(np.prod(1 - events / at_risk))
        return 1 - free, free * float(np.sqrt(np.sum(events / at_risk / np.maximum(at_risk - events, 1))))

    def censoring_weights(self, horizon: float) -> np.ndarray:
        """Weigh each person by one over their chance of staying in the study, or by 0 if lost before ``horizon``.

        At a tie the event comes first, so the weighted share of cases is exactly Kaplan-Meier's risk.
        """
        times, at_risk, events, censored = self._life_table()
        staying = np.append(1, np.cumprod(1 - censored / np.maximum(at_risk - events, 1)))
        known = self.event | (self.years >= horizon)
        chance = staying[np.searchsorted(times, np.minimum(self.years, horizon), "left")]
        return np.divide(1, chance, out=np.zeros(len(known)), where=known)


class RiskCalibration(TypedDict):
    people: int
    cases: int
    mean_risk: float
    kaplan_meier: float
    standard_error: float
    groups: NotRequired[list["RiskCalibration"]]


def risk_calibration(risks: np.ndarray, follow_up: FollowUp, horizon: float) -> RiskCalibration:
    """Set the mean risk against Kaplan-Meier's, for everyone and in strata with equal shares of predicted cases."""

    def compared(people: np.ndarray) -> RiskCalibration:
        observed, error = follow_up[people].kaplan_meier(horizon)
        cases, mean = int(follow_up[people].cases(horizon).sum()), float(risks[people].mean())
        return RiskCalibration(
            people=len(people), cases=cases, mean_risk=mean, kaplan_meier=observed, standard_error=error
        )

    order = np.argsort(risks, kind="stable")
    mass = np.cumsum(risks[order])
    # Where cases are few, ten strata would each show only noise, and one would show no slope.
    strata = int(np.clip(follow_up.cases(horizon).sum() // 15, _FEWEST_STRATA, _MOST_STRATA))
    cuts = np.searchsorted(mass, mass[-1] * np.arange(1, strata) / strata)
    return {**compared(order), "groups": [compared(people) for people in np.split(order, cuts) if len(people)]}
