"""The user's own items first."""

import torch
from pydantic import PositiveFloat

from recbole_mm import ops
from recbole_mm.models.baselines.base import Baseline
from recbole_mm.models.contract import Config, Settings, TrainingData


class OwnItemsSettings(Settings):
    half_life: PositiveFloat | None
    own_half_life: PositiveFloat | None


class OwnItems(Baseline[OwnItemsSettings]):
    """A user's own items, by how much they took of each of late, and then all others by recent popularity."""

    settings_class = OwnItemsSettings

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        own = self.graph_of(self.amounts(self.settings.own_half_life))
        ranked = own.with_weights(1000 + 10 * own.weights.clamp_min(1e-30).log2())  # always above popularity's 1
        themselves = torch.arange(self.n_items, device=self.device)[:, None]
        self.own = ops.Links(ranked, themselves, torch.ones_like(themselves).float(), 0.0)

    def fit(self) -> None:
        self.items = self.popular(self.settings.half_life)

    def links(self) -> ops.Links:
        return self.own
