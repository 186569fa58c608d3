"""This module estimates how much an import of HLA types, clinical values or cells will hold, before it has run."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from cohortrisk.core import files
from cohortrisk.core.step import GroupSize, Upstream
from cohortrisk.core.step_spec import Import, Simulate
from cohortrisk.io import delimited
from cohortrisk.io.store.finding import find_group
from cohortrisk.io.store.groups import groups_in
from cohortrisk.io.table import is_text, table_batches


def rows_below_header(path: Path) -> int:
    """Count a table's rows, each of which is taken for a person."""
    files.require_file(path, "the table")
    if is_text(path):
        return max(sum(1 for _ in delimited.lines(path)) - 1, 1)
    return sum(len(table.frame) for table in table_batches(path, expect=any))


def import_size(spec: Import, upstream: Upstream, size_of: Callable[[str], GroupSize]) -> Callable[[], GroupSize]:
    """Give an import's ``Estimate.holds``. ``size_of`` measures one source that exists and is not a store."""

    def of_source(name: str) -> Callable[[], GroupSize]:
        if imported := upstream.imports.get((files.locate(name), spec.kind)):
            return imported
        if (maker := upstream.will_make(name)) and isinstance(maker[0], Simulate):
            return maker[1].holds or GroupSize
        if spec.kind in groups_in(files.locate(name)):
            return lambda: GroupSize.of(find_group([name], spec.kind))
        return GroupSize if maker else partial(size_of, name)

    sources = list(map(of_source, spec.sources))
    return cache(lambda: sum((size() for size in sources), GroupSize()))
