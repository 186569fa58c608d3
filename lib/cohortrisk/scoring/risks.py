"""This module gives absolute risks, from the accuracy that a genetic score has on this cohort's variants."""

from dataclasses import dataclass

import numpy as np

from cohortrisk.core.errors import listed
from cohortrisk.core.model import Model
from cohortrisk.evaluation.assumed_accuracy import AssumedAccuracy, LikelihoodRatios, is_european, separation_of
from cohortrisk.genotypes.matching.match_log import MatchLog
from cohortrisk.genotypes.models.haplotype_score import HaplotypeScore
from cohortrisk.genotypes.models.partial_accuracy import PartialAccuracy
from cohortrisk.reference.populations import EVERYONE
from cohortrisk.reference.standing import Standing
from cohortrisk.scoring.spec import Score

RISK = "risk"
# The share by which risks may depend on whether the reference has as many cases as the cohort, or none.
_TOLERATED = 0.1


@dataclass(frozen=True)
class RiskScale:
    """A ``RiskScale`` turns the centiles of the genetic model ``id`` into risks, if ``--prevalence`` is given.

    ``derived`` is the accuracy that follows from the model's published one. ``ratios`` are those of the AUC that is
    used, which ``auc`` puts in words. Where there are none, ``lacks`` says what the user must give.
    """

    spec: Score
    id: str
    derived: AssumedAccuracy | None
    ratios: LikelihoodRatios | None
    auc: str
    lacks: str

    @staticmethod
    def of(spec: Score, model: Model, log: MatchLog | None) -> "RiskScale":
        derived, ratios, auc, lacks = None, None, "", "its --auc"
        if log and isinstance(model, HaplotypeScore) and model.european_line:
            partial = PartialAccuracy.of(model, model.european_line, log.used)
            derived, ratios = partial.assumed(), partial.likelihood_ratios()
            some = "" if log.used.all() else f" for the {log.used.sum()} of its variants that are here"
            auc = f"{derived.auc:g}{some} (from a study of Europeans)"
        if spec.prevalence and spec.auc:
            usual = model.prevalence if isinstance(model, HaplotypeScore) else None
            in_reference = spec.reference_prevalence or usual
            # Cases among the reference's people move its centiles, and the log ratios by about this much.
            if in_reference is None and separation_of(spec.auc) ** 2 * spec.prevalence > _TOLERATED:
                lacks = "--reference-prevalence: the share of the reference's own people who get the disease"
            else:
                ratios, auc = LikelihoodRatios.binormal(spec.auc, in_reference or spec.prevalence), f"{spec.auc:g}"
        return RiskScale(spec, model.id, derived, ratios, auc, lacks)

    def where_accuracy_holds(
        self, centiles: np.ndarray, standing: Standing, labelled: list[str]
    ) -> tuple[np.ndarray, list[str]]:
        """Blank the centiles of populations that the published AUC was not measured in, and give notes that say so.

        ``labelled`` are the reference's populations. Whoever is compared with all its people is compared with them all.
        """
        if self.spec.auc or not self.derived:
            return centiles, []
        stated = self.spec.reference_group
        names, numbers = ([stated], np.zeros(len(centiles), int)) if stated else (standing.names, standing.populations)
        kept, notes = centiles.copy(), []
        for number, name in enumerate(names):
            others = [each for each in (labelled if name == EVERYONE else [name]) if not is_european(each)]
            if others and (numbers == number).any():
                kept[numbers == number] = np.nan
                notes.append(
                    f"{self.id}: has no risk for those compared with {listed(others)}, since its AUC was measured in "
                    "Europeans. State an AUC with --auc. For Europeans, name a European --reference-group."
                )
        return kept, notes

    def columns(
        self, centiles: np.ndarray | None, filled: np.ndarray, whose: str
    ) -> tuple[dict[str, np.ndarray], list[str]]:
        """Give the risk at ``centiles`` of the population that ``whose`` names, or else no column, with notes."""
        prevalence = self.spec.prevalence
        if centiles is None or not prevalence or not self.ratios:
            lacks = "a --reference that was built with it" if centiles is None else self.lacks
            return {}, [f"{self.id}: has no risk, which needs {lacks}."]
        note = (
            f"{self.id}: its risk assumes that {prevalence:g} of those scored get the disease, and an AUC of "
            f"{self.auc} in {whose}."
        )
        return {RISK: self.ratios.risks(centiles, prevalence, filled)}, [] if np.isnan(centiles).all() else [note]
