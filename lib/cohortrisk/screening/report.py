"""The report of a ``screen`` step. Yields from real people's counts are worked out again, as bounds."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cohortrisk.core.run_files import Record
from cohortrisk.evaluation.assumed_accuracy import accuracy_of
from cohortrisk.report import figures, ranges
from cohortrisk.report.disclosure import Disclosure
from cohortrisk.report.sections import TOO_FEW, Section
from cohortrisk.screening import wording as yield_wording
from cohortrisk.screening.equations import Programme, Sampling, Strata, Tally
from cohortrisk.screening.spec import Screen

_DRAWS = 4_000
_RATES = ("mean_risk", "flag_rate", "coverage", "ppv", "npv", "first_stage_flag_rate", "first_stage_coverage")
_EARLIER = (
    "This run gave strata the study's share of future cases, where a stratum now has its people times its risk. "
    "Run `screen` again."
)


class _Bounding(Sampling):
    """Reads each rate from rounded counts, as its least and its most along a first axis."""

    def __init__(self, disclosure: Disclosure, draws: int) -> None:
        super().__init__(draws)
        self._disclosure = disclosure

    def share(self, part: int, whole: int, of_nobody: float = 0) -> np.ndarray:
        if self._disclosure.minimum == 1:
            return np.array([super().share(part, whole, of_nobody)] * 2)
        (least, most), (fewest, greatest) = self._disclosure.bounds(part), self._disclosure.bounds(whole)
        return np.array([super().share(least, greatest), super().share(most, max(fewest, most))])

    def fixed_share(self, part: int, whole: int) -> np.ndarray:
        return self._disclosure.share([part], whole)

    def rest(self, share: np.ndarray) -> np.ndarray:
        return 1 - share[::-1]

    def mean(self, weights: Sequence[Any], values: Sequence[Any]) -> np.ndarray:
        """The least mean gives the most weight to the values below it, and the greatest to those above."""
        weight, value = np.broadcast_arrays(
            np.maximum(weights, 1e-15), np.array([each + np.zeros((2, 1)) for each in values])
        )
        mean, direction = value.mean(axis=0), np.array([[-1], [1]])
        for _ in range(len(values) + 2):
            chosen = np.where(direction * (value - mean) > 0, weight[:, 1:], weight[:, :1])
            mean, before = (chosen * value).sum(axis=0) / chosen.sum(axis=0), mean
            if np.array_equal(mean, before):
                break
        return mean

    def crossed(self, *rates: Any) -> Sequence[Any]:
        """Each rate's bounds get an axis of their own, so that a formula gives every combination."""
        return [each.reshape(2, *[1] * place, -1) if np.ndim(each) else each for place, each in enumerate(rates)]


def _bounds(value: Any) -> np.ndarray:
    """Of shape (2, the estimate and its draws)."""
    value = np.atleast_1d(value)
    return ranges.extremes(value.reshape(-1, value.shape[-1]))


def _bounded_row(programme: Programme, strata: Strata, only: str | None, disclosure: Disclosure) -> Record:
    row: Record = {}
    for name, value in programme.values(strata, only, _Bounding(disclosure, _DRAWS)).items():
        bounds = _bounds(value)
        if name == "npv":
            # Where everyone may be flagged, it has no lower bound.
            bounds[0, np.isinf(bounds[1])] = 0
        bounds = np.minimum(bounds, 1) if name in _RATES else bounds
        row[name] = (ranges.rate if name in _RATES else ranges.amount)(bounds[:, 0])
        if name in programme.with_intervals and bounds.shape[1] > 1 and np.isfinite(bounds).all():
            row[f"{name}_low"] = min(np.quantile(bounds[0, 1:], 0.025), bounds[0, 0])
            row[f"{name}_high"] = max(np.quantile(bounds[1, 1:], 0.975), bounds[1, 0])
    return row


def _as_strata(recorded: Record) -> Strata:
    return {stratum: {name: Tally(**tally) for name, tally in each.items()} for stratum, each in recorded.items()}


