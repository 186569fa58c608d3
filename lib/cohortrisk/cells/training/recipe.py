"""What both recipes for cells do around their fits: choosing cells, folds and genes, and permuting donors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import vstack

from cohortrisk.cells import expression, filters
from cohortrisk.cells.formats.cell_file import VALUES_AT_ONCE
from cohortrisk.cells.genes import is_mitochondrial
from cohortrisk.cells.models.classifier import CellModel
from cohortrisk.cells.spec import Scale, TrainsOnCells
from cohortrisk.cells.store import CellsGroup
from cohortrisk.cells.training.fits import SAMPLE, Fit, matrix_arrays, shared_matrix
from cohortrisk.cells.training.labels import read_cell_labels
from cohortrisk.cells.training.validation import design_validation, p_value, permuted_labels
from cohortrisk.core.cancelling import CancelMarker
from cohortrisk.core.errors import InputError, listed
from cohortrisk.core.executor import Executor
from cohortrisk.core.model_loading import load_model
from cohortrisk.core.parts import Arrays, Part, load_arrays
from cohortrisk.core.shared_arrays import SharedArrays, Work, run_tasks, share_arrays
from cohortrisk.core.step import BASE_MEMORY, Estimate, GroupSize, Upstream
from cohortrisk.io.store.finding import find_group, planned_people
from cohortrisk.io.table import as_categories
from cohortrisk.learning.people import TrainingPeople

_PLOTTED_CELLS, _LABELLINGS_IN_A_TASK = 1_000, 50


def _require_donors(spec: TrainsOnCells, group: CellsGroup | None) -> None:
    if spec.split == "donor" and not spec.group:
        hint = ""
        if group:
            hint = (
                f", such as --group {group.donor}" if group.donor else f" (among {listed(group.annotation_names, 20)})"
            )
        raise InputError(
            f"{spec.inputs[0]}: which annotation names the donors? Give it with --group{hint}, so that each is held "
            "out whole. --split cell splits by cell instead, and its AUC then partly measures the donor."
        )


def _compared_model(spec: TrainsOnCells) -> CellModel | None:
    model = load_model(spec.compare) if spec.compare else None
    if model is not None and not isinstance(model, CellModel):
        raise InputError(f"{spec.compare}: is not a model of cells. Name a folder that a cell recipe wrote.")
    return model


def estimate(spec: TrainsOnCells, upstream: Upstream) -> Estimate:
    cells, coming = planned_people(upstream, spec.inputs, "cells"), upstream.coming(spec.inputs, "cells")
    group = None if coming else find_group(spec.inputs, "cells")
    _require_donors(spec, group)
    if spec.compare and not upstream.will_make(spec.compare):
        _compared_model(spec)
    if group is not None and not (spec.labels and upstream.will_make(spec.labels)):
        read_cell_labels(spec, group).classes(spec.label, spec.positive, spec.negative)
    # The chosen genes are taken to be expressed three times as often as the rest.
    size = coming or GroupSize.of(group)
    chosen = int(size.values * min(3 * spec.genes / max(size.genes, 1), 1))
    blocks = -(-size.values // VALUES_AT_ONCE) if group is None else len(group.blocks)
    forest = 7 * cells * getattr(spec, "trees", 0)
    return Estimate(
        f"{spec.recipe} on up to {cells:,} cells",
        tasks=2 * blocks + 3 * spec.folds + 2,
        read=16 * size.values,
        scratch=12 * chosen + 2 * forest,
        worker_memory=BASE_MEMORY + 20 * min(size.values, VALUES_AT_ONCE) + 300 * cells + 14 * chosen * bool(forest),
        driver_memory=BASE_MEMORY + 1_000 * cells + 4 * forest,
    )


def _cells_of(shared: SharedArrays, number: int, rows: range) -> tuple[slice, np.ndarray]:
    """Where a block's training cells lie among all of those, and in the block."""
    own = slice(*shared["starts"][number : number + 2])
    return own, shared["rows"][own] - rows.start


