"""DRAGON: Zhou, Zhou, Zhang and Shen, "Enhancing Dyadic Relations with Homogeneous Graphs for Multimodal
Recommendation", ECAI 2023."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from recbole_mm import ops
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.multimodal.dualgnn import DualGNN, DualgnnSettings


class DragonSettings(DualgnnSettings):
    n_mm_layers: NonNegativeInt
    knn_k: PositiveInt
    modality_weights: dict[str, NonNegativeFloat] | None


class DRAGON(DualGNN[DragonSettings]):
    """DualGNN with the modalities side by side in place of summed, and with FREEDOM's item graph S.

    f_u = [w_u^m v^m_u of each modality], and f_i = [v^m_i of each modality]
    h_i = f_i + S^n f_i

    v, h_u and the loss are DualGNN's.
    """

    settings_class = DragonSettings

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        self.item_graph = self.blended_graph(dataset, self.settings.modality_weights, self.settings.knn_k)

    def fuse(self, views: list[Tensor]) -> Tensor:
        return torch.cat(views, 1)

    def spread(self, items: Tensor, rows: Tensor | None) -> Tensor:
        return ops.take(items, rows) + ops.hops(self.item_graph, items, self.settings.n_mm_layers, rows)
