"""From the user's own ids to the run's numbers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, Self

import numpy as np

from recbole_mm.io.domains import MAIN, other_than

Ids = str | int | Iterable[str | int]


def as_list(given: Any) -> list[Any]:
    """Several values, or one."""
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)


def distinct_ids(given: Any) -> list[str]:
    return list(dict.fromkeys(map(str, as_list(given))))


def _looked_up(numbers: Mapping[str, int], ids: Sequence[Any]) -> np.ndarray:
    return np.fromiter(map(numbers.get, map(str, ids), repeat(-1)), np.int64, len(ids))


def _numbered(ids: Iterable[str], first: int = 0) -> dict[str, int]:
    return {token: number for number, token in enumerate(ids, first)}


def _of_other_domain(domain: str, numbers: dict[str, int], own: Mapping[str, int]) -> dict[str, int]:
    """The other `domain`'s ids as "source/ID", and also as they are if no id means two things."""
    is_clear = all(own.get(token, number) == number for token, number in numbers.items())
    return {f"{domain}/{token}": number for token, number in numbers.items()} | (numbers if is_clear else {})


@dataclass(frozen=True, eq=False)
class Numbering:
    """Each method gives -1 for an id that the run does not know."""

    user_ids: list[str]
    item_ids: list[str]
    of_person: dict[str, int]
    of_item: dict[str, int]
    other_item_ids: list[str] = field(default_factory=list)  # which a history may hold
    of_other_item: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, ids: Mapping[str, Mapping[str, list[str]]], domain: str, unsold: list[str], n_visitors: int) -> Self:
        users, items = ids[domain]["users"], ids[domain]["items"] + unsold
        own = cls(users, items, _numbered(users), _numbered(items))
        if domain == MAIN:
            return own
        other = other_than(domain)
        n_shared = len(ids[other]["users"]) - n_visitors  # they come first in both domains
        people = _numbered(ids[other]["users"][:n_shared]) | _numbered(ids[other]["users"][n_shared:], len(users))
        return replace(
            own,
            of_person=_of_other_domain(other, people, own.of_person) | own.of_person,
            other_item_ids=[f"{other}/{item}" for item in ids[other]["items"]],
            of_other_item=_of_other_domain(other, _numbered(ids[other]["items"]), dict.fromkeys(items, -1)),
        )

    def with_items(self, ids: list[str]) -> Self:
        return replace(self, item_ids=self.item_ids + ids, of_item=self.of_item | _numbered(ids, len(self.item_ids)))

    def people(self, ids: Sequence[Any]) -> np.ndarray:
        return _looked_up(self.of_person, ids)

    def items(self, ids: Sequence[Any]) -> np.ndarray:
        return _looked_up(self.of_item, ids)

    def other_items(self, ids: Sequence[Any]) -> np.ndarray:
        return _looked_up(self.of_other_item, ids)
