"""Putting names into spreadsheets, Markdown and LaTeX so that they stay text."""

import re
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import LATEX_ESCAPE_RULES

from recbole_mm.io.files import write_text
from recbole_mm.io.tables.spreadsheet import as_text

_LATEX = str.maketrans(LATEX_ESCAPE_RULES | {"|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"})


def plain(text: object) -> str:
    return "".join(character if character.isprintable() else " " for character in str(text))


def markdown(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", plain(text))


def latex(text: object) -> str:
    return plain(text).translate(_LATEX)


def write_csv(path: Path, table: pd.DataFrame) -> None:
    def inert(cell: Any) -> Any:
        return as_text(cell) if isinstance(cell, str) else cell

    cells = pd.DataFrame([map(inert, row) for row in table.to_numpy(object)], columns=table.columns, dtype=object)
    write_text(path, cells.rename(columns=inert).to_csv(index=False))
