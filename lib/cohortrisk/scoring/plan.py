"""Scoring as tasks: the plan that they read, and what each does."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np

from cohortrisk.core import files
from cohortrisk.core.cancelling import CancelMarker
from cohortrisk.core.parts import Arrays, Part, split_rows, task_count
from cohortrisk.genotypes.hardy_weinberg import estimated_frequencies
from cohortrisk.genotypes.kernel.scorer import Scorer, arrange_bundles, pass_cost
from cohortrisk.genotypes.kernel.terms import FROM_COHORT, is_additive
from cohortrisk.genotypes.models.sum_model import Summed
from cohortrisk.genotypes.sources.block_reader import BlockReader
from cohortrisk.genotypes.sources.joined import JoinedGenotypes
from cohortrisk.genotypes.sources.layout import Layout
from cohortrisk.genotypes.sources.records import load_records, records_for, save_records
from cohortrisk.genotypes.sources.shape import Shape

# Parts on disk are to stay within ten times the result.
_PARTS_TO_RESULT, _MOST_PARTS = 10, 8
# Each piece starts and merges sums of its own, and each part saves them. It needs this much work a sum to repay that.
_WORK_FOR_A_PIECE, _WORK_FOR_A_PART = 200, 1_500


def _score_piece(plan: Path, piece: int, layout: int, chunk: int | None, cancel: CancelMarker) -> Arrays:
    facts = files.read_json(plan / "plan.json")
    terms, starts, frequencies = (
        files.load_array(plan / f"{piece}.{name}.npy") for name in ("terms", "starts", "frequencies")
    )
    reader, records = BlockReader.load(plan / f"people-{layout}", chunk), load_records(plan, piece)
    windows = reader.windows(records)
    scorer = Scorer(terms, starts.tolist(), facts["channel_starts"], facts["bundle_starts"], windows, reader.people)
    counts = [np.zeros((0, 2))]
    for window, block in enumerate(reader.blocks(records)):
        cancel.check()
        if facts["count"]:
            counts.append(block.counts())
            scorer.add(window, block, estimated_frequencies(counts[-1], reader.people))
        else:
            scorer.add(window, block, frequencies[windows[window] - windows[0] : windows[window + 1] - windows[0]])
    return {"sums": scorer.sums(), "counts": np.concatenate(counts), "stand_ins": np.array(reader.stand_ins)}


def merge_sums(results: Sequence[Arrays]) -> Arrays:
    """Results for the same people and consecutive rows, in a fixed order."""
    sums = results[0]["sums"].copy()
    for result in results[1:]:
        sums += result["sums"]
    counts, stand_ins = ([result[name] for result in results] for name in ("counts", "stand_ins"))
    return {"sums": sums, "counts": np.concatenate(counts), "stand_ins": np.sum(stand_ins)}


def piece_count(shape: Shape, rows: int, passes: float, channels: int, tasks: int | None) -> int:
    """How many ranges of rows each block of people is scored in."""
    work = shape.work(rows, passes)
    worthwhile = int(work / (_WORK_FOR_A_PIECE * shape.people * channels)) + 1
    pieces = -(-tasks // shape.blocks) if tasks else min(-(-task_count(work) // shape.blocks), worthwhile)
    return min(pieces, -(-rows // 4))


def score_parts(work: Path, pieces: int, chunks: Sequence[int | None], count: int) -> list[list[Part]]:
    """For each block of people, given as its ``chunk``, the ``count`` parts whose sums add up to its totals."""
    return [
        [
            Part(
                work / "sums" / f"{block}-{number}.npz",
                # The chunks of one batch share the layout of the first.
                [partial(_score_piece, work / "plan", piece, block - (chunk or 0), chunk) for piece in group.tolist()],
                merge_sums,
            )
            for number, group in enumerate(np.array_split(np.arange(pieces), count))
        ]
        for block, chunk in enumerate(chunks)
    ]


@dataclass
class ScorePlan:
    """The cohort ``rows`` that any model uses, and where each model's channels lie among all.

    The models' terms are numbered again, by their places among those rows.
    """

    cohort: JoinedGenotypes
    layout: Layout
    models: list[Summed]
    records: np.ndarray
    tasks: int | None

    def __post_init__(self) -> None:
        used = np.zeros(self.records["row"][-1] + 1, bool)
        self.fills_from_cohort = used.copy()
        for model in self.models:
            rows = model.terms["row"].astype(np.intp)
            used[rows] = self.fills_from_cohort[rows[model.terms["fill"] == FROM_COHORT]] = True
        self.rows = np.flatnonzero(used)
        if not used.all():
            self.records, renumbered = records_for(self.records, self.rows), np.cumsum(used, dtype=np.int32) - 1
            for model in self.models:
                model.terms["row"] = renumbered[model.terms["row"]]
        self._model_rows = [model.terms["row"].copy() for model in self.models]
        channels = [model.channels for model in self.models]
        panels = arrange_bundles(self._model_rows, channels, len(self.rows))
        self._order = [number for panel in panels for number in panel]
        self._channel_starts = list(accumulate((channels[number] for number in self._order), initial=0))
        self._bundle_starts = list(accumulate(map(len, panels), initial=0))
        self.first_channels = dict(zip(self._order, self._channel_starts, strict=False))
        passes = sum(
            pass_cost(sum(channels[number] for number in panel), len(panel))
            * min(len(self._model_rows[panel[0]]) / len(self.rows), 1)
            for panel in panels
        )
        self.blocks = self.layout.people_blocks()
        shape = replace(Shape.of(self.cohort), people=self.layout.people, blocks=len(self.blocks))
        self.work = shape.work(len(self.rows), passes)
        pieces = piece_count(shape, len(self.rows), passes, sum(channels), self.tasks)
        self.pieces = split_rows(len(self.rows), pieces, self.layout.allowed_cuts(self.records))

    def part_count(self, columns: int) -> int:
        """How many parts each block of people keeps its finished work in, for a result of so many columns."""
        channels = self._channel_starts[-1]
        worthwhile = self.tasks or self.work / (_WORK_FOR_A_PART * channels * self.layout.people)
        return max(int(min(_PARTS_TO_RESULT * columns / channels, worthwhile, _MOST_PARTS, len(self.pieces))), 1)

    def save(self, folder: Path, frequencies: np.ndarray | None, pool: ThreadPoolExecutor) -> None:
        """``frequencies`` are for the plan's rows; without them, tasks count alleles as they read."""
        wants_probabilities = self.cohort.encoding.probabilities and not all(is_additive(m.terms) for m in self.models)
        for number, block in enumerate(self.blocks):
            if not block.chunk:
                block.save(folder / f"people-{number}", probabilities=wants_probabilities)
        edges = np.array([*(piece.start for piece in self.pieces), len(self.rows)], np.int32)
        save_records(folder, self.records, edges[:-1].tolist())
        term_edges = [np.searchsorted(rows, edges) for rows in self._model_rows]

        def save_piece(number: int) -> None:
            terms = [self.models[model].terms[slice(*term_edges[model][number : number + 2])] for model in self._order]
            rows = slice(*edges[number : number + 2])
            arrays = {
                "terms": terms,
                "starts": [np.cumsum([0, *map(len, terms)])],
                "frequencies": [np.zeros(0) if frequencies is None else frequencies[rows]],
            }
            for name, runs in arrays.items():
                files.save_array(folder / f"{number}.{name}.npy", *runs)

        list(pool.map(save_piece, range(len(self.pieces))))
        starts = {"channel_starts": self._channel_starts, "bundle_starts": self._bundle_starts}
        files.write_json(folder / "plan.json", starts | {"count": frequencies is None})
