"""The accuracy that a genetic score is taken to have on this cohort's variants, and the absolute risks from it."""

import numpy as np

from cohortrisk.core.errors import listed
from cohortrisk.core.model import Model
from cohortrisk.core.run_files import Record
from cohortrisk.evaluation.assumed_accuracy import AssumedAccuracy, LikelihoodRatios, is_european, separation_of
from cohortrisk.genotypes.matching.match_log import MatchLog
from cohortrisk.genotypes.models.haplotype_score import HaplotypeScore
from cohortrisk.genotypes.models.part_accuracy import DISEASE_LINES, PartAccuracy
from cohortrisk.reference.groups import EVERYONE
from cohortrisk.reference.standing import Standing
from cohortrisk.scoring.spec import Score

RISK = "risk"
# The lifetime risk of type 1 diabetes that a population is taken to have.
_TYPE_1_PREVALENCE = 0.01
# The share by which risks may depend on whether the reference has as many cases as the cohort, or none.
_TOLERATED = 0.1


class Risks:
    """``accept`` each genetic model. Those ``wanted`` are to get a risk, from ``columns``."""

    def __init__(self, spec: Score) -> None:
        self._spec = spec
        self._derived: dict[str, AssumedAccuracy] = {}
        self._ratios: dict[str, tuple[LikelihoodRatios, str]] = {}
        # For each model, what it still needs for a risk, if that is more than a centile.
        self.wanted: dict[str, str] = {}
        self.notes: dict[str, None] = {}

    def accept(self, model: Model, log: MatchLog | None) -> None:
        spec, id_ = self._spec, model.id
        if log and isinstance(model, HaplotypeScore) and id_ in DISEASE_LINES:
            part = PartAccuracy.of(model, log.used)
            self._derived[id_] = accuracy = part.assumed()
            some = "" if log.used.all() else f" for the {log.used.sum()} of its variants that are here"
            self._ratios[id_] = part.likelihood_ratios(), f"{accuracy.auc:g}{some} (from a study of Europeans)"
        if not spec.prevalence:
            return
        self.wanted[id_] = "its --auc"
        if not spec.auc:
            return
        in_reference = spec.reference_prevalence or (_TYPE_1_PREVALENCE if isinstance(model, HaplotypeScore) else None)
        # Cases among the reference's people move its centiles, and the log ratios by about this much.
        if in_reference is None and separation_of(spec.auc) ** 2 * spec.prevalence > _TOLERATED:
            self.wanted[id_] = "--reference-prevalence: the share of the reference's own people who get the disease"
        else:
            self._ratios[id_] = LikelihoodRatios.binormal(spec.auc, in_reference or spec.prevalence), f"{spec.auc:g}"

    def described(self, id_: str) -> Record:
        """What ``screen`` and ``evaluate`` need to know of the model's columns."""
        facts: Record = {"risk_at": self._spec.prevalence} if self._spec.prevalence else {}
        if accuracy := self._derived.get(id_):
            facts |= {"expected_auc": accuracy.auc, "expected_sensitivities": accuracy.sensitivities}
        return facts

    def where_accuracy_holds(
        self, id_: str, centiles: np.ndarray, standing: Standing, labelled: list[str]
    ) -> np.ndarray:
        """Centiles within a reference, without those of groups that the published AUC was not measured in.

        ``labelled`` are the reference's groups. Whoever is compared with all its people is compared with all of those.
        """
        if self._spec.auc or id_ not in self._derived:
            return centiles
        stated = self._spec.reference_group
        names, groups = ([stated], np.zeros(len(centiles), int)) if stated else (standing.names, standing.groups)
        kept = centiles.copy()
        for number, name in enumerate(names):
            others = [each for each in (labelled if name == EVERYONE else [name]) if not is_european(each)]
            if others and (groups == number).any():
                kept[groups == number] = np.nan
                self.notes[
                    f"{id_}: has no risk for those compared with {listed(others)}, since its AUC was measured in "
                    "Europeans. State an AUC with --auc. For Europeans, name a European --reference-group."
                ] = None
        return kept

    def columns(self, id_: str, centiles: np.ndarray | None, filled: np.ndarray, whose: str) -> dict[str, np.ndarray]:
        """The risk at ``centiles`` of the population that ``whose`` names; or nothing, and a note that says why."""
        prevalence = self._spec.prevalence
        if centiles is None or not prevalence or id_ not in self._ratios:
            lacks = "a --reference that was built with it" if centiles is None else self.wanted[id_]
            self.notes[f"{id_}: has no risk, which needs {lacks}."] = None
            return {}
        ratios, auc = self._ratios[id_]
        said = f"{id_}: its risk assumes that {prevalence:g} of those scored get the disease, and an AUC of {auc} in"
        if not np.isnan(centiles).all():
            self.notes[f"{said} {whose}."] = None
        return {RISK: ratios.risks(centiles, prevalence, filled)}
