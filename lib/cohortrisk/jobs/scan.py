"""The first stage of every step that reads genotypes: listing the variants, with at least one task for each file."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.genetics.query import Query
from cohortrisk.jobs.context import StepContext
from cohortrisk.jobs.parts import Part, load_table, save_table
from cohortrisk.jobs.run_folder import CancelMarker
from cohortrisk.readers.variants import Sites, keep_wanted, with_ref_rows_where_haploid
from cohortrisk.schemas.options import ReadOptions
from cohortrisk.store.inputs import open_genotypes
from cohortrisk.store.joined import JoinedGenotypes

_BYTES_WORTH_PROCESSES = 100 << 20
_FEW_SITES = 1_000


def _sites(wanted: Path | None) -> Sites | None:
    return Sites(files.load_array(wanted / "keys.npy"), files.load_array(wanted / "ids.npy")) if wanted else None


def _list(path: Path, options: ReadOptions, wanted: Path | None, how: int | str, _: CancelMarker) -> pd.DataFrame:
    """``how`` is a piece's number, ``whole`` or ``by-position``."""
    file, sites = open_genotypes(path, options), _sites(wanted)
    if isinstance(how, int):
        return file.variants_in(how, sites)
    return file.variants_at(sites) if sites and how == "by-position" else file.variants(sites)


def _join_pieces(wanted: Path | None, tables: list[pd.DataFrame]) -> pd.DataFrame:
    return keep_wanted(filter(len, tables), _sites(wanted))


def scan_variants(
    cohort: JoinedGenotypes, queries: Sequence[Query] | None, context: StepContext
) -> tuple[pd.DataFrame, np.ndarray]:
    """The cohort's variants that the queries could use, or all of them, and their records."""
    wanted, searched = None, [False] * len(cohort.files)
    if queries is not None:
        each, wanted = [query.sites() for query in queries], context.work / "wanted"
        sites = each[0] if len(each) == 1 else Sites.of([one.keys for one in each], [one.ids for one in each])
        files.save_array(wanted / "keys.npy", sites.keys)
        files.save_array(wanted / "ids.npy", sites.ids)
        # Where a model wants much of a file that is quick to list, searching for each variant would be the slower way.
        searched = [
            file.indexed
            and not (file.listing_pieces and len(sites.keys) > _FEW_SITES + file.approximate_rows(header) / 20)
            for file, header in zip(cohort.files, cohort.headers, strict=True)
        ]
        del each, sites
    slow_bytes = sum(file.path.stat().st_size for file in cohort.files if file.holds_gil and file.path.is_file())

    def scan(*, by_position: bool) -> list[pd.DataFrame]:
        parts = []
        for number, file in enumerate(cohort.files):
            way = "by-position" if by_position and searched[number] else "whole"
            ways = range(file.listing_pieces) if way == "whole" and file.listing_pieces else [way]
            pieces = [partial(_list, file.path, cohort.options, wanted, how) for how in ways]
            parts.append(
                Part(
                    context.work / "variants" / f"{number}-{way}.arrow",
                    pieces,
                    partial(_join_pieces, wanted),
                    save_table,
                )
            )
        context.run_parts("listing variants", parts, holds_gil=slow_bytes > _BYTES_WORTH_PROCESSES)
        tables = [load_table(part.path) for part in parts]
        return list(map(with_ref_rows_where_haploid, tables)) if cohort.options.haploid_copies == 1 else tables

    use_index = any(searched)
    tables = scan(by_position=use_index)
    if use_index and not all(query.settled_by(pd.concat(tables)) for query in queries or ()):
        tables = scan(by_position=False)
    if not any(map(len, tables)):
        raise InputError(f"{cohort.name}: holds no variants. Check that the file is whole.")
    return cohort.join_variants(tables)
