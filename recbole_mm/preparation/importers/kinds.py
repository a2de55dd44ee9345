"""What the usual names for kinds of events mean."""

import re
from collections.abc import Collection

from recbole_mm.io.kinds import undoes, words

_DOING = re.compile(
    r"\b(?:view|page ?view|pv\b|click|add ?to|cart|purchas|buy|bought|order|sale|transaction|check ?out|like|fav"
    r"|bookmark|follow|share|comment|play|watch|listen|read\b|download|complete|paid|shipped|delivered)"
)
MAX_KINDS = 30


def are_kinds(values: Collection[str]) -> bool:
    """Whether a column's distinct `values` are few, and most of them are known kinds."""
    if len(values) > MAX_KINDS:
        return False
    return sum(undoes(value) or bool(_DOING.search(words(value))) for value in values) > len(values) / 2
