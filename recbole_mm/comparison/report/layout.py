"""A table of formatted cells, for a terminal, Markdown and LaTeX. The HTML page reads the same fields."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pandas as pd
from recbole.evaluator import metrics_dict
from tabulate import SEPARATING_LINE, tabulate

from recbole_mm.io.escaping import latex, markdown, plain

STAR, DAGGER = "*", "\N{DAGGER}"

_FIT_A_COLUMN = 4  # the columns of a table that fit one column of a paper
_FIT_A_PAGE_WITH_SPREADS = 6  # and those that fit a page's width with their deviations
_SPREADS = " \N{PLUS-MINUS SIGN} gives the standard deviation over seeds."


def metric_name(column: str) -> str:
    """As papers write it: "target/ndcg@10" is "target/NDCG@10"."""

    def spelt(match: re.Match[str]) -> str:
        return metrics_dict[match[0]].__name__ if match[0] in metrics_dict else match[0]

    return re.sub(r"\w+(?=@)|gauc", spelt, column)


def _latex(text: str) -> str:
    """Text, with the signs that LaTeX sets as mathematics."""
    escaped = re.sub(r"^-(?=\d)", "$-$", latex(text))
    return escaped.replace("\N{PLUS-MINUS SIGN}", r"$\pm$").replace(r"p \ensuremath{<}", "$p <$")


@dataclass(frozen=True)
class Cell:
    text: str
    spread: str = ""
    is_bold: bool = False
    is_underlined: bool = False
    mark: str = ""


MISSING_CELL = Cell("n/a")


@dataclass(frozen=True)
class _Markup:
    """How one format writes a cell. Each template has a %s for the text."""

    escape: Callable[[str], str]
    bold: str
    underlined: str
    spread: str
    marks: Mapping[str, str]

    def write(self, cell: Cell, shows_spread: bool) -> str:
        text = self.escape(cell.text)
        if cell.is_bold:
            text = self.bold % text
        if cell.is_underlined:
            text = self.underlined % text
        if cell.spread and shows_spread:
            text += self.spread % cell.spread
        return text + self.marks.get(cell.mark, "")


_PLAIN = _Markup(plain, "%s", "%s", " ± %s", {STAR: " *", DAGGER: f" {DAGGER}"})
_MARKDOWN = _Markup(markdown, "**%s**", "<u>%s</u>", " ± %s", {STAR: r" \*", DAGGER: f" {DAGGER}"})
_LATEX = _Markup(
    _latex,
    r"\textbf{%s}",
    r"\underline{%s}",
    r"{\tiny$\pm$%s}",
    {STAR: r"\rlap{$^{*}$}", DAGGER: r"\rlap{$^\dagger$}"},
)


@dataclass(frozen=True)
class Table:
    name: str  # of its files and its label
    caption: str
    columns: list[tuple[str, str]]  # each one's group, which may be empty, and its own name
    rows: Mapping[str, list[Cell]]
    numbers: pd.DataFrame  # unrounded, for the CSV
    ruled: tuple[str, ...] = ()  # the rows with a line above them
    row_heading: str = "Model"
    holds_prose: bool = False  # its one column is long text, which must wrap

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each group with its number of columns, or nothing if no column has one."""
        found = [(name, len(list(own))) for name, own in groupby(group for group, _ in self.columns)]
        return found if any(name for name, _ in found) else []

    @property
    def has_spreads(self) -> bool:
        return any(cell.spread for cells in self.rows.values() for cell in cells)

    @property
    def legend(self) -> str:
        """The caption, for the formats that always have room for the deviations."""
        return self.caption + _SPREADS if self.has_spreads else self.caption

    def _written(self, markup: _Markup, shows_spreads: bool = True) -> dict[str, list[str]]:
        return {
            name: [markup.escape(name), *(markup.write(cell, shows_spreads) for cell in cells)]
            for name, cells in self.rows.items()
        }

    def terminal(self) -> str:
        headings = [f"{plain(group)}\n{plain(name)}" if self.groups else plain(name) for group, name in self.columns]
        rows: list[Any] = []
        for name, cells in self._written(_PLAIN).items():
            rows += [SEPARATING_LINE, cells] if name in self.ruled else [cells]
        return tabulate(rows, [self.row_heading.lower(), *headings], "simple", disable_numparse=True)

    def markdown(self) -> str:
        headings = [markdown(f"{group} {name}".strip()) for group, name in self.columns]
        rows = self._written(_MARKDOWN).values()
        return tabulate(rows, [self.row_heading.lower(), *headings], "github", disable_numparse=True)

    def _latex_heading(self) -> list[str]:
        lines = []
        if self.groups:
            spans = [rf"\multicolumn{{{count}}}{{c}}{{{latex(name)}}}" for name, count in self.groups]
            lines.append(_latex_row(["", *spans]))
        first = 2  # LaTeX counts from 1, and its first column has the rows' names
        for _, count in self.groups:
            lines.append(rf"\cmidrule(lr){{{first}-{first + count - 1}}}")
            first += count
        return [*lines, _latex_row([self.row_heading, *(latex(name) for _, name in self.columns)]), r"\midrule"]

    def latex(self) -> str:
        """It needs the packages booktabs and graphicx, and shrinks if it is wider than the page."""
        shows_spreads = self.has_spreads and len(self.columns) <= _FIT_A_PAGE_WITH_SPREADS
        body = []
        for name, cells in self._written(_LATEX, shows_spreads).items():
            if name in self.ruled:
                body.append(r"\midrule")
            body.append(
                rf"{cells[0]} & \raggedright {cells[1]}\tabularnewline" if self.holds_prose else _latex_row(cells)
            )
        width = 2 * len(self.columns) if shows_spreads else len(self.columns)
        kind = "table" if width <= _FIT_A_COLUMN and not self.holds_prose else "table*"
        alignment = r"p{0.75\linewidth}" if self.holds_prose else "c" * len(self.columns)
        lines = [
            rf"\begin{{{kind}}}",
            r"\centering\small\setlength{\belowcaptionskip}{4pt}",
            rf"\caption{{{_latex(self.legend if shows_spreads else self.caption)}}}",
            rf"\label{{tab:{self.name}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{alignment}}}",
            r"\toprule",
            *self._latex_heading(),
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\end{{{kind}}}",
        ]
        return "\n".join(lines) + "\n"


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
