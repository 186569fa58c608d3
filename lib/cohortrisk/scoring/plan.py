"""This module plans the tasks that add up the terms of sum models, and has the code of those tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from cohortrisk.core import files
from cohortrisk.core.executor import Executor
from cohortrisk.core.parts import Arrays, Part, split_rows, task_count
from cohortrisk.genotypes.hardy_weinberg import estimated_frequencies
from cohortrisk.genotypes.kernel.scorer import Scorer, arrange_bundles, pass_cost
from cohortrisk.genotypes.kernel.terms import FROM_COHORT, is_additive
from cohortrisk.genotypes.models.inputs import ScannedGenotypes
from cohortrisk.genotypes.models.sum_model import Summed
from cohortrisk.genotypes.sources.read_plan import Piece, ReadPlan, piece_task, records_for, save_plan
from cohortrisk.genotypes.sources.shape import Shape, worth_processes

# Parts on disk are to stay within ten times the result.
_PARTS_TO_RESULT, _MOST_PARTS = 10, 8
# Each piece starts and merges sums of its own, and each part saves them. It needs this much work a sum to repay that.
_WORK_FOR_A_PIECE, _WORK_FOR_A_PART = 200, 1_500


def _score_piece(piece: Piece) -> Arrays:
    facts, reader = files.read_json(piece.plan / "plan.json"), piece.reader
    starts = piece.array("starts").tolist(), facts["channel_starts"], facts["bundle_starts"]
    scorer = Scorer(piece.array("terms"), *starts, piece.windows, reader.people)
    frequencies, counts = None if facts["count"] else piece.array("frequencies"), [np.zeros((0, 2))]
    for window, (place, block) in enumerate(piece.blocks()):
        if frequencies is None:
            counts.append(block.counts())
            scorer.add(window, block, estimated_frequencies(counts[-1], reader.people))
        else:
            scorer.add(window, block, frequencies[place])
    return {"sums": scorer.sums(), "counts": np.concatenate(counts), "stand_ins": np.array(reader.stand_ins)}


def merge_sums(results: Sequence[Arrays]) -> Arrays:
    """Add up, in a fixed order, the results for the same people and consecutive rows."""
    sums = results[0]["sums"].copy()
    for result in results[1:]:
        sums += result["sums"]
    counts, stand_ins = ([result[name] for result in results] for name in ("counts", "stand_ins"))
    return {"sums": sums, "counts": np.concatenate(counts), "stand_ins": np.sum(stand_ins)}


def piece_count(shape: Shape, rows: int, passes: float, channels: int, tasks: int | None) -> int:
    """Choose the number of ranges of rows in which each block of people is scored."""
    work = shape.work(rows, passes)
    worthwhile = int(work / (_WORK_FOR_A_PIECE * shape.people * channels)) + 1
    pieces = -(-tasks // shape.blocks) if tasks else min(-(-task_count(work) // shape.blocks), worthwhile)
    return min(pieces, -(-rows // 4))


def score_parts(work: Path, pieces: int, chunks: Sequence[int | None], count: int) -> list[list[Part]]:
    """Give ``count`` parts for each block of people, whose sums add up to its totals. ``chunks`` names the blocks."""
    return [
        [
            Part(
                work / "sums" / f"{block}-{number}.npz",
                # The chunks of one batch share the layout of the first.
                [
                    piece_task(_score_piece, work / "plan", n, block - (chunk or 0), chunk)
                    for n in pieces_of_part.tolist()
                ],
                merge_sums,
            )
            for number, pieces_of_part in enumerate(np.array_split(np.arange(pieces), count))
        ]
        for block, chunk in enumerate(chunks)
    ]


@dataclass(frozen=True)
class UsedRows:
    """These are the ``rows`` of a cohort that any model uses, and their ``records``.

    ``of_models`` gives the place among those of each term of each model. ``fills_from_cohort`` marks the rows of the
    whole cohort whose missing calls need the frequency of the cohort or of its reference.
    """

    rows: np.ndarray
    records: np.ndarray
    of_models: list[np.ndarray]
    fills_from_cohort: np.ndarray


def renumber_terms(models: Sequence[Summed], records: np.ndarray) -> UsedRows:
    """Find the rows that the models use, and number the terms by their places among those. The terms are changed."""
    used = np.zeros(records["row"][-1] + 1, bool)
    fills_from_cohort = used.copy()
    for model in models:
        rows = model.terms["row"].astype(np.intp)
        used[rows] = fills_from_cohort[rows[model.terms["fill"] == FROM_COHORT]] = True
    rows = np.flatnonzero(used)
    if not used.all():
        records, renumbered = records_for(records, rows), np.cumsum(used, dtype=np.int32) - 1
        for model in models:
            model.terms["row"] = renumbered[model.terms["row"]]
    return UsedRows(rows, records, [model.terms["row"].copy() for model in models], fills_from_cohort)


@dataclass(frozen=True)
class ScorePlan:
    """A ``ScorePlan`` has the ``parts`` of each block of people, and says where each model's channels lie in them."""

    parts: list[list[Part]]
    channels: list[slice]
    holds_gil: bool


