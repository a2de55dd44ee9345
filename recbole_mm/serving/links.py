"""The sparse part of a score, which MMBlend adds to its dot product."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from recbole_mm.serving.search import Entries, Ragged


@dataclass(frozen=True)
class Links:
    """Each of the n items of a history adds n^-power times its weights to the scores of its linked items.

    The rows are the domain's items and then, for a model of joined domains, the other domain's.
    """

    histories: Ragged  # each user's rows
    items: np.ndarray  # [rows, k]
    weights: np.ndarray  # [rows, k]
    power: float
    shares: np.ndarray | None = None  # of each entry of `histories`, in place of n^-power

    def fits(self, n_users: int, n_items: int) -> bool:
        return bool(
            self.histories.fits(n_users, len(self.items))
            and self.items.ndim == 2
            and self.items.shape == self.weights.shape
            and len(self.items) >= n_items
            and (self.shares is None or self.shares.shape == self.histories.items.shape)
            and np.isfinite(self.weights).all()
            and ((self.items >= 0) & (self.items < n_items)).all()
        )

    @cached_property
    def _shares(self) -> Ragged:
        lengths = self.histories.lengths
        even = lengths.repeat(lengths).astype(np.float32) ** np.float32(-self.power)
        return Ragged(self.histories.offsets, even if self.shares is None else self.shares)

    def take(self, users: np.ndarray) -> Self:
        return replace(self, histories=self.histories.take(users), shares=self._shares.take(users).items)

    def joined(self, fresh: Ragged) -> Self:
        """With further items in the histories, which take their shares from the earlier ones."""
        before, after = self.histories.lengths, (self.histories.lengths + fresh.lengths).clip(min=1)
        old = Ragged(self.histories.offsets, self._shares.items * ((before / after) ** self.power).repeat(before))
        shares = old.joined(Ragged(fresh.offsets, ((1 / after) ** self.power).repeat(fresh.lengths))).items
        return replace(self, histories=self.histories.joined(fresh), shares=shares.astype(np.float32))

    def _entries(self, users: np.ndarray) -> Entries:
        return *self.histories.entries(users), self._shares.take(users).items

    def scores(self, users: np.ndarray) -> Entries:
        owners, rows, shares = self._entries(users)
        values = shares[:, None] * self.weights[rows]
        return owners.repeat(self.items.shape[1]), self.items[rows].ravel(), values.ravel()

    def as_vectors(self, n_users: int, n_items: int) -> dict[str, Any]:
        """Sparse vectors for the users and for the items, whose dot products are the scores."""
        from scipy.sparse import csr_array

        n_rows, k = self.items.shape
        owners, rows, shares = self._entries(np.arange(n_users))
        items = csr_array((self.weights.ravel(), (self.items.ravel(), np.arange(n_rows).repeat(k))), (n_items, n_rows))
        items.eliminate_zeros()
        return {"users": csr_array((shares, (owners, rows)), (n_users, n_rows)), "items": items}
