"""What the usual names for kinds of events mean."""

import re

import pandas as pd

_UNDOING = re.compile(
    r"(?<!\bno )(?<!\bnot )(?<!\bnon )\b(?:cart)?"
    r"(?:remov|refund|return(?!ing| visit)|cancel|delet|reject|dismiss|dislik|charge ?back|void|hide\b|skip|undo"
    r"|down ?vot|thumbs? ?down|not ?interested"
    r"|un ?(?:lik|follow|subscrib|fav|sav|bookmark|pin|star|install|wish|cart))"
)
_DOING = re.compile(
    r"\b(?:view|page ?view|pv\b|click|add ?to|cart|purchas|buy|bought|order|sale|transaction|check ?out|like|fav"
    r"|bookmark|follow|share|comment|play|watch|listen|read\b|download|complete|paid|shipped|delivered)"
)
_MAX_KINDS = 30


def words(name: str) -> str:
    """`removeFromCart` and `REMOVE_FROM_CART` are both `remove from cart`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).casefold()


def undoes(kind: str) -> bool:
    """Whether an event of this kind takes something back or rejects it."""
    return bool(_UNDOING.search(words(kind)))


def holds_kinds(cells: pd.Series) -> bool:
    """Whether a column has a few values, most of which are known kinds."""
    values = cells.unique()
    if len(values) > _MAX_KINDS:
        return False
    return sum(undoes(value) or bool(_DOING.search(words(value))) for value in values) > len(values) / 2