def _block_moments(
    store: Path, shared: SharedArrays, wanted: Scale, number: int, rows: range, _: CancelMarker
) -> Arrays:
    group, (own, cells) = CellsGroup(store), _cells_of(shared, number, rows)
    folds = np.full((len(rows), shared["folds"].shape[1]), -1)
    folds[cells] = shared["folds"][own]
    shape, totals = (len(shared["roles"]) - 1, group.manifest["genes"]), group.column("cell_total", rows)
    return {"moments": expression.fold_moments(group.block(rows), totals, group.scale, wanted, folds, shape)}


def _added(results: list[Arrays]) -> Arrays:
    return {"moments": sum((result["moments"] for result in results[1:]), results[0]["moments"])}


def _extract(shared: Any, task: tuple[Path, Scale, int, range], _: Callable[[], None]) -> Arrays:
    store, wanted, number, rows = task
    group, (own, cells), chosen = CellsGroup(store), _cells_of(shared, number, rows), shared["chosen"]
    columns = np.full(group.manifest["genes"], -1)
    columns[chosen] = np.arange(len(chosen))
    totals = group.column("cell_total", rows)
    matrix = expression.log_expression(group.block(rows), cells, columns, len(chosen), totals, group.scale, wanted)
    shared.save(**matrix_arrays(number, matrix), **matrix_arrays(f"{SAMPLE}-{number}", matrix[shared["sampled"][own]]))
    return {}


