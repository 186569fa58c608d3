"""This module defines what a report is made of, and writes its section on provenance."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd

from cohortrisk.core.run_files import Record
from cohortrisk.evaluation.results import Column
from cohortrisk.report import figures, ranges, wording
from cohortrisk.report.disclosure import Disclosure

TOO_FEW = "There are too few people to show this without revealing small counts."
_WIDEST_BIN_RANGE = 0.02
_INPUT_KINDS = {"scores": "scores", "cohort": "a population's scores", "labels": "labels", "reference": "a reference"}


@dataclass
class Exhibit:
    """An ``Exhibit`` is a table or, with ``svg``, a figure and the numbers behind it."""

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
    # This names the step that the answer is from, if the report has several of its kind.
    name: str = ""

    def add_table(self, title: str, rows: wording.Rows) -> None:
        if rows:
            self.exhibits.append(Exhibit(title, pd.DataFrame(rows)))

    def add_figure(self, title: str, tables: list[pd.DataFrame], draw: Callable[[pd.DataFrame], bytes]) -> None:
        if tables:
            table = pd.concat(tables, ignore_index=True)
            self.exhibits.append(Exhibit(title, table, draw(table)))


class Reporter(Protocol):
    """A ``Reporter`` is the module that reports one kind of step, or one recipe."""

    def sections(self, record: Record, disclosure: Disclosure) -> list[Section]:
        """Give the step's sections of the page. Every count of people must pass through ``disclosure``."""


class ScoreReporter(Reporter, Protocol):
    """The reporter of ``score`` also reads the scores, since a run's record does not say how they are spread."""

    def read_figures(self, folder: Path, record: Record, *, is_evaluated: bool) -> Record:
        """Give what ``sections`` needs besides the record."""


def add_scores_figure(
    section: Section, title: str, edges: Column, histograms: Mapping[str, Column], disclosure: Disclosure
) -> None:
    """Add histograms, or the share above each score if rounding would blur their bins by over a point."""
    shares = {name: disclosure.bin_shares(counts) for name, counts in histograms.items()}
    if all(np.ptp(bounds, axis=0).max() <= _WIDEST_BIN_RANGE for bounds in shares.values()) or len(edges) < 3:
        places = {"from": edges[:-1], "to": edges[1:]}
        tables = [{"group": name} | places | ranges.columns("share", bounds) for name, bounds in shares.items()]
        section.add_figure(title, list(map(pd.DataFrame, tables)), figures.densities)
        return
    tables = [
        {"group": name, "score": edges[1:-1]} | ranges.columns("share_above", disclosure.shares_above(counts))
        for name, counts in histograms.items()
    ]
    section.add_figure(title, list(map(pd.DataFrame, tables)), figures.shares_above)


def _inputs_of(options: Record) -> str:
    """Describe a step's inputs without their names, which are ids where each person has a file."""
    said = [f"{len(options['inputs']):,} file(s) or store(s)"] if options.get("inputs") else []
    return ", ".join(said + [kind for key, kind in _INPUT_KINDS.items() if options.get(key)])


def provenance_section(records: dict[str, Record]) -> Section:
    section = Section("Provenance")
    rows = []
    for name, record in records.items():
        inputs = _inputs_of(record["options"])
        rows.append(
            {
                "step": name,
                "run": record["step"],
                "inputs": inputs,
                "data": "simulated" if record["simulated"] else "real" if inputs else "stated",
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
