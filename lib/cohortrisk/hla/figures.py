"""This module draws the figures of an HLA study."""

from dataclasses import dataclass
from typing import Any

import networkx
import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.colorbar import Colorbar
from matplotlib.colors import ListedColormap
from matplotlib.ticker import PercentFormatter
from scipy.cluster import hierarchy

from cohortrisk.report.figures import COLOURS, drawing_of
from cohortrisk.report.ranges import LEAST, bounds_in, rate_points

CLASSES_BY_SET = ("cases, training", "controls, training", "cases, test", "controls, test")
_LARGEST_Z = 10
_LINKED_FROM, _MOST_LINKS = 0.6, 8
_CASE_COLOURS = "RdBu_r"


@dataclass(frozen=True)
class CaseShares:
    """``values`` has the share of cases in each cluster of similar people.

    With a ``divide``, a value is instead 1 if the share is surely above that, 0 if it is surely below, and else 0.5.
    """

    values: np.ndarray
    divide: float | None = None

    @staticmethod
    def of(bounds: np.ndarray, overall: float) -> "CaseShares":
        if not np.isnan(points := rate_points(bounds)).any():
            return CaseShares(points)
        divide = round(overall, 2)
        return CaseShares(np.select([bounds[0] > divide, bounds[1] < divide], [1, 0], 0.5), divide)

    @property
    def style(self) -> dict[str, Any]:
        colours = _CASE_COLOURS if self.divide is None else ListedColormap(["#2166AC", "#E6E6E6", "#B2182B"])
        return {"cmap": colours, "vmin": 0, "vmax": 1}

    def name_colours(self, bar: Colorbar) -> None:
        if self.divide is not None:
            bar.set_ticks(
                [1 / 6, 1 / 2, 5 / 6], labels=[f"under {self.divide:.0%}", "either", f"over {self.divide:.0%}"]
            )


def _short(alleles: list[str]) -> list[str]:
    """Drop the gene from the names of alleles, if all have the same one."""
    one_gene = len({allele.split("*")[0] for allele in alleles}) == 1
    return [allele.split("*")[-1] if one_gene else allele for allele in alleles]


def allele_frequencies(table: pd.DataFrame) -> bytes:
    with drawing_of("Allele frequency", "", height=max(2.4, 1.3 + 0.25 * len(table))) as drawing:
        axes = drawing.axes
        for number, name in enumerate(CLASSES_BY_SET):
            colour, (least, most) = COLOURS[number % 2], bounds_in(table, name)
            places, is_test = np.arange(len(table)) + 0.2 * (number - 1.5), number > 1
            # A frequency that is known only within bounds is a bar between them.
            axes.hlines(places, least, most, color=colour, linewidth=1 if is_test else 2)
            axes.plot(table[name], places, "o", color=colour, mfc="none" if is_test else colour, ms=4, label=name)
        axes.set_yticks(range(len(table)), _short(list(table["allele"])), fontsize=8)
        axes.set(ylim=(len(table) - 0.5, -0.5), xlim=(0, None))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.grid(alpha=0.3)
    return drawing.svg()


def _genotype_grid(table: pd.DataFrame, below: str, above: str | None) -> tuple[np.ndarray, list[str]]:
    alleles = sorted({*table["allele_1"], *table["allele_2"]})
    low, high = np.sort([pd.Index(alleles).get_indexer(table[name]) for name in ("allele_1", "allele_2")], axis=0)
    # The grid has one more column, so that each triangle has a diagonal of its own.
    grid = np.full((len(alleles), len(alleles) + bool(above)), np.nan)
    grid[high, low] = table[below]
    if above:
        grid[low, high + 1] = table[above]
    return grid, _short(alleles)


def genotype_frequencies(table: pd.DataFrame) -> bytes:
    label = "% of the group, at least" if f"cases{LEAST}" in table else "% of the group"
    table = table.assign(**{name: bounds_in(table, name)[0] for name in ("cases", "controls")})
    grid, alleles = _genotype_grid(table, "cases", "controls")
    with drawing_of("Cases lie below the line, and controls above it", "", height=4.4) as drawing:
        axes, steps = drawing.axes, np.arange(len(alleles) + 1)
        image = axes.imshow(100 * grid, cmap="YlOrBr", vmin=0)
        axes.step(steps + 0.5, steps - 0.5, color="black", linewidth=0.8)
        axes.set_yticks(range(len(alleles)), alleles, fontsize=7)
        axes.set_xticks(range(len(alleles)), alleles, fontsize=7, rotation=90)
        axes.secondary_xaxis("top").set_xticks(steps[1:], alleles, fontsize=7, rotation=90)
        axes.figure.colorbar(image, label=label, shrink=0.6)
    return drawing.svg()


