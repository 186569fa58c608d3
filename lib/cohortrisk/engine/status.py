"""A run's folder records its state in this form."""

from dataclasses import dataclass, field
from typing import Any, Literal

from cohortrisk.version import RUN_FORMAT_VERSION

# "dead" is never written: it is how a run that says it is under way reads when nothing is driving it.
RunState = Literal["queued", "waiting for workers", "running", "finished", "failed", "cancelled", "dead"]
ENDED: tuple[RunState, ...] = ("finished", "failed", "cancelled", "dead")


@dataclass
class StepStatus:
    name: str
    kind: str
    out: str
    state: Literal["pending", "running", "finished", "reused", "failed", "stopped"] = "pending"
    stage: str = ""
    tasks_done: int = 0
    tasks: int = 0
    parts_reused: int = 0
    seconds: float = 0


@dataclass
class RunStatus:
    state: RunState
    steps: list[StepStatus]
    # The process that drives the run (host, pid, started) and, if it has one, its cluster and its key there.
    owner: dict[str, Any] = field(default_factory=dict)
    error: str = ""
    updated: str = ""
    format_version: int = RUN_FORMAT_VERSION
