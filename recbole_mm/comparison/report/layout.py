"""A table of formatted cells, for a terminal, Markdown and LaTeX. The HTML page reads the same fields."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import groupby

import pandas as pd
from recbole.evaluator import metrics_dict
from tabulate import tabulate

from recbole_mm.io.escaping import latex, markdown, plain

STAR, DAGGER = "*", "\N{DAGGER}"

_NARROW = 4  # columns that fit one column of a paper
_WITH_SPREADS = 6  # and that fit a page's width with their deviations
_SPREADS = r" $\pm$ gives the standard deviation."


def metric_name(column: str) -> str:
    """As papers write it: "target/ndcg@10" is "target/NDCG@10"."""
    return re.sub(r"\w+(?=@)|gauc", lambda m: metrics_dict[m[0]].__name__ if m[0] in metrics_dict else m[0], column)


@dataclass(frozen=True)
class Cell:
    text: str
    spread: str = ""
    is_bold: bool = False
    is_underlined: bool = False
    mark: str = ""


@dataclass(frozen=True)
class Table:
    name: str  # of its files and its label
    caption: str
    columns: list[tuple[str, str]]  # each one's group, which may be empty, and its own name
    rows: Mapping[str, list[Cell]]
    numbers: pd.DataFrame  # unrounded, for the CSV
    legend: str = ""
    ruled: tuple[str, ...] = ()  # the rows with a line above them

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each group with its number of columns, or nothing if no column has one."""
        found = [(name, len(list(own))) for name, own in groupby(group for group, _ in self.columns)]
        return found if any(name for name, _ in found) else []

    def _cells(self, escape: Callable[[str], str], bold: str, line: str, spread: str, mark: str) -> list[list[str]]:
        def text(cell: Cell) -> str:
            value = escape(cell.text)
            value = bold % value if cell.is_bold else value
            value = line % value if cell.is_underlined else value
            return (
                value
                + (spread % cell.spread if cell.spread and spread else "")
                + (cell.mark and mark % escape(cell.mark))
            )

        return [[escape(name), *map(text, cells)] for name, cells in self.rows.items()]

    def terminal(self) -> str:
        header = ["\n".join(map(plain, column if self.groups else column[1:])) for column in self.columns]
        rows = self._cells(plain, "%s", "%s", " ± %s", " %s")
        return tabulate(rows, ["model", *header], "simple", disable_numparse=True)

    def markdown(self) -> str:
        header = [markdown(" ".join(column).strip()) for column in self.columns]
        rows = self._cells(markdown, "**%s**", "<u>%s</u>", " ± %s", " %s")
        return tabulate(rows, ["model", *header], "github", disable_numparse=True)

    def latex(self) -> str:
        """It needs the packages booktabs and graphicx, and shrinks if it is wider than the page."""
        has_spreads = any(cell.spread for cells in self.rows.values() for cell in cells)
        shows_spreads = has_spreads and len(self.columns) <= _WITH_SPREADS
        rows = self._cells(
            _latex, r"\textbf{%s}", r"\underline{%s}", r"{\tiny$\pm$%s}" * shows_spreads, r"\rlap{$^%s$}"
        )
        lines, start = [r"\toprule"], 2
        if self.groups:
            lines.append(
                " & ".join(["", *(rf"\multicolumn{{{n}}}{{c}}{{{latex(g)}}}" for g, n in self.groups)]) + r" \\"
            )
        for _, count in self.groups:
            lines.append(rf"\cmidrule(lr){{{start}-{(start := start + count) - 1}}}")
        lines += [" & ".join(["Model", *(latex(metric_name(name)) for _, name in self.columns)]) + r" \\", r"\midrule"]
        for name, cells in zip(self.rows, rows, strict=True):
            lines += [r"\midrule"] * (name in self.ruled) + [" & ".join(cells) + r" \\"]
        kind = "table" if len(self.columns) * (1 + shows_spreads) <= _NARROW else "table*"
        return "\n".join(
            [
                rf"\begin{{{kind}}}",
                r"\centering\small",
                rf"\caption{{{latex(self.caption)}{_SPREADS * shows_spreads}}}",
                rf"\label{{tab:{self.name}}}",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{l{'c' * len(self.columns)}}}",
                *lines,
                r"\bottomrule",
                r"\end{tabular}}",
                rf"\end{{{kind}}}",
                "",
            ]
        )


def _latex(text: str) -> str:
    return re.sub(r"^-(?=\d)", "$-$", latex(text)).replace(DAGGER, r"\dagger")
