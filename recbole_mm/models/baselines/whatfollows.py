"""What other users took after the user's latest items."""

import torch
from pydantic import PositiveFloat

from recbole_mm import ops
from recbole_mm.events import item_tables
from recbole_mm.events.clock import decayed
from recbole_mm.events.table import Table
from recbole_mm.models.baselines.base import ByLatestItems
from recbole_mm.models.contract import Config, Settings, TrainingData
from recbole_mm.ops.links import padded_rows


class WhatFollowsSettings(Settings):
    half_life: PositiveFloat | None


class WhatFollows(ByLatestItems[WhatFollowsSettings]):
    """score(i) = sum over the user's items j of (1 + the items taken since j)^-2 * i's share of what follows j.

    An event follows each of the five before it, with the weight 1 / the distance.
    """

    settings_class = WhatFollowsSettings
    place_power = 2.0
    linked: torch.Tensor
    weights: torch.Tensor

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        self.register_buffer("linked", torch.zeros((self.n_items, item_tables.WIDTH), dtype=torch.long))
        self.register_buffer("weights", torch.zeros(self.linked.shape))

    def fit(self) -> None:
        super().fit()
        counts = item_tables.transitions(self.histories, decayed(self.histories, self.settings.half_life), self.n_items)
        table = Table.of(item_tables.strongest(counts))
        shares = table.scaled(1 / (counts.sum(axis=1) + 1)[table.owners])
        self.linked, self.weights = padded_rows(shares, item_tables.WIDTH, self.device)

    def links(self) -> ops.Links:
        return self.links_of(self.linked, self.weights)
