"""A job is a list of named steps that use each other's outputs."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Discriminator, Field, Tag

from cohortrisk.core.options import Spec
from cohortrisk.core.registry import step_kinds
from cohortrisk.core.step_spec import TAGS, USUAL_KINDS, StepSpec

MOST_STEPS = 1_000


def _command_of(step: Any) -> str | None:
    if not isinstance(step, dict):
        return step.command() if isinstance(step, StepSpec) else None
    said = " ".join(str(step[tag]) for tag in TAGS if tag in step)
    return next((name for kind in USUAL_KINDS if (name := f"{said} {kind}") in step_kinds()), said)


if TYPE_CHECKING:
    AnySpec = StepSpec
else:
    AnySpec = Annotated[
        reduce(or_, (Annotated[kind, Tag(name)] for name, kind in step_kinds().items())),
        Discriminator(
            _command_of,
            custom_error_type="unknown_step",
            custom_error_message=f"its run, with its kind or recipe, must be one of: {', '.join(step_kinds())}",
        ),
    ]
StepName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=64)]


class Job(Spec):
    """Steps run in the order written. In a path, `${name}` is the output folder of an earlier step."""

    description: str = Field("", description="What the job is for.")
    out: str | None = Field(None, description="The run folder. Each step writes a folder of its own name there.")
    priority: int = Field(0, description="On a shared cluster, jobs of higher priority get workers first.")
    steps: dict[StepName, AnySpec] = Field(min_length=1, max_length=MOST_STEPS)
