"""This module prints results on standard output, and progress and notes on standard error."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cohortrisk.engine.status import RunStatus

SIMULATED = "SIMULATED DATA: these figures describe no real people."


def printable(text: Any) -> str:
    """Escape control characters, since names come from users' files and must not carry commands to the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda control: repr(control[0])[1:-1], str(text))


def note(messages: Iterable[str]) -> None:
    for message in messages:
        print(f"note: {printable(message)}", file=sys.stderr)


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2))


def print_table(rows: Sequence[Sequence[Any]], *, left: Sequence[int] = (0,)) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell.ljust(widths[n]) if n in left else cell.rjust(widths[n]) for n, cell in enumerate(row))
        print("  ".join(padded).rstrip())


def print_facts(facts: dict[str, Any], indent: str = "") -> None:
    for key, value in facts.items():
        if value in (None, [], {}, ""):
            continue
        if isinstance(value, list) and isinstance(value[0], dict):
            value = dict(enumerate(value, 1))
        if isinstance(value, dict):
            print(f"{indent}{printable(key)}:")
            print_facts(value, indent + "  ")
            continue
        if isinstance(value, list):
            value = ", ".join(map(str, value))
        print(printable(f"{indent}{key}: {value:.4g}" if isinstance(value, float) else f"{indent}{key}: {value}"))


def in_units(size: float) -> str:
    power = min(int(math.log10(max(size, 1))) // 3, 5)
    return f"{size / 1000**power:.3g} {' kMGTP'[power].strip()}B"


@contextmanager
def progress_bar() -> Iterator[Callable[[RunStatus], None]]:
    """Give a listener that draws a bar on a terminal, and elsewhere prints a line for each stage that has tasks."""
    if not sys.stderr.isatty():
        said: set[str] = set()

        def print_stages(status: RunStatus) -> None:
            stages = [
                f"{step.name}: {step.stage}, {step.tasks} tasks"
                for step in status.steps
                if step.stage and step.tasks > 1
            ]
            for line in [status.state] if status.state == "waiting for workers" else stages:
                if line not in said:
                    said.add(line)
                    print(line, file=sys.stderr)

        yield print_stages
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
    )
    with progress.Progress(*columns, progress.TimeElapsedColumn(), console=Console(stderr=True), transient=True) as bar:
        bars: dict[str, Any] = {}

        def draw(status: RunStatus) -> None:
            step = next((step for step in status.steps if step.state == "running"), None)
            working = step is not None and status.state == "running"
            label = f"{step.name}: {step.stage}" if step and working else status.state
            if label not in bars:
                for task in bars.values():
                    bar.remove_task(task)
                bars.clear()
                bars[label] = bar.add_task(label, total=None)
            if step and step.tasks:
                bar.update(bars[label], completed=step.tasks_done, total=step.tasks)

        yield draw
