"""The report as one HTML file that loads nothing."""

from pathlib import Path

import pandas as pd
from jinja2 import Environment, StrictUndefined
from plotly.offline import get_plotlyjs

from recbole_mm.report import charts
from recbole_mm.report.scores import Run, recall_by_popularity
from recbole_mm.report.tables import Summary


def render(
    runs: list[Run], results: pd.DataFrame, summary: Summary, tests: pd.DataFrame, failures: dict[str, str]
) -> str:
    first = runs[0].result
    metric = first["protocol"]["selected_by"].removeprefix("validation ")
    k = next(iter(runs[0].lists().values()))["hits"].shape[1]
    figures = [("Learning curves, one line a seed", charts.learning_curves(runs))]
    for prefix, recalls in recall_by_popularity(runs).groupby("prefix", sort=False):
        where = f", {prefix.rstrip('/')} domain" if prefix else ""
        by_time = charts.accuracy_against_time(runs, results, prefix + metric)
        by_popularity = charts.accuracy_by_popularity(runs, recalls, f"share of test items in the top {k}")
        figures += [(f"Accuracy against training time{where}", by_time)]
        figures += [(f"Accuracy by item popularity{where}", by_popularity)]

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("report.html.jinja").read_text("utf-8"))
    return template.render(
        dataset=first["dataset"],
        summary=summary,
        tests=tests.to_dict("records"),
        figures=[(title, figure.to_plotly_json()) for title, figure in figures],
        runs=runs,
        failures=failures,
        versions=first["versions"],
        plotly=get_plotlyjs(),
    )
