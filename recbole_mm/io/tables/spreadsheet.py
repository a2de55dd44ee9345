"""Cells that a spreadsheet must not take for formulas."""

import re

_FORMULA = re.compile(r"(?!-\d+\Z)(\s*[=+\-@]|[\t\r])")


def as_text(cell: str) -> str:
    """Put an apostrophe before what looks like a formula. A negative whole number is harmless, and stays."""
    return f"'{cell}" if _FORMULA.match(cell) else cell
