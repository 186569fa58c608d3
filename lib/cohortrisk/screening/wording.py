"""This module writes a screen's results as sentences and rows of text. "Flagged" always means by the genetic test."""

from collections.abc import Sequence
from typing import Literal

from cohortrisk.report.ranges import Figure, Range
from cohortrisk.report.wording import NOTHING, Formatter, Rows, count, fixed, percent, with_interval
from cohortrisk.screening.results import Quantity, Route, Yield, interval_of
from cohortrisk.screening.spec import Screen

Line = Quantity | Literal["cut"]
Lines = dict[Line, tuple[str, Formatter]]
# Above this PPV, "1 in N" with a whole N is too coarse.
_ONE_IN_N_BELOW = 0.1
_LINES: Lines = {
    "population": ("screened", count),
    "mean_risk": ("risk", percent),
    "cut": ("cut", lambda value: f"{value:.6g}"),
    "no_result": ("without a result", count),
    "first_stage_positives": ("flagged, and given the second test", count),
    "first_stage_cases_detected": ("future cases among those flagged", count),
    "positives": ("flagged", count),
    "flag_rate": ("flag rate", percent),
    "false_positives": ("false positives", count),
    "cases": ("future cases", count),
    "cases_detected": ("cases found", count),
    "cases_missed": ("cases missed", count),
    "coverage": ("share of cases found", percent),
    "ppv": ("PPV", percent),
    "npv": ("NPV", percent),
    "number_needed_to_screen": ("screened per case found", count),
    "number_needed_to_follow": ("followed per case found", lambda value: fixed(value, 1)),
    "cost": ("total cost", count),
    "cost_per_case_detected": ("cost per case found", count),
}
_AFTER_TWO_TESTS: Lines = {
    "positives": ("positive in both tests", count),
    "flag_rate": ("share positive in both", percent),
    "cases_detected": ("cases found by both tests", count),
}
_STATED = {
    "second_sensitivity": ("sensitivity of the second test", percent),
    "second_specificity": ("specificity of the second test", percent),
    "test_cost": ("price of the genetic test, for each person screened", "{:,.10g}".format),
    "second_cost": ("price of the second test, for each person flagged", "{:,.10g}".format),
    "follow_up_cost": ("price of follow-up, for each person positive in the end", "{:,.10g}".format),
}


def _cell(row: Yield[Figure], name: Line, show: Formatter) -> str:
    return show(row["cut"]) if name == "cut" else with_interval(show, row.get(name), *interval_of(row, name))


def _has_two_tests(row: Yield[Figure]) -> bool:
    return "first_stage_positives" in row


def _lines(row: Yield[Figure]) -> Lines:
    return _LINES | (_AFTER_TWO_TESTS if _has_two_tests(row) else {})


def at_risk(row: Yield[Figure]) -> str:
    return "at the strata's own risks" if row.get("stratum_risks") else f"at a risk of {percent(row['risk'])}"


def headline(row: Yield[Figure]) -> str:
    risk = f"mean lifetime risk of {percent(row['mean_risk'])}" if row.get("stratum_risks") else ""
    start = f"Of {count(row['population'])} people at a {risk or 'lifetime risk of ' + percent(row['risk'])}, "
    found = (
        f"{count(row['cases_detected'])} of {count(row['cases'])} future cases ({percent(row['coverage'])}) are found"
    )
    if _has_two_tests(row):
        return (
            f"{start}{count(row['first_stage_positives'])} are flagged and get the second test. "
            f"{count(row['positives'])} are positive in both, and {found} by the two tests together."
        )
    return f"{start}{count(row['positives'])} are flagged, and {found}."


def _chance_of_a_case(ppv: float | Range, whom: str) -> str:
    if isinstance(ppv, Range) or ppv >= _ONE_IN_N_BELOW:
        return f"Of those {whom}, {percent(ppv)} will become a case."
    return f"About 1 in {count(1 / ppv)} of those {whom} will become a case."


def answer(row: Yield[Figure], spec: Screen, model: str | None) -> list[str]:
    """Give the sentences that lead a report."""
    said = [f"The test is {model}."] if model else []
    if _has_two_tests(row):
        said = [
            f"{model or 'A genetic test'} is followed by a second test, with a sensitivity of "
            f"{percent(spec.second_sensitivity)} and a specificity of {percent(spec.second_specificity)}."
        ]
    said.append(headline(row))
    if row["ppv"]:
        said.append(_chance_of_a_case(row["ppv"], "positive in both tests" if _has_two_tests(row) else "flagged"))
    if None not in (interval := interval_of(row, "cases_detected")):
        low, high = map(count, interval)
        said.append(f"Given the study's size, the expected number found is between {low} and {high} (95% interval).")
    if "cost" in row:
        each = row["cost_per_case_detected"]
        said.append(f"It costs {count(row['cost'])}" + (f", or {count(each)} for each case found." if each else "."))
    return said


def yield_rows(results: list[Yield[Figure]]) -> Rows:
    """Give a row for each quantity, with a column for each risk."""
    titles = ["by stratum" if row.get("stratum_risks") else f"{100 * row['risk']:g}%" for row in results]
    return [
        {"lifetime risk": title, **{at: _cell(row, name, show) for at, row in zip(titles, results, strict=True)}}
        for name, (title, show) in _lines(results[0]).items()
        if name in results[0] and name not in ("mean_risk", "flag_rate")
    ]


def stated_rows(spec: Screen) -> Rows:
    return [
        {"what": title, "value": show(value)}
        for name, (title, show) in _STATED.items()
        if (value := getattr(spec, name)) is not None
    ]


def _stratum_rows(strata: list[Yield[Figure]], names: Sequence[Line]) -> Rows:
    """Give a row for each stratum. A cut is somebody's score, so it keeps only three digits."""
    rows = []
    for row in strata:
        lines = _lines(row) | {"cut": ("cut", lambda cut: NOTHING if cut is None else f"{cut:.3g}")}
        rows.append({"stratum": row["stratum"]} | {lines[name][0]: _cell(row, name, lines[name][1]) for name in names})
    return rows


def stratum_tables(row: Yield[Figure], route: Route) -> dict[str, Rows]:
    """Give two tables by title: one risk's strata at the common cut, and at their own cuts."""
    at = at_risk(row)
    if route == "study" and not row.get("stratum_risks"):
        at = f"if an overall risk of {percent(row['risk'])} is shared out as the study's cases are"
    found: list[Line] = ["cases_detected", "coverage", "ppv"]
    strata = row.get("strata", [])
    everyone = [row | {"stratum": "(all)"}] if strata else []
    own = [each["own_cut"] | {"stratum": each["stratum"]} for each in (*strata, *everyone) if each.get("own_cut")]
    return {
        f"By stratum, {at}": _stratum_rows(
            strata, ["population", "mean_risk", "positives", "flag_rate", "cases", *found]
        ),
        f"By stratum with a cut for each, {at}": _stratum_rows(own, ["cut", "positives", "flag_rate", *found]),
    }
