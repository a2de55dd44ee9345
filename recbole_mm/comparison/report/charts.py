"""Figures of one column's width, whose lines differ by marker and dash as well as by colour."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from recbole_mm.comparison.report import groups
from recbole_mm.comparison.report.layout import metric_name
from recbole_mm.comparison.report.scores import Run, along_axes, results_table, split_by
from recbole_mm.io.escaping import plain
from recbole_mm.io.results import MAIN_STUDY, MISSING, SENSITIVITY

_WIDTH, _HEIGHT = 3.33, 2.0  # in inches
_LOOK: Any = {"font.size": 8, "axes.labelsize": 8, "legend.fontsize": 7, "xtick.labelsize": 7, "ytick.labelsize": 7}
_LOOK |= {"text.parse_math": False, "pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "fixed"}
_LOOK |= {"axes.spines.top": False, "axes.spines.right": False, "lines.linewidth": 1, "lines.markersize": 4}
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
_MARKERS, _DASHES = "s^Dv<>PXph*", ("--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))

Styles = Mapping[str, dict[str, Any]]


@dataclass(frozen=True)
class Chart:
    name: str  # of its files
    title: str
    numbers: pd.DataFrame
    pdf: bytes
    svg: bytes


def _styles(labels: list[str], reference: str) -> Styles:
    others = {
        label: {"color": _COLOURS[n % 7], "marker": _MARKERS[n % 11], "linestyle": _DASHES[n % 4], "mfc": "white"}
        for n, label in enumerate(label for label in labels if label != reference)
    }
    return others | {reference: {"color": "black", "marker": "o", "linestyle": "-", "zorder": 3}}


def _chart(name: str, title: str, numbers: pd.DataFrame, draw: Any) -> Chart:
    with matplotlib.rc_context(_LOOK), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((_WIDTH, _HEIGHT), layout="constrained")
        draw(figure.add_subplot(), numbers)
        handles = {line.get_gid(): line for line in figure.axes[0].lines if line.get_gid()}
        if len(handles) > 1:
            across = max(1, min(len(handles), 58 // (max(map(len, map(str, handles))) + 5)))
            figure.set_figheight(_HEIGHT + 0.15 * -(-len(handles) // across))
            names = [plain(label) for label in handles]
            figure.legend(
                handles.values(), names, loc="outside lower center", ncols=across, frameon=False, columnspacing=1
            )
        for line in handles.values():
            line.set_gid(None)
        pdf, svg = io.BytesIO(), io.BytesIO()
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return Chart(re.sub(r"[\W_]+", "-", name).strip("-"), title, numbers, pdf.getvalue(), svg.getvalue())


def _lines(styles: Styles, x: str, x_title: str, y_title: str, axes: Axes, numbers: pd.DataFrame) -> None:
    """The values of `x` are evenly spaced. Bars give the deviation over seeds."""
    places = {value: place for place, value in enumerate(dict.fromkeys(numbers[x]))}
    for label, rows in numbers.groupby("model", sort=False):
        at, style = rows[x].map(places), styles[label]
        axes.errorbar(at, rows["mean"], rows["std"].fillna(0), fmt="none", ecolor=style["color"], elinewidth=0.6)
        axes.plot(at, rows["mean"], gid=label, **style)
    axes.set_xticks(list(places.values()), list(places), rotation=30 * (sum(map(len, places)) > 42))
    axes.set(xlabel=x_title, ylabel=y_title)
    axes.grid(axis="y", linewidth=0.3)


def _heat_map(x: str, y: str, title: str, axes: Axes, numbers: pd.DataFrame) -> None:
    grid = numbers.pivot(index=y, columns=x, values="mean").reindex(
        index=numbers[y].unique(), columns=numbers[x].unique()
    )
    mesh = axes.pcolormesh(grid.to_numpy(), cmap="Blues")
    for (row, column), value in np.ndenumerate(grid.to_numpy()) if grid.shape[1] <= 6 else ():
        colour = "white" if np.asarray(mesh.norm(value)) > 0.6 else "black"
        axes.text(column + 0.5, row + 0.5, f"{value:.4f}", ha="center", va="center", color=colour, fontsize=7)
    axes.set_xticks(np.arange(grid.shape[1]) + 0.5, grid.columns)
    axes.set_yticks(np.arange(grid.shape[0]) + 0.5, grid.index)
    axes.set(xlabel=x, ylabel=y)
    bar = axes.figure.colorbar(mesh, label=title, ticks=MaxNLocator(4))
    if bar.solids:
        bar.solids.set(rasterized=False, edgecolor="face")


def _curves(styles: Styles, title: str, axes: Axes, numbers: pd.DataFrame) -> None:
    """A model that is fitted in one step is a level."""
    for (label, _), rows in numbers.groupby(["model", "domain"], sort=False):
        epochs = rows["epoch"] if len(rows) > 1 else [1, numbers["epoch"].max()]
        scores = np.broadcast_to(rows["score"], len(epochs))
        axes.plot(epochs, scores, gid=label, markevery=max(1, len(epochs) // 5), **styles[label])
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set(xlabel="Epoch", ylabel=f"Validation {title}")


def _points(styles: Styles, title: str, axes: Axes, numbers: pd.DataFrame) -> None:
    for label, rows in numbers.groupby("model", sort=False):
        axes.plot(rows["seconds"].clip(lower=0.01), rows["score"], gid=label, **styles[label])[0].set_linestyle("none")
    axes.set(xscale="log", xlabel="Seconds of training to the chosen epoch", ylabel=title)
    axes.xaxis.set(major_formatter=FuncFormatter(lambda value, _: f"{value:g}"), minor_formatter=NullFormatter())
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))


def _by_domain(name: str, title: str, numbers: pd.DataFrame, draw: Any) -> Iterator[Chart]:
    for domain, rows in numbers.groupby("domain", sort=False):
        yield _chart(f"{name} {domain}", f"{title}, {domain} domain" if domain else title, rows, draw)


def _of_models(dataset: str, runs: list[Run], styles: Styles) -> Iterator[Chart]:
    metric, results = runs[0].metric, results_table(runs)
    curves = pd.DataFrame(
        {"model": run.label, "domain": run.domain or "", "epoch": epoch["epoch"], "score": epoch["valid_score"]}
        for run in runs
        if run.result["seed"] == runs[0].result["seed"]
        for epoch in run.result["epochs"]
        if "valid_score" in epoch
    )
    draw: Any = partial(_curves, styles, metric_name(metric))
    yield _chart(f"{dataset} curves", f"{dataset}: learning curves of the first seed", curves, draw)
    times = pd.concat(
        results[["model", "seed"]].assign(
            domain=name.rpartition("/")[0], seconds=results["train_seconds"], score=results[name]
        )
        for name in results
        if name.rpartition("/")[2] == metric
    )
    draw = partial(_points, styles, metric_name(metric))
    yield from _by_domain(f"{dataset} time", f"{dataset}: accuracy against training time", times, draw)
    metric = groups.metric_of_groups(runs[0])
    for kind, group, x_title, y_title in (
        ("history", groups.by_history, "Training items of the user", metric_name(metric)),
        (
            "popularity",
            groups.by_popularity,
            "Training users of the item",
            f"Share found in the top {metric.partition('@')[2]}",
        ),
    ):
        draw = partial(_lines, styles, "group", x_title, y_title)
        yield from _by_domain(f"{dataset} {kind}", f"{dataset}: accuracy by {kind}", groups.grouped(runs, group), draw)


def charts(runs: list[Run], references: Mapping[str, str]) -> Iterator[Chart]:
    runs = [run for run in runs if not run.ablation_of]
    labels = list(dict.fromkeys(run.label for run in runs))
    for dataset, reference in references.items():
        styles = _styles(labels, reference)
        for study, own in split_by([run for run in runs if run.dataset == dataset], lambda run: run.study).items():
            if study == MAIN_STUDY:
                yield from _of_models(dataset, own, styles)
            elif study.startswith((SENSITIVITY, MISSING)):
                (x, *y), metric, numbers = own[0].point, metric_name(own[0].metric), along_axes(own)
                for model, rows in numbers.groupby("model", sort=False) if y else [("", numbers)]:
                    draw = partial(_heat_map, x, y[0], metric) if y else partial(_lines, styles, x, x, metric)
                    title = f"{dataset}: {model or 'accuracy'} by {' and '.join([x, *y])}"
                    yield from _by_domain(
                        f"{dataset} {study} {'joined' * model.endswith('(joined)')}", title, rows, draw
                    )
