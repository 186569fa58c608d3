"""These types describe what ``screen`` computes, which is also what it writes as JSON."""

from collections.abc import Mapping
from typing import Generic, Literal, NotRequired, TypedDict, TypeVar, cast

from cohortrisk.io.scores import ModelFacts

# A screen has ``cases`` and ``controls``, or ``cases`` and a population ``cohort``, or a ``cohort`` alone.
SampleName = Literal["cases", "controls", "cohort"]
Route = Literal["stated", "assumed AUC", "study", "study and cohort"]
Quantity = Literal[
    "mean_risk", "population", "positives", "flag_rate", "false_positives", "cases", "cases_detected", "cases_missed",
    "coverage", "ppv", "npv", "number_needed_to_screen", "number_needed_to_follow", "no_result", "cost",
    "cost_per_case_detected", "first_stage_positives", "first_stage_cases_detected", "first_stage_flag_rate",
    "first_stage_coverage",
]  # fmt: skip
# This holds the fields of a ``Tally`` for each sample.
RecordedTallies = dict[SampleName, dict[str, int]]
# A quantity is a float while it is computed. Once recorded it may be None, and in a report it may be a range.
Number = TypeVar("Number")


class Yield(TypedDict, Generic[Number], total=False):
    """A ``Yield`` is what a screen finds at one risk, among everyone or in one ``stratum``.

    A quantity may also have a 95% interval, which ``interval_of`` reads.
    """

    mean_risk: Number
    population: Number
    positives: Number
    flag_rate: Number
    false_positives: Number
    cases: Number
    cases_detected: Number
    cases_missed: Number
    coverage: Number
    ppv: Number
    npv: Number
    number_needed_to_screen: Number
    number_needed_to_follow: Number
    no_result: Number
    cost: Number
    cost_per_case_detected: Number
    first_stage_positives: Number
    first_stage_cases_detected: Number
    first_stage_flag_rate: Number
    first_stage_coverage: Number

    risk: float
    stratum: str
    cut: float | None
    tallies: RecordedTallies
    stratum_tallies: dict[str, RecordedTallies]
    # This has the same figures if every stratum has a cut of its own.
    own_cut: "Yield[Number]"
    strata: "list[Yield[Number]]"
    model: str
    simulated: bool
    assumptions: list[str]
    stratum_risks: dict[str, float]


def as_yield(values: Mapping[Quantity, Number], intervals: Mapping[Quantity, tuple[float, float]]) -> Yield[Number]:
    """Put the ends of each interval after its quantity, as ``<name>_low`` and ``<name>_high``."""
    row: dict[str, object] = {}
    for name, value in values.items():
        row[name] = value
        if name in intervals:
            row[f"{name}_low"], row[f"{name}_high"] = intervals[name]
    return cast(Yield[Number], row)


def interval_of(row: Yield[Number], name: Quantity) -> tuple[float | None, float | None]:
    ends = cast(Mapping[str, float | None], row)
    return ends.get(f"{name}_low"), ends.get(f"{name}_high")


class Assumed(TypedDict):
    """An ``Assumed`` is the accuracy that stands in for labels. Its ``auc`` is None if nothing is assumed."""

    auc: float | None
    assumed_sensitivities: NotRequired[list[float] | None]
    # These are the numbers of the model's variants that were scored, and that it has.
    derived_for: NotRequired[list[int]]
    auc_with_all_calls: NotRequired[float]


class Provenance(TypedDict):
    """A ``Provenance`` says whose scores a screen read. ``scored_with`` is what their run recorded of each model."""

    model: NotRequired[str]
    simulated: bool
    scored_with: NotRequired[dict[str, ModelFacts]]
    only_simulated: NotRequired[bool]


class Evidence(Provenance, Assumed):
    """An ``Evidence`` says what a screen's figures rest on."""

    route: Route
    notes: list[str]
    stratum_curve: NotRequired[list[dict[str, RecordedTallies]]]
    # Earlier versions recorded a curve for everyone together.
    curve: NotRequired[list[RecordedTallies]]


class Screened(Evidence, Generic[Number]):
    assumptions: list[str]
    results: list[Yield[Number]]