class CellTraining:
    """Cells are in the store's order, but were split in that of their names. ``prepare`` comes before any fit."""

    def __init__(self, spec: TrainsOnCells) -> None:
        self.spec = spec
        self.group: CellsGroup = find_group(spec.inputs, "cells")
        _require_donors(spec, self.group)
        self.compared = _compared_model(spec)
        self.scale = expression.model_scale(self.group.scale, spec.target_sum)
        self.labels = read_cell_labels(spec, self.group)
        for name in spec.confounders:
            filters.require_column(self.group.annotation_names, name, self.group.store)
        ids, everyone = self.group.sample_ids(), spec.model_copy(update={"keep": None, "remove": None})
        self.people = people = TrainingPeople(everyone, ids, self.group.store, self.labels, self._unusable(ids))
        self._check_groups()
        order = np.argsort(people.rows)
        self.rows, self.ids = people.rows[order], people.ids.iloc[order].reset_index(drop=True)
        self.design = design_validation(spec, people.is_case, people.groups).reordered(order)

    def _unusable(self, ids: pd.Series) -> dict[str, np.ndarray]:
        spec, group, conditions = self.spec, self.group, [*self.spec.where, *self.spec.among]
        filters.check_quality_filters(spec.filters, group.scale, is_mitochondrial(group.genes), group.store)
        unusable = {}
        if spec.keep or spec.remove:
            donor = filters.find_column(group.annotation_names, spec.group or "")
            unusable["by --keep or --remove"] = ~group.chosen(spec, donor)
        annotations = group.annotation_table(filters.columns_of(conditions))
        unusable["by --where or --among"] = ~filters.meeting(annotations, conditions, group.store)
        unusable["by the quality filters"] = ~filters.of_good_quality(group.quality(), spec.filters)
        if spec.group:
            donors = np.append(self.labels.categories(spec.group, most=None)[0], -1)
            unusable["with no donor"] = donors[self.labels.rows_of(ids, group.store)] < 0
        return unusable

    def _check_groups(self) -> None:
        """Groups that are finer than donors would give a by-cell figure the name of a by-donor one."""
        spec, group, groups = self.spec, self.group, self.people.groups
        if spec.group and filters.find_column([self.labels.id_column], spec.group):
            renamed = " The file's own sample_id is now obs_sample_id." * ("obs_sample_id" in group.annotation_names)
            raise InputError(f"{group.store}: {spec.group} names cells, not donors. Correct --group.{renamed}")
        if groups is not None and group.donor:
            donors = as_categories(group.annotation(group.donor))[0][self.people.rows]
            if pd.Series(groups[donors >= 0]).groupby(donors[donors >= 0]).nunique().max() > 1:
                raise InputError(
                    f"{group.store}: {spec.group} divides the cells of one {group.donor}, who would be trained on and "
                    f"tested. Use --group {group.donor}; or, if that does not name donors, import with --donor."
                )

    def fit(self, number: int) -> Fit:
        return Fit(number, self.spec.seed, self.spec.balance, is_final=number == self.design.final)

    def prepare(self, executor: Executor) -> None:
        """Choose each fit's genes from its training cells, and save the log expression of all those genes."""
        design, store = self.design, self.group.store
        ends = np.searchsorted(self.rows, [rows.stop for rows in self.group.blocks])
        blocks = [rows for rows, count in zip(self.group.blocks, np.diff(ends, prepend=0), strict=True) if count]
        shown = np.flatnonzero(design.held_out(0))
        self.plotted = np.isin(np.arange(len(self.rows)), shown[:: -(-len(shown) // _PLOTTED_CELLS)])
        arrays = {name: getattr(design, name) for name in ("is_case", "donors", "folds", "roles", "sampled")}
        self.shared = shared = share_arrays(
            executor, rows=self.rows, starts=np.unique([0, *ends]), plotted=self.plotted, **arrays
        )
        pieces = [partial(_block_moments, store, shared, self.scale, *block) for block in enumerate(blocks)]
        part = Part(executor.work / "moments" / "all.npz", pieces, merge=_added)
        executor.run_parts("choosing genes", [part])
        self._choose_genes(load_arrays(part.path)["moments"])

        chosen = np.unique(np.concatenate(self.genes))
        columns = {f"genes-{fit}": np.searchsorted(chosen, genes) for fit, genes in enumerate(self.genes)}
        shared.save(chosen=chosen, **columns)
        run_tasks(
            executor, "normalising", _extract, shared, [(store, self.scale, *block) for block in enumerate(blocks)]
        )
        sample = vstack([shared_matrix(shared, f"{SAMPLE}-{number}") for number in range(len(blocks))], format="csr")
        shared.save(**matrix_arrays(SAMPLE, sample))

    def _choose_genes(self, moments: np.ndarray) -> None:
        design, spec = self.design, self.spec
        folds = [*([n for n in fits if n != fit] for fits in design.splits.values() for fit in fits), design.headline]
        sizes = np.bincount(design.folds.ravel())
        self.genes = [
            expression.highly_variable(moments[each].sum(axis=0), sizes[each].sum(), spec.genes, spec.min_cells)
            for each in map(list, folds)
        ]
        if min(map(len, self.genes)) < 2:
            raise InputError(f"{self.group.store}: fewer than two genes vary in the training cells. Check --min-cells.")
        totals = moments[design.headline, :, 1].sum(axis=0)
        # Of logged values, the genes here may be only part of what was normalised.
        self.library_shares = totals / (len(self.rows) * self.scale.total if self.scale.total else totals.sum())

    def permutation_test(self, executor: Executor, refit: Work, settings: Fit) -> dict[str, float | None]:
        """The p value of the folds' mean AUC, when the model is fitted again to each labelling of the donors."""
        labellings = permuted_labels(self.design, self.spec.permutations, self.spec.seed)
        if labellings is None:
            return {"p": None, "labellings": 0}
        every, folds = range(len(labellings)), self.design.headline
        parts = [every[start : start + _LABELLINGS_IN_A_TASK] for start in every[::_LABELLINGS_IN_A_TASK]]
        tasks = [replace(settings, number=fold, part=part) for fold in folds for part in parts]
        results = run_tasks(executor, "permuting donors", refit, self.shared.save(labellings=labellings), tasks)
        aucs = np.concatenate([result["aucs"] for result in results]).reshape(len(folds), -1).mean(axis=0)
        return {"p": p_value(aucs), "labellings": len(aucs)}
