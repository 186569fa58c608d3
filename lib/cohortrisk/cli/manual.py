"""``python -m cohortrisk.cli.manual FILE`` writes the page of commands from the commands themselves."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from cohortrisk.cli.app import app

_FEWEST_TO_SHARE = 3
_INTRODUCTION = """# Commands

`make schemas` writes this page from the code, and `--help` says the same. `...` marks what may be repeated.
Results go to standard output, and progress to standard error. Bad input exits with 2, and other failures with 1.
"""


def _commands(command: Any, name: str) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield name, command
    for word, below in getattr(command, "commands", {}).items():
        yield from _commands(below, f"{name} {word}".strip())


def _row(parameter: Any, command: Any) -> tuple[str, str]:
    spelled, said = parameter.get_help_record(typer.Context(command))
    name = parameter.opts[0] if parameter.opts[0].startswith("--") else parameter.name.upper()
    # Of the types that the help shows, only a choice says more than the description does.
    choices = re.search(r"[\w:-]+(\|[\w:-]+)+", spelled)
    if choices:
        name += f" {choices[0]}"
    if parameter.multiple or parameter.nargs < 0:
        name += "..."
    return name.replace("|", "\\|"), " ".join(said.split()).replace("|", "\\|")


def _table(rows: list[tuple[str, str]]) -> str:
    return "| | |\n|---|---|\n" + "".join(f"| `{name}` | {said} |\n" for name, said in rows) if rows else ""


def manual() -> str:
    commands = dict(_commands(typer.main.get_command(app), ""))
    rows = {name: [_row(parameter, command) for parameter in command.params] for name, command in commands.items()}
    counts = Counter(
        row for each in rows.values() for row in each if row[0].startswith("--") and "required]" not in row[1]
    )
    shared = {name: said for (name, said), count in reversed(counts.most_common()) if count >= _FEWEST_TO_SHARE}
    sections = [_INTRODUCTION]
    for name, command in commands.items():
        also = [f"`{option}`" for option, said in rows[name] if shared.get(option) == said]
        own = _table([(option, said) for option, said in rows[name] if shared.get(option) != said])
        sections += [f"## {name}\n", " ".join(command.help.split()) + "\n", own]
        if also:
            sections.append(f"[Shared options](#shared-options): {', '.join(also)}.\n")
    return "\n".join(filter(None, [*sections, "## Shared options\n", _table(sorted(shared.items()))]))


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(manual())
