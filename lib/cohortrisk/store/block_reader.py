"""Reading planned records from a cohort's files, in blocks that fit the processor's cache."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from cohortrisk import files
from cohortrisk.readers.blocks import Block, CallBlock, DosageBlock, Encoding
from cohortrisk.readers.packing import MISSING_DOSAGE, padded, pick_people
from cohortrisk.schemas.options import ReadOptions
from cohortrisk.store.genotypes import GenotypeStore
from cohortrisk.store.inputs import open_genotypes
from cohortrisk.store.joined import JoinedGenotypes

# In place of a file's number, for a row in which everyone has the reference allele.
ALL_REFERENCE = -1
_BLOCK_BYTES = 4 << 20
# With few people it is the variants' weights, not their genotypes, that would fill the cache.
_BLOCK_ROWS = 1 << 14
# The kernel takes 32 hard-called variants at a time, however many people there are.
_CALLS_STEP, _DOSAGE_STEP = 32, 4


def save_layout(cohort: JoinedGenotypes, folder: Path, *, probabilities: bool) -> None:
    """Record what a task needs to read the cohort without opening its headers again."""

    def wanted(encoding: Encoding) -> dict[str, Any]:
        return asdict(replace(encoding, probabilities=encoding.probabilities and probabilities))

    members = []
    for number, (file, header, columns) in enumerate(zip(cohort.files, cohort.headers, cohort.columns, strict=True)):
        if columns is not None:
            files.save_array(folder / f"columns-{number}.npy", columns)
        members.append(
            {
                "path": str(file.path),
                "people": len(header.samples),
                "encoding": wanted(header.encoding),
                "reordered": columns is not None,
            }
        )
    options = cohort.options.model_dump()
    layout = {"options": options, "people": len(cohort.samples), "encoding": wanted(cohort.encoding), "files": members}
    files.write_json(folder / "layout.json", layout)


class BlockReader:
    """Reads for the whole cohort or, with ``people_block``, for one block of the people of a whole store."""

    def __init__(self, folder: Path, people_block: int | None = None) -> None:
        layout = files.read_json(folder / "layout.json")
        self._folder, self._members, self._people_block = folder, layout["files"], people_block
        self._options = ReadOptions(**layout["options"])
        self._open: dict[int, tuple[Any, np.ndarray | None]] = {}
        self.encoding = Encoding(**layout["encoding"])
        self.people = layout["people"] if people_block is None else len(self._member(0)[0].blocks[people_block])

    def _member(self, file: int) -> tuple[Any, np.ndarray | None]:
        if file not in self._open:
            member = self._members[file]
            columns = files.load_array(self._folder / f"columns-{file}.npy") if member["reordered"] else None
            self._open[file] = open_genotypes(files.locate(member["path"]), self._options), columns
        return self._open[file]

    def windows(self, records: np.ndarray) -> np.ndarray:
        """The rows at which blocks start, and the row after the last."""
        # Files decode everyone, even if few are kept.
        widest = self.people if self._people_block is not None else max(self.people, self._members[0]["people"])
        least = _CALLS_STEP if self.encoding.hard_calls else _DOSAGE_STEP
        step = least * max(1, int(min(_BLOCK_BYTES / (widest * self.encoding.bytes_per_genotype), _BLOCK_ROWS) / least))
        first, end = records["row"][0], records["row"][-1] + 1
        return np.append(np.arange(first, end, step), end)

    def blocks(self, records: np.ndarray) -> Iterator[Block]:
        """One block for each window. ``records`` must cover consecutive rows."""
        for start, stop in pairwise(np.searchsorted(records["row"], self.windows(records))):
            some = records[start:stop]
            rows = int(some["row"][-1] - some["row"][0] + 1)
            each_has_one = rows == len(some) and not some["swapped"].any() and some["file"].min() != ALL_REFERENCE
            yield self._stack(some) if each_has_one else self._combine(some, rows)

    def _by_file(self, records: np.ndarray) -> Iterator[tuple[np.ndarray, Block]]:
        """For each file, its records in the file's order and their genotypes."""
        for file in np.setdiff1d(records["file"], ALL_REFERENCE):
            some = records[records["file"] == file]
            some = some[np.lexsort((some["alt_index"], some["record"]))]
            yield some, self._read(some)

    def _stack(self, records: np.ndarray) -> Block:
        """Rows that each come whole from one file, as where one chromosome's ends and the next begins."""
        if (records["file"] == records["file"][0]).all():
            return self._read(records)
        each, blocks = zip(*self._by_file(records), strict=True)
        order = np.argsort(np.concatenate([some["row"] for some in each]))
        if self.encoding.hard_calls:
            firsts = 4 * np.cumsum([0, *(len(block.packed) for block in blocks)])
            slots = np.concatenate([block.slots + first for block, first in zip(blocks, firsts, strict=False)])
            packed = np.concatenate([block.packed[:, : padded(self.people)] for block in blocks])
            return CallBlock(packed, slots[order], self.people)

        def stacked(parts: Iterable[np.ndarray]) -> np.ndarray:
            return np.concatenate([part[:, : self.people] for part in parts])[order]

        one_copy = (block.heterozygous_or_interpolated() for block in blocks)
        heterozygous = stacked(one_copy) if self.encoding.probabilities else None
        return DosageBlock(
            stacked(block.dosage for block in blocks), self.encoding.denominator, self.people, heterozygous
        )

    def _read(self, records: np.ndarray) -> Block:
        """Records of one file, for the cohort's people and in its encoding."""
        number = int(records["file"][0])
        (file, columns), member = self._member(number), self._members[number]
        if isinstance(file, GenotypeStore) and self._people_block is not None:
            blocks = range(self._people_block, self._people_block + 1)
            return file.read_blocks(records["record"], blocks, self.encoding.probabilities)
        block = file.read(records, member["people"], Encoding(**member["encoding"]))
        if isinstance(block, CallBlock) and self.encoding.hard_calls:
            return block if columns is None else CallBlock(pick_people(block.packed, columns), block.slots, self.people)
        dosages = block.as_dosages(self.encoding.denominator)
        if columns is None:
            return dosages

        def picked(values: np.ndarray) -> np.ndarray:
            values = values.take(columns, axis=1)
            values[:, columns < 0] = MISSING_DOSAGE
            return values

        heterozygous = None if dosages.heterozygous is None else picked(dosages.heterozygous)
        return DosageBlock(picked(dosages.dosage), dosages.denominator, self.people, heterozygous)

    def _combine(self, records: np.ndarray, rows: int) -> Block:
        """Rows that draw on several files. Calls that disagree by over half a copy become missing."""
        denominator, shape = self.encoding.denominator, (rows, self.people)
        lowest, highest = np.full(shape, MISSING_DOSAGE, np.uint16), np.zeros(shape, np.uint16)
        heterozygous = np.full(shape, MISSING_DOSAGE, np.uint16) if self.encoding.probabilities else None
        assumed = records["row"][records["file"] == ALL_REFERENCE] - records["row"][0]
        lowest[assumed] = 0
        if heterozygous is not None:
            heterozygous[assumed] = 0
        for some, read in self._by_file(records):
            block = read.as_dosages(denominator)
            one_copy = block.heterozygous_or_interpolated() if heterozygous is not None else block.dosage
            for index, row in enumerate(some["row"] - records["row"][0]):
                dosage = block.dosage[index, : self.people]
                called = dosage != MISSING_DOSAGE
                if some["swapped"][index]:
                    dosage = np.where(called, 2 * denominator - dosage, dosage)
                np.minimum(lowest[row], dosage, out=lowest[row])
                np.maximum(highest[row], dosage * called, out=highest[row])
                if heterozygous is not None:
                    np.minimum(heterozygous[row], one_copy[index, : self.people], out=heterozygous[row])
        spread = highest - lowest
        unusable = (lowest == MISSING_DOSAGE) | (spread > denominator // 2)
        dosage = np.where(unusable, np.uint16(MISSING_DOSAGE), lowest + spread // 2)
        return (
            CallBlock.of(dosage)
            if self.encoding.hard_calls
            else DosageBlock(dosage, denominator, self.people, heterozygous)
        )
