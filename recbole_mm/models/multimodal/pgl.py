"""PGL: Yu, Tan, Lu and Bao, "Mind Individual Information! Principal Graph Learning for Multimedia Recommendation",
AAAI 2025."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.multimodal.base import MultimodalRecommender


class PglSettings(Settings):
    embedding_size: PositiveInt
    n_ui_layers: NonNegativeInt
    n_mm_layers: NonNegativeInt
    knn_k: PositiveInt
    modality_weights: dict[str, NonNegativeFloat] | None
    keep_rate: Annotated[float, Field(gt=0, le=1)]
    dropout: Annotated[float, Field(ge=0, lt=1)]
    temperature: PositiveFloat
    reg_weight: NonNegativeFloat
    train_features: bool
    train_batch_size: PositiveInt  # the rows that are contrasted together, also where the batch has grown


class PGL(MultimodalRecommender[PglSettings]):
    """Trains on a principal subgraph of the interactions, and scores on the whole graph. Items have no id embedding.

    x = a user's embedding, or an item's [x^m W_m + b_m at length 1, of each modality]
    A = the normalised user-item graph; an epoch keeps a share keep_rate of its edges, drawn with weight
        1 / sqrt(deg u * deg i), which is the local-aware extraction
    h = mean(x, Ax, ..., A^L x), plus S^n x for the items, with S FREEDOM's item graph
    L = BPR + reg_weight * InfoNCE(dropout(h), dropout(h)), the mean over the batch's users and over its positives
    """

    settings_class = PglSettings
    table_copies = 14
    loss_terms = ("bpr", "contrast")

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        settings, width = self.settings, self.settings.embedding_size
        self.features = self.load_features(dataset, settings.train_features, projected=True)
        self.projections = nn.ModuleList(ops.Linear(f.width, width) for f in self.features)
        tables = [nn.init.xavier_uniform_(torch.empty(self.n_users, width)) for _ in self.features]
        self.user_embedding = nn.Parameter(torch.cat(tables, 1))
        self.item_graph = self.blended_graph(dataset, settings.modality_weights, settings.knn_k)
        self.full_graph = self.principal_graph = ops.bipartite(self.interactions).normalized()

    def start_epoch(self) -> None:
        self.principal_graph = ops.pruned(self.interactions, self.settings.keep_rate)

    def _embed(self, batch: Interaction | None = None) -> tuple[Tensor, Tensor]:
        (_, items, nodes), graph = self.batch_rows(batch), self.principal_graph if self.training else self.full_graph
        x = torch.cat([ops.normalize(p(f.table)) for f, p in zip(self.features, self.projections, strict=True)], 1)
        behaviour = ops.light_gcn(graph, torch.cat([self.user_embedding, x]), self.settings.n_ui_layers, nodes)
        content = ops.hops(self.item_graph, x, self.settings.n_mm_layers, items)
        return behaviour[: -len(content)], behaviour[-len(content) :] + content

    def forward(self) -> tuple[Tensor, Tensor]:
        return self._embed()

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor]:
        settings, (users, items) = self.settings, self._embed(interaction)
        (positives, negatives), contrast = items.chunk(2), users.new_zeros(())
        for x in (users, positives) if settings.reg_weight else ():
            one, other = (ops.dropout(x, settings.dropout) for _ in range(2))
            contrast = contrast + ops.info_nce(one, other, settings.temperature, settings.train_batch_size) / 2
        return ops.bpr_loss(users, positives - negatives), settings.reg_weight * contrast
