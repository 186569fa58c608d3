"""This module reports which population each person is most like, and where people lie among the components."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.ticker import NullFormatter

from cohortrisk.core.run_files import Record
from cohortrisk.io.scores import Scores
from cohortrisk.reference.components import component_columns
from cohortrisk.reference.summaries import DRAWN_COMPONENTS
from cohortrisk.report import figures, ranges, wording
from cohortrisk.report.disclosure import Disclosure
from cohortrisk.report.sections import Exhibit, Section

_SQUARES = 40
# Whatever --min-count says, a square of real people never stands for fewer than this.
_FEWEST_IN_A_SQUARE = 5
_SDS_IN_VIEW = 4.5
# The Mahalanobis distance within which 95% of a normal in two dimensions lies.
_RADIUS = 2.448
_GREYS = LinearSegmentedColormap.from_list("people", ["#D0D0D0", "#303030"])
_WITHOUT_GROUP = {
    "no_similar_group": "between groups",
    "outlier": "unlike the reference",
    "too_few_variants": "too few variants to place",
}


class Grid(NamedTuple):
    """A ``Grid`` counts people in the squares of two components, of which the ``first`` is numbered from 0."""

    first: int
    edges: np.ndarray
    counts: np.ndarray


def count_on_grids(folder: Path, clouds: dict[str, Record], components: int) -> list[Grid]:
    """Count a run's people for each pair of components. The reference sets the edges, so they reveal no extremes."""
    columns = Scores(folder, component_columns(min(components, DRAWN_COMPONENTS))).models
    places = np.column_stack(list(columns.values()))
    centres = np.array([cloud["centre"] for cloud in clouds.values()])
    reach = _SDS_IN_VIEW * np.sqrt([np.diag(cloud["covariance"]) for cloud in clouds.values()])
    edges = np.linspace((centres - reach).min(axis=0), (centres + reach).max(axis=0), _SQUARES + 1).T
    places = places[~np.isnan(places).any(axis=1)]
    return [
        Grid(n, edges[n : n + 2], np.histogramdd(places[:, n : n + 2], edges[n : n + 2])[0])
        for n in range(0, min(places.shape[1], len(edges)) - 1, 2)
    ]


def _draw(first: int, edges: np.ndarray, counts: np.ndarray, clouds: dict[str, Record]) -> bytes:
    angles = np.linspace(0, 2 * np.pi, 100)
    with figures.drawing_of(f"PC{first + 1}", f"PC{first + 2}", height=4.2, columns=5) as drawing:
        axes, pair = drawing.axes, slice(first, first + 2)
        if counts.any():
            norm = LogNorm(counts[counts > 0].min(), 2 * counts.max())
            mesh = axes.pcolormesh(*edges, np.ma.masked_equal(counts.T, 0), cmap=_GREYS, norm=norm, rasterized=True)
            ticks = np.unique(np.geomspace(counts[counts > 0].min(), counts.max(), 4).round())
            bar = axes.figure.colorbar(mesh, label="People in a square", ticks=ticks, format="{x:,.0f}")
            bar.ax.yaxis.set_minor_formatter(NullFormatter())
        for number, (name, cloud) in enumerate(clouds.items()):
            centre = np.array(cloud["centre"])[pair]
            variances, directions = np.linalg.eigh(np.array(cloud["covariance"])[pair, pair])
            outline = directions * np.sqrt(np.maximum(variances, 0)) @ [np.cos(angles), np.sin(angles)]
            style: dict[str, Any] = {"color": figures.COLOURS[number % figures.MOST_LINES]}
            few = len(clouds) <= figures.MOST_LINES
            axes.plot(*(centre[:, None] + _RADIUS * outline), label=figures.label_of(name) if few else None, **style)
            if not few:
                axes.text(centre[0], centre[1], figures.label_of(name), fontsize=7, ha="center", **style)
    return drawing.svg()


def _plot(grid: Grid, clouds: dict[str, Record], disclosure: Disclosure) -> Exhibit:
    first, edges, counts = grid.first, grid.edges, np.array(disclosure.rounded(grid.counts.astype(int)))
    across, up = np.nonzero(counts)
    middles = (edges[:, 1:] + edges[:, :-1]) / 2
    table = {f"pc{first + 1}": middles[0, across], f"pc{first + 2}": middles[1, up], "people": counts[across, up]}
    title = f"Components {first + 1} and {first + 2}, with 95% of each reference group inside its outline"
    return Exhibit(title, pd.DataFrame(table), _draw(first, edges, counts, clouds))


def ancestry_sections(record: Record, disclosure: Disclosure) -> list[Section]:
    """Give one section for a score run that had a built reference, and otherwise none."""
    if not (facts := record.get("ancestry")):
        return []
    section = Section("Reference population")
    size = disclosure.show(disclosure.rounded(record["reference"]["people"]))
    counts = [*facts["groups"].items(), *((_WITHOUT_GROUP[key], n) for key, n in facts["without_group"].items())]
    everyone = sum(count for _, count in counts)
    section.add_table(
        "Most similar group",
        [
            {
                "group": name,
                "people": disclosure.show(disclosure.rounded(count)),
                "share": wording.percent(ranges.rate(disclosure.share(count, everyone))),
            }
            for name, count in counts
        ],
    )
    section.remarks = [
        f"The reference has {size} people. A group says whom a person's genotypes are most like among "
        "them; it is not anybody's identity.",
        "Adjustment evens out flag rates between groups. Equal flag rates do not prove equal accuracy.",
    ]
    if not record.get("only_simulated"):
        disclosure = Disclosure(max(disclosure.minimum, _FEWEST_IN_A_SQUARE))
    section.exhibits += [_plot(grid, facts["clouds"], disclosure) for grid in record.get("grids", [])]
    if not record.get("grids"):
        section.remarks.append("There were too few variants to project, so no score is adjusted for ancestry.")
    elif disclosure.minimum > 1:
        section.remarks.append(f"Squares with fewer than {disclosure.minimum} people are left blank.")
    return [section]
