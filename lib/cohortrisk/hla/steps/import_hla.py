"""This module runs the ``import hla`` step."""

from pathlib import Path

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.core.executor import Executor
from cohortrisk.core.run_files import Record
from cohortrisk.core.step import BASE_MEMORY, Estimate, GroupSize, Upstream
from cohortrisk.hla.formats import hla_paths, read_hla_file
from cohortrisk.hla.group_names import MAY_BE_GROUPS, as_groups, could_be_groups, looks_like_groups
from cohortrisk.hla.names import DRB345, SECOND_DRB_GENES
from cohortrisk.hla.second_drb import join_second_drb, with_stated_calls
from cohortrisk.hla.spec import ImportHla
from cohortrisk.hla.store import HlaGroup, write_hla
from cohortrisk.hla.typings import HlaTypes, Locus, join_types
from cohortrisk.io.store.importing import import_group
from cohortrisk.io.store.people import chosen_people, usable_ids
from cohortrisk.io.store.root import check_destination, is_store
from cohortrisk.io.store.sizes import import_size, rows_below_header
from cohortrisk.io.store.withdrawals import Withdrawals

OUTPUTS = ()
_MEMORY_PER_BYTE = 6


def _size_of(source: str) -> GroupSize:
    # Typing programs write a file for each person.
    paths = hla_paths(source)
    return GroupSize(len(paths) if len(paths) > 1 else rows_below_header(paths[0]))


def estimate(spec: ImportHla, upstream: Upstream) -> Estimate:
    check_destination(files.locate(spec.out or ""))
    paths = [
        path for name in upstream.existing(spec.sources) if not is_store(files.locate(name)) for path in hla_paths(name)
    ]
    for path in paths:
        files.require_file(path, "the file of HLA types")
    size = sum(path.stat().st_size for path in paths)
    return Estimate(
        "HLA types into a store",
        read=size,
        driver_memory=BASE_MEMORY + _MEMORY_PER_BYTE * size,
        holds=import_size(spec, upstream, _size_of),
    )


def _read_file(path: Path, spec: ImportHla) -> HlaTypes:
    types = read_hla_file(path, spec)
    if spec.names_are == "groups":
        types.loci = {name: as_groups(locus) for name, locus in types.loci.items()}
    elif spec.names_are is None and (sign := looks_like_groups(types.loci)):
        raise InputError(
            f"{path}: {sign}, so its names seem to stand for whole G groups, as when only exon 2 is typed. "
            "Pass --names-are groups; or, if they are exact, --names-are alleles."
        )
    elif spec.names_are is None and not types.simulated:
        types.may_be_groups = could_be_groups(types.loci)
    return types


def _read(spec: ImportHla) -> HlaTypes:
    typed = {}
    for name in spec.sources:
        if is_store(store := files.locate(name)):
            typed[store] = HlaGroup(store).types()
        else:
            typed |= {path: _read_file(path, spec) for path in hla_paths(name)}
    types = join_types(typed)
    if genes := {gene: types.loci[gene] for gene in SECOND_DRB_GENES if gene in types.loci}:
        untyped = Locus.untyped(len(types.ids))
        joined = join_second_drb(types.loci.get("DRB1", untyped), genes)
        types.loci[DRB345] = with_stated_calls(joined, types.loci.get(DRB345, untyped))
    return types


def run(spec: ImportHla, executor: Executor) -> Record:
    def write(staged: Path) -> Record:
        types = _read(spec)
        usable = types.ids.index.isin(usable_ids(files.locate(spec.sources[0]), types.ids).index)
        kept = usable & chosen_people(types.ids, spec)
        notes = [
            f"{count:,} names at {gene} are no alleles, and were left untyped." for gene, count in types.unread.items()
        ]
        if not usable.all():
            notes.append(f"Left out: {(~usable).sum():,} withdrawn, with negative ids.")
        kept = Withdrawals.of(executor.folder).leave_out(types.ids, kept, notes)
        if types.may_be_groups:
            notes.append(MAY_BE_GROUPS)
        return write_hla(staged, types.only(kept)) | {"left_out": int((~kept).sum()), "notes": notes}

    return import_group(spec, executor, write)


def summary(spec: ImportHla, record: Record) -> str:
    return f"{spec.out} holds the HLA types of {record['people']:,} people, at {', '.join(record['people_typed'])}."
