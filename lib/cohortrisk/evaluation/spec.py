"""This module specifies the ``evaluate`` step, and the options of every step that reads labels."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from cohortrisk.core.options import IsPath, OneOrMore, SampleOptions, comma_separated
from cohortrisk.core.step_spec import Chance, StepSpec


def _as_label(value: Any) -> Any:
    """YAML reads 1 and yes as a number and a truth value."""
    return str(value).lower() if isinstance(value, int | float) else value


Label = Annotated[str, BeforeValidator(_as_label)]


class UsesLabels(SampleOptions, StepSpec):
    label: str | None = Field(None, description="The column of the labels that tells cases from controls.")
    positive: Annotated[list[Label], OneOrMore] = Field([], description="The label of cases.")
    negative: Annotated[list[Label], OneOrMore] = Field([], description="The label of controls.")
    id_column: str | None = Field(None, description="The column of the labels that holds ids, if it is not sample_id.")
    by: str | None = Field(None, description="A column of the labels that divides people into groups.")


class ReadsScores(UsesLabels):
    scores: Annotated[str | None, IsPath] = None
    labels: Annotated[str | None, IsPath] = None


class Evaluate(ReadsScores):
    """Measure how well scores tell cases from controls."""

    run: Literal["evaluate"] = "evaluate"
    scores: Annotated[str, IsPath] = Field(description="A score run's folder, or a table of scores.")
    labels: Annotated[str, IsPath] = Field(description="A table with sample ids and labels.")
    label: str = Field(description="The column of the labels that tells cases from controls.")
    models: Annotated[list[str], OneOrMore] = Field([], description="A column of the scores; by default every model.")
    thresholds: Annotated[list[float], OneOrMore] = Field([], description="A cut; scores above it are positive.")
    prevalence: Chance | None = Field(None, description="For PPV, NPV and decision curves; by default the sample's.")
    probability_at: Chance | None = Field(
        None, description="States that the scores are probabilities at this prevalence. Our own runs record that."
    )
    covariates: Annotated[list[str], OneOrMore] = Field([], description="Columns to adjust for, with commas between.")
    categorical: Annotated[list[str], OneOrMore] = Field(
        [], description="Covariates whose numbers are codes, such as centres, with commas between."
    )
    group: str | None = Field(None, description="A column of families or donors, by which intervals are clustered.")
    markers: Annotated[list[str], OneOrMore] = Field([], description="A yes/no column, such as an autoantibody.")
    markers_among: Literal["cases", "everyone"] = Field("cases", description="Whose markers are related to the score.")

    @property
    def covariate_columns(self) -> list[str]:
        return list(dict.fromkeys(comma_separated([*self.covariates, *self.categorical])))
