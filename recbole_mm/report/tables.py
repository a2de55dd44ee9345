"""The table of means, and the protocol that stands above it, for a terminal, Markdown and LaTeX."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd
from tabulate import tabulate

from recbole_mm.evaluation.query_metrics import is_better_lower
from recbole_mm.io.domains import MAIN, unflattened
from recbole_mm.io.escaping import latex, markdown, plain
from recbole_mm.io.results import GROUPS, doubt_about_epoch
from recbole_mm.report.scores import Run
from recbole_mm.report.significance import LEVEL


@dataclass(frozen=True)
class Cell:
    mean: str
    spread: str  # empty for one seed
    is_best: bool
    differs: bool


@dataclass(frozen=True)
class Summary:
    protocol: dict[str, str]
    columns: list[str]
    rows: dict[str, list[Cell | None]]
    legend: str

    @classmethod
    def create(
        cls, runs: list[Run], results: pd.DataFrame, columns: list[str], tests: pd.DataFrame, reference: str
    ) -> "Summary":
        by_model = results.groupby("model", sort=False)[columns]
        means, spreads = by_model.mean(), by_model.std()
        significant = set(zip(*(tests[tests["significant"]][name] for name in ("model", "metric")), strict=True))

        def cell(model: str, column: str) -> Cell | None:
            mean, spread = means[column][model], spreads[column][model]
            best = means[column].min() if is_better_lower(re.split("[/ ]", column)[-1]) else means[column].max()
            spread = "" if pd.isna(spread) else f"{spread:.4f}"
            return None if pd.isna(mean) else Cell(f"{mean:.4f}", spread, mean == best, (model, column) in significant)

        legend = "Test scores: mean and standard deviation over seeds."
        if len(tests):
            ablations = (
                ", or for an ablation from that of its full model" if any(run.ablation_of for run in runs) else ""
            )
            legend += (
                f" A dagger marks a score that differs from that of {reference}, the best on validation{ablations} "
                f"(paired t-test over users, p < {LEVEL} after Holm's correction for {len(tests)} tests)."
            )
        rows = {model: [cell(model, column) for column in columns] for model in means.index}
        return cls(_protocol(runs), columns, rows, legend)

    def _table(self, style: str, escape: Callable[[str], str], bold: str, spread: str, dagger: str) -> str:
        def text(cell: Cell | None) -> str:
            if cell is None:
                return "n/a"
            mean = bold % cell.mean if cell.is_best else cell.mean
            return mean + (spread + cell.spread if cell.spread else "") + (dagger if cell.differs else "")

        rows = [[escape(model), *map(text, cells)] for model, cells in self.rows.items()]
        return tabulate(rows, ["model", *map(escape, self.columns)], style, disable_numparse=True)

    def terminal(self) -> str:
        lines = [plain(f"{name}: {text}") for name, text in self.protocol.items()]
        return "\n".join([*lines, "", self._table("simple", plain, "%s", " ± ", " †"), "", plain(self.legend)])

    def markdown(self) -> str:
        lines = [f"- **{name}:** {markdown(text)}" for name, text in self.protocol.items()]
        table = self._table("github", markdown, "**%s**", " ± ", " †")
        return "\n".join([*lines, "", table, "", markdown(self.legend), ""])

    def latex(self) -> str:
        protocol = " ".join(f"{name}: {text}." for name, text in self.protocol.items())
        table = self._table("latex_raw", latex, r"\textbf{%s}", r" $\pm$ ", r"$^\dagger$")
        caption = rf"\caption{{{latex(protocol)} {latex(self.legend)}}}"
        return "\n".join([r"\begin{table*}", r"\centering", caption, table, r"\end{table*}", ""])


def _counts(data: dict[str, Any]) -> str:
    return "; ".join(
        f"{'' if domain == MAIN else f'{domain}: '}{part['users']:,} users, {part['items']:,} items, "
        f"{part['train']:,} / {part['valid']:,} / {part['test']:,} train / valid / test"
        for domain, part in unflattened(data).items()
    )


def _protocol(runs: list[Run]) -> dict[str, str]:
    whole = next((run for run in runs if not run.domain), runs[0]).result
    rules = whole["protocol"]
    seeds = ", ".join(map(str, dict.fromkeys(run.result["seed"] for run in runs)))
    trials = {run.label: run.trials for run in runs if not run.ablation_of}
    budgets = ", ".join(f"{label} {count}" for label, count in trials.items())
    seeded = "" if rules["name"] == "time" else f" (split_seed {rules['split_seed']})"
    lines = {
        "Dataset": f"{whole['dataset']} ({_counts(whole['data'])})",
        "Split": f"{rules['split']}{seeded}, the same for every model and seed",
        "Candidates": f"{rules['candidates']}; masked at test: {rules['masked']} (protocol '{rules['name']}')",
        "Selection": f"epoch chosen by {rules['selected_by']}; each run is scored once on test",
        "Tuning": f"on validation only; trials: {budgets}" if any(trials.values()) else "none in this comparison",
        "Seeds": seeds,
    }
    if any(run.domain for run in runs):
        lines["Domains"] = "a single-domain model is trained on each domain alone; (joined) marks one trained on both"
    if "question" in rules:
        lines["Question"] = rules["question"]
        lines["Groups"] = ". ".join(f"{name}: {meaning}" for name, meaning in GROUPS.items())
    if doubts := dict.fromkeys(f"for {run.label} {text}" for run in runs if (text := doubt_about_epoch(run.result))):
        lines["Convergence"] = "; ".join(doubts)
    return lines
