"""What all steps share. Each step is also a command, whose options are its fields."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from cohortrisk.schemas.options import IsPath, OneOrMore, SampleOptions, Spec

Count = Annotated[int, Field(ge=1)]
Chance = Annotated[float, Field(gt=0, lt=1)]
MOST_SIMULATED_PEOPLE = 20_000_000
# The fields that say which step this is, and the kinds that a job file may leave unsaid.
TAGS, USUAL_KINDS = ("run", "kind", "recipe"), ("genotypes", "build")


def _require_tags(schema: dict[str, Any]) -> None:
    tags = [tag for tag in TAGS if schema["properties"].get(tag, {}).get("const") not in (None, *USUAL_KINDS)]
    schema["required"] = [*tags, *schema.get("required", [])]


class Step(Spec):
    model_config = ConfigDict(json_schema_extra=_require_tags, populate_by_name=True)

    run: str
    out: Annotated[str | None, IsPath] = Field(None, description="The folder to write.")
    overwrite: bool = Field(False, description="Replace what is already there.")

    @classmethod
    def command(cls) -> str:
        """As it is typed, such as ``score`` or ``train hla-oor``."""
        return " ".join(cls.model_fields[tag].default for tag in TAGS if tag in cls.model_fields)


class Simulate(Step):
    samples: int = Field(10_000, ge=1, le=MOST_SIMULATED_PEOPLE, description="The number of people.")
    seed: int = Field(1, ge=0, description="The same seed gives the same cohort.")


class StoreStep(Step):
    """A step whose ``out`` is a store."""


class Import(SampleOptions, StoreStep):
    """A source may be a store, even the one that is written."""

    kind: str
    sources: Annotated[list[str], OneOrMore, IsPath] = Field(min_length=1, description="Files, or a store.")
