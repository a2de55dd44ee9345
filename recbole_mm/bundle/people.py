"""Those whom lists are made for. A known user, a stranger's visit, a cart and fresh events are all one case."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from recbole_mm.events.histories import Histories
from recbole_mm.events.ragged import Ragged


@dataclass(frozen=True, eq=False)
class People:
    """Person p has entry p of each array, and list p of all lists."""

    numbers: np.ndarray  # among the run's users and then its visitors, or -1 for a stranger
    histories: Histories  # the events that the run was trained on, with the fresh ones
    other_items: Ragged  # their items in the other domain, likewise
    brings_events: np.ndarray  # whether any event is fresh
    fresh_items: Ragged  # the distinct items that only fresh events have
    fresh_other_items: Ragged

    @classmethod
    def stored(cls, numbers: np.ndarray, histories: Histories, other_items: Ragged) -> Self:
        none = Ragged.empty(len(numbers))
        return cls(numbers, histories, other_items, np.zeros(len(numbers), bool), none, none)

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: np.ndarray) -> Self:
        if len(rows) == len(self) == 1:
            return self
        return type(self)(*(getattr(self, field.name).take(rows) for field in fields(self)))

    def with_events(self, events: Histories, other_items: Ragged | None = None) -> Self:
        """These stored people, with fresh `events`, and with fresh items of the other domain."""
        other_items = other_items or Ragged.empty(len(self))
        fresh_other_items = other_items.distinct().without(self.other_items)
        return type(self)(
            self.numbers,
            self.histories.merged(events),
            self.other_items.followed_by(fresh_other_items),
            events.lengths + other_items.lengths > 0,
            events.distinct().without(self.histories),
            fresh_other_items,
        )

    @property
    def have_history(self) -> np.ndarray:
        return self.histories.lengths + self.other_items.lengths > 0

    @property
    def are_anonymous(self) -> np.ndarray:
        """Nothing at all is known of these."""
        return (self.numbers < 0) & ~self.brings_events
