"""Telling by its name whether a kind of event takes something back."""

import re

_UNDOING = re.compile(
    r"(?<!\bno )(?<!\bnot )(?<!\bnon )(?<!partly )(?<!partial )(?<!partially )\b(?:cart)?"
    r"(?:remov|refund(?!able)|return(?!ing|able| visit)|cancel|delet|reject|dismiss|dislik|charge ?back|void|hide\b"
    r"|skip|undo|fail(?:ed|ure)|declined|denied|down ?vot|thumbs? ?down|not ?interested"
    r"|un ?(?:lik|follow|subscrib|fav|sav|bookmark|pin|star|install|wish|cart)"
    r"|storn|erstatt|retour|annul[ée]|rembours|anulad|devol|reembols)"
)


def words(name: str) -> str:
    """`removeFromCart` and `REMOVE_FROM_CART` are both `remove from cart`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).casefold().strip()


def undoes(kind: str) -> bool:
    """Whether an event of this kind takes something back or rejects it."""
    return bool(_UNDOING.search(words(kind)))