def z_map(table: pd.DataFrame) -> bytes:
    grid, alleles = _genotype_grid(table, "z", None)
    with drawing_of("", "", height=4.4) as drawing:
        axes = drawing.axes
        image = axes.imshow(grid, cmap=_CASE_COLOURS, vmin=-_LARGEST_Z, vmax=_LARGEST_Z)
        for row, column in np.argwhere(np.abs(grid) >= 2):
            z = grid[row, column]
            colour = "white" if abs(z) > 0.6 * _LARGEST_Z else "black"
            axes.text(
                column, row, f"{int(z)}", ha="center", va="center", fontsize=min(9, 130 / len(alleles)), color=colour
            )
        axes.set_yticks(range(len(alleles)), alleles, fontsize=7)
        axes.set_xticks(range(len(alleles)), alleles, fontsize=7, rotation=90)
        axes.figure.colorbar(image, label="Z: protective to risk", shrink=0.6, extend="both")
    return drawing.svg()


def heat_map(similarity: np.ndarray, case_shares: CaseShares, labels: list[str]) -> bytes:
    """Draw ``similarity`` of shape (clusters, exemplars), with the clusters in the order of a dendrogram."""
    tree = hierarchy.dendrogram(hierarchy.linkage(similarity, "ward"), no_plot=True)
    order, rows = tree["leaves"], len(labels)
    with drawing_of(
        "Groups of similar people", "Exemplar (odds ratio)", width=9.6, height=min(9, 2.5 + 0.13 * rows)
    ) as drawing:
        axes, bar = drawing.axes, max(rows / 25, 0.3)
        image = axes.imshow(similarity[order].T, cmap="YlGnBu", vmin=0, vmax=1, aspect="auto", interpolation="none")
        extent = (-0.5, len(order) - 0.5, -0.5 - bar / 3, -0.5 - 4 * bar / 3)
        cases = axes.imshow(
            case_shares.values[None, order],
            **case_shares.style,
            aspect="auto",
            extent=extent,
            interpolation="none",
        )
        heights = np.array(tree["dcoord"]) / max(np.max(tree["dcoord"]), 1e-9)
        axes.plot(np.array(tree["icoord"]).T / 10 - 0.5, extent[3] - 4 * bar * heights.T, color="black", linewidth=0.6)
        shown = range(0, rows, -(-rows // 50))
        axes.set_yticks(shown, [labels[row] for row in shown], fontsize=7)
        axes.set(ylim=(rows - 0.5, extent[3] - 4.2 * bar), xticks=[])
        axes.figure.colorbar(image, label="Mean similarity", shrink=0.5, pad=0.04)
        case_shares.name_colours(
            axes.figure.colorbar(cases, label="Share who are cases (top bar)", shrink=0.5, pad=0.02)
        )
    return drawing.svg()


def network(similarity: np.ndarray, case_shares: CaseShares) -> bytes:
    """Link the clusters whose rows of ``similarity``, of shape (clusters, exemplars), correlate at 0.6 or more."""
    centred = similarity - similarity.mean(axis=1, keepdims=True)
    centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)
    correlation = centred @ centred.T - np.eye(len(centred))
    nearest = correlation >= np.sort(correlation, axis=1)[:, -min(_MOST_LINKS, len(centred)), None]
    graph = networkx.from_numpy_array(correlation * ((nearest | nearest.T) & (correlation >= _LINKED_FROM)))
    # A faint pull between all clusters keeps those with no link from flying off and squeezing the rest.
    pulls = networkx.from_numpy_array(networkx.to_numpy_array(graph) + 0.3 / len(graph))
    places = np.array(list(networkx.spring_layout(pulls, seed=0, iterations=100).values()))
    with drawing_of("", "", height=4.4) as drawing:
        axes = drawing.axes
        axes.add_collection(
            LineCollection([places[list(edge)] for edge in graph.edges], colors="#BBBBBB", linewidths=0.4, zorder=0)
        )
        nodes = axes.scatter(
            places[:, 0],
            places[:, 1],
            c=case_shares.values,
            **case_shares.style,
            s=28,
            edgecolors="#444444",
            linewidths=0.4,
        )
        axes.set_axis_off()
        case_shares.name_colours(axes.figure.colorbar(nodes, label="Share who are cases", shrink=0.6))
    return drawing.svg()
