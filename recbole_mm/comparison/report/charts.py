"""The figures of a comparison: which there are, and what each one shows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from recbole_mm.comparison.report import groups
from recbole_mm.comparison.report.drawing import Curves, Draw, HeatMap, Lines, Points, Styles, line_styles, rendered
from recbole_mm.comparison.report.layout import metric_name
from recbole_mm.comparison.report.runs import FIRST_STAGE, Run, by_dataset, by_title, split_by, titles
from recbole_mm.comparison.report.scores import along_axes, parts_of, results_table
from recbole_mm.comparison.report.standing import Standing
from recbole_mm.io.results import MAIN_STUDY, MISSING, SENSITIVITY


@dataclass(frozen=True)
class Chart:
    name: str  # of its files
    title: str
    numbers: pd.DataFrame
    pdf: bytes
    svg: bytes


def _chart(name: str, title: str, note: str, numbers: pd.DataFrame, draw: Draw) -> Chart:
    return Chart(re.sub(r"[\W_]+", "-", name).strip("-"), title, numbers, *rendered(draw, numbers, note))


@dataclass(frozen=True)
class _Study:
    """The figures of one study on one dataset."""

    runs: list[Run]
    styles: Styles

    @property
    def dataset(self) -> str:
        return self.runs[0].dataset

    @property
    def metric(self) -> str:
        return self.runs[0].metric

    @property
    def n_seeds(self) -> int:
        return len({run.seed for run in self.runs})

    @property
    def seeds(self) -> str:
        return f"mean of {self.n_seeds} seeds" if self.n_seeds > 1 else "one seed"

    @property
    def bars(self) -> str:
        return f"{self.seeds}; bars: ±1 standard deviation" if self.n_seeds > 1 else self.seeds

    def _for_each_domain(self, name: str, title: str, note: str, numbers: pd.DataFrame, draw: Draw) -> Iterator[Chart]:
        for domain, rows in numbers.groupby("domain", sort=False):
            place = f"{self.dataset}, {self.runs[0].domains[domain].name}" if domain else self.dataset
            yield _chart(f"{self.dataset} {name} {domain}", f"{place}: {title}", f"{place}: {note}", rows, draw)

    def learning_curves(self) -> Chart:
        """A second stage is fitted after training, so it has no curve."""
        seed = self.runs[0].seed
        curves = pd.DataFrame(
            {
                "model": run.title,
                "domain": run.only_domain or "",
                "epoch": epoch["epoch"],
                "score": epoch["valid_score"],
            }
            for run in self.runs
            if run.seed == seed and not run.has_second_stage
            for epoch in run.result["epochs"]
            if "valid_score" in epoch
        )
        draw, note = Curves(self.styles, f"Validation {metric_name(self.metric)}"), f"{self.dataset}: seed {seed}"
        if len(self.runs[0].domains) > 1:
            note += "; the mean of both domains, or a line for each that a model learns alone"
        return _chart(f"{self.dataset} curves", f"{self.dataset}: learning curves", note, curves, draw)

    def against_time(self) -> Iterator[Chart]:
        results = results_table(self.runs)
        points = pd.concat(
            results[["model", "seed"]].assign(
                domain=column.rpartition("/")[0], seconds=results["train_seconds"], score=results[column]
            )
            for column in results
            if parts_of(column)[1] == self.metric
        )
        draw, note = Points(self.styles, f"Test {metric_name(self.metric)}"), "a point a seed, at its chosen epoch"
        return self._for_each_domain("time", "test accuracy against training time", note, points, draw)

    def by_history(self) -> Iterator[Chart]:
        y_title = f"Test {metric_name(groups.metric_of_groups(self.runs[0]))}"
        draw = Lines(self.styles, "group", "Training items of the user (test lists in the group)", y_title)
        numbers = groups.grouped(self.runs, groups.by_history)
        return self._for_each_domain("history", "test accuracy by history", self.bars, numbers, draw)

    def by_popularity(self) -> Iterator[Chart]:
        y_title = f"Test: share found in top {groups.metric_of_groups(self.runs[0]).partition('@')[2]}"
        draw = Lines(self.styles, "group", "Training users of the item (test rows in the group)", y_title)
        numbers = groups.grouped(self.runs, groups.by_popularity)
        return self._for_each_domain("popularity", "test accuracy by popularity", self.bars, numbers, draw)

    def sweep(self) -> Iterator[Chart]:
        """One setting gives a line a model, and two give a heat map a model."""
        study, axes, y_title = self.runs[0].study, list(self.runs[0].point), f"Test {metric_name(self.metric)}"
        if len(axes) == 1:
            draw, title = Lines(self.styles, axes[0], axes[0], y_title), f"test accuracy by {axes[0]}"
            yield from self._for_each_domain(study, title, self.bars, along_axes(self.runs), draw)
            return
        for model, own in by_title(self.runs).items():
            name = " ".join([study, *own[0].notes, FIRST_STAGE if own[0].stages == FIRST_STAGE else ""])
            title, heat_map = f"{model} by {' and '.join(axes)}", HeatMap(axes[0], axes[1], y_title)
            yield from self._for_each_domain(name, title, f"{model}, {self.seeds}", along_axes(own), heat_map)


def charts(runs: list[Run], standing: Standing) -> Iterator[Chart]:
    runs = [run for run in runs if not run.variant_of]
    for dataset, of_dataset in by_dataset(runs).items():
        references = [run.title for run in standing.references.values() if run.dataset == dataset]
        styles = line_styles(titles(runs), references[0] if references else "")
        for name, own in split_by(of_dataset, lambda run: run.study).items():
            study = _Study(own, styles)
            if name == MAIN_STUDY:
                yield study.learning_curves()
                yield from study.against_time()
                yield from study.by_history()
                yield from study.by_popularity()
            elif name.startswith((SENSITIVITY, MISSING)):
                yield from study.sweep()
