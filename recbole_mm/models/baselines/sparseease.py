"""EASE: Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", WWW 2019, in bounded memory."""

import torch
from pydantic import PositiveFloat, PositiveInt

from recbole_mm import ops
from recbole_mm.events import item_tables
from recbole_mm.events.table import Table
from recbole_mm.models.baselines.base import TIE_BREAK, Baseline
from recbole_mm.models.contract import Config, Settings, Size, TrainingData
from recbole_mm.ops.links import padded_rows


class SparseEaseSettings(Settings):
    reg_weight: PositiveFloat | None
    max_items: PositiveInt
    n_links: PositiveInt
    half_life: PositiveFloat | None


class SparseEASE(Baseline[SparseEaseSettings]):
    """score = X B, with B = I - P / diag(P) and P = (X^T X + reg_weight I)^-1.

    B is fitted among the `max_items` items that are most popular of late, and each row keeps its `n_links` largest
    entries. X has ones, or with a `half_life` each pair's decayed events, up to 1.
    """

    settings_class = SparseEaseSettings
    linked: torch.Tensor
    weights: torch.Tensor

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        self.taken = self.amounts(self.settings.half_life).minimum(1)
        self.shares = self.graph_of(self.taken)
        shape = self.n_items, min(self.settings.n_links, self.settings.max_items, self.n_items)
        self.register_buffer("linked", torch.zeros(shape, dtype=torch.long))
        self.register_buffer("weights", torch.zeros(shape))

    def fit(self) -> None:
        settings, activity = self.settings, self.popular(1.0).cpu().numpy()[:, 0]
        table = item_tables.ease(self.taken, activity, settings.reg_weight, settings.max_items, settings.n_links)
        self.linked, self.weights = padded_rows(Table.of(table), self.linked.shape[1], self.device)
        self.items = TIE_BREAK * self.popular()

    def links(self) -> ops.Links:
        return self._cached("links", lambda: ops.Links(self.shares, self.linked, self.weights, 0.0))

    @classmethod
    def memory_need(cls, config: Config, size: Size) -> dict[str, int]:
        return super().memory_need(config, size) | {
            "Lower max_items.": 3 * min(size.items, config["max_items"]) ** 2,
            "Lower n_links.": 3 * size.items * config["n_links"],
        }
