"""EASE: Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", WWW 2019, in bounded memory."""

import torch
from pydantic import PositiveFloat, PositiveInt

from recbole_mm import ops
from recbole_mm.models.baselines.base import Baseline
from recbole_mm.models.contract import Config, Settings, Size, TrainingData
from recbole_mm.serving import item_tables

_TIE_BREAK = 1e-4  # the weight of recent popularity, which orders the items that no link reaches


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

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        self.taken = self.amounts(self.settings.half_life).minimum(1)
        self.histories = self.graph_of(self.taken)
        shape = self.n_items, min(self.settings.n_links, self.settings.max_items, self.n_items)
        self.register_buffer("linked", torch.zeros(shape, dtype=torch.long))
        self.register_buffer("weights", torch.zeros(shape))

    def fit(self) -> None:
        settings, activity = self.settings, self.popular(1.0).cpu().numpy()[:, 0]
        table = item_tables.ease(self.taken, activity, settings.reg_weight, settings.max_items, settings.n_links)
        links = self.graph_of(table)
        places = links.rows, torch.arange(len(links.cols), device=self.device) - links.pattern.offsets[links.rows]
        self.linked[places], self.weights[places] = links.cols, links.weights
        self.items = _TIE_BREAK * self.popular()

    def links(self) -> ops.Links:
        return ops.Links(self.histories, self.linked, self.weights, 0.0)

    @classmethod
    def memory_need(cls, config: Config, size: Size) -> dict[str, int]:
        return super().memory_need(config, size) | {
            "Lower max_items.": 3 * min(size.items, config["max_items"]) ** 2,
            "Lower n_links.": 3 * size.items * config["n_links"],
        }
