"""This module has the specification of the ``reference build`` step."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cohortrisk.core.options import IsModel, IsPath, OneOrMore
from cohortrisk.core.step_spec import Count, StepSpec
from cohortrisk.genotypes.options import MatchOptions, ModelOptions, ReadOptions, TrustCalls

MOST_COMPONENTS = 20


class BuildReference(ReadOptions, MatchOptions, ModelOptions, StepSpec):
    """Summarise a population, for centiles and ancestry adjustment."""

    run: Literal["reference"] = "reference"
    kind: Literal["build"] = "build"
    inputs: Annotated[list[str], OneOrMore, IsPath] = Field(min_length=1, description="A store, or genotype files.")
    models: Annotated[list[str], OneOrMore, IsModel] = Field(
        min_length=1, description="A genetic model, named as for score."
    )
    labels: Annotated[str | None, IsPath] = Field(
        None, description="A table or store with populations, parents or families; by default the input's .psam."
    )
    by: str | None = Field(None, description="The column of the labels that holds populations.")
    family: str | None = Field(None, description="A column of the labels that holds families; one of each is kept.")
    id_column: str | None = Field(None, description="The column of the labels that holds ids, if it is not sample_id.")
    match: Annotated[list[str], OneOrMore, IsPath] = Field(
        [], description="The cohort to be scored: use only the variants that it has too."
    )
    components: int = Field(10, ge=0, le=MOST_COMPONENTS, description="How many principal components to keep.")
    used_components: int | None = Field(
        None, ge=0, description="How many decide groups and adjust scores; by default 4, if they are clear of noise."
    )
    min_frequency: float = Field(0.05, gt=0, lt=0.5, description="Components use variants at least this common.")
    max_r2: float = Field(0.1, gt=0, le=1, description="Components use no two nearby variants in more LD than this.")
    trust_calls: TrustCalls = False
    seed: int = Field(1, ge=0, description="The same seed gives the same components.")
    tasks: Count | None = Field(None, description="About how many tasks to split the work into.")

    @model_validator(mode="after")
    def _uses_components_that_it_keeps(self) -> Self:
        if (self.used_components or 0) > self.components:
            raise ValueError(f"--used-components cannot be above --components, which is {self.components}")
        return self
