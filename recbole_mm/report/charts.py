"""The charts of the report. Plotly reads markup in its labels, so every name is escaped."""

import html
from itertools import cycle

import pandas as pd
import plotly.graph_objects as go
from plotly.colors import qualitative

from recbole_mm.report.scores import Run


def _text(name: str) -> str:
    return html.escape(name, quote=False)


def _figure(x_title: str, y_title: str) -> go.Figure:
    return go.Figure(
        layout={
            "template": "plotly_white",
            "height": 400,
            "margin": {"l": 60, "r": 10, "t": 25, "b": 50},
            "legend": {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"},
            "showlegend": True,
            "xaxis": {"title": {"text": _text(x_title), "standoff": 5}, "automargin": True},
            "yaxis": {"title": _text(y_title), "rangemode": "tozero"},
        }
    )


def colours(runs: list[Run]) -> dict[str, str]:
    return dict(zip(dict.fromkeys(run.label for run in runs), cycle(qualitative.D3 + qualitative.Dark24)))


def learning_curves(runs: list[Run]) -> go.Figure:
    """One line a run. A model that is fitted in one step is a dotted level."""
    figure, colour, named = _figure("epoch", runs[0].result["protocol"]["selected_by"]), colours(runs), set()
    longest = max(len(run.result["epochs"]) for run in runs)
    for run in runs:
        points = [(epoch["epoch"], epoch["valid_score"]) for epoch in run.result["epochs"] if "valid_score" in epoch]
        is_level = len(points) == 1
        epochs, scores = zip(*([(0, points[0][1]), (longest, points[0][1])] if is_level else points), strict=True)
        name = _text(f"{run.label} on {run.domain}" if run.domain else run.label)
        dash = "dot" if is_level else "dash" if run.domain == "source" else "solid"
        line = {"color": colour[run.label], "width": 1.5, "dash": dash}
        figure.add_scatter(
            x=epochs, y=scores, mode="lines", line=line, name=name, legendgroup=name, showlegend=name not in named
        )
        named.add(name)
    return figure


def accuracy_against_time(runs: list[Run], results: pd.DataFrame, column: str) -> go.Figure:
    figure, colour = _figure("seconds to build and train up to the chosen epoch", f"test {column}"), colours(runs)
    for label, rows in results.groupby("model", sort=False):
        marker = {"color": colour[label], "size": 11, "opacity": 0.75}
        x, y = rows["train_seconds"].tolist(), rows[column].tolist()
        figure.add_scatter(x=x, y=y, mode="markers", marker=marker, name=_text(label))
    return figure.update_xaxes(type="log", dtick=1)


def accuracy_by_popularity(runs: list[Run], recalls: pd.DataFrame, y_title: str) -> go.Figure:
    figure, colour = _figure("training interactions of the item", y_title), colours(runs)
    for label, rows in recalls.groupby("model", sort=False):
        x, y = rows["group"].tolist(), rows["recall"].tolist()
        figure.add_bar(x=x, y=y, marker_color=colour[label], name=_text(label))
    return figure.update_xaxes(type="category")