def _strata_of(row: Record, own: bool = False) -> Strata:
    """The tallies behind a row for everyone, at the common cut or at each stratum's own."""
    whole = row["own_cut"] if own else row
    listed = {each["stratum"]: (each["own_cut"] if own else each)["tallies"] for each in row.get("strata", [])}
    return _as_strata(whole.get("stratum_tallies") or listed or {"": whole["tallies"]})


def _protected(whole: Record, programme: Programme, disclosure: Disclosure) -> Record | None:
    """One risk's results, without the strata that are too small; None if the whole is."""

    def shown(row: Record) -> Record | None:
        if not disclosure.allows(*(tally["members"] for tally in row["tallies"].values())):
            return None
        only = row.get("stratum")
        kept: Record = {name: row[name] for name in ("risk", "cut", "stratum", "stratum_risks") if name in row}
        if own := row.get("own_cut"):
            tallies = [own["tallies"]["cohort"]] if "cohort" in own["tallies"] else own["tallies"].values()
            # With hardly anyone above it, a cut is the score of one of the highest.
            cut = own["cut"] if any(disclosure.rounded(tally["flagged"]) for tally in tallies) else None
            kept["own_cut"] = _bounded_row(programme, _strata_of(whole, own=True), only, disclosure) | {"cut": cut}
        return _bounded_row(programme, _strata_of(whole), only, disclosure) | kept

    everyone = shown(whole)
    return everyone and everyone | {"strata": list(filter(None, map(shown, whole.get("strata", []))))}


def _first_test(programme: Programme, strata: Strata, disclosure: Disclosure) -> np.ndarray:
    """The bounds of the shares of people flagged and of cases found by the genetic test."""
    values = programme.values(strata, None, _Bounding(disclosure, 0))
    return np.array(
        [_bounds(values.get(f"first_stage_{name}", values[name]))[:, 0] for name in ("flag_rate", "coverage")]
    )


def _add_curve(section: Section, record: Record, programme: Programme, disclosure: Disclosure) -> None:
    first = record["results"][0]
    tallies = record.get("stratum_curve") or [{"": each} for each in record["curve"]]
    flagged, found = np.array([_first_test(programme, _as_strata(at), disclosure) for at in tallies]).transpose(1, 2, 0)
    curve = pd.DataFrame(
        {"model": record["model"]} | ranges.columns("flagged", flagged) | ranges.columns("found", found)
    )
    section.add_figure(
        f"Yield of the genetic test alone at each cut, {yield_wording.at_risk(first)}",
        [curve],
        partial(figures.yield_curve, chosen=_first_test(programme, _strata_of(first), disclosure)),
    )


def screening_section(record: Record, disclosure: Disclosure) -> Section:
    spec, rows = Screen.model_validate(record["options"]), record["results"]
    section = Section("Screening yield", remarks=list(record["assumptions"]))
    programmes = [Programme(spec, row["risk"], accuracy_of(record)) for row in rows]
    outdated = "curve" in record and "strata" in rows[0] and record["route"] != "study"
    if disclosure.minimum > 1 and record["route"] != "stated":
        rows = [_protected(*pair, disclosure) for pair in zip(rows, programmes, strict=True)]
    if not all(rows):
        return Section(section.title, remarks=[TOO_FEW])
    section.answer = yield_wording.answer(rows[0], spec, record.get("model"))
    if record["auc"]:
        section.answer.append(f"The cases found rest on an assumed AUC of {record['auc']}, not on known outcomes.")
    if outdated:
        section.answer.append(_EARLIER)
    section.add_table("Expected yield", yield_wording.yield_rows(rows))
    section.add_table("The second test and the prices, as stated", yield_wording.stated_rows(spec))
    for row in rows:
        for title, table in yield_wording.stratum_tables(row, record["route"]).items():
            section.add_table(title, table)
    if record["route"] != "stated" and not outdated:
        _add_curve(section, record, programmes[0], disclosure)
    return section


def sections(record: Record, disclosure: Disclosure) -> list[Section]:
    return [screening_section(record, disclosure)]
