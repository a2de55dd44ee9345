"""What one domain's lists need of the other domain: its people, and what they took there."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from recbole_mm.serving.search import Ragged


@dataclass(frozen=True, eq=False)
class Abroad:
    """People are this domain's users, and then the visitors, whom only the other domain has. Items are the other's."""

    visitors: np.ndarray  # [visitors, d], their vectors here
    histories: Ragged  # each person's training items there
    rows: np.ndarray  # [items, d], which join a user's sum as `history_vectors` do

    def fits(self, users: np.ndarray, ids: Mapping[str, list[str]]) -> bool:
        return bool(
            self.visitors.shape[1:] == users.shape[1:]
            and len(self.visitors) < len(ids["users"])
            and self.rows.shape == (len(ids["items"]), users.shape[1])
            and self.histories.fits(len(users) + len(self.visitors), len(self.rows))
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"visitors": self.visitors, "rows": self.rows}
        arrays |= {"offsets": self.histories.offsets, "items": self.histories.items}
        return {f"abroad_{name}": array for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], at: str) -> Self | None:
        if f"{at}abroad_rows" not in arrays:
            return None
        visitors, offsets, items, rows = (arrays[f"{at}abroad_{n}"] for n in ("visitors", "offsets", "items", "rows"))
        return cls(visitors, Ragged(offsets, items), rows)


def foreign_names(domain: str, ids: list[str], numbers: list[int], own: Mapping[str, int]) -> dict[str, int]:
    """The `numbers` of the other `domain`'s ids, as "source/ID", and bare too if no id means two things."""
    bare = dict(zip(ids, numbers, strict=True))
    is_clear = all(own.get(name, number) == number for name, number in bare.items())
    return {f"{domain}/{name}": number for name, number in bare.items()} | (bare if is_clear else {})
