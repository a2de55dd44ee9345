"""The kinds of event in a log, and what an event of a request is taken to be where it says no more than its item."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recbole_mm.events.clock import Clock
from recbole_mm.events.histories import Histories


@dataclass(frozen=True)
class Kinds:
    """The code of a kind is its position in `names`. That of an event without one is -1, or 0 if none has any."""

    names: tuple[str, ...] = ()  # the targets, and then the others, the most common first
    weights: tuple[float, ...] = ()  # 0 for a kind that undoes another
    n_targets: int = 0  # the kinds that count as success
    n_common: int = 0  # the kinds that the second stage tells apart

    @property
    def common(self) -> tuple[str, ...]:
        return self.names[: self.n_common]

    def are_targets(self, codes: np.ndarray) -> np.ndarray:
        """Without targets, every event counts."""
        return (codes >= 0) & (codes < self.n_targets) if self.n_targets else np.ones(len(codes), bool)

    @cached_property
    def _code_of(self) -> dict[str, int]:
        folded = {name.casefold(): code for code, name in reversed(list(enumerate(self.names)))}
        return folded | {name: code for code, name in enumerate(self.names)}

    def code_of(self, name: str) -> int:
        return self._code_of.get(name, self._code_of.get(name.casefold(), -1))


@dataclass(frozen=True)
class UsualEvent:
    kind: int = 0
    weight: float = 1.0
    gap: float = 0.0  # the time from a user's event to their next
    now: float = 0.0  # the end of the log

    @classmethod
    def of(cls, histories: Histories) -> Self:
        kind = int(np.bincount(histories.kinds + 1).argmax()) - 1
        if histories.times is None:
            return cls(kind, float(histories.weights.mean()))
        gaps = np.diff(histories.times)[np.diff(histories.owners) == 0]
        gap = float(np.median(gaps)) if len(gaps) else 0.0
        return cls(kind, float(histories.weights.mean()), gap, Clock.of(histories).end)
