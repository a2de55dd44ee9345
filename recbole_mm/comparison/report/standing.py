"""Who is best, by how much, and whether that is significant.

Like is compared with like. The rows of one stage and those of two form a block each, with its own best and reference.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recbole_mm.comparison.report.runs import FIRST_STAGE, Run, by_dataset, by_title, split_by, titles
from recbole_mm.comparison.report.scores import is_breadth, parts_of, results_table
from recbole_mm.comparison.report.significance import significance_table
from recbole_mm.evaluation.query_metrics import is_better_lower


class Column(NamedTuple):
    dataset: str
    name: str  # such as "recall@20", "target/recall@20" or "known_users recall@20"


@dataclass
class Score:
    """A cell of a table of accuracy. Its fields are the columns of that table's CSV file."""

    dataset: str
    metric: str
    model: str
    mean: float
    std: float
    best: bool = False
    significant: bool = False  # it differs from the row that it is tested against
    best_rival: bool = False
    improvement: float = np.nan  # of the reference on the best rival, in percent
    star: bool = False  # that improvement is significant

    @property
    def merit(self) -> float:
        """Higher is better. It is NaN for a missing score, and where neither direction is better."""
        if is_breadth(self.metric):
            return np.nan
        metric = parts_of(self.metric)[1].split()[-1]
        return -self.mean if is_better_lower(metric) else self.mean


def blocks(runs: list[Run]) -> list[list[Run]]:
    """The rows with one stage, and then those with two, as far as there are any."""
    parts = split_by(runs, lambda run: run.has_second_stage)
    return [parts[key] for key in sorted(parts)]


def _is_named(run: Run, name: str | None) -> bool:
    return run.entry in (name, f"{name} (joined)")


def _best_on_validation(runs: list[Run]) -> Run:
    """Choosing by test would bias the tests. A variant is chosen only if there is nothing else."""
    sign = 1 if runs[0].result["valid_score_bigger"] else -1
    rows = by_title([run for run in runs if not run.variant_of] or runs).values()
    return max(rows, key=lambda row: sign * np.mean([run.valid_score for run in row]))[0]


def _full_model(variant: Run, runs: list[Run]) -> Run | None:
    """A variant as it was trained meets its full model as that was trained, and a first stage meets a first stage."""
    candidates = [run for run in runs if run.entry == variant.variant_of]
    if variant.stages == FIRST_STAGE:
        return next((run for run in candidates if not run.has_second_stage), None)
    return next((run for run in candidates if run.stages != FIRST_STAGE), None)


class Standing:
    """The scores of one study's runs, and the tests between them. `named` is the user's own model, if they have one."""

    def __init__(self, runs: list[Run], named: str | None) -> None:
        self.runs, self.results = runs, results_table(runs)
        self.is_named = all(any(_is_named(run, named) for run in own) for own in by_dataset(runs).values())
        self.references: dict[tuple[str, bool], Run] = {}  # by dataset, and by whether the block has a second stage
        for key, block in split_by(runs, lambda run: (run.dataset, run.has_second_stage)).items():
            if candidates := [run for run in block if _is_named(run, named) or not self.is_named]:
                self.references[key] = _best_on_validation(candidates)
        self.tests = significance_table(runs, dict(self._pairs()))

    def reference_of(self, run: Run) -> Run | None:
        return self.references.get((run.dataset, run.has_second_stage))

    def is_reference(self, run: Run) -> bool:
        reference = self.reference_of(run)
        return reference is not None and reference.title == run.title

    def _pairs(self) -> Iterator[tuple[tuple[str, str], str]]:
        """Each dataset and title, with the title of the row that it is tested against."""
        for dataset, own in by_dataset(self.runs).items():
            for title, (run, *_) in by_title(own).items():
                other = _full_model(run, own) if run.variant_of else self.reference_of(run)
                if other and other.title != title:
                    yield (dataset, title), other.title

    def scores(self, rows: list[Run], column: Column) -> dict[str, Score]:
        """One column of rows that are compared with each other, by title, with the best one marked."""
        results = self.results[self.results["dataset"] == column.dataset]
        figures = results.groupby("model")[column.name].agg(["mean", "std"]).reindex(titles(rows))
        tests = self.tests[(self.tests["dataset"] == column.dataset) & (self.tests["metric"] == column.name)]
        differing = set(tests["model"][tests["significant"]])
        scores = {
            title: Score(column.dataset, column.name, title, mean, std, significant=title in differing)
            for title, mean, std in figures.itertuples()
        }
        ranked = [score for score in scores.values() if not np.isnan(score.merit)]
        is_contested = len(ranked) > 1
        for score in ranked:
            score.best = is_contested and score.merit == max(other.merit for other in ranked)
        return scores

    def mark_improvement(self, block: list[Run], column: Column, scores: Mapping[str, Score]) -> None:
        """Mark the best rival among a block's `scores`, and the reference's gain on it."""
        reference = self.references.get((column.dataset, block[0].has_second_stage))
        if reference is None or np.isnan(scores[reference.title].merit):
            return
        itself = (reference.entry, reference.entry.removesuffix(" (joined)"))
        rivals = [scores[title] for title in titles(run for run in block if run.entry not in itself)]
        rivals = [score for score in rivals if not np.isnan(score.merit)]
        if not rivals:
            return
        ours, rival = scores[reference.title], max(rivals, key=lambda score: score.merit)
        rival.best_rival = True
        ours.star = ours.merit > rival.merit and rival.significant
        if rival.merit != 0:
            ours.improvement = 100 * (ours.merit - rival.merit) / abs(rival.merit)
