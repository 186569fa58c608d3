"""This module reports ``train snp-net``."""

import pandas as pd

from cohortrisk.core.run_files import Record
from cohortrisk.genotypes.snp_net.tables import best_by_ratio_and_encoding
from cohortrisk.report import accuracy, ranges, wording
from cohortrisk.report.disclosure import Disclosure
from cohortrisk.report.figures import COLOURS, drawing_of, label_of
from cohortrisk.report.sections import Section

_VARIANTS_DRAWN = 20


def _importance(table: pd.DataFrame) -> bytes:
    table = table[:_VARIANTS_DRAWN]
    with drawing_of("Held-out AUC lost when it is shuffled", "", height=4.4) as drawing:
        drawing.axes.barh(range(len(table)), table["auc_lost"], color=COLOURS[1])
        drawing.axes.set_yticks(range(len(table)), list(map(label_of, table["variant"])), fontsize=8)
        drawing.axes.invert_yaxis()
    return drawing.svg()


def _training(record: Record, disclosure: Disclosure) -> Section:
    section, metrics, details = Section("Training"), record["metrics"], record["details"]
    importance = pd.DataFrame(details["importance"]).sort_values("auc_lost", ascending=False).round(4)
    section.add_figure("The variants that matter most", [importance], _importance)
    grid = best_by_ratio_and_encoding(pd.DataFrame(details["grid"]))
    grid = grid.assign(cv_auc=[wording.fixed(auc, 4) for auc in grid["cv_auc"]])
    grid = grid.rename(columns={"cv_auc": "cross-validated AUC", "learning_rate": "learning rate"})
    section.add_table("The best fit for each ratio and encoding", grid.astype(str).to_dict("records"))
    rows = []
    for name, counts in metrics["missingness"].items():
        people, incomplete = counts["people"], counts["with_a_missing_call"]
        rows.append(
            {
                "class": name,
                "people": disclosure.show(disclosure.rounded(people)),
                "with a missing call": disclosure.show(disclosure.rounded(incomplete)),
                "share": wording.percent(ranges.rate(disclosure.share(incomplete, people))),
            }
        )
    section.add_table("Missing calls by class", rows)
    chosen = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in metrics["setting"].items() if value)
    section.remarks = [
        f"The saved network has {chosen}; it was refitted for {metrics['epochs']} epochs.",
        "In training, missing calls were drawn under Hardy-Weinberg, so that they could not give the label away.",
    ]
    if metrics["setting"]["offset"] and not metrics["epochs"]:
        section.remarks.append("No epoch improved on the offset in cross-validation, so the layers add nothing to it.")
    return section


def sections(record: Record, disclosure: Disclosure) -> list[Section]:
    [held_out], own = accuracy.sections(record, disclosure, "Accuracy in the held-out people"), record["model"]
    if held_out.answer:
        aucs = {name: wording.fixed(result["auc"]) for name, result in record["results"].items()}
        beside = " and ".join(f"{auc} for {name}" for name, auc in aucs.items() if name != own)
        held_out.answer = [f"In people that it never saw, {own} has an AUC of {aucs[own]}, against {beside}."]
    held_out.remarks.append("All scores are probabilities at 25% prevalence, calibrated in the training set.")
    return [held_out, _training(record, disclosure)]
