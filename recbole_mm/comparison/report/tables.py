"""The tables of a comparison: who is best, by how much, whether that is significant, and what it costs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain

import pandas as pd

from recbole_mm.comparison.report.layout import DAGGER, STAR, Cell, Table, metric_name
from recbole_mm.comparison.report.scores import Run, efficiency, group_columns, metric_columns, results_table, split_by
from recbole_mm.comparison.report.significance import LEVEL, reference_model, significance_table
from recbole_mm.evaluation.query_metrics import is_better_lower

IMPROVEMENT = "Improvement"

Key = tuple[str, str]  # a dataset and a column of scores


@dataclass(frozen=True)
class Standing:
    """The scores of one study's runs, and the tests between them."""

    runs: list[Run]
    results: pd.DataFrame
    references: Mapping[str, str]  # by dataset
    tests: pd.DataFrame
    is_named: bool  # whether the user chose the reference

    @classmethod
    def of(cls, runs: list[Run], named: str | None) -> "Standing":
        references = {name: reference_model(own, named) for name, own in split_by(runs, lambda r: r.dataset).items()}
        is_named = all(label in (named, f"{named} (joined)") for label in references.values())
        return cls(runs, results_table(runs), references, significance_table(runs, references), is_named)

    @property
    def keys(self) -> list[Key]:
        by_dataset = split_by(self.runs, lambda run: run.dataset).items()
        return [(name, column) for name, own in by_dataset for column in metric_columns(own) + group_columns(own)]

    def _numbers(self, labels: list[str]) -> pd.DataFrame:
        """A row for each key and model, with what is to be marked."""
        parts, tests = [], self.tests[self.tests["significant"]]
        for dataset, column in self.keys:
            scores = self.results[self.results["dataset"] == dataset].groupby("model")[column]
            part = scores.agg(["mean", "std"]).reindex(labels).assign(dataset=dataset, metric=column)
            merit = part["mean"] * (-1 if is_better_lower(re.split("[/ ]", column)[-1]) else 1)
            differing = tests["model"][(tests["dataset"] == dataset) & (tests["metric"] == column)]
            parts.append(part.assign(merit=merit, best=merit == merit.max(), significant=part.index.isin(differing)))
        return pd.concat(parts).reset_index(names="model").set_index(["dataset", "metric", "model"])

    def _table(
        self, name: str, caption: str, marks: str, rows: Mapping[str, list[Cell]], numbers: pd.DataFrame
    ) -> Table:
        columns = []
        for dataset, column in self.keys:
            domain, _, metric = column.rpartition("/") if self.is_named else ("", "", column)
            group = ", ".join(filter(None, [dataset * (len(self.references) > 1), domain]))
            columns.append((group, metric_name(metric) if self.is_named or len(self.references) > 1 else metric))
        legend = "Test scores: mean and standard deviation over seeds."
        if len(self.tests):
            legend += (
                f" {marks} (paired t-test over users, p < {LEVEL} after Holm's correction for {len(self.tests)} tests)."
            )
            caption += f" {marks}."
            tested = set(self.tests["metric"])
            if untested := dict.fromkeys(metric_name(column) for _, column in self.keys if column not in tested):
                caption, legend = (f"{text} No test is made of {', '.join(untested)}." for text in (caption, legend))
        return Table(name, caption, columns, rows, numbers.drop(columns="merit").reset_index(), legend)

    def _cells(self, numbers: pd.DataFrame, label: str, marks_differences: bool) -> list[Cell]:
        rows = (numbers.loc[(*key, label)] for key in self.keys)
        return [
            Cell("n/a")
            if pd.isna(row["mean"])
            else Cell(
                f"{row['mean']:.4f}",
                "" if pd.isna(row["std"]) else f"{row['std']:.4f}",
                bool(row["best"]),
                mark=DAGGER * bool(row["significant"] and marks_differences),
            )
            for row in rows
        ]

    def against_best(self, name: str, caption: str) -> Table:
        """Every row, with a dagger where it differs from the best on validation or from its full model."""
        numbers = self._numbers(labels := list(dict.fromkeys(run.label for run in self.runs)))
        best = " and ".join(dict.fromkeys(self.references.values()))
        variants = ", or for an ablation from that of its full model" * any(run.ablation_of for run in self.runs)
        marks = f"A dagger marks a score that differs from that of {best}, the best on validation{variants}"
        return self._table(name, caption, marks, {row: self._cells(numbers, row, True) for row in labels}, numbers)

    def against_rivals(self, name: str, caption: str) -> Table:
        """The rivals, then the reference, and then its improvement on the best of them."""
        ours = list(dict.fromkeys(self.references.values()))
        others = dict.fromkeys(run.label for run in self.runs if not run.ablation_of and run.label not in ours)
        numbers = self._numbers([*others, *ours]).assign(best_rival=False, improvement=float("nan"), star=False)
        rows = {label: self._cells(numbers, label, False) for label in (*others, *ours)}
        improvements = [Cell("n/a")] * len(self.keys)
        for place, key in enumerate(self.keys):
            own, reference = numbers.sort_index().xs(key), self.references[key[0]]
            rivals = own["merit"].drop([reference, reference.removesuffix(" (joined)")], errors="ignore").dropna()
            if rivals.empty or pd.isna(own["merit"][reference]):
                continue
            rival, gain = rivals.idxmax(), own["merit"][reference] - rivals.max()
            numbers.loc[(*key, rival), "best_rival"] = True
            rows[rival][place] = replace(rows[rival][place], is_underlined=True)
            if gain > 0 and own["significant"][rival]:
                numbers.loc[(*key, reference), "star"] = True
                rows[reference][place] = replace(rows[reference][place], mark=STAR)
            if rivals.max():
                numbers.loc[(*key, reference), "improvement"] = percent = 100 * gain / abs(rivals.max())
                improvements[place] = Cell(f"{percent:+.2f}%")
        marks = f"The best is bold and the best rival underlined. A star marks a significant win of {ours[0]} over it"
        table = self._table(name, caption, marks, rows | ({IMPROVEMENT: improvements} if others else {}), numbers)
        return replace(table, ruled=tuple(ours[: bool(others)]))

    def main(self, name: str, caption: str) -> Table:
        return (self.against_rivals if self.is_named else self.against_best)(name, caption)

    def variants(self) -> Table:
        families = dict.fromkeys(run.ablation_of for run in self.runs if run.ablation_of)
        members = [
            list(dict.fromkeys(r.label for r in self.runs if full in (r.label, r.ablation_of))) for full in families
        ]
        numbers, labels = pd.concat(map(self._numbers, members)), list(chain(*members))
        rows = {label: self._cells(numbers, label, label not in families) for label in labels}
        table = self._table(
            "variants", "Variants.", "A dagger marks a significant difference from the full model", rows, numbers
        )
        return replace(table, ruled=tuple(families)[1:])


def efficiency_table(runs: list[Run]) -> Table:
    numbers, forms = efficiency(runs), ("{:,.1f}", "{:,.2f}", "{:,.0f}", "{:,.0f}")
    datasets, labels = (list(numbers.index.unique(level)) for level in (0, 1))
    names = ("Total (s)", "Epoch (s)", "Memory (MB)", "Parameters")
    rows = {
        label: [
            Cell(form.format(numbers[column][dataset, label]) if (dataset, label) in numbers.index else "n/a")
            for dataset in datasets
            for column, form in zip(numbers.columns, forms, strict=True)
        ]
        for label in labels
    }
    legend = (
        "The total is building the model and training it to the chosen epoch, without validation. Memory is the peak "
        "above the loaded data, or on the GPU if that is more. Parameters are all numbers that take gradient steps."
    )
    columns = [(dataset * (len(datasets) > 1), name) for dataset in datasets for name in names]
    caption = "Training time to the chosen epoch and for one epoch, peak memory, and trained parameters."
    return Table("efficiency", caption, columns, rows, numbers.reset_index(), legend)
