"""What becomes of a request's ids that the run does not know."""

import logging
from collections.abc import Sequence
from typing import Any

from recbole_mm.errors import UserError, listing

_SKIPPED = "are skipped"

logger = logging.getLogger(__name__)


class UnknownIds:
    """They are refused, or else reported."""

    def __init__(self, choice: str) -> None:
        if choice not in ("popular", "error"):
            raise UserError(f"unknown={choice!r}: choose popular or error.")
        self._refuses = choice == "error"
        self.skipped: dict[str, None] = {}  # in their order, and each once

    def note(self, option: str, kind: str, ids: Sequence[Any], outcome: str = _SKIPPED) -> None:
        """`option` has these unknown ids of the `kind` "user" or "item"."""
        if not ids:
            return
        distinct = dict.fromkeys(map(str, ids))
        if self._refuses:
            raise UserError(f"{option}: the run has no {kind} {listing(map(repr, distinct), 5)}.")
        logger.warning("%s: unknown %ss %s: %s.", option, kind, outcome, listing(distinct, 3))
        if outcome == _SKIPPED:
            self.skipped |= distinct
