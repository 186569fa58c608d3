"""Options that several steps share."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Build = Literal["GRCh37", "GRCh38"]
Share = Annotated[float, Field(ge=0, le=1)]


class IsPath:
    """Marks a field that holds paths, which a job makes absolute so that workers find them."""


class IsModel(IsPath):
    """Marks a field that holds models: paths, unless they are names."""


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class _OneOrMore(BeforeValidator):
    """Lets one value stand for a list of one, in the JSON Schema too."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        several = handler(schema)
        return {"anyOf": [several["items"], several]}


OneOrMore = _OneOrMore(_as_list)


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def comma_separated(values: list[str]) -> list[str]:
    return [name.strip() for names in values for name in names.split(",")]


def refuse_first(problems: dict[str, Any]) -> None:
    """Each message is paired with whether it applies."""
    for problem, found in problems.items():
        if found:
            raise ValueError(problem)


class Spec(BaseModel):
    # Defaults are validated, so that a specification has the same fingerprint after it has been saved and read back.
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, defer_build=True, allow_inf_nan=False)


class SampleOptions(Spec):
    keep: Annotated[str | None, IsPath] = Field(None, description="A list of sample ids: use only these people.")
    remove: Annotated[str | None, IsPath] = Field(None, description="A list of sample ids: leave these people out.")


class ReadOptions(SampleOptions):
    """How genotype files are read."""

    build: Build | None = Field(None, description="The genome build of the genotypes, if the files do not prove it.")
    sample: Annotated[str | None, IsPath] = Field(None, description="The .sample file that names a BGEN's people.")
    hard_calls: bool = Field(False, description="Use hard calls even where there are dosages.")
    haploid_copies: Literal[1, 2] = Field(2, description="The copies that a haploid call counts for, as on a man's X.")


class MatchOptions(Spec):
    """How a model's variants are found among a cohort's."""

    ambiguous: Literal["auto", "keep", "drop"] = Field(
        "auto", description="A scoring file's A/T and C/G SNPs; auto keeps them if the other SNPs prove the strand."
    )
    strand: Literal["auto", "forward"] = Field(
        "auto", description="forward states that the genotypes are on the forward strand."
    )
    absent_as_reference: bool = Field(
        False, description="Take a site with no record as reference in everyone, as in a variants-only VCF."
    )
    fasta: Annotated[str | None, IsPath] = Field(
        None, description="The reference genome, to tell a scoring file's REF where the genotypes have no record."
    )
    min_coverage: Share = Field(0.75, description="The share of a model that the cohort, and each person, must have.")
    min_quality: Share = Field(0, description="Treat variants below this imputation quality (R2, DR2, INFO) as absent.")


class ModelOptions(Spec):
    """How models are loaded."""

    chain: Annotated[str | None, IsPath] = Field(
        None, description="A UCSC chain file that lifts scoring files to the genotypes' build."
    )
    ancestry: str | None = Field(
        None, description="Which of a scoring file's frequency columns to use, such as European."
    )
    columns: Annotated[str | None, BeforeValidator(_joined, json_schema_input_type=str | list[str] | None)] = Field(
        None, description="Names for all of a scoring file's columns, as in rsID,effect_allele,-,effect_weight."
    )
    weight_column: Annotated[list[str], OneOrMore] = Field(
        [], description="The column of a scoring file that holds the weights. Each one given makes a score."
    )
    ratio_weights: Literal["log", "as-written"] | None = Field(
        None, description="For weights that are odds or hazard ratios: whether to take their logarithms."
    )
