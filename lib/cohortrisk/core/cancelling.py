"""A request to cancel reaches the driver and every task through a file."""

import time
from dataclasses import dataclass
from pathlib import Path

from cohortrisk.core.errors import CohortriskError

_CANCEL_CHECK_SECONDS = 0.5


class CancelledError(CohortriskError):
    def __init__(
        self, message: str = "The run was cancelled. `cohortrisk resume` goes on from its finished parts."
    ) -> None:
        super().__init__(message)


@dataclass
class CancelMarker:
    """The presence of this file tells the driver and every task to stop."""

    path: Path
    checked: float = 0

    def check(self) -> None:
        if time.time() - self.checked > _CANCEL_CHECK_SECONDS:
            if self.path.exists():
                raise CancelledError
            self.checked = time.time()
