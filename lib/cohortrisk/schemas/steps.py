"""The steps of a job. Each is also a command, whose options are these fields."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from cohortrisk.schemas.options import (
    Build,
    IsModel,
    IsPath,
    MatchOptions,
    ModelOptions,
    OneOrMore,
    ReadOptions,
    Share,
    Spec,
)

Count = Annotated[int, Field(ge=1)]
MOST_SIMULATED_PEOPLE = 20_000_000


class Step(Spec):
    out: Annotated[str | None, IsPath] = Field(None, description="The folder to write.")
    overwrite: bool = Field(False, description="Replace what is already there.")


class Simulate(Step):
    """Make up a cohort."""

    run: Literal["simulate"] = "simulate"
    kind: Literal["genotypes"] = Field("genotypes", description="What to simulate.")
    samples: int = Field(10_000, ge=1, le=MOST_SIMULATED_PEOPLE, description="The number of people.")
    cases: Count | None = Field(None, description="Make a case-control study with this many cases among the samples.")
    seed: int = Field(1, ge=0, description="The same seed gives the same cohort.")
    auc: float = Field(0.92, ge=0.5, lt=1, description="The AUC of t1d-grs2 for the disease.")
    risk: float = Field(0.01, ge=1e-4, le=0.5, description="The population's lifetime risk.")
    missing: Share = Field(0.005, description="The share of calls that are missing.")
    build: Build = Field("GRCh38", description="The genome build of the positions.")

    @model_validator(mode="after")
    def _has_controls(self) -> Self:
        if self.cases is not None and self.cases >= self.samples:
            raise ValueError(f"{self.cases} cases among {self.samples} samples leaves no controls; raise --samples")
        return self


class Import(ReadOptions, ModelOptions, Step):
    """Import genotype files into a cohort store."""

    model_config = ConfigDict(populate_by_name=True)

    run: Literal["import"] = "import"
    kind: Literal["genotypes"] = Field("genotypes", description="What the sources hold.")
    sources: Annotated[list[str], OneOrMore, IsPath] = Field(min_length=1, description="Genotype files or stores.")
    for_models: Annotated[list[str], OneOrMore, IsModel] = Field(
        [], alias="for", description="Keep only the variants that this model needs."
    )
    chunk_samples: Count | None = Field(None, description="The most people in a chunk.")
    chunk_variants: Count | None = Field(None, description="The most variants in a chunk.")


class ReadsGenotypes(ReadOptions, MatchOptions, ModelOptions, Step):
    inputs: Annotated[list[str], OneOrMore, IsPath] = Field(min_length=1, description="A store, or genotype files.")
    reference: Annotated[str | None, IsPath] = Field(
        None, description="A reference folder whose allele frequencies fill missing calls."
    )
    tasks: Count | None = Field(None, description="About how many tasks to split the work into.")


class Score(ReadsGenotypes):
    """Score a cohort with one or more models, in one pass."""

    run: Literal["score"] = "score"
    models: Annotated[list[str], OneOrMore, IsModel] = Field(
        min_length=1, description="A built-in model, a scoring file, or a PGS Catalog id."
    )
    format: Literal["parquet", "tsv"] = Field("parquet", description="tsv writes each table as text too.")


class Impute(ReadsGenotypes):
    """Store genotypes with missing calls filled, and a mask of which were."""

    run: Literal["impute"] = "impute"
    models: Annotated[list[str], OneOrMore, IsModel] = Field([], description="Keep only the variants of this model.")
