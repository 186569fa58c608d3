"""This module declares the options that every simulated study has."""

from typing import Self

from pydantic import Field, model_validator

from cohortrisk.core.step_spec import Count, Simulate


class SimulateStudy(Simulate):
    """A population with a disease, or a case-control study drawn from it."""

    cases: Count | None = Field(None, description="Make a case-control study with this many cases among the samples.")
    risk: float = Field(0.01, ge=1e-4, le=0.5, description="The population's lifetime risk.")

    @model_validator(mode="after")
    def _has_controls(self) -> Self:
        if self.cases is not None and self.cases >= self.samples:
            raise ValueError(f"{self.cases} cases among {self.samples} samples leaves no controls; raise --samples")
        return self
