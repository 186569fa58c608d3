"""This module writes ``keywords.py`` and the API reference: ``python -m cohortrisk.api.generating docs/api.md``."""

import inspect
import re
import sys
from pathlib import Path
from typing import Any

import cohortrisk
from cohortrisk.api.signatures import KEYWORDS

KEYWORDS_FILE = Path(__file__).with_name("keywords.py")
_LINE = 120
_KEYWORDS_HEAD = '''"""This module types the functions' keywords for editors. ``make schemas`` writes it."""

# fmt: off
# ruff: noqa: E501
from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypedDict

from cohortrisk.api.arguments import Cluster, Cohorts, Ids, Models, OneModel, Table, Where
from cohortrisk.engine.executor import Listener
'''
_REFERENCE_HEAD = """# API reference

`make schemas` writes this page from the docstrings. [Python](python.md) shows the functions at work.

The keywords in a signature that are not explained below it are the command's options, with underscores.
[Commands](commands.md) describes those, and so does `help()`. The signatures use these types:

| type | what it may be |
|---|---|
| `Where` | A path or a URL, as text or as a `Path`. |
| `Cohorts` | A path, an xarray dataset or an AnnData, or a list of those. |
| `Table` | A path, a data frame, a series, or a dataset whose variables have a value for each person. |
| `Ids` | A path, a list, set or array of sample ids, or a data frame or dataset that has them. |
| `OneModel` | A built-in model's name, a path, a data frame of weights, or an `Estimator`. |
| `Models` | One of those, a list of them, or a dictionary that names frames and estimators. |
| `Cluster` | A `distributed.Client`, or a cluster's folder, profile or address. |
"""


def keywords_module() -> str:
    """Give the source of ``keywords.py``, which has a ``TypedDict`` for each function."""
    classes = [
        f"class {name.title().replace('_', '')}Keywords(TypedDict, total=False):\n"
        + "".join(f"    {each.name}: {each.type}\n" for each in keywords)
        for name, keywords in sorted(KEYWORDS.items())
    ]
    return "\n\n".join([_KEYWORDS_HEAD, *classes])


def _signature(name: str, function: Any) -> str:
    """Give a call's parameters in lines of a readable length, with the modules of their types left out."""
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    words = [str(each) for each in parameters]
    if stars := [number for number, each in enumerate(parameters) if each.kind is each.KEYWORD_ONLY]:
        words.insert(stars[0], "*")
    returned = ""
    if signature.return_annotation is not signature.empty and not inspect.isclass(function):
        returned = f" -> {inspect.formatannotation(signature.return_annotation)}"
    words = [re.sub(r"\b(?:[a-z_]+\.)+(?=[A-Z]|ndarray)|(?<=: )'|'(?= = )", "", word) for word in words]
    words = [word.removesuffix("'") if word.count("'") % 2 else word for word in words]
    returned = re.sub(r"\b(?:[a-z_]+\.)+(?=[A-Z]|ndarray)|'", "", returned)
    lines = [f"{name}("]
    for word in words:
        if len(lines[-1]) + len(word) + 2 > _LINE:
            lines.append("    ")
        lines[-1] += f"{word}, "
    return "\n".join(map(str.rstrip, lines)).removesuffix(",") + f"){returned}"


def _markdown(docstring: str) -> str:
    """Turn a docstring in numpy's style into Markdown. The command's options are left to the page of commands."""
    text = docstring.partition("\n\nOther Parameters\n")[0].replace("``", "`")
    introduction, *sections = re.split(r"\n\n(\w[\w ]*)\n-{3,}\n", text)
    pieces = [introduction]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        entries = re.findall(r"^(\S.*)\n((?:    .*\n?)+)", body, re.MULTILINE)
        items = "\n".join(f"- `{name}`: {' '.join(said.split())}" for name, said in entries)
        pieces.append(f"{title}:\n\n{items or body}")
    return "\n\n".join(pieces)


def _entry(heading: str, name: str, thing: Any, *, has_signature: bool = True) -> str:
    signature = f"```python\n{_signature(name, thing)}\n```\n\n" if has_signature else ""
    # A dataclass without a docstring is given its signature as one.
    said = re.sub(rf"^{re.escape(name)}\(.*", "", inspect.getdoc(thing) or "")
    return f"{heading} {name}\n\n{signature}{_markdown(said)}".strip() + "\n"


def _class_entries(name: str, kind: type) -> list[str]:
    is_made = not issubclass(kind, Exception) and not getattr(kind, "_is_protocol", False)
    entries = [_entry("###", name, kind, has_signature=is_made and not hasattr(kind, "model_fields"))]
    for member, value in list(vars(kind).items()):
        value = getattr(value, "__func__", value)
        is_property = isinstance(value, property)
        if not member.startswith("_") and (inspect.isfunction(value) or is_property) and value.__doc__:
            entries.append(_entry("####", f"{name}.{member}", value, has_signature=not is_property))
    return entries


def reference() -> str:
    """Give the text of ``docs/api.md``."""
    public = {name: getattr(cohortrisk, name) for name in sorted(cohortrisk.__all__)}
    functions = [_entry("###", name, each) for name, each in public.items() if inspect.isfunction(each)]
    classes = [entry for name, each in public.items() if inspect.isclass(each) for entry in _class_entries(name, each)]
    return "\n".join([_REFERENCE_HEAD, "## Functions\n", *functions, "## Classes\n", *classes])


if __name__ == "__main__":
    KEYWORDS_FILE.write_text(keywords_module())
    Path(sys.argv[1]).write_text(reference())
