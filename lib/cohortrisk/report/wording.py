"""Results as sentences and rows of text, for the terminal and for the page."""

import math
from collections.abc import Callable
from typing import Any

Rows = list[dict[str, str]]
Result = dict[str, Any]
NOTHING = "-"
BANDS = ("very low", "low", "average", "high", "very high")


def _known(value: Any) -> bool:
    return value is not None and value == value


def fixed(value: Any, digits: int = 3) -> str:
    return f"{value:,.{digits}f}" if _known(value) else NOTHING


def count(value: Any) -> str:
    """Halves round up, as in the HLA paper's table, after dropping the noise of floating point."""
    return f"{math.floor(round(value, 6) + 0.5):,}" if _known(value) else NOTHING


def percent(value: Any) -> str:
    if not _known(value):
        return NOTHING
    return f"{100 * value:.3f}%" if 0.99 < value < 1 else f"{100 * value:.3g}%"


def p_value(value: Any) -> str:
    return NOTHING if not _known(value) else "<1e-300" if value < 1e-300 else f"{value:.2g}"


def with_interval(show: Callable[[Any], str], value: Any, low: Any, high: Any) -> str:
    return f"{show(value)} ({show(low)} to {show(high)})" if _known(low) and _known(value) else show(value)


def _cell(row: Result, name: str, show: Callable[[Any], str]) -> str:
    return with_interval(show, row.get(name), row.get(f"{name}_low"), row.get(f"{name}_high"))


def _term(term: Result, name: str, digits: int) -> str:
    return with_interval(lambda value: fixed(value, digits), term.get(name), term.get("low"), term.get("high"))


def headline(row: Result) -> str:
    return (
        f"Of {count(row['population'])} people at a lifetime risk of {percent(row['risk'])}, "
        f"{count(row['positives'])} are flagged, and {count(row['cases_detected'])} of {count(row['cases'])} "
        f"future cases ({percent(row['coverage'])}) are found."
    )


_YIELD_LINES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "population": ("screened", count),
    "cut": ("cut", lambda value: f"{value:.6g}"),
    "no_result": ("without a result", count),
    "first_stage_positives": ("sent to the second test", count),
    "positives": ("flagged", count),
    "false_positives": ("false positives", count),
    "cases": ("future cases", count),
    "cases_detected": ("cases found", count),
    "cases_missed": ("cases missed", count),
    "coverage": ("share of cases found", percent),
    "ppv": ("PPV", percent),
    "npv": ("NPV", percent),
    "number_needed_to_screen": ("screened per case found", count),
    "number_needed_to_follow": ("followed per case found", lambda value: fixed(value, 1)),
    "cost_per_case_detected": ("cost per case found", count),
}


def yield_rows(results: list[Result]) -> Rows:
    """A row for each quantity and a column for each risk."""
    return [
        {"lifetime risk": title, **{f"{100 * row['risk']:g}%": _cell(row, name, show) for row in results}}
        for name, (title, show) in _YIELD_LINES.items()
        if name in results[0]
    ]


def stratum_rows(strata: list[Result], *, cuts: bool = False) -> Rows:
    """A cut is somebody's score, so a stratum's is given to three digits."""
    every = _YIELD_LINES | {
        "flag_rate": ("flag rate", percent),
        "cut": ("cut", lambda cut: f"{cut:.3g}" if _known(cut) else NOTHING),
    }
    names = [
        "cut" if cuts else "population",
        "positives",
        "flag_rate",
        *["cases"] * (not cuts),
        "cases_detected",
        "coverage",
        "ppv",
    ]
    lines = {name: every[name] for name in names}
    return [
        {"stratum": row["stratum"], **{title: _cell(row, name, show) for name, (title, show) in lines.items()}}
        for row in strata
    ]


def stratum_tables(row: Result) -> dict[str, Rows]:
    """For one risk, by title: its strata at the common cut, and at their own."""
    strata, at = row.get("strata", []), f"at a risk of {percent(row['risk'])}"
    everyone: list[Result] = [row | {"stratum": "(all)"}] if strata else []
    own = [each["own_cut"] | {"stratum": each["stratum"]} for each in (*strata, *everyone) if each.get("own_cut")]
    return {
        f"By stratum, {at}": stratum_rows(strata),
        f"By stratum with a cut for each, {at}": stratum_rows(own, cuts=True),
    }


