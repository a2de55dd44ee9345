"""What the usual names for kinds of events mean."""

import re

import pandas as pd

from recbole_mm.io.kinds import undoes, words

_DOING = re.compile(
    r"\b(?:view|page ?view|pv\b|click|add ?to|cart|purchas|buy|bought|order|sale|transaction|check ?out|like|fav"
    r"|bookmark|follow|share|comment|play|watch|listen|read\b|download|complete|paid|shipped|delivered)"
)
_MAX_KINDS = 30


def holds_kinds(cells: pd.Series) -> bool:
    """Whether a column has a few values, most of which are known kinds."""
    values = cells.unique()
    if len(values) > _MAX_KINDS:
        return False
    return sum(undoes(value) or bool(_DOING.search(words(value))) for value in values) > len(values) / 2