def _passes(bundles: list[list[int]], channels: list[int], used: UsedRows) -> float:
    """Estimate the kernel's work, as a number of passes over all the used rows."""
    return sum(
        pass_cost(sum(channels[number] for number in bundle), len(bundle))
        * min(len(used.of_models[bundle[0]]) / len(used.rows), 1)
        for bundle in bundles
    )


def _save_terms(plan: ReadPlan, terms: list[np.ndarray], rows: list[np.ndarray], executor: Executor) -> None:
    """Give each piece the terms of its rows, one model after another."""
    edges = np.array([*(piece.start for piece in plan.pieces), plan.pieces[-1].stop], np.int32)
    term_edges = [np.searchsorted(each, edges) for each in rows]

    def save_piece(number: int) -> None:
        runs = [each[bounds[number] : bounds[number + 1]] for each, bounds in zip(terms, term_edges, strict=True)]
        plan.save_array(number, "terms", *runs)
        plan.save_array(number, "starts", np.cumsum([0, *map(len, runs)]))

    with executor.threads() as pool:
        list(pool.map(save_piece, range(len(plan.pieces))))


def plan_scoring(
    genotypes: ScannedGenotypes,
    models: Sequence[Summed],
    used: UsedRows,
    frequencies: np.ndarray | None,
    columns: int,
    executor: Executor,
    folder: Path,
) -> ScorePlan:
    """Plan and save the tasks that add up the models' terms, for a result of so many ``columns``.

    ``frequencies`` are those of ALT in the used rows. Without them, tasks count alleles as they read.
    """
    layout, tasks, rows = genotypes.layout, genotypes.spec.tasks, len(used.rows)
    channels, blocks = [model.channels for model in models], layout.people_blocks()
    bundles = arrange_bundles(used.of_models, channels, rows)
    shape = replace(Shape.of(genotypes.cohort), people=layout.people, blocks=len(blocks))
    passes, total = _passes(bundles, channels, used), sum(channels)
    pieces = split_rows(rows, piece_count(shape, rows, passes, total, tasks), layout.allowed_cuts(used.records))

    layouts = {number: block for number, block in enumerate(blocks) if not block.chunk}
    probabilities = layout.encoding.probabilities and not all(is_additive(model.terms) for model in models)
    plan = save_plan(folder / "plan", layouts, used.records, pieces, probabilities=probabilities)
    order = [number for bundle in bundles for number in bundle]
    _save_terms(plan, [models[n].terms for n in order], [used.of_models[n] for n in order], executor)
    if frequencies is not None:
        plan.save_by_row("frequencies", frequencies)
    channel_starts = list(accumulate((channels[number] for number in order), initial=0))
    starts = {"channel_starts": channel_starts, "bundle_starts": list(accumulate(map(len, bundles), initial=0))}
    files.write_json(plan.folder / "plan.json", starts | {"count": frequencies is None})

    work, first = shape.work(rows, passes), dict(zip(order, channel_starts, strict=False))
    worthwhile = tasks or work / (_WORK_FOR_A_PART * total * layout.people)
    count = max(int(min(_PARTS_TO_RESULT * columns / total, worthwhile, _MOST_PARTS, len(pieces))), 1)
    return ScorePlan(
        score_parts(folder, len(pieces), [block.chunk for block in blocks], count),
        [slice(first[number], first[number] + width) for number, width in enumerate(channels)],
        worth_processes(genotypes.cohort.files, work),
    )
