"""The ``import genotypes`` step."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cohortrisk import files
from cohortrisk.errors import InputError
from cohortrisk.genetics.query import Query
from cohortrisk.jobs.context import Record, StepContext
from cohortrisk.jobs.genotype_inputs import require_genotype_parts
from cohortrisk.jobs.parts import Arrays, Part, load_arrays, task_count, worth_processes
from cohortrisk.jobs.planning import Upstream
from cohortrisk.jobs.run_folder import CancelMarker
from cohortrisk.jobs.scan import scan_variants
from cohortrisk.jobs.shape import BASE_MEMORY, Estimate, Shape
from cohortrisk.models.registry import builtin_names
from cohortrisk.reference.frequencies import Reference, reference_folder
from cohortrisk.schemas.genotypes import ImportGenotypes
from cohortrisk.store import genotypes_writer as writer
from cohortrisk.store.block_reader import BlockReader, save_layout
from cohortrisk.store.genotypes import GROUP, GenotypeStore, Manifest, segment_path
from cohortrisk.store.groups import finish_commits
from cohortrisk.store.joined import JoinedGenotypes
from cohortrisk.store.records import allowed_cuts, load_records, save_records
from cohortrisk.store.root import check_destination, create_store, our_attributes
from cohortrisk.store.summary import describe_genotypes, has_all_chunks

_DRIVER_BYTES_PER_VARIANT = 400


class _Wanted(NamedTuple):
    id: str
    query: Query


def _wanted(names: list[str], spec: ImportGenotypes) -> list[_Wanted]:
    """The variants of each model and reference that ``--for`` names."""
    paths = {name: files.locate(name) for name in names if name not in builtin_names()}
    references = {name: Reference.load(path) for name, path in paths.items() if reference_folder(path)}
    models = require_genotype_parts([name for name in names if name not in references], spec)
    return [
        *(_Wanted(model.id, model.query) for model in models),
        *(_Wanted(paths[name].name, each.query()) for name, each in references.items()),
    ]


def _chunk_shape(spec: ImportGenotypes, shape: Shape) -> tuple[int, int]:
    height, width = writer.chunk_shape(shape.people, shape.encoding, spec.chunk_samples, spec.chunk_variants)
    # A slow format needs more segments than its size asks for, so that all cores have some.
    per_task = -(-shape.variants // task_count(shape.work(shape.variants)))
    return min(height, -(-per_task // 32) * 32), width


def estimate(spec: ImportGenotypes, upstream: Upstream) -> Estimate:
    check_destination(files.locate(spec.out or ""))
    source = upstream.shape(spec.sources, spec)
    wanted = sum(len(model.query) for model in _wanted(upstream.existing(spec.for_models), spec))
    shape = replace(source, variants=min(wanted or source.variants, source.variants))
    height, width = _chunk_shape(spec, shape)
    size = shape.bytes_of(shape.variants)
    return Estimate(
        f"about {shape.variants:,} variants of {shape.people:,} people into a store of {size / 1e6:,.0f} MB",
        tasks=-(-shape.variants // height),
        read=source.stored_bytes,
        scratch=shape.variants * 160,
        worker_memory=BASE_MEMORY + shape.people * 400,
        driver_memory=BASE_MEMORY + shape.variants * _DRIVER_BYTES_PER_VARIANT + 200 * shape.people,
        makes=replace(shape, blocks=-(-shape.people // width), cost=1, stored_bytes=size),
    )


def _write_segments(work: Path, store: Path, segments: range, width: int, cancel: CancelMarker) -> Arrays:
    reader = BlockReader(work / "plan")
    written: Arrays = {}
    for segment in segments:
        cancel.check()
        blocks = reader.blocks(load_records(work / "plan", segment))
        arrays = writer.write_segment(
            segment_path(store, work.name, segment), blocks, reader.encoding, reader.people, width
        )
        written |= {f"{segment}-{name}": array for name, array in arrays.items()}
    return written


def _existing_import(store: Path, spec: ImportGenotypes) -> Manifest | None:
    try:
        return GenotypeStore(store, spec).manifest if our_attributes(store / GROUP) else None
    except InputError:
        if spec.overwrite:
            return None
        raise


def run(spec: ImportGenotypes, context: StepContext) -> Record:
    store = context.folder
    check_destination(store)
    writer.finish_commit(store)
    finish_commits(store)
    cohort, models = JoinedGenotypes(spec.sources, spec), _wanted(spec.for_models, spec)
    fingerprint = context.inputs.fingerprint()
    if existing := _existing_import(store, spec):
        # Importing afresh is how a damaged store is mended.
        if existing.fingerprint == fingerprint and not context.afresh and has_all_chunks(store):
            context.status.state = "reused"
            context.begin(fingerprint)
            writer.discard_other_imports(store, fingerprint)
            context.discard_work()
            return describe_genotypes(store)
        if existing.fingerprint != fingerprint and not context.may_replace:
            raise InputError(
                f"{store}: already holds genotypes from other files or options. Pass --overwrite to replace them."
            )
    context.begin(fingerprint)
    variants, records = scan_variants(cohort, [model.query for model in models] or None, context)
    shape = replace(Shape.of(cohort), variants=len(variants))
    height, width = _chunk_shape(spec, shape)

    # A task cannot start inside a sequential file, so such a file starts a segment and one task writes all of them.
    allowed = allowed_cuts(cohort, records)
    breaks = sorted({0, len(variants), *np.flatnonzero(allowed[:-1] & ~allowed[1:]).tolist()})
    starts = [*(start for first, end in pairwise(breaks) for start in range(first, end, height)), len(variants)]
    tasks = [range(*pair) for pair in pairwise([*np.flatnonzero(allowed[starts[:-1]]).tolist(), len(starts) - 1])]
    create_store(store)
    save_layout(cohort, context.work / "plan", probabilities=True)
    save_records(context.work / "plan", records, starts[:-1])
    parts = [
        Part(
            context.work / "segments" / f"{task.start}.npz",
            [partial(_write_segments, context.work, store, task, width)],
        )
        for task in tasks
    ]
    holds_gil = worth_processes(cohort, shape.work(len(variants)))
    context.run_parts("importing", parts, holds_gil=holds_gil)

    context.stage("committing")
    context.finish_reading()
    segments: list[Arrays] = [{} for _ in starts[1:]]
    for part in parts:
        for key, array in load_arrays(part.path).items():
            number, name = key.split("-")
            segments[int(number)][name] = array
    inherited = [file.manifest.imported_for for file in cohort.files if isinstance(file, GenotypeStore)]
    draft = Manifest(
        fingerprint=fingerprint,
        sources=[str(file.path) for file in cohort.files],
        imported_for=[model.id for model in models] or [id_ for ids in inherited for id_ in ids],
        build=cohort.build,
        simulated=cohort.simulated,
        haploid_copies=cohort.haploid_copies,
        denominator=cohort.encoding.denominator,
        probabilities=cohort.encoding.probabilities,
        people=len(cohort.samples),
        people_per_chunk=width,
        segment_starts=starts,
    )
    writer.commit(store, draft, cohort.samples, variants, segments)
    context.discard_work()
    return describe_genotypes(store) | {"people_left_out": cohort.left_out, "notes": cohort.notes}


def summary(spec: ImportGenotypes, record: Record) -> str:
    return (
        f"{spec.out} holds {record['people']:,} people and {record['variants']:,} variants, as {record['genotypes']}."
    )
