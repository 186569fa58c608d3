"""A job: named steps that use each other's outputs."""

from typing import Annotated

from pydantic import Field

from cohortrisk.schemas.analysis import Evaluate, Report, Screen
from cohortrisk.schemas.options import Spec
from cohortrisk.schemas.steps import Import, Impute, Score, Simulate

MOST_STEPS = 1_000

AnyStep = Annotated[Simulate | Import | Impute | Score | Evaluate | Screen | Report, Field(discriminator="run")]
StepName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=64)]


class Job(Spec):
    """Steps run in the order written. In a path, `${name}` is the output folder of an earlier step."""

    description: str = Field("", description="What the job is for.")
    out: str | None = Field(None, description="The run folder. Each step writes a folder of its own name there.")
    priority: int = Field(0, description="On a shared cluster, jobs of higher priority get workers first.")
    steps: dict[StepName, AnyStep] = Field(min_length=1, max_length=MOST_STEPS)
