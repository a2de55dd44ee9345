"""MMGCN: Wei, Wang, Nie, He, Hong and Chua, "MMGCN: Multi-modal Graph Convolution Network for Personalized
Recommendation of Micro-video", ACM MM 2019."""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings, xavier_linear
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.multimodal.base import Features, MultimodalRecommender


class MmgcnSettings(Settings):
    embedding_size: PositiveInt
    content_size: PositiveInt
    n_ui_layers: PositiveInt
    train_embeddings: bool
    reg_weight: NonNegativeFloat


class Layer(nn.Module):
    """One hop in one modality, for the nodes in `rows`."""

    def __init__(self, width: int, id_width: int) -> None:
        super().__init__()
        self.aggregate = xavier_linear(width, width, bias=False)
        self.own = xavier_linear(width, id_width)
        self.combine = xavier_linear(width + id_width, id_width)

    def forward(self, graph: ops.Graph, x: Tensor, ids: Tensor, rows: Tensor | None) -> Tensor:
        around = F.leaky_relu_(self.aggregate(graph.times(x, rows)))
        own = F.leaky_relu_(self.own(ops.take(x, rows))) + ops.take(ids, rows)
        left, right = self.combine.weight.tensor_split([x.shape[1]], 1)  # which saves joining the two
        return F.leaky_relu_(ops.linear(around, left, self.combine.bias) + ops.linear(own, right))


class ModalGcn(nn.Module):
    """One modality's preferences, and its layers."""

    def __init__(self, features: Features, n_users: int, settings: MmgcnSettings) -> None:
        super().__init__()
        is_wide = features.width >= 2 * settings.content_size
        width, id_width = settings.content_size if is_wide else features.width, settings.embedding_size
        self.features = features
        self.projection = ops.Linear(features.width, width) if is_wide else nn.Identity()
        self.preference = nn.Parameter(nn.init.xavier_normal_(torch.empty(n_users, width)), settings.train_embeddings)
        self.layers = nn.ModuleList(Layer(id_width if n else width, id_width) for n in range(settings.n_ui_layers))

    def forward(self, graph: ops.Graph, ids: Tensor, nodes: Tensor | None) -> Tensor:
        x = ops.normalize(torch.cat([self.preference, self.projection(self.features.table)]))
        for layer in self.layers:
            x = layer(graph, x, ids, nodes if layer is self.layers[-1] else None)
        return x


class MMGCN(MultimodalRecommender[MmgcnSettings]):
    """A graph convolution for each modality, tied together by an id embedding that every layer adds.

    x^0     = a user's preference, or an item's features, at length 1
    h^l_a   = LeakyReLU(W_1 mean of x^(l-1)_b over the neighbours b of node a)
    x^l_a   = LeakyReLU(W_3 [h^l_a, LeakyReLU(W_2 x^(l-1)_a) + id_a])
    score   = mean_m x^L_u . mean_m x^L_i
    L       = BPR + reg_weight * the mean squares of the batch's ids and preferences
    """

    settings_class = MmgcnSettings
    table_copies = 56
    row_floats = 70
    loss_terms = ("bpr", "l2")

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        settings = self.settings
        self.graph = ops.bipartite(self.interactions).row_normalized()
        ids = nn.init.xavier_normal_(torch.empty(self.n_users + self.n_items, settings.embedding_size))
        self.embedding = nn.Parameter(ids, settings.train_embeddings)
        features = self.load_features(dataset, projected=True)
        self.gcns = nn.ModuleList(ModalGcn(f, self.n_users, settings) for f in features)

    def _embed(self, nodes: Tensor | None = None) -> Tensor:
        return torch.stack([gcn(self.graph, self.embedding, nodes) for gcn in self.gcns]).mean(0)

    def forward(self) -> tuple[Tensor, Tensor]:
        return self.split_nodes(self._embed())

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor]:
        nodes = self.batch_nodes(interaction)
        users, positives, negatives = self._embed(nodes).chunk(3)
        ids = ops.take(self.embedding, nodes).tensor_split([len(users)])
        preferences = (ops.take(gcn.get_parameter("preference"), nodes[: len(users)]) for gcn in self.gcns)
        l2 = ops.mean_squares(*ids, *preferences)
        return ops.bpr_loss(users, positives - negatives), self.settings.reg_weight * l2
