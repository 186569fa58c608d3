"""This module derives the accuracy of a partial haplotype score from the published AUC of the whole.

The log-odds of disease are taken to be a straight line in the whole score. Absent variants still act on the disease,
unseen, so the partial score's accuracy follows from the model's weights and frequencies.
"""

from dataclasses import dataclass

import numpy as np

from cohortrisk.evaluation.assumed_accuracy import ROC_DEVIATES, AssumedAccuracy, LikelihoodRatios
from cohortrisk.evaluation.logistic import expit, logit
from cohortrisk.evaluation.normal import share_below
from cohortrisk.genotypes.hardy_weinberg import variant_weights
from cohortrisk.genotypes.models.haplotype_score import HaplotypeScore
from cohortrisk.genotypes.models.score_distribution import GRID_STEP

_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class PartialAccuracy:
    """These are the shares of the population who are ``cases`` and ``others``, at each rising partial score.

    ``variance`` is that which the variants that are present give the log-odds.
    """

    cases: np.ndarray
    others: np.ndarray
    variance: float

    @staticmethod
    def of(model: HaplotypeScore, line: list[float], used: np.ndarray) -> "PartialAccuracy":
        """Derive it for the ``used`` variants. ``line`` has the intercept and slope of the whole's log-odds."""
        intercept, slope = line
        (present, present_mass), (absent, absent_mass) = map(model.linear_distribution, (used, ~used))
        true, seen = (
            np.rint(terms / GRID_STEP).astype(np.int64) for terms in (model.pair_values.ravel(), model.pair_terms(used))
        )
        steps = true.min() + np.arange(np.ptp(true) + len(present) + len(absent) - 1)
        whole_risk = expit(intercept + slope * (present[0] + absent[0] + steps * GRID_STEP))
        # The risk at each sum of the true DQ term and the linear variants that are present.
        risk = np.correlate(whole_risk, absent_mass, "valid")
        people, cases = np.zeros((2, np.ptp(seen) + len(present)))
        for chance, truly, as_seen in zip(model.pair_chances, true - true.min(), seen - seen.min(), strict=True):
            people[as_seen : as_seen + len(present)] += chance * present_mass
            cases[as_seen : as_seen + len(present)] += chance * present_mass * risk[truly : truly + len(present)]
        occurs = people > _NEGLIGIBLE
        variance = slope**2 * variant_weights(model.values, model.frequencies)[used].sum()
        return PartialAccuracy(cases[occurs], (people - cases)[occurs], variance)

    def assumed(self) -> AssumedAccuracy:
        found, false = (np.append(0, np.cumsum(mass[::-1]) / mass.sum()) for mass in (self.cases, self.others))
        sensitivities = np.interp(share_below(ROC_DEVIATES), false, found)
        return AssumedAccuracy(round(float(np.trapezoid(found, false)), 3), sensitivities.round(9).tolist())

    def likelihood_ratios(self) -> LikelihoodRatios:
        people = self.cases + self.others
        log_ratios = np.log(self.cases / self.others) - logit(self.cases.sum())
        return LikelihoodRatios(100 * (np.cumsum(people) - people / 2), log_ratios, self.cases.sum(), self.variance)
