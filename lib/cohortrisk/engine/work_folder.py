"""A step's work folder keeps finished parts from one attempt to the next."""

import json
from contextlib import suppress
from pathlib import Path

from cohortrisk.core import files
from cohortrisk.engine.input_state import InputState

# It holds the stamps of the inputs, and its time is that of the last check that found them unchanged.
_CHECKED = "checked.json"
_DEEPEST = 12


def _stamps(inputs: InputState) -> bytes:
    return json.dumps([inputs.stamps(bulky=True), inputs.stamps(bulky=False)]).encode()


def check_and_record(work: Path, inputs: InputState) -> None:
    """Check the inputs, and so vouch for every part that was written before now."""
    with files.atomic(work / _CHECKED) as handle:
        handle.write(_stamps(inputs))
        handle.flush()
        inputs.check()


def drop_doubtful_parts(work: Path, inputs: InputState) -> None:
    """Delete what a killed attempt may have made from another state of the inputs, one that has since been undone."""
    try:
        bulky, others = json.loads((work / _CHECKED).read_bytes())
    except (FileNotFoundError, ValueError):
        bulky = others = None
    if bulky != inputs.stamps(bulky=True):
        # The fingerprint does not cover the middle of such a file, so it may have changed for good.
        files.remove(work)
    elif others != inputs.stamps(bulky=False):
        checked = (work / _CHECKED).stat().st_mtime
        for path in files.files_under(work, _DEEPEST):
            if path.stat().st_mtime >= checked:
                files.remove(path)


def discard_attempts(scratch: Path, attempts: list[Path]) -> None:
    """Delete this work, and the folder too unless it holds something else. That ends the caller's ownership."""
    # A task that ran twice may still be writing there.
    with suppress(OSError):
        for attempt in attempts:
            files.remove(attempt)
        if not files.is_local(scratch):
            files.remove(scratch / "claims")
        elif not (scratch / "lock").stat().st_size:
            files.remove(scratch / "lock")
            scratch.rmdir()
