"""This module specifies the ``screen`` step."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from cohortrisk.core.options import IsPath, OneOrMore, Share, refuse_first
from cohortrisk.core.step_spec import Chance, Count
from cohortrisk.evaluation.spec import ReadsScores

Money = Annotated[float, Field(ge=0)]
DEFAULT_SENSITIVITY = 0.8


def _as_pairs(value: Any) -> Any:
    """A job file, or Python, may give a mapping where the command has ``NAME=RISK``."""
    return [f"{name}={risk}" for name, risk in value.items()] if isinstance(value, dict) else value


def _stratum_risk(pair: str) -> tuple[str, float]:
    name, _, text = pair.rpartition("=")
    try:
        risk = float(text)
    except ValueError:
        risk = 0
    if not name.strip() or not 0 < risk < 1:
        raise ValueError(f"--stratum-risk {pair}: give a stratum and a risk between 0 and 1, as in EUR=0.008")
    return name.strip(), risk


class Screen(ReadsScores):
    """Estimate what screening a population would find."""

    run: Literal["screen"] = "screen"
    scores: Annotated[str | None, IsPath] = Field(None, description="Scores of a labelled study, or of a population.")
    population: Count = Field(description="The number of people screened.")
    risks: Annotated[list[Chance], OneOrMore] = Field(min_length=1, description="A lifetime risk, such as 0.005.")
    stratum_risks: Annotated[list[str], OneOrMore, BeforeValidator(_as_pairs)] = Field(
        [], description="One stratum's lifetime risk, such as EUR=0.008. The other strata have --risk."
    )
    sensitivity: Share | None = Field(
        None, description="The test's; with scores, the share of cases that the cut is to find."
    )
    specificity: Share | None = Field(None, description="The test's, when there are no scores.")
    labels: Annotated[str | None, IsPath] = Field(None, description="A table with sample ids and labels.")
    cohort: Annotated[str | None, IsPath] = Field(None, description="Scores of a population, which give the flag rate.")
    model: str | None = Field(None, description="The column of the scores, if there are several models.")
    auc: float | None = Field(
        None, ge=0.5, lt=1, description="Without labels; by default the model's own, for the variants scored."
    )
    cut: float | Annotated[str, Field(pattern=r"^[A-Za-z]")] | None = Field(
        None,
        union_mode="left_to_right",
        description="Flag scores above this, or above the model's published cut of this name.",
    )
    centile: float | None = Field(None, ge=1, lt=100, description="Flag scores above this centile, such as 90.")
    centile_of: str | None = Field(None, description="The stratum whose centile that is, if not everyone's.")
    capacity: Count | None = Field(None, description="Flag at most this many people.")
    second_sensitivity: Share | None = Field(None, description="Of a second test, given to those flagged.")
    second_specificity: Share | None = Field(None, description="Of that second test.")
    test_cost: Money | None = Field(None, description="The cost of the genetic test, for each person.")
    second_cost: Money | None = Field(None, description="The cost of the second test, for each person flagged.")
    follow_up_cost: Money | None = Field(
        None, description="The cost of following each person who is positive in the end."
    )

    @cached_property
    def risk_by_stratum(self) -> dict[str, float]:
        return dict(map(_stratum_risk, self.stratum_risks))

    def _given(self, *names: str) -> list[str]:
        return ["--" + name.replace("_", "-") for name in names if getattr(self, name) not in (None, [])]

    @model_validator(mode="after")
    def _takes_one_route(self) -> Self:
        needs_scores = self._given(
            "labels", "label", "cohort", "model", "auc", "cut", "centile", "capacity", "by", "keep", "remove"
        )
        needs_label = self._given("cohort", "positive", "negative")
        cuts, stated = (
            self._given("cut", "centile", "capacity", "sensitivity"),
            self._given("sensitivity", "specificity"),
        )
        second = self._given("second_sensitivity", "second_specificity")
        problems = {
            "give scores, or both --sensitivity and --specificity": self.scores is None and len(stated) < 2,
            f"{', '.join(needs_scores)} can be used only with scores": self.scores is None and needs_scores,
            "with scores, specificity follows from the cut; leave out --specificity": self.scores
            and self.specificity is not None,
            f"give the cut in one way, not as {' and '.join(cuts)}": len(cuts) > 1,
            "--label and --by name columns of --labels, which is not given": (self.label or self.by)
            and not self.labels,
            "--labels needs --label, the column that tells cases from controls": self.labels
            and not (self.label or self.by),
            f"{', '.join(needs_label)} can be used only with a labelled study": needs_label and not self.label,
            "--stratum-risk names a stratum twice": len(self.risk_by_stratum) < len(self.stratum_risks),
            "--stratum-risk needs scores, and one --risk for any other strata": self.stratum_risks
            and (self.scores is None or len(self.risks) > 1),
            "--centile-of needs --centile": self.centile_of and self.centile is None,
            "a labelled study measures its own accuracy; leave out --auc": self.label and self.auc,
            "a second test needs --second-sensitivity and --second-specificity": len(second) == 1
            or (self.second_cost is not None and not second),
        }
        refuse_first(problems)
        return self
