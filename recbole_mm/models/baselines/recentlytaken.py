"""The user's own items, the latest first."""

import torch

from recbole_mm import ops
from recbole_mm.models.baselines.base import ByLatestItems
from recbole_mm.models.contract import Settings


class RecentlyTaken(ByLatestItems[Settings]):
    """What a shop calls "recently viewed". All other items follow by recent popularity."""

    place_power = 1.0

    def links(self) -> ops.Links:
        themselves = torch.arange(self.n_items, device=self.device)[:, None]
        return self.links_of(themselves, torch.ones_like(themselves).float())
