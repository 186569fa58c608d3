"""A run's folder: its job, status and log. This is all the state that a run has."""

import time
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cohortrisk import files
from cohortrisk.errors import CohortriskError, InputError
from cohortrisk.schemas.job import Job
from cohortrisk.schemas.status import RUN_FORMAT_VERSION, RunStatus, StepStatus

STATE_FOLDER = ".cohortrisk"
_CANCEL_CHECK_SECONDS = 0.5


class CancelledError(CohortriskError):
    def __init__(
        self, message: str = "The run was cancelled. `cohortrisk resume` goes on from its finished parts."
    ) -> None:
        super().__init__(message)


@dataclass
class CancelMarker:
    """A file whose presence tells the driver and every task to stop."""

    path: Path
    checked: float = 0

    def check(self) -> None:
        if time.time() - self.checked > _CANCEL_CHECK_SECONDS:
            if self.path.exists():
                raise CancelledError
            self.checked = time.time()


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.state = path, path / STATE_FOLDER
        self.job, self.status, self.log = (self.state / name for name in ("job.json", "status.json", "log.txt"))
        self.cancel = CancelMarker(self.state / "cancel")

    @staticmethod
    def existing(where: str | Path) -> "RunFolder":
        run = RunFolder(files.locate(where))
        if not run.status.is_file():
            raise InputError(f"{run.path}: is not a run folder. Give the folder that a job or command wrote.")
        return run

    def write_job(self, job: Job) -> None:
        files.write_json(self.job, job.model_dump(mode="json", by_alias=True, exclude_none=True))

    def read_job(self) -> Job:
        """The job as submitted; if its folder has been moved since, paths inside it follow."""
        self.read_status()
        recorded = files.read_json(self.job)

        def moved(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: moved(item) for key, item in value.items()}
            if isinstance(value, list):
                return [moved(item) for item in value]
            inside = isinstance(value, str) and f"{value}/".startswith(f"{recorded['out']}/")
            return str(self.path) + value.removeprefix(recorded["out"]) if inside else value

        return Job.model_validate(moved(recorded))

    def write_status(self, status: RunStatus) -> None:
        status.updated = now()
        files.write_json(self.status, asdict(status))

    def read_status(self) -> RunStatus:
        recorded = files.read_json(self.status)
        files.check_version(self.path, "run", recorded.get("format_version"), RUN_FORMAT_VERSION)
        return RunStatus(**{**recorded, "steps": [StepStatus(**step) for step in recorded["steps"]]})

    def read_log(self) -> str:
        return files.read_bytes(self.log).decode(errors="replace") if self.log.is_file() else ""

    def append_log(self, message: str) -> None:
        files.append_text(self.log, f"{now()} {message}\n")
