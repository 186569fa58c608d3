"""The report's sections, from the records of a run's steps. Counts of people pass through ``Disclosure`` first."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk.evaluation.rates import ratio, threshold_metrics
from cohortrisk.evaluation.screening import first_test_counts
from cohortrisk.report import figures, wording
from cohortrisk.report.disclosure import Disclosure
from cohortrisk.schemas.analysis import Screen

Record = dict[str, Any]
_TOO_FEW = "There are too few people to show this without revealing small counts."


@dataclass
class Exhibit:
    """A table or, with ``svg``, a figure and the numbers behind it."""

    title: str
    table: pd.DataFrame | None
    svg: bytes | None = None
    file: str = ""
    wide: bool = False


@dataclass
class Section:
    title: str
    answer: list[str] = field(default_factory=list)
    exhibits: list[Exhibit] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def add_table(self, title: str, rows: wording.Rows) -> None:
        if rows:
            self.exhibits.append(Exhibit(title, pd.DataFrame(rows)))

    def add_figure(self, title: str, tables: list[pd.DataFrame], draw: Callable[[pd.DataFrame], bytes]) -> None:
        if tables:
            table = pd.concat(tables, ignore_index=True)
            self.exhibits.append(Exhibit(title, table, draw(table)))


def screening_section(suffix: str, record: Record, disclosure: Disclosure) -> Section:
    spec, auc = Screen.model_validate(record["options"]), record["auc"]
    section = Section("Screening yield" + suffix, remarks=record["assumptions"])
    rows = disclosure.yields(spec, record["results"], auc)
    if not rows:
        return Section(section.title, remarks=[_TOO_FEW])
    first = rows[0]
    section.answer = [f"The test is {record['model']}."] if "model" in record else []
    section.answer.append(wording.headline(first))
    if first["cases_detected"]:
        section.answer.append(
            f"About 1 in {wording.count(first['number_needed_to_follow'])} of those flagged will become a case."
        )
    if "cases_detected_low" in first:
        low, high = (wording.count(first[f"cases_detected_{end}"]) for end in ("low", "high"))
        section.answer.append(
            f"Given the study's size, the expected number found is between {low} and {high} (95% interval)."
        )
    if auc:
        section.answer.append(f"The cases found rest on an assumed AUC of {auc}, not on known outcomes.")
    section.add_table("Expected yield", wording.yield_rows(rows))
    for row in rows:
        for title, table in wording.stratum_tables(row).items():
            section.add_table(title, table)
    if "curve" in record:

        def shares(row: Record) -> tuple[float, float]:
            flagged, found = first_test_counts(row)
            return flagged / row["population"], found / row["cases"]

        points = [disclosure.tallied(spec, first["risk"], tallies, auc, draws=0) for tallies in record["curve"]]
        curve = pd.DataFrame([shares(point) for point in points if point], columns=["flagged", "found"])
        title = f"Yield of the genetic test at each cut, at a risk of {wording.percent(first['risk'])}"
        section.add_figure(
            title, [curve.assign(model=record["model"])], lambda table: figures.yield_curve(table, shares(first))
        )
    return section


def density_tables(densities: Record) -> list[pd.DataFrame]:
    edges = densities["edges"]
    return [
        pd.DataFrame({"group": group, "from": edges[:-1], "to": edges[1:], "share": ratio(counts, sum(counts))})
        for group, counts in densities["counts"].items()
    ]


def _curve_table(name: str, result: Record) -> pd.DataFrame:
    cases, controls, curve = result["cases"], result["controls"], result["curve"]
    tp, fp = np.array([cases, *curve["tp"], 0]), np.array([controls, *curve["fp"], 0])
    metrics = threshold_metrics(tp, fp, cases, controls, result["prevalence"])
    # Precision says nothing where hardly anyone is left above the cut.
    ppv = np.where((tp > 0) & (fp > 0), metrics["ppv"], np.nan)
    return pd.DataFrame(
        {"model": name, "sensitivity": tp / cases, "false_positive_rate": fp / controls, "ppv": ppv}
    ).drop_duplicates()


def _calibration_table(name: str, curve: Record) -> pd.DataFrame:
    table = pd.DataFrame(
        {"model": name, "predicted": curve["predicted"], "observed": ratio(curve["cases"], curve["people"])}
    )
    return table.dropna()


def _decision_table(name: str, curve: Record) -> pd.DataFrame:
    per_1000 = {
        "net_benefit_per_1000": curve["net_benefit"],
        "flagging_all_per_1000": curve["net_benefit_of_flagging_all"],
    }
    return pd.DataFrame(
        {"model": name, "risk_threshold": curve["risk_threshold"], **{k: 1000 * v for k, v in per_1000.items()}}
    )


def accuracy_section(suffix: str, record: Record, disclosure: Disclosure) -> Section:
    section = Section("Accuracy" + suffix)
    results = {model: shown for model, exact in record["results"].items() if (shown := disclosure.evaluation(exact))}
    if not results:
        return Section(section.title, remarks=[_TOO_FEW])
    drawn = dict(sorted(results.items(), key=lambda pair: -pair[1]["auc"])[: figures.MOST_LINES])
    model, best = next(iter(drawn.items()))
    auc = wording.with_interval(wording.fixed, best["auc"], best["auc_low"], best["auc_high"])
    section.answer = [f"{model} ranks a case above a control {wording.percent(best['auc'])} of the time: AUC {auc}."]
    for model, result in drawn.items():
        # Cases and controls within each value of --by would be too many lines for one figure.
        panels: dict[str, list[pd.DataFrame]] = {"by group": [], "in cases": [], "in controls": []}
        for group, table in zip(result["densities"]["counts"], density_tables(result["densities"]), strict=True):
            within = group.startswith(("cases, ", "controls, "))
            panels[f"in {group.split(',')[0]}" if within else "by group"].append(table)
        for panel, tables in panels.items():
            section.add_figure(f"Scores of {model} {panel}", tables, figures.densities)
    curves, at = [_curve_table(*pair) for pair in drawn.items()], wording.at_prevalence(results)
    scaled = {model: result for model, result in drawn.items() if "bands" in result}
    section.add_figure("ROC", curves, figures.roc)
    section.add_figure(f"Precision and recall, {at}", curves, figures.precision_recall)
    calibrations = [_calibration_table(model, result["calibration"]["curve"]) for model, result in scaled.items()]
    section.add_figure("Calibration, at the sample's prevalence", calibrations, figures.calibration)
    decisions = [_decision_table(model, result["decision_curve"]) for model, result in scaled.items()]
    section.add_figure(f"Decision curve, {at}", decisions, figures.decision_curve)
    section.exhibits += [
        Exhibit(f"Risk bands of {model}", None, figures.bands(result["bands"])) for model, result in scaled.items()
    ]
    for title, rows in wording.evaluation_tables(results, disclosure.show).items():
        section.add_table(title, rows)
    if any(result["log_odds_line"] for result in scaled.values()):
        section.remarks.append(
            "Raw scores were made probabilities by a logistic fit to these same people, so calibration shows only "
            "whether that shape fits, and decision curves are slightly flattering."
        )
    if len(results) > len(drawn):
        section.remarks.append(f"Figures show the {len(drawn)} models of highest AUC.")
    return section


def scoring_section(suffix: str, record: Record, disclosure: Disclosure) -> Section:
    """``record["densities"]`` has the histogram of each model's scores."""
    section, people = Section("Match coverage" + suffix), disclosure.show(disclosure.rounded(record["people"]))
    section.answer = [f"{people} people were scored with {len(record['models'])} model(s)."]
    rows = []
    for model, facts in record["models"].items():
        unused = {outcome: count for outcome, count in facts["row_outcomes"].items() if outcome != "matched"}
        without = record["people"] - facts["people_outcomes"].get("scored", 0)
        rows.append(
            {
                "model": model,
                "rows used": f"{facts['rows_used']:,} of {facts['rows']:,}",
                "weight covered": wording.percent(facts["weight_covered"]),
                "other rows": ", ".join(f"{count:,} {outcome.replace('_', ' ')}" for outcome, count in unused.items())
                or "none",
                "strand": facts.get("strand", wording.NOTHING),
                "people": people,
                "no result": disclosure.show(disclosure.rounded(without)),
            }
        )
        section.remarks += [f"{model}: {facts[key]}" for key in ("coding", "limits") if key in facts]
    section.add_table("Match coverage", rows)
    for model, (edges, counts) in list(record.get("densities", {}).items())[: figures.MOST_LINES]:
        if sum(parts := disclosure.parts(counts)):
            section.add_figure(
                f"Scores of {model}", density_tables({"edges": edges, "counts": {"everyone": parts}}), figures.densities
            )
    section.remarks += [f"{model} could not be scored; the run's log says why." for model in record["refused"]]
    return section


def provenance_section(records: dict[str, Record]) -> Section:
    section = Section("Provenance")
    rows = []
    for name, record in records.items():
        options = record["options"]
        named = [options.get(key) for key in ("inputs", "models", "reference", "scores", "labels", "cohort")]
        paths = [path for value in named if value for path in (value if isinstance(value, list) else [value])]
        rows.append(
            {
                "step": name,
                "run": record["step"],
                "inputs": ", ".join("/".join(path.split("/")[-2:]) for path in paths[:8]) + ", ..." * (len(paths) > 8),
                "data": "simulated" if record["simulated"] else "real" if paths else "stated",
                "version": record["cohortrisk_version"],
                "finished": record["finished"][:16].replace("T", " ") + " UTC",
                "fingerprint": record["fingerprint"][:12],
            }
        )
    section.add_table("Steps", rows)
    described = [record.get("scored_with") or record.get("models", {}) for record in records.values()]
    models = {model: facts for each in described for model, facts in each.items()}
    section.remarks = [f"{model}: {facts['citation']}" for model, facts in models.items() if "citation" in facts]
    return section
