"""Items that are taken together."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recbole_mm.bundle.bundle import Bundle
from recbole_mm.events.cooccurrence import Cooccurrence
from recbole_mm.events.ragged import Ragged
from recbole_mm.events.table import Table
from recbole_mm.events.top_k import top_k
from recbole_mm.serving.fresh_events import are_dates

_SHRINK = 0.5  # keeps two items that met once, and never apart, from the top
_HOUR = 3600
_STAND_INS = 10


@dataclass(frozen=True, eq=False)
class Together:
    """score(i, j) = the cosine of i and j over groups, in which a group of n items weighs 1 / sqrt(n).

    A group is a user's items and, in a log with dates, also those that a user took within one clock hour.
    """

    cooccurrence: Cooccurrence
    n_users: np.ndarray  # of each trained item
    fewest_users: int  # an item with fewer is rare

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        histories, n_items = bundle.stages.histories, bundle.stages.first.n_sold
        by_user = groups = histories.distinct()
        if histories.times is not None and are_dates(bundle.usual_event.now):
            hours = histories.times // _HOUR
            starts_visit = (np.diff(hours, prepend=-1) != 0) | (np.diff(histories.owners, prepend=-1) != 0)
            visits = Ragged(np.append(np.flatnonzero(starts_visit), len(hours)), histories.items).distinct()
            offsets = np.concatenate([by_user.offsets, by_user.offsets[-1] + visits.offsets[1:]])
            groups = Ragged(offsets, np.concatenate([by_user.items, visits.items]))
        squared_lengths = np.bincount(groups.items, groups.lengths[groups.owners] ** -0.5, n_items)
        scales = (squared_lengths + _SHRINK) ** -0.5
        return cls(
            Cooccurrence.of(groups, scales, scales), np.bincount(by_user.items, minlength=n_items), bundle.fewest_users
        )

    def _with_stand_ins(self, carts: Ragged, directions: np.ndarray) -> Table:
        """Each item of a cart with its weight. A rare or new one shares that with the common items nearest to it."""
        n_users = np.append(self.n_users, 0)[carts.items.clip(max=len(self.n_users))]
        can_stand_in = directions.shape[1] > 1 and self.n_users.max() >= self.fewest_users
        is_rare = (n_users < self.fewest_users) & can_stand_in
        own_shares = np.ones(len(n_users))
        own_shares[is_rare] = (n_users[is_rare] / self.fewest_users) ** 2
        weighted = Table.weighing(carts, own_shares)
        if not is_rare.any():
            return weighted
        cosines = directions[carts.items[is_rare]] @ directions[: len(self.n_users)].T
        cosines[:, self.n_users < self.fewest_users] = -np.inf
        nearest, nearness = top_k(cosines, _STAND_INS)
        nearness = np.maximum(nearness, 0) ** 2
        shares = (1 - own_shares[is_rare, None]) * nearness / (nearness.sum(axis=1, keepdims=True) + 1e-12)
        owners = carts.owners[is_rare].repeat(_STAND_INS)
        stand_ins = Table.grouped(owners, nearest.ravel(), carts.n_lists, values=shares.ravel())
        return weighted.followed_by(stand_ins.where(stand_ins.items >= 0))

    def scores(self, carts: Ragged, directions: np.ndarray) -> np.ndarray:
        """[carts, I]: the sums over each cart's items. An item that was never taken with any of them has -inf."""
        scores = np.zeros((carts.n_lists, len(directions)), np.float32)
        self.cooccurrence.add_rows(self._with_stand_ins(carts, directions), scores)
        scores[scores <= 0] = -np.inf
        return scores
