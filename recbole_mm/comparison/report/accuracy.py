"""The tables of accuracy: the models, their variants, and the groups of a log."""

from collections.abc import Callable
from dataclasses import asdict

import numpy as np
import pandas as pd

from recbole_mm.comparison.report.layout import DAGGER, MISSING_CELL, STAR, Cell, Table, metric_name
from recbole_mm.comparison.report.runs import Run, by_dataset, split_by, titles
from recbole_mm.comparison.report.scores import MOST_POPULAR, group_columns, is_breadth, metric_columns, parts_of
from recbole_mm.comparison.report.significance import LEVEL
from recbole_mm.comparison.report.standing import Column, Score, Standing, blocks
from recbole_mm.io.results import GROUPS

_STAGES = (
    "Rows marked (two stages) rank their best items again with a second stage that is fitted on validation, and "
    "(first stage) is the same run without it."
)
_BLOCKS = "Rows are compared only with those that have as many stages."
_BREADTH = (
    "Coverage is the share of the items that some list holds. Popular share is the share of the lists' places that "
    f"go to the {MOST_POPULAR:.0%} of the items with the most training users."
)
_ONLY_WITH_A_REFERENCE = ["best_rival", "improvement", "star"]


def _cell(score: Score, shows_dagger: bool) -> Cell:
    if np.isnan(score.mean):
        return MISSING_CELL
    mark = ""
    if score.star:
        mark = STAR
    elif score.significant and shows_dagger:
        mark = DAGGER
    spread = "" if np.isnan(score.std) else f"{score.std:.4f}"
    return Cell(f"{score.mean:.4f}", spread, is_bold=score.best, is_underlined=score.best_rival, mark=mark)


def _improvement(scores: list[Score]) -> Cell:
    gains = [score.improvement for score in scores if not np.isnan(score.improvement)]
    return Cell(f"{gains[0]:+.2f}%") if gains else MISSING_CELL


class _Builder:
    """Collects the rows of one table, a section at a time."""

    def __init__(self, standing: Standing, columns_of: Callable[[list[Run]], list[str]]) -> None:
        self.standing, self.datasets = standing, by_dataset(standing.runs)
        self.columns = [Column(dataset, name) for dataset, own in self.datasets.items() for name in columns_of(own)]
        self.rows: dict[str, list[Cell]] = {}
        self.scores: list[Score] = []
        self.ruled: list[str] = []

    def add(self, by_column: list[dict[str, Score]], shows_dagger: Callable[[str], bool]) -> None:
        """Add a section of rows, under a line if it is not the first."""
        if self.rows:
            self.ruled.append(next(iter(by_column[0])))
        for title in by_column[0]:
            self.rows[title] = [_cell(scores[title], shows_dagger(title)) for scores in by_column]
        self.scores += [score for scores in by_column for score in scores.values()]

    def add_with_daggers(self, block: list[Run]) -> None:
        self.add([self.standing.scores(block, column) for column in self.columns], lambda title: True)

    def add_with_improvement(self, block: list[Run], name: str) -> None:
        """The rivals, then the reference, and then its improvement on the best of them."""
        ours = titles(filter(self.standing.is_reference, block))
        block = sorted(block, key=lambda run: run.title in ours)
        by_column = [self.standing.scores(block, column) for column in self.columns]
        for column, scores in zip(self.columns, by_column, strict=True):
            self.standing.mark_improvement(block, column, scores)
        self.add(by_column, lambda title: False)
        improvements = [_improvement(list(scores.values())) for scores in by_column]
        if any(cell != MISSING_CELL for cell in improvements):
            self.ruled.append(ours[0])
            self.rows[name] = improvements

    def _heading(self, column: Column) -> tuple[str, str]:
        domain, rest = parts_of(column.name)
        group, _, metric = rest.rpartition(" ")
        metric = metric.replace("_", " ").capitalize() if is_breadth(rest) else metric_name(metric)
        above = [column.dataset] if len(self.datasets) > 1 else []
        above.append(self.datasets[column.dataset][0].domains[domain].name)
        if group:
            return ", ".join(filter(None, [*above, metric])), group
        return ", ".join(filter(None, above)), metric

    def _about_tests(self, marks: str) -> list[str]:
        tests = self.standing.tests
        tested = set(tests["metric"])
        if not any(column.name in tested for column in self.columns):
            return []
        sentences = [f"{marks} (paired t-test over users, p < {LEVEL} after Holm's correction for {len(tests)} tests)."]
        untested = [metric_name(name) for _, name in self.columns if name not in tested and not is_breadth(name)]
        if untested:
            sentences.append(f"No test is made of {', '.join(dict.fromkeys(untested))}.")
        return sentences

    def table(self, name: str, sentences: list[str], marks: str) -> Table:
        sentences = [*sentences, *self._about_tests(marks)]
        if any(is_breadth(column.name) for column in self.columns):
            sentences.append(_BREADTH)
        numbers = pd.DataFrame(map(asdict, self.scores))
        if not self.standing.is_named:
            numbers = numbers.drop(columns=_ONLY_WITH_A_REFERENCE)
        headings = [self._heading(column) for column in self.columns]
        return Table(name, " ".join(sentences), headings, self.rows, numbers, tuple(self.ruled))