def _threshold_rows(name: str, table: Result) -> Rows:
    rows = [dict(zip(table, values, strict=True)) for values in zip(*table.values(), strict=True)]
    return [
        {
            "model": name,
            "above": f"{row['threshold']:.6g}",
            "sensitivity": _cell(row, "sensitivity", fixed),
            "specificity": _cell(row, "specificity", fixed),
            "PPV": fixed(row["ppv"], 4),
            "NPV": fixed(row["npv"], 4),
            "LR+": fixed(row["likelihood_ratio_positive"], 2),
            "LR-": fixed(row["likelihood_ratio_negative"], 2),
            "balanced": fixed(row["balanced_accuracy"]),
            "F1": fixed(row["f1"]),
            "F2": fixed(row["f2"]),
        }
        for row in rows
    ]


def at_prevalence(results: dict[str, Result]) -> str:
    """Unless it is stated it has no one figure: each model's is that of the people whom it scored."""
    first = next(iter(results.values()))
    stated = first["prevalence_is"] == "stated"
    return f"at a prevalence of {percent(first['prevalence'])}" if stated else "at the sample's prevalence"


def evaluation_tables(results: dict[str, Result], people: Callable[[Any], str] = count) -> dict[str, Rows]:
    """Tables by title; some may have no rows. ``people`` writes a count of people."""

    def sizes(row: Result) -> dict[str, str]:
        return {"cases": people(row["cases"]), "controls": people(row["controls"])}

    def each(key: str) -> list[tuple[str, Any]]:
        return [(name, result[key]) for name, result in results.items() if result.get(key)]

    def every(key: str) -> list[tuple[str, Result]]:
        return [(name, row) for name, rows in each(key) for row in rows]

    return {
        "Discrimination": [
            {
                "model": name,
                "AUC (95%)": _cell(result, "auc", fixed),
                **sizes(result),
                "no result": people(result["cases_without_result"] + result["controls_without_result"]),
                "average precision": fixed(result["average_precision"]),
                "odds ratio per SD": _term(result["odds_ratio_per_sd"], "odds_ratio", 2),
            }
            for name, result in results.items()
        ],
        "Paired DeLong tests": [
            {
                "model": name,
                "against": row["against"],
                "AUC difference": _term(row, "difference", 4),
                "p": p_value(row["p"]),
            }
            for name, row in every("comparisons")
        ],
        f"Thresholds, with PPV, NPV and F {at_prevalence(results)}": [
            row for pair in each("thresholds") for row in _threshold_rows(*pair)
        ],
        "Subgroups": [
            {
                "model": name,
                "group": row["group"] + " (all controls)" * row["all_controls"],
                "AUC (95%)": _cell(row, "auc", fixed),
                **sizes(row),
            }
            for name, row in every("subgroups")
        ],
        "Adjusted for covariates": [
            {
                "model": name,
                **sizes(row),
                "odds ratio per SD": _term(row.get("odds_ratio_per_sd", {}), "odds_ratio", 2),
                "AUC of covariates": fixed(row.get("auc_covariates")),
                "AUC gained": _term(row.get("auc_gain", {}), "difference", 4),
            }
            for name, row in each("adjusted")
        ],
        "Association with markers": [
            {
                "model": name,
                "marker": row["marker"],
                "people": people(row["people"]),
                "positive": people(row["positive"]),
                **{key: fixed(row[key]) for key in ("coefficient", "se", "z")},
                "p": p_value(row["p"]),
            }
            for name, row in every("markers")
        ],
        "Calibration, corrected to the sample's prevalence": [
            {
                "model": name,
                "probabilities": results[name]["probabilities"],
                **{key: fixed(row.get(key)) for key in ("slope", "intercept")},
                "Brier": fixed(row["brier"], 4),
            }
            for name, row in each("calibration")
        ],
        "Risk bands of the probability at 25% prevalence, which is not a person's risk": [
            {"model": name, "group": group, **dict(zip(BANDS, map(people, counts), strict=True))}
            for name, groups in each("bands")
            for group, counts in groups.items()
        ],
    }
