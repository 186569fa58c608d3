"""A step leaves in its folder the record of its result, and the work of unfinished attempts."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cohortrisk.core import files
from cohortrisk.version import RUN_FORMAT_VERSION

RECORD = "run.json"
# This is any run.json, as the engine sees it. Each step has a type for its own entries.
Record = dict[str, Any]
WORK_FOLDER = ".work"
# The ids of an import of genotypes, by which a purge knows whom an unfinished one holds.
IMPORTED_PEOPLE = "people.arrow"
STATE_FOLDER, JOB = ".cohortrisk", "job.json"


def read_record(folder: Path) -> Record | None:
    """Read the ``run.json`` that commits a step's outputs, if there is one."""
    if not (folder / RECORD).is_file():
        return None
    record = files.read_json(folder / RECORD)
    if not isinstance(record, dict) or "cohortrisk_version" not in record:
        return None
    files.check_version(folder, "run", record.get("format_version"), RUN_FORMAT_VERSION)
    return record


def sizes(folder: Path, names: Iterable[str]) -> dict[str, int | None]:
    return {name: (folder / name).stat().st_size if (folder / name).is_file() else None for name in names}


def checksums(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Give the checksums of the tables that people edit by hand, which need not change their size."""
    return {name: files.checksum(folder / name) for name in names if name.endswith((".tsv", ".csv"))}


def is_unchanged(folder: Path, record: Record) -> bool:
    """Say whether the outputs that this record lists are all as they were written."""
    written = record.get("checksums", {})
    return sizes(folder, record["outputs"]) == record["outputs"] and checksums(folder, written) == written


def attempts_in(scratch: Path) -> list[Path]:
    """List our folders there, which are named by fingerprints. Anything else in ``.work`` is the user's."""
    return [scratch / name for name in files.names_in(scratch) if re.fullmatch("[0-9a-f]{20}", name)]


def recorded_job(run: Path) -> Record:
    """Give a run's job as it was submitted. If its folder has been moved since, paths inside it follow."""
    recorded = files.read_json(run / STATE_FOLDER / JOB)

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [moved(item) for item in value]
        inside = isinstance(value, str) and f"{value}/".startswith(f"{recorded['out']}/")
        return str(run) + value.removeprefix(recorded["out"]) if inside else value

    return moved(recorded)
