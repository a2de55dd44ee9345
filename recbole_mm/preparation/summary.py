"""What `prepare` reports."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError
from recbole_mm.io.tables.cells import printable
from recbole_mm.preparation.alignment import Alignment
from recbole_mm.preparation.filters import codes_of

_SHOWN_KINDS = 20


@dataclass(frozen=True)
class Counts:
    users: int
    items: int
    interactions: int

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "Counts":
        """A user of two domains counts once, and a missing one does not count."""
        codes = rows["user"].cat.codes.to_numpy(np.int32) + 1, codes_of(rows, "item") + 1
        users, items = (int(np.count_nonzero(np.bincount(numbers)[1:])) for numbers in codes)
        return cls(users, items, len(rows))


@dataclass(frozen=True)
class Kind:
    events: int
    weight: float


@dataclass(frozen=True)
class Coverage:
    """One modality of a prepared dataset."""

    origin: str
    width: int
    items: int
    holes: dict[str, int]
    alignment: Alignment | None
    unsold: int = 0  # the items without a positive event that have it too

    def lines(self, name: str) -> list[str]:
        total = self.items + sum(self.holes.values())
        holes = "".join(f"; {reason}: {count:,}" for reason, count in self.holes.items())
        lines = [
            f"  {name}: {self.items:,} of {total:,} items ({self.items / total:.0%}){holes}",
            f"    {self.width:,} numbers from {self.origin}",
        ]
        if self.unsold:
            lines.append(f"    also for {self.unsold:,} unsold items")
        if found := self.alignment:
            lift = "" if found.lift is None else f"{found.lift:.2f} times as often as chance "
            lines.append(f"    neighbours share a user {lift}({found.neighbours:.1%} against {found.chance:.1%})")
            if not found.above_chance:
                lines.append("    That is not clearly above chance: check that the content belongs to these ids.")
        return lines


@dataclass(frozen=True)
class Domain:
    """One prepared folder."""

    counts: Counts
    parts: dict[str, int]
    modalities: dict[str, Coverage]


@dataclass
class Summary:
    """Print it for the report that the command shows."""

    folder: Path
    inputs: list[str] = field(default_factory=list)
    steps: dict[str, Counts] = field(default_factory=dict)
    kinds: dict[str, Kind] = field(default_factory=dict)
    target_events: list[str] = field(default_factory=list)
    time_unit: str | None = None  # "seconds" since 1970, "other", or None without times
    split: str = ""
    cuts: list[float] = field(default_factory=list)  # under `global_time`, the last times of training and validation
    domains: dict[str, Domain] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def require(self, step: str, left: int) -> None:
        if not left:
            before = list(self.steps.values())[-1].interactions if self.steps else 0
            raise UserError(f"None of {before:,} interactions is left after the filter '{step}'.")

    def step(self, name: str, rows: pd.DataFrame, kept: np.ndarray | None = None) -> None:
        """Count the `rows`, or those `kept`, which a filter has left. There must be some."""
        ids = rows.filter(["user", "item", "domain"])
        counts = Counts.of(ids if kept is None else ids[kept])
        self.require(name, counts.interactions)
        self.steps[name] = counts

    def _kind_lines(self) -> list[str]:
        shown = [(printable(name), kind) for name, kind in self.kinds.items()][:_SHOWN_KINDS]
        width = max(len(name) for name in ("kind", *dict(shown)))
        lines = ["", f"{'kind':{width}} {'events':>11} {'weight':>7}"]
        lines += [f"{name:{width}} {kind.events:11,} {kind.weight:7g}" for name, kind in shown]
        if len(self.kinds) > len(shown):
            lines.append(f"and {len(self.kinds) - len(shown):,} more kinds")
        if self.target_events:
            lines.append(f"success: {', '.join(self.target_events)}")
        return lines

    def __str__(self) -> str:
        width = max(map(len, self.steps))
        lines = [
            *self.inputs,
            *(self._kind_lines() if self.kinds else ()),
            "",
            f"{'':{width}} {'users':>11} {'items':>11} {'interactions':>13}",
        ]
        lines += [f"{step:{width}} {n.users:11,} {n.items:11,} {n.interactions:13,}" for step, n in self.steps.items()]
        for name, domain in self.domains.items():
            parts = ", ".join(f"{count:,} {part}" for part, count in domain.parts.items())
            lines += [
                "",
                f"{name}: {domain.counts.users:,} users, {domain.counts.items:,} items; {self.split} split: {parts}",
            ]
            lines += [line for modality, coverage in domain.modalities.items() for line in coverage.lines(modality)]
        lines += ["", *(f"Note: {note}" for note in self.notes), f"Wrote {self.folder}"]
        return "\n".join(map(printable, lines))
