"""The tables beside accuracy: the datasets' statistics, the final settings, and the cost."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from recbole_mm.comparison.report.layout import MISSING_CELL, Cell, Table
from recbole_mm.comparison.report.runs import Run, by_dataset, titles, with_notes
from recbole_mm.comparison.report.scores import efficiency
from recbole_mm.io.layouts import PHASES

# Each column of `efficiency`, with its heading and its format.
_COSTS = {
    "seconds to best": ("Total (s)", ",.1f"),
    "seconds an epoch": ("Epoch (s)", ",.2f"),
    "peak MB": ("Memory (MB)", ",.0f"),
    "parameters": ("Parameters", ",.0f"),
}


def efficiency_table(runs: list[Run]) -> Table:
    numbers, datasets = efficiency(runs), list(by_dataset(runs))

    def cell(dataset: str, title: str, cost: str) -> Cell:
        value = numbers[cost].get((dataset, title))
        return MISSING_CELL if pd.isna(value) else Cell(format(value, _COSTS[cost][1]))

    rows = {title: [cell(dataset, title, cost) for dataset in datasets for cost in _COSTS] for title in titles(runs)}
    columns = [(dataset if len(datasets) > 1 else "", name) for dataset in datasets for name, _ in _COSTS.values()]
    caption = (
        "The cost of training. The total is building the model and training it to the chosen epoch, without "
        "validation. Memory is the peak above the loaded data, or on the GPU if that is more. Parameters are the "
        "model's numbers that take gradient steps."
    )
    if any(run.has_second_stage for run in runs):
        caption += " With two stages, the total includes fitting the second, and memory is known only for both."
    return Table("efficiency", caption, columns, rows, numbers.reset_index())


def counts_of(runs: list[Run]) -> dict[str, dict[str, int]]:
    """For one dataset, each domain's numbers of users, items, and rows in each split."""
    return {domain: counts for run in runs for domain, counts in sorted(run.by_domain(run.result["data"]).items())}


def _statistics(runs: list[Run]) -> Iterator[dict[str, Any]]:
    for dataset, own in by_dataset(runs).items():
        for domain, counts in counts_of(own).items():
            interactions = sum(counts[phase] for phase in PHASES)
            yield {
                "dataset": dataset,
                "domain": own[0].domains[domain].name,
                "users": counts["users"],
                "items": counts["items"],
                "interactions": interactions,
                **{phase: counts[phase] for phase in PHASES},
                "density": interactions / (counts["users"] * counts["items"]),
            }


def datasets_table(runs: list[Run]) -> Table:
    statistics, counts = list(_statistics(runs)), ("users", "items", "interactions", *PHASES)
    rows = {
        with_notes(row["dataset"], [row["domain"]]): [
            *(Cell(f"{row[name]:,}") for name in counts),
            Cell(f"{row['density']:.3%}"),
        ]
        for row in statistics
    }
    caption = "The datasets, after filtering. Density is interactions over users times items."
    if any(run.is_on_a_log for run in runs):
        caption += " On a log, a user's repeats of an item count once, and users and items are those before the test."
    columns = [("", name.capitalize()) for name in (*counts, "density")]
    return Table("datasets", caption, columns, rows, pd.DataFrame(statistics), row_heading="Dataset")


def _final_settings(run: Run) -> dict[str, Any]:
    """With what validation chose."""
    settings = {**run.settings, **run.result["chosen"]}
    if run.result["trained_parameters"]:
        settings["best epoch"] = run.result["best_epoch"]
    return settings


def _in_words(rows: pd.DataFrame) -> str:
    """One setting of one model. Its values in different seeds are joined by slashes."""
    by_place = rows.groupby("place", sort=False)["value"].agg(lambda values: "/".join(dict.fromkeys(values)))
    if by_place.nunique() == 1:
        return by_place.iloc[0]
    return ", ".join(f"{value} ({place})" for place, value in by_place.items())


def settings_table(runs: list[Run]) -> Table:
    """Each model as it was trained, whether or not it has a second stage."""
    has_several_datasets = len(by_dataset(runs)) > 1

    def place(run: Run) -> str:
        domain = run.domains[run.only_domain].name if run.only_domain else ""
        return " ".join(filter(None, [run.dataset if has_several_datasets else "", domain]))

    numbers = pd.DataFrame(
        [
            (run.dataset, run.only_domain or "", run.title, run.seed, name, _as_text(value), place(run))
            for run in runs
            for name, value in _final_settings(run).items()
        ],
        columns=["dataset", "domain", "model", "seed", "setting", "value", "place"],
    )
    rows = {}
    for title in titles(runs):
        settings = numbers[numbers["model"] == title].groupby("setting", sort=False)
        rows[title] = [Cell("; ".join(f"{name}={_in_words(own)}" for name, own in settings) or "none")]
    caption = "The final settings. A slash separates what validation chose under different seeds."
    return Table("settings", caption, [("", "Settings")], rows, numbers.drop(columns="place"), holds_prose=True)


def _as_text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value).replace("'", "")
