"""This module reads job files, cluster profiles and mappings, which are YAML that is checked against a schema."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.validation import explain

LARGEST_FILE = 1 << 20
MOST_VALUES = 100_000
DEEPEST = 20


def read_spec(path: Path, schema: Any, what: str, *, numbers_as_text: bool = False) -> Any:
    """Read a YAML file, and check it against a schema.

    ``numbers_as_text`` is for a file that quotes cells. YAML would make 8 of ``010``, and 90 of ``1:30``.
    """
    import yaml

    files.require_file(path, what)
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path}: is over {LARGEST_FILE >> 20} MB, the limit for {what}.")
    try:
        loader = yaml.SafeLoader(path.read_bytes())
        if numbers_as_text:
            tags = [f"tag:yaml.org,2002:{kind}" for kind in ("int", "float", "timestamp")]
            loader.yaml_constructors = loader.yaml_constructors | dict.fromkeys(
                tags, yaml.SafeLoader.construct_yaml_str
            )
        root = loader.get_single_node()
        lines = _lines(path, root)
        content = loader.construct_document(root) if root else {}
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{where}: is not valid UTF-8 YAML: {cause}.") from None

    def place(location: Sequence[Any]) -> str:
        known: tuple[str, ...] = ()
        for key in map(str, location):
            if (*known, key) in lines:
                known += (key,)
        named = known if not location or known[-1:] == (str(location[-1]),) else (*known, str(location[-1]))
        return f"line {lines.get(known, 1)}, {'.'.join(named)}".rstrip(", ")

    try:
        return TypeAdapter(schema).validate_python(content)
    except ValidationError as error:
        raise InputError(f"{path}, {explain(error, place)}") from None


def _lines(path: Path, root: Any) -> dict[tuple[str, ...], int]:
    """Find the line of every key. Refuse a repeated key, which YAML would let replace the first in silence."""
    lines: dict[tuple[str, ...], int] = {}
    pending: list[tuple[tuple[str, ...], Any]] = [((), root)] if root else []
    while pending:
        location, node = pending.pop()
        if len(lines) > MOST_VALUES or len(location) > DEEPEST:
            raise InputError(f"{path}: expands to over {MOST_VALUES:,} values or {DEEPEST} levels, which is the limit.")
        if node.id == "scalar":
            continue
        for number, child in enumerate(node.value):
            key, value = child if node.id == "mapping" else (child, child)
            here = (*location, str(key.value if node.id == "mapping" else number))
            if here in lines:
                raise InputError(f"{path}, line {key.start_mark.line + 1}: {here[-1]!r} is given twice. Keep one.")
            lines[here] = key.start_mark.line + 1
            pending.append((here, value))
    return lines
