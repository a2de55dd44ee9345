"""The finished runs of a comparison, as tables of numbers. Their column `model` holds a row's title."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from recbole_mm.comparison.report.runs import FIRST_STAGE, Run
from recbole_mm.io.domains import MAIN, labelled
from recbole_mm.io.files import read_json

COVERAGE, POPULAR_SHARE = "coverage", "popular_share"
MOST_POPULAR = 0.01  # the share of the sold items that count as the most popular

_MEGABYTE = 1e6


def parts_of(column: str) -> tuple[str, str]:
    """The domain and the rest of a column such as "target/recall@20"."""
    domain, _, rest = column.rpartition("/")
    return domain or MAIN, rest


def cutoff_of(run: Run) -> int:
    """The length of the lists that the deciding metric reads."""
    _, _, cutoff = run.metric.partition("@")
    return int(cutoff) if cutoff else next(iter(run.lists().values()))["items"].shape[1]


def breadth(run: Run) -> dict[str, float]:
    """On a log: the share of the items that some test list holds, and the most popular items' share of all places."""
    if not run.is_on_a_log:
        return {}
    found, k = {}, cutoff_of(run)
    for domain, lists in run.lists().items():
        listed = lists["items"][:, :k]
        listed, users_of_item = listed[listed > 0], lists["item_counts"][1:]  # number 0 is padding
        n_popular = max(1, round(MOST_POPULAR * np.count_nonzero(users_of_item)))
        most_popular = 1 + np.argsort(-users_of_item, stable=True)[:n_popular]
        found[labelled(domain, f"{COVERAGE}@{k}")] = len(np.unique(listed)) / len(users_of_item)
        found[labelled(domain, f"{POPULAR_SHARE}@{k}")] = float(np.isin(listed, most_popular).mean())
    return found


def is_breadth(column: str) -> bool:
    return parts_of(column)[1].partition("@")[0] in (COVERAGE, POPULAR_SHARE)


def _by_domain(columns: Iterable[str]) -> list[str]:
    return sorted(dict.fromkeys(columns), key=lambda column: parts_of(column)[0])


def metric_columns(runs: list[Run]) -> list[str]:
    """The test metrics, and after each domain's the `breadth` of its lists."""
    return _by_domain([column for run in runs for column in (*run.scores, *breadth(run))])


def group_columns(runs: list[Run]) -> list[str]:
    return _by_domain(column for run in runs for column in run.group_scores)


def results_table(runs: list[Run]) -> pd.DataFrame:
    """One row a dataset, model and seed. A model that is trained once a domain has two runs in its row."""
    rows = pd.DataFrame(
        {
            "dataset": run.dataset,
            "model": run.title,
            "seed": run.seed,
            **run.scores,
            **run.group_scores,
            **breadth(run),
            "valid_score": run.valid_score,
            "train_seconds": round(run.train_seconds, 3),
            "run": f"{run.folder.path.parent.name}/{run.folder.path.name}",
        }
        for run in runs
    )
    scores = sorted(metric_columns(runs) + group_columns(runs), key=is_breadth)
    rules = {**dict.fromkeys(scores, "first"), "valid_score": "mean", "train_seconds": "sum", "run": " ".join}
    return rows.groupby(["dataset", "model", "seed"], sort=False).agg(rules).reset_index()


def _peak_megabytes(run: Run) -> float:
    """The peak is measured over a whole run, so that of a first stage alone is not known."""
    return np.nan if run.stages == FIRST_STAGE else max(read_json(run.folder.memory).values()) / _MEGABYTE


def efficiency(runs: list[Run]) -> pd.DataFrame:
    """The mean over seeds. A model that is trained once a domain has the sum of its two runs, and the larger peak."""
    rows = pd.DataFrame(
        {
            "dataset": run.dataset,
            "model": run.title,
            "seed": run.seed,
            "seconds to best": run.train_seconds,
            "seconds an epoch": np.median(run.result["seconds"]["train_epochs"]),
            "peak MB": _peak_megabytes(run),
            "parameters": run.result["trained_parameters"],
        }
        for run in runs
    )
    over_domains = {"seconds to best": "sum", "seconds an epoch": "sum", "peak MB": "max", "parameters": "sum"}
    # The least peak, because a process's first run also holds the libraries that it imports.
    over_seeds = dict.fromkeys(over_domains, "mean") | {"peak MB": "min"}
    by_seed = rows.groupby(["dataset", "model", "seed"], sort=False).agg(over_domains)
    return by_seed.groupby(["dataset", "model"], sort=False).agg(over_seeds)


def along_axes(runs: list[Run]) -> pd.DataFrame:
    """For the runs of one study on one dataset, the deciding metric at each point, with its deviation over seeds."""
    rows = pd.DataFrame(
        {"domain": column.rpartition("/")[0], "model": run.title, "score": score}
        | {name: str(value) for name, value in run.point.items()}
        for run in runs
        for column, score in run.scores.items()
        if parts_of(column)[1] == run.metric
    )
    return rows.groupby(["domain", "model", *runs[0].point], sort=False)["score"].agg(["mean", "std"]).reset_index()


def for_a_file(numbers: pd.DataFrame, runs: list[Run]) -> pd.DataFrame:
    """With each row's `label` in place of its title, and a last column that says whether it has a second stage."""
    if "model" not in numbers:
        return numbers
    labels = {run.title: run.label for run in runs}
    two_stages = {run.title for run in runs if run.has_second_stage}
    named = {column: numbers[column].replace(labels) for column in ("model", "against") if column in numbers}
    return numbers.assign(**named, second_stage=numbers["model"].isin(two_stages))
