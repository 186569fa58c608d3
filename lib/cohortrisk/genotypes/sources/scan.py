"""This module lists a cohort's variants, with at least one task for each file. Every step that reads them starts so."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from cohortrisk.core import files
from cohortrisk.core.cancelling import CancelMarker
from cohortrisk.core.errors import InputError
from cohortrisk.core.executor import Executor
from cohortrisk.core.parts import Part, load_table, save_table
from cohortrisk.genotypes.matching.query import Query
from cohortrisk.genotypes.options import ReadOptions
from cohortrisk.genotypes.sources.joined import JoinedGenotypes, Subcohort
from cohortrisk.genotypes.sources.opening import Address, address_of, open_address
from cohortrisk.genotypes.variants import Sites, keep_wanted, with_ref_rows_where_haploid

_BYTES_WORTH_PROCESSES = 100 << 20
_FEW_SITES = 1_000


def save_sites(folder: Path, queries: Sequence[Query]) -> int:
    """Write the sites that the queries could use, for ``load_sites``, and give their number."""
    each = [query.sites() for query in queries]
    sites = each[0] if len(each) == 1 else Sites.of([one.keys for one in each], [one.ids for one in each])
    files.save_array(folder / "keys.npy", sites.keys)
    files.save_array(folder / "ids.npy", sites.ids)
    return len(sites.keys)


def load_sites(folder: Path) -> Sites:
    return Sites(files.load_array(folder / "keys.npy"), files.load_array(folder / "ids.npy"))


def _list(address: Address, options: ReadOptions, wanted: Path | None, how: int | str, _: CancelMarker) -> pd.DataFrame:
    """List one file's variants. ``how`` is a piece's number, ``whole`` or ``by-position``."""
    file, sites = open_address(address, options), load_sites(wanted) if wanted else None
    if isinstance(how, int):
        return file.variants_in(how, sites)
    return file.variants_at(sites) if sites and how == "by-position" else file.variants(sites)


def _join_pieces(wanted: Path | None, tables: list[pd.DataFrame]) -> pd.DataFrame:
    return keep_wanted(filter(len, tables), load_sites(wanted) if wanted else None)


def list_variants(
    cohort: JoinedGenotypes,
    subcohorts: Sequence[Subcohort],
    queries: Sequence[Query] | None,
    executor: Executor,
    folder: Path,
    *,
    lists_only_variants: bool = False,
) -> dict[int, pd.DataFrame]:
    """Give, for each file of these subcohorts by its number, the variants that the queries could use, or all."""
    numbers, wanted, searched = [number for each in subcohorts for number in each.files], None, set()
    if queries is not None:
        sites = save_sites(wanted := folder / "wanted", queries)
        # Where a model wants much of a file that is quick to list, searching for each variant would be the slower way.
        searched = {
            n
            for n in numbers
            if (file := cohort.files[n]).indexed
            and not (file.listing_pieces and sites > _FEW_SITES + file.approximate_rows(cohort.headers[n]) / 20)
        }
    slow_bytes = sum(cohort.files[n].stored_bytes() for n in numbers if cohort.files[n].holds_gil)

    def scan(chosen: Sequence[int]) -> dict[int, pd.DataFrame]:
        parts = []
        for number in chosen:
            file, method = cohort.files[number], "by-position" if number in searched else "whole"
            hows = range(file.listing_pieces) if method == "whole" and file.listing_pieces else [method]
            pieces = [partial(_list, address_of(file), cohort.options, wanted, how) for how in hows]
            parts.append(
                Part(
                    folder / "variants" / f"{number}-{method}.arrow", pieces, partial(_join_pieces, wanted), save_table
                )
            )
        executor.run_parts("listing variants", parts, holds_gil=slow_bytes > _BYTES_WORTH_PROCESSES)
        return {number: load_table(part.path) for number, part in zip(chosen, parts, strict=True)}

    def is_settled(subcohort: Subcohort) -> bool:
        found = pd.concat([tables[number] for number in subcohort.files])
        omits = lists_only_variants and not any(cohort.is_array[number] for number in subcohort.files)
        return all(query.settled_by(found, lists_only_variants=omits) for query in queries or ())

    tables = scan(numbers)
    again = [n for each in subcohorts if searched.intersection(each.files) and not is_settled(each) for n in each.files]
    if again := [number for number in again if number in searched]:
        searched = set()
        tables |= scan(again)
    for subcohort in subcohorts:
        if not any(len(tables[number]) for number in subcohort.files):
            raise InputError(f"{cohort.files[subcohort.files[0]].path}: holds no variants. Check that it is whole.")
    if cohort.options.haploid_copies == 1:
        return {number: with_ref_rows_where_haploid(table) for number, table in tables.items()}
    return tables
