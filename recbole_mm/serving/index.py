"""An index of a large catalogue, with which a request scores a small share of the items."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recbole_mm.serving.search import Ragged, largest, search

MIN_ITEMS = 200_000
DEPTH = 100  # the length of the lists whose recall is measured
_RECALL = 0.95
_MOST_SCORED = 0.3  # an index that needs a larger share of the items is not worth its misses
_SAMPLE = 500


@dataclass(frozen=True, eq=False)
class Index:
    """The items lie in cells. A query scores those of the `probes` cells whose centres score highest for it."""

    vectors: np.ndarray  # [I, d]
    centres: np.ndarray  # [cells, d]
    cell_of: np.ndarray  # [I]
    probes: int
    recall: float

    @classmethod
    def of(cls, users: np.ndarray, items: np.ndarray, centres: np.ndarray, cell_of: np.ndarray) -> Self | None:
        """With the fewest probes that find enough of the best items of a sample of users, if those are few."""
        queries = users[np.random.default_rng(0).permutation(len(users))[:_SAMPLE]]
        order = (-queries @ centres.T).argsort(axis=1)
        places = np.take_along_axis(order.argsort(axis=1), cell_of[search(queries, items, DEPTH)[0]], 1)
        probes = int(np.quantile(places, _RECALL, method="higher")) + 1
        scored = np.bincount(cell_of, minlength=len(centres))[order[:, :probes]].sum(axis=1).mean() / len(items)
        return cls(items, centres, cell_of, probes, float((places < probes).mean())) if scored <= _MOST_SCORED else None

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {f"index_{name}": np.asarray(getattr(self, name)) for name in ("centres", "cell_of", "probes", "recall")}

    @cached_property
    def cells(self) -> Ragged:
        return Ragged.grouped(self.cell_of, np.arange(len(self.cell_of)), len(self.centres))

    @cached_property
    def by_cell(self) -> Ragged:
        """A second copy of the vectors, in which a cell's lie together."""
        return Ragged(self.cells.offsets, self.vectors[self.cells.items])

    def scores(self, query: np.ndarray, items: np.ndarray, also: np.ndarray) -> np.ndarray:
        """Scores of all `items`: exact in the probed cells and for `also`, and elsewhere the lowest of those."""
        cells = largest((self.centres @ query)[None], self.probes)[0]
        values = np.concatenate([*(self.by_cell[cell] @ query for cell in cells), items[also] @ query])
        scores = np.full(len(items), values.min())
        scores[np.concatenate([self.cells.take(cells).items, also])] = values
        return scores
