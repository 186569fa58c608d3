"""This module writes the ``genotypes`` group of a store: first the segments side by side, and then one commit."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cohortrisk.core import files
from cohortrisk.core.errors import InputError
from cohortrisk.genotypes.calls.answers import compacted
from cohortrisk.genotypes.calls.blocks import Block, CallBlock, Encoding
from cohortrisk.genotypes.calls.packing import padded
from cohortrisk.genotypes.store.batch import (
    GenotypeStore,
    Manifest,
    call_variables,
    read_row_checksums,
    segment_path,
    stored_rows,
)
from cohortrisk.genotypes.store.variables import VARIANT_VARIABLES, checksums_of
from cohortrisk.io.store import chunks
from cohortrisk.io.store.chunks import people_blocks
from cohortrisk.io.store.commits import commit_group
from cohortrisk.io.store.root import BATCHES, GENOTYPES, SEGMENTS, our_attributes
from cohortrisk.io.store.variables import SAMPLE_ID
from cohortrisk.io.text_columns import as_text

# A block of people's running sums fits a core's second-level cache, and dwarfs the cost of building lookup tables.
PEOPLE_PER_CHUNK = 16_384
CHUNK_BYTES = 32 << 20
COLUMN_CHUNK = 1 << 18


def chunk_shape(people: int, encoding: Encoding, most_people: int | None, variants: int | None) -> tuple[int, int]:
    """Choose the numbers of variants and of people in a chunk."""
    width = padded(chunks.even_chunk(people, most_people or PEOPLE_PER_CHUNK))
    height = variants or min(int(CHUNK_BYTES / width / min(encoding.bytes_per_genotype, 2)), COLUMN_CHUNK)
    return -(-height // 4) * 4, width


def write_segment(
    folder: Path, blocks: Iterable[Block], encoding: Encoding, people: int, people_per_chunk: int
) -> dict[str, np.ndarray]:
    """Stream blocks into a segment's chunks. All blocks but the last must hold a multiple of four variants.

    The result has allele ``counts`` of shape (variants, 2) and, by variable name, a checksum for each block of people.
    """
    variables, spans = call_variables(encoding), people_blocks(people, people_per_chunk)
    counts = []
    row_checksums: list[list[np.ndarray]] = [[] for _ in variables]
    with ExitStack() as stack:
        writers = [
            [
                stack.enter_context(files.atomic_in_pieces(chunks.chunk_path(folder, variable, 0, n)))
                for n in range(len(spans))
            ]
            for variable in variables
        ]
        for block in blocks:
            counts.append(block.counts())
            for rows, outputs, seen in zip(_arrays(block, encoding), writers, row_checksums, strict=True):
                sums = np.empty((len(spans), len(rows)), np.uint64)
                chunk = np.empty((len(rows), people_per_chunk), rows.dtype)
                for number, (span, write) in enumerate(zip(spans, outputs, strict=True)):
                    chunk[:, : len(span)], chunk[:, len(span) :] = rows[:, span.start : span.stop], 0
                    sums[number] = chunks.checksums(chunk)
                    write(chunk.data)
                seen.append(sums)
    written = {"counts": np.concatenate(counts)}
    for variable, seen in zip(variables, row_checksums, strict=True):
        table = np.concatenate(seen, axis=1)
        for number, row in enumerate(table):
            with files.atomic(chunks.chunk_path(folder, checksums_of(variable), number, 0)) as handle:
                handle.write(row.data)
        height = table.shape[1]
        chunks.declare_array(folder, variable, (height, people), (height, people_per_chunk))
        chunks.declare_array(folder, checksums_of(variable), table.shape, (1, height))
        written[variable.name] = chunks.checksums(table)
    chunks.declare_group(folder)
    return written


def _arrays(block: Block, encoding: Encoding) -> list[np.ndarray]:
    if isinstance(block, CallBlock):
        return [compacted(block)]
    return [block.dosage, block.heterozygous_or_interpolated()] if encoding.probabilities else [block.dosage]


def is_whole_segment(store: Path, draft: Manifest, segment: int, written: dict[str, np.ndarray]) -> bool:
    """Read a segment, and say whether it is still as ``write_segment`` has ``written`` it."""
    folder = segment_path(store, draft.fingerprint, segment)
    try:
        for variable in call_variables(draft.encoding):
            height = stored_rows(variable, draft.segment_starts[segment + 1] - draft.segment_starts[segment])
            shape = height, draft.people_per_chunk * np.dtype(variable.dtype).itemsize
            for array in (variable, checksums_of(variable)):
                files.read_json(folder / array.name / "zarr.json")
            for block, expected in enumerate(written[variable.name]):
                sums = read_row_checksums(folder, variable, block, height, expected)
                chunks.fetch(chunks.chunk_path(folder, variable, 0, block), shape, np.arange(height), sums)
    except (InputError, FileNotFoundError):
        return False
    return True


def _write_columns(folder: Path, draft: Manifest, samples: pd.Series, variants: pd.DataFrame) -> Manifest:
    sample_chunk = chunks.even_chunk(len(samples), COLUMN_CHUNK)
    variant_chunk = chunks.even_chunk(len(variants), COLUMN_CHUNK)
    columns = {SAMPLE_ID.name: chunks.write_column(folder, SAMPLE_ID, samples, sample_chunk)}
    for column, variable in VARIANT_VARIABLES.items():
        columns[variable.name] = chunks.write_column(folder, variable, variants[column], variant_chunk)
    return replace(draft, variants_per_column_chunk=variant_chunk, columns=columns)


def write_tables(
    store: Path,
    staged: Path,
    draft: Manifest,
    samples: pd.Series,
    variants: pd.DataFrame,
    segments: list[dict[str, np.ndarray]],
) -> Manifest:
    """Write a batch's people and variants, a first batch's at ``staged``, and give its whole manifest."""
    folder = store / GENOTYPES / draft.folder if draft.folder else staged
    copies, called = np.concatenate([segment["counts"] for segment in segments]).T
    manifest = _write_columns(folder, draft, samples, variants.assign(copies=copies, called=called))
    checksums = {v.name: [segment[v.name].tolist() for segment in segments] for v in call_variables(draft.encoding)}
    chunks.declare_group(store / GENOTYPES / SEGMENTS / draft.fingerprint)
    if draft.folder:
        chunks.declare_group(folder)
    return replace(manifest, segment_checksums=checksums)


def copy_tables(batch: GenotypeStore, staged: Path, manifest: Manifest) -> Manifest:
    """Stage the tables of a later batch that is to become the first."""
    variants = pd.DataFrame({name: batch.column(variable) for name, variable in VARIANT_VARIABLES.items()})
    return _write_columns(staged, manifest, as_text(batch.column(SAMPLE_ID)), variants)


def import_of(name: str) -> str:
    """Give the fingerprint of the import that made a batch, with which the batch's name starts."""
    return name.split("-")[0].split(".")[0]


def commit(store: Path, staged: Path, batches: Sequence[Manifest], written: Sequence[Manifest]) -> None:
    """Make the group hold these batches, of which some are newly ``written``, the first's tables at ``staged``."""
    group = store / GENOTYPES
    for name in (SEGMENTS, BATCHES) if len(batches) > 1 else (SEGMENTS,):
        chunks.declare_group(group / name)
    # A first import puts nothing at risk, and a chunk that a loss of power damages fails its checksum.
    if our_attributes(group):
        for batch in written:
            files.flush(group / SEGMENTS / batch.fingerprint)
            if batch.folder:
                files.flush(group / batch.folder)
    manifest = vars(batches[0]) | {"batches": [vars(batch) for batch in batches[1:]]}
    commit_group(store, GENOTYPES, manifest, staged if batches[0] in written else None)
