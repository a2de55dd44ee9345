"""SLMRec: Tao, Liu, Xia, Wang, Yang, Huang and Chua, "Self-Supervised Learning for Multimedia Recommendation",
IEEE TMM 2022."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from recbole.data.interaction import Interaction
from recbole.utils import InputType
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings, xavier_linear
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.multimodal.base import MultimodalRecommender


class SlmrecSettings(Settings):
    embedding_size: PositiveInt
    n_ui_layers: NonNegativeInt
    temperature: PositiveFloat
    ssl_alpha: NonNegativeFloat
    ssl_temp: PositiveFloat
    train_batch_size: PositiveInt  # the rows that are contrasted together, also where the batch has grown


class SLMRec(MultimodalRecommender[SlmrecSettings]):
    """LightGCN on the ids and on each modality, with the task that aligns them from fine to coarse (FAC).

    v^0 = LightGCN([E_users; E_items]), and v^m = LightGCN([E_users; W_m x^m / |x^m| + b_m])
    h_u = W_u [v^0_u, ..., v^M_u], and likewise h_i
    a^m = anchor_m(a^(m-1)), from a^0 = v^0_i; the last is half as wide
    L   = InfoNCE(h_u, h_i) + ssl_alpha * sum_m -log softmax(a^m . target_m(v^m_i) / ssl_temp), within the batch

    The loss takes cosines, and a score is the dot product.
    """

    settings_class = SlmrecSettings
    input_type = InputType.POINTWISE
    takes_negatives = False
    table_copies = 13
    loss_terms = ("softmax", "alignment")

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        width = self.settings.embedding_size
        self.graph = ops.bipartite(self.interactions).normalized()
        self.embedding = self.node_embedding(width)
        self.features = self.load_features(dataset, projected=True)
        count = len(self.features)
        self.projections = nn.ModuleList(xavier_linear(f.width, width) for f in self.features)
        self.user_head, self.item_head = (xavier_linear((count + 1) * width, width) for _ in range(2))
        widths = [width] * (count - 1) + [(width + 1) // 2]
        self.anchors, self.targets = (nn.ModuleList(xavier_linear(width, w) for w in widths) for _ in range(2))

    def _views(self, nodes: Tensor | None = None) -> list[Tensor]:
        users, items = self.split_nodes(self.embedding)
        inputs = [items]
        for features, project in zip(self.features, self.projections, strict=True):
            weight, bias = project.parameters()
            inputs.append(ops.linear(features.table, weight) / features.lengths.clamp_min(1e-12)[:, None] + bias)
        return [ops.light_gcn(self.graph, torch.cat([users, x]), self.settings.n_ui_layers, nodes) for x in inputs]

    def forward(self) -> tuple[Tensor, Tensor]:
        users, items = self.split_nodes(torch.cat(self._views(), 1))
        return self.user_head(users), self.item_head(items)

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor]:
        settings, group = self.settings, self.settings.train_batch_size
        views = self._views(torch.cat([interaction[self.USER_ID], interaction[self.ITEM_ID] + self.n_users]))
        users, items = torch.cat(views, 1).chunk(2)
        anchor, *contents = items.chunk(len(views), 1)
        alignment = users.new_zeros(())
        for content, advance, target in zip(contents, self.anchors, self.targets, strict=True):
            anchor = advance(anchor)
            alignment = alignment + ops.in_batch_loss(anchor / settings.ssl_temp, target(content), group)
        main = ops.info_nce(self.user_head(users), self.item_head(items), settings.temperature, group)
        return main, settings.ssl_alpha * alignment
