"""Results as sentences and rows of text, for the terminal and for the page."""

import math
from collections.abc import Callable
from typing import Any

from cohortrisk.report.ranges import Range

Rows = list[dict[str, str]]
Result = dict[str, Any]
NOTHING = "-"
# Between the ends of a range that holds a figure. Those of an interval have "to".
TO = "\N{EN DASH}"
_MOST_DECIMALS = 6
BANDS = ("very low", "low", "average", "high", "very high")


def is_known(value: Any) -> bool:
    return value is not None and value == value


def _decimals_for(width: float) -> int:
    """The decimals that give a range's width two digits. More would only lengthen a table."""
    if not 0 < width < math.inf:
        return _MOST_DECIMALS
    return max(1 - math.floor(math.log10(width)), 0)


def _range(value: Range, show: Callable[[float], str], digits: int) -> str:
    """Its ends are moved outwards to so many decimals, so that it still holds the figure."""
    if math.isfinite(value.most) and show(value.least) == show(value.most):
        return show(value.least)
    least = show(math.floor(round(value.least * 10**digits, 6)) / 10**digits)
    if math.isinf(value.most):
        return f"{least} or more"
    return least.removesuffix("%") + TO + show(math.ceil(round(value.most * 10**digits, 6)) / 10**digits)


def fixed(value: Any, digits: int = 3) -> str:
    if isinstance(value, Range):
        digits = min(digits, _decimals_for(value.most - value.least))
        return _range(value, lambda end: f"{end:,.{digits}f}", digits)
    return f"{value:,.{digits}f}" if is_known(value) else NOTHING


def count(value: Any) -> str:
    """Halves round up, as in the HLA paper's table, after dropping the noise of floating point."""
    if isinstance(value, Range):
        return _range(value, count, 0)
    return f"{math.floor(round(value, 6) + 0.5):,}" if is_known(value) else NOTHING


def percent(value: Any) -> str:
    if isinstance(value, Range):
        digits = _decimals_for(100 * (value.most - value.least))
        return _range(value, lambda end: f"{100 * end:.{digits}f}%", digits + 2)
    if not is_known(value):
        return NOTHING
    return f"{100 * value:.5g}%" if 0.99 < value < 0.999995 else f"{100 * value:.3g}%"


def p_value(value: Any) -> str:
    return NOTHING if not is_known(value) else "<1e-300" if value < 1e-300 else f"{value:.2g}"


def with_interval(show: Callable[[Any], str], value: Any, low: Any, high: Any) -> str:
    if not (is_known(low) and is_known(value)):
        return show(value)
    ends = show(low), show(high)
    if isinstance(value, Range) and TO in (outwards := show(Range(low, high))):
        # A range's ends are moved outwards, so its interval's must be too, or they could fall inside it.
        first, last = outwards.split(TO)
        ends = f"{first}%" if last.endswith("%") else first, last
    return f"{show(value)} ({ends[0]} to {ends[1]})"


def cell(row: Result, name: str, show: Callable[[Any], str]) -> str:
    return with_interval(show, row.get(name), row.get(f"{name}_low"), row.get(f"{name}_high"))


def _term(term: Result, name: str, digits: int) -> str:
    return with_interval(lambda value: fixed(value, digits), term.get(name), term.get("low"), term.get("high"))


def _threshold_rows(name: str, table: Result) -> Rows:
    rows = [dict(zip(table, values, strict=True)) for values in zip(*table.values(), strict=True)]
    return [
        {
            "model": name,
            "above": f"{row['threshold']:.6g}",
            "sensitivity": cell(row, "sensitivity", fixed),
            "specificity": cell(row, "specificity", fixed),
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
                "AUC (95%)": cell(result, "auc", fixed),
                **sizes(result),
                "no result": people(result["cases_without_result"] + result["controls_without_result"]),
                "average precision": fixed(result["average_precision"]),
                "odds ratio per SD": _term(result["odds_ratio_per_sd"], "odds_ratio", 2),
                "SD of": result.get("regressed_on", "score"),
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
                "group": f"{row['group']} (all controls)" if row["all_controls"] else row["group"],
                "AUC (95%)": cell(row, "auc", fixed),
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
        "How each covariate was used": [
            {"covariate": covariate, "as": use}
            for covariate, use in dict.fromkeys(
                pair for _, row in each("adjusted") for pair in row.get("covariates", {}).items()
            )
        ],
        "Association with markers": [
            {
                "model": name,
                "marker": row["marker"],
                "per unit of": results[name].get("regressed_on", "score"),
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
