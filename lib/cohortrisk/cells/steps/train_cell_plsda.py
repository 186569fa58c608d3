"""This module runs the ``train cell-plsda`` step."""

from cohortrisk.cells.models.forest import mdi
from cohortrisk.cells.spec import TrainCellPlsda
from cohortrisk.cells.training.fits import COMPARED_TREES, compared_trees, fit_plsda, permuted_plsda
from cohortrisk.cells.training.preparation import prepare
from cohortrisk.cells.training.recipe import CellTraining, estimate
from cohortrisk.cells.training.results import OUTPUTS, Fitted, publish, summary
from cohortrisk.core.executor import Executor
from cohortrisk.core.run_files import Record
from cohortrisk.core.shared_arrays import run_tasks

__all__ = ["OUTPUTS", "estimate", "run", "summary"]


def run(spec: TrainCellPlsda, executor: Executor) -> Record:
    training = CellTraining(spec)
    if record := executor.reuse_or_begin(OUTPUTS, groups=["cells"]):
        return record
    prepared = prepare(training, executor)
    components = range(spec.components or 1, (spec.components or spec.max_components) + 1)
    fits = prepared.fits(components=components)
    results = run_tasks(executor, "fitting", fit_plsda, prepared.shared, fits)
    final, other = results[-1], None
    if not spec.compare:
        decreases = run_tasks(executor, "ranking by trees", compared_trees, prepared.shared, fits[-1:])[0]["decreases"]
        other = "MDI", f"{COMPARED_TREES} trees on a sample of the cells", mdi(decreases)
    weight = (final["rotations"] @ final["line"][1:] * final["spreads"]) ** 2
    mix = "the training cells' mix of classes" if spec.balance == "none" else "an even mix of cases and controls"
    fitted = Fitted(
        title="PLS-DA",
        output=f"The probability that a cell is a case, in {mix}. It is not a risk.",
        measure="VIP",
        scores=[result["scores"] for result in results],
        importance=[result["importance"] for result in results],
        weight_shares=weight / (weight.sum() or 1),
        weights={name: final[name] for name in ("means", "rotations", "line")},
        plotted=results[0]["plotted"],
        other=other,
        test=prepared.permutation_test(executor, permuted_plsda, fits[0]),
        metrics={
            "components": len(final["explained"]),
            "components_in_folds": [len(results[fit]["explained"]) for fit in training.design.headline],
        },
        details={"inner_aucs": final["inner_aucs"], "explained": final["explained"]},
    )
    return publish(prepared, executor, fitted)
