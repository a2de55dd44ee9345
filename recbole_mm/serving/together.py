"""Items that are taken together."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack

from recbole_mm.serving.opened import OpenedRun
from recbole_mm.serving.search import Entries

_SHRINK = 0.5  # keeps two items that met once, and never apart, from the top


@dataclass(frozen=True, eq=False)
class Together:
    """score(i, j) = the cosine of i and j over groups, in which a group of n items weighs 1 / sqrt(n).

    A group is a user's items and, in a log, also those that a user took within one clock hour.
    """

    groups: csr_array  # [groups, I]
    of_item: csr_array  # its transpose

    @classmethod
    def of(cls, run: OpenedRun) -> Self:
        def marked(rows: np.ndarray, items: np.ndarray) -> csr_array:
            return csr_array((np.ones(len(rows), bool), (rows, items)), (rows.max() + 1, run.n_trained_items))

        train = run.excluded("train")
        parts = [marked(train.owners, train.items)]
        if run.second and (events := run.second.histories).times is not None:
            is_next = (np.diff(events.times // 3600, prepend=0) != 0) | (np.diff(events.users, prepend=0) != 0)
            parts.append(marked(is_next.cumsum(), events.items))
        groups = vstack(parts, format="csr", dtype=np.float32)
        groups = diags_array(groups.sum(axis=1).clip(min=1) ** -0.25) @ groups
        groups = groups @ diags_array((groups.power(2).sum(axis=0) + _SHRINK) ** -0.5)
        return cls(groups.tocsr(), groups.T.tocsr())

    def scores(self, items: np.ndarray) -> Entries:
        """Entries for `items`, where -1 stands for one that nobody has taken."""
        found = (self.of_item[items] @ self.groups).tocoo()
        return found.row.astype(np.int64), found.col, found.data * (items[found.row] >= 0)
