"""Writing the ``genotypes`` group of a store: segments side by side, then one commit."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk import files
from cohortrisk.readers.answers import compacted
from cohortrisk.readers.blocks import Block, CallBlock, Encoding
from cohortrisk.readers.packing import padded
from cohortrisk.schemas.variables import SAMPLE_ID, VARIANT_VARIABLES, checksums_of
from cohortrisk.store import chunks
from cohortrisk.store.genotypes import BATCHES, GROUP, SEGMENTS, Manifest, call_variables, people_blocks
from cohortrisk.store.root import our_attributes, write_manifest

# A block of people's running sums fits a core's second-level cache, and dwarfs the cost of building lookup tables.
PEOPLE_PER_CHUNK = 16_384
CHUNK_BYTES = 32 << 20
COLUMN_CHUNK = 1 << 18
_PENDING = ".pending"


def chunk_shape(people: int, encoding: Encoding, most_people: int | None, variants: int | None) -> tuple[int, int]:
    """Variants and people in a chunk."""
    width = padded(chunks.even_chunk(people, most_people or PEOPLE_PER_CHUNK))
    height = variants or min(int(CHUNK_BYTES / width / min(encoding.bytes_per_genotype, 2)), COLUMN_CHUNK)
    return -(-height // 4) * 4, width


def write_segment(
    group: Path, blocks: Iterable[Block], encoding: Encoding, people: int, people_per_chunk: int
) -> dict[str, np.ndarray]:
    """Stream blocks into a segment's chunks. All blocks but the last must hold a multiple of four variants.

    Gives the allele ``counts`` and, under each variable's name, the manifest's checksum for each block of people.
    """
    variables, spans = call_variables(encoding), people_blocks(people, people_per_chunk)
    counts = []
    row_checksums: list[list[np.ndarray]] = [[] for _ in variables]
    with ExitStack() as stack:
        handles = [
            [stack.enter_context(files.atomic(chunks.chunk_path(group, variable, 0, n))) for n in range(len(spans))]
            for variable in variables
        ]
        for block in blocks:
            counts.append(block.counts())
            for rows, outputs, seen in zip(_arrays(block, encoding), handles, row_checksums, strict=True):
                sums = np.empty((len(spans), len(rows)), np.uint64)
                part = np.empty((len(rows), people_per_chunk), rows.dtype)
                for number, (span, handle) in enumerate(zip(spans, outputs, strict=True)):
                    part[:, : len(span)], part[:, len(span) :] = rows[:, span.start : span.stop], 0
                    sums[number] = chunks.checksums(part)
                    handle.write(part.data)
                seen.append(sums)
    written = {"counts": np.concatenate(counts)}
    for variable, seen in zip(variables, row_checksums, strict=True):
        table = np.concatenate(seen, axis=1)
        for number, row in enumerate(table):
            with files.atomic(chunks.chunk_path(group, checksums_of(variable), number, 0)) as handle:
                handle.write(row.data)
        height = table.shape[1]
        chunks.declare_array(group, variable, (height, people), (height, people_per_chunk))
        chunks.declare_array(group, checksums_of(variable), table.shape, (1, height))
        written[variable.name] = chunks.checksums(table)
    chunks.declare_group(group)
    return written


def _arrays(block: Block, encoding: Encoding) -> list[np.ndarray]:
    if isinstance(block, CallBlock):
        return [compacted(block)]
    return [block.dosage, block.heterozygous_or_interpolated()] if encoding.probabilities else [block.dosage]


def write_tables(
    store: Path, draft: Manifest, samples: pd.Series, variants: pd.DataFrame, segments: list[dict[str, np.ndarray]]
) -> Manifest:
    """Write a batch's people and variants where nothing reads them yet, and give its whole manifest."""
    group = store / GROUP / (draft.folder or _PENDING)
    if not draft.folder:
        files.remove(group)
    copies, called = np.concatenate([segment["counts"] for segment in segments]).T
    variants = variants.assign(copies=copies, called=called)
    sample_chunk = chunks.even_chunk(len(samples), COLUMN_CHUNK)
    variant_chunk = chunks.even_chunk(len(variants), COLUMN_CHUNK)
    columns = {SAMPLE_ID.name: chunks.write_column(group, SAMPLE_ID, samples, sample_chunk)}
    for column, variable in VARIANT_VARIABLES.items():
        columns[variable.name] = chunks.write_column(group, variable, variants[column], variant_chunk)
    checksums = {v.name: [segment[v.name].tolist() for segment in segments] for v in call_variables(draft.encoding)}
    chunks.declare_group(store / GROUP / SEGMENTS / draft.fingerprint)
    if draft.folder:
        chunks.declare_group(group)
    return replace(draft, variants_per_column_chunk=variant_chunk, columns=columns, segment_checksums=checksums)


def _manifest_of(store: Path, batches: Sequence[Manifest]) -> dict[str, Any]:
    for name in (SEGMENTS, BATCHES) if len(batches) > 1 else (SEGMENTS,):
        chunks.declare_group(store / GROUP / name)
    return vars(batches[0]) | {"batches": [vars(batch) for batch in batches[1:]]}


def commit(store: Path, batches: Sequence[Manifest]) -> None:
    """Put written batches in place of all that the group holds, which stays readable till then."""
    write_manifest(store / GROUP / _PENDING, _manifest_of(store, batches))
    finish_commit(store)


def append(store: Path, held: Sequence[Manifest], added: Sequence[Manifest]) -> None:
    """Add written batches to those that the group holds. Replacing the manifest is the one step that shows them."""
    for batch in added:
        files.flush(store / GROUP / batch.folder)
        files.flush(store / GROUP / SEGMENTS / batch.fingerprint)
    write_manifest(store / GROUP, _manifest_of(store, [*held, *added]))
    discard_other_imports(store)


def finish_commit(store: Path) -> None:
    """Move a fully written commit into place, the manifest last. After a crash, the next import goes on from there."""
    group = store / GROUP
    manifest = our_attributes(group / _PENDING)
    if manifest is None:
        return
    files.remove(group / "zarr.json")
    for name, entries in manifest["columns"].items():
        for staged in files.files_under(group / _PENDING / name, depth=2):
            target = group / str(staged.relative_to(group / _PENDING))
            files.make_folder(target.parent)
            files.move(staged, target)
        for stale in files.names_in(group / name / "c") - set(map(str, range(len(entries)))):
            files.remove(group / name / "c" / stale)
    files.move(group / _PENDING / "zarr.json", group / "zarr.json")
    files.remove(group / _PENDING)
    discard_other_imports(store)


def discard_other_imports(store: Path) -> None:
    """Delete the batches that the manifest does not list."""
    manifest = our_attributes(store / GROUP) or {}
    later = {batch["fingerprint"] for batch in manifest.get("batches", [])}
    for folder, kept in ((SEGMENTS, {manifest["fingerprint"], *later}), (BATCHES, later)):
        for name in files.names_in(store / GROUP / folder) - {*kept, "zarr.json"}:
            files.remove(store / GROUP / folder / name)
    if not later:
        files.remove(store / GROUP / BATCHES)
