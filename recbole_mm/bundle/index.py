"""An index of a large catalogue, with which a request scores a small share of the items."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recbole_mm.events.ragged import Ragged
from recbole_mm.events.top_k import largest, nearest
from recbole_mm.io.arrays import Arrays

MIN_ITEMS = 200_000  # fewer are all scored in a few milliseconds
DEPTH = 100  # the length of the lists whose recall is measured
_RECALL = 0.95
_MOST_SCORED = 0.3  # an index that needs a larger share of the items is not worth its misses
_SAMPLED_USERS = 500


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
        queries = users[np.random.default_rng(0).permutation(len(users))[:_SAMPLED_USERS]]
        best_cells = (-queries @ centres.T).argsort(axis=1)
        rank_of_cell = best_cells.argsort(axis=1)
        probes_needed = 1 + np.take_along_axis(rank_of_cell, cell_of[nearest(queries, items, DEPTH)[0]], 1)
        probes = int(np.quantile(probes_needed, _RECALL, method="higher"))
        n_scored = np.bincount(cell_of, minlength=len(centres))[best_cells[:, :probes]].sum(axis=1).mean()
        if n_scored > _MOST_SCORED * len(items):
            return None
        return cls(items, centres, cell_of, probes, float((probes_needed <= probes).mean()))

    def to_arrays(self) -> Arrays:
        return {name: np.asarray(getattr(self, name)) for name in ("centres", "cell_of", "probes", "recall")}

    @classmethod
    def from_arrays(cls, arrays: Arrays, items: np.ndarray) -> Self:
        centres, cell_of = arrays["centres"], arrays["cell_of"]
        if centres.shape[1:] != items.shape[1:] or cell_of.shape != items.shape[:1] or cell_of.max() >= len(centres):
            raise ValueError("its index does not fit its items")
        return cls(items, centres, cell_of, int(arrays["probes"]), float(arrays["recall"]))

    @cached_property
    def cells(self) -> Ragged:
        return Ragged.grouped(self.cell_of, np.arange(len(self.cell_of)), len(self.centres))

    @cached_property
    def _vectors_by_cell(self) -> list[np.ndarray]:
        """A second copy of the vectors, in which a cell's lie together."""
        return np.split(self.vectors[self.cells.items], self.cells.offsets[1:-1])

    def scores(self, query: np.ndarray, items: np.ndarray, also: np.ndarray) -> np.ndarray:
        """Scores of all `items`: exact in the probed cells and for `also`, and elsewhere the lowest of those."""
        cells = largest(self.centres @ query, self.probes)
        values = np.concatenate([*(self._vectors_by_cell[cell] @ query for cell in cells), items[also] @ query])
        scores = np.full(len(items), values.min())
        scores[np.concatenate([self.cells.take(cells).items, also])] = values
        return scores
