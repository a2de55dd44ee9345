"""Drawing figures of one column's width, whose lines differ by marker and dash as well as by colour."""

import io
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from recbole_mm.io.escaping import plain

_WIDTH, _HEIGHT, _LEGEND_ROW = 3.33, 2.2, 0.15  # in inches
_LEGEND_LETTERS, _HANDLE_LETTERS = 62, 6  # the width of a legend, and of the line before each name
_TICK_LETTERS = 42  # with more in all, the labels of an axis are slanted
_NUMBERED_COLUMNS = 6  # a wider heat map has no room for its numbers
_DARK = 0.6  # the share of a colour scale above which text must be white
_LOGARITHMIC_RANGE = 10  # over a narrower range of times, a logarithmic axis has no room for its labels
_SHORTEST_SECONDS = 0.01  # a logarithmic axis has no place for 0
_LOOK: Any = {
    "font.size": 8,
    "axes.labelsize": 8,
    "legend.fontsize": 7,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1,
    "lines.markersize": 4,
    "text.parse_math": False,  # names are the user's, and may hold dollar signs
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "fixed",
}
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
_MARKERS = "s^Dv<>PXph*"
_DASHES = ("--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))

Styles = Mapping[str, dict[str, Any]]  # by title
Draw = Callable[[Axes, pd.DataFrame], None]


def line_styles(titles: list[str], reference: str) -> Styles:
    """The reference is black and solid."""
    others = [title for title in titles if title != reference]
    styles: dict[str, dict[str, Any]] = {
        title: {"color": colour, "marker": marker, "linestyle": dash, "mfc": "white"}
        for title, colour, marker, dash in zip(others, cycle(_COLOURS), cycle(_MARKERS), cycle(_DASHES))
    }
    return styles | {reference: {"color": "black", "marker": "o", "linestyle": "-", "zorder": 3}}


def _add_legend(figure: Figure) -> None:
    """A line's `gid` carries its title, because Matplotlib would hide a label that starts with an underscore."""
    lines = [line for line in figure.axes[0].lines if line.get_gid()]
    handles = {plain(line.get_gid()): line for line in lines}
    for line in lines:
        line.set_gid(None)
    if not handles:
        return
    fitting = _LEGEND_LETTERS // (max(map(len, handles)) + _HANDLE_LETTERS)
    across = min(max(fitting, 1), len(handles))
    figure.set_figheight(_HEIGHT + _LEGEND_ROW * math.ceil(len(handles) / across))
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=across, frameon=False, columnspacing=1)


def rendered(draw: Draw, numbers: pd.DataFrame, note: str) -> tuple[bytes, bytes]:
    """A figure as PDF and as SVG. The `note` stands above it, so that it needs no caption to be understood."""
    with matplotlib.rc_context(_LOOK), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((_WIDTH, _HEIGHT), layout="constrained")
        draw(figure.add_subplot(), numbers)
        figure.suptitle(plain(note), fontsize=6.5, wrap=True)
        _add_legend(figure)
        pdf, svg = io.BytesIO(), io.BytesIO()
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return pdf.getvalue(), svg.getvalue()


@dataclass(frozen=True)
class Lines:
    """A line a model over the evenly spaced values of the column `x`, with bars for the deviation over seeds."""

    styles: Styles
    x: str
    x_title: str
    y_title: str

    def __call__(self, axes: Axes, numbers: pd.DataFrame) -> None:
        ticks = numbers.drop_duplicates(self.x)
        places = {value: place for place, value in enumerate(ticks[self.x])}
        for title, rows in numbers.groupby("model", sort=False):
            at, style = rows[self.x].map(places), self.styles[title]
            axes.errorbar(at, rows["mean"], rows["std"].fillna(0), fmt="none", ecolor=style["color"], elinewidth=0.6)
            axes.plot(at, rows["mean"], gid=title, **style)
        labels = list(places)
        is_crowded = sum(map(len, labels)) > _TICK_LETTERS
        if "size" in ticks:
            labels = [f"{label}\n({size:,})" for label, size in zip(labels, ticks["size"], strict=True)]
        axes.set_xticks(list(places.values()), labels, rotation=30 if is_crowded else 0)
        axes.set(xlabel=self.x_title, ylabel=self.y_title)
        axes.grid(axis="y", linewidth=0.3)


@dataclass(frozen=True)
class HeatMap:
    x: str
    y: str
    title: str

    def __call__(self, axes: Axes, numbers: pd.DataFrame) -> None:
        grid = numbers.pivot(index=self.y, columns=self.x, values="mean")
        grid = grid.reindex(index=numbers[self.y].unique(), columns=numbers[self.x].unique())
        mesh = axes.pcolormesh(grid.to_numpy(), cmap="Blues")
        if len(grid.columns) <= _NUMBERED_COLUMNS:
            for (row, column), value in np.ndenumerate(grid.to_numpy()):
                colour = "white" if np.asarray(mesh.norm(value)) > _DARK else "black"
                axes.text(column + 0.5, row + 0.5, f"{value:.4f}", ha="center", va="center", color=colour, fontsize=7)
        axes.set_xticks(np.arange(len(grid.columns)) + 0.5, grid.columns)
        axes.set_yticks(np.arange(len(grid.index)) + 0.5, grid.index)
        axes.set(xlabel=self.x, ylabel=self.y)
        bar = axes.figure.colorbar(mesh, label=self.title, ticks=MaxNLocator(4))
        if bar.solids:
            bar.solids.set(rasterized=False, edgecolor="face")


@dataclass(frozen=True)
class Curves:
    """Validation by epoch. A model that is validated once is a level line."""

    styles: Styles
    y_title: str

    def __call__(self, axes: Axes, numbers: pd.DataFrame) -> None:
        for (title, _), rows in numbers.groupby(["model", "domain"], sort=False):
            epochs = rows["epoch"] if len(rows) > 1 else [1, numbers["epoch"].max()]
            scores = np.broadcast_to(rows["score"], len(epochs))
            axes.plot(epochs, scores, gid=title, markevery=max(1, len(epochs) // 5), **self.styles[title])
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.set(xlabel="Epoch", ylabel=self.y_title)


@dataclass(frozen=True)
class Points:
    """Accuracy against seconds."""

    styles: Styles
    y_title: str

    def __call__(self, axes: Axes, numbers: pd.DataFrame) -> None:
        for title, rows in numbers.groupby("model", sort=False):
            style: dict[str, Any] = self.styles[title] | {"linestyle": "none"}
            axes.plot(rows["seconds"].clip(lower=_SHORTEST_SECONDS), rows["score"], gid=title, **style)
        axes.set(xlabel="Seconds of training", ylabel=self.y_title)
        if numbers["seconds"].max() > _LOGARITHMIC_RANGE * max(numbers["seconds"].min(), _SHORTEST_SECONDS):
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