def models_table(
    standing: Standing, name: str, caption: str, columns_of: Callable[[list[Run]], list[str]] = metric_columns
) -> Table:
    """All models. With the user's own model as the reference, the table leaves variants out and gives improvements."""
    builder, runs = _Builder(standing, columns_of), standing.runs
    parts = blocks([run for run in runs if not (run.variant_of and standing.is_named)])
    sentences = [caption, _STAGES, _BLOCKS] if len(parts) > 1 else [caption]
    references = " and ".join(dict.fromkeys(run.entry for run in standing.references.values()))
    if standing.is_named:
        names = ["Improvement"] if len(parts) == 1 else ["Improvement (one stage)", "Improvement (two stages)"]
        for block, row_name in zip(parts, names, strict=True):
            builder.add_with_improvement(block, row_name)
        sentences.append("The best is bold and the best rival underlined.")
        return builder.table(name, sentences, f"A star marks a significant win of {references} over that rival")
    for block in parts:
        builder.add_with_daggers(block)
    opposed = set(standing.tests["against"])
    references = " or ".join(titles(run for run in standing.references.values() if run.title in opposed))
    marks = [f"that of {references}, the best on validation"] if references else []
    if any(run.variant_of for run in runs):
        marks.append("that of its full model, for a variant")
    return builder.table(name, sentences, f"A dagger marks a score that differs from {', or from '.join(marks)}")


def groups_table(standing: Standing) -> Table:
    """The models in each group of a log's test period."""
    found = dict.fromkeys(parts_of(column)[1].split()[0] for column in group_columns(standing.runs))
    meanings = " ".join(f"{group}: {GROUPS[group]}." for group in found if group in GROUPS)
    return models_table(standing, "groups", f"Test accuracy by group. {meanings}", group_columns)


def variants_table(standing: Standing) -> Table:
    """Each model that has variants, followed by them."""
    builder = _Builder(standing, metric_columns)
    variants = split_by([run for run in standing.runs if run.variant_of], lambda run: run.variant_of)
    full_models = titles(run for run in standing.runs if run.entry in variants)
    for entry, own in variants.items():
        for block in blocks([run for run in standing.runs if run.entry == entry] + own):
            by_column = [standing.scores(block, column) for column in builder.columns]
            builder.add(by_column, lambda title: title not in full_models)
    sentences = ["Test accuracy of variants, as the mean over seeds."]
    if any(run.stages for run in standing.runs if run.title in builder.rows):
        sentences.append(_STAGES)
    return builder.table("variants", sentences, "A dagger marks a significant difference from the full model")
