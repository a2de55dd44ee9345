"""FREEDOM: Zhou and Shen, "A Tale of Two Graphs: Freezing and Denoising Graph Structures for Multimodal
Recommendation", ACM MM 2023."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.multimodal.base import MultimodalRecommender


class FreedomSettings(Settings):
    embedding_size: PositiveInt
    n_ui_layers: NonNegativeInt
    n_mm_layers: NonNegativeInt
    knn_k: PositiveInt
    knn_weights: Literal["one", "cosine"]
    modality_weights: dict[str, NonNegativeFloat] | None
    dropout: Annotated[float, Field(ge=0, lt=1)]
    reg_weight: NonNegativeFloat
    train_features: bool


class FREEDOM(MultimodalRecommender[FreedomSettings]):
    """A frozen item graph from content, and a user-item graph that is pruned anew each epoch.

    S   = sum_m w_m D^-1/2 S_m D^-1/2, with S_m the k nearest items by cosine in modality m
    A   = the user-item graph, symmetrically normalised; training keeps a share 1 - dropout of its edges,
          drawn with weight 1 / sqrt(deg u * deg i)
    h   = mean(E, AE, ..., A^L E), plus S^n E_items for the items
    L   = BPR(h_u, h_i, h_j) + reg_weight * sum_m BPR(h_u, x_i^m W_m, x_j^m W_m)

    The paper's projection has a bias, which cancels in the difference that BPR takes.
    """

    settings_class = FreedomSettings
    needs_vectors = False
    loss_terms = ("bpr", "modality")

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        settings = self.settings
        self.embedding = self.node_embedding(settings.embedding_size)
        self.features = self.load_features(dataset, settings.train_features, projected=True)
        self.projections = nn.ModuleList(
            ops.Linear(f.width, settings.embedding_size, bias=False) for f in self.features
        )

        by_cosine = settings.knn_weights == "cosine"
        self.item_graph = self.blended_graph(dataset, settings.modality_weights, settings.knn_k, by_cosine)  # [I, I]
        self.full_graph = self.pruned_graph = ops.bipartite(self.interactions).normalized()  # [U + I, U + I]

    def start_epoch(self) -> None:
        self.pruned_graph = ops.pruned(self.interactions, 1 - self.settings.dropout)

    def _embed(self, nodes: Tensor | None = None, items: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The users and then the items among `nodes`; `items` are the latter's item numbers."""
        graph = self.pruned_graph if self.training else self.full_graph
        behaviour = ops.light_gcn(graph, self.embedding, self.settings.n_ui_layers, nodes)
        content = ops.hops(self.item_graph, self.split_nodes(self.embedding)[1], self.settings.n_mm_layers, items)
        return behaviour[: -len(content)], behaviour[-len(content) :] + content

    def forward(self) -> tuple[Tensor, Tensor]:
        """Embed all users and items as [U, d] and [I, d]."""
        return self._embed()

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor, Tensor]:
        positive, negative = interaction[self.ITEM_ID], interaction[self.NEG_ITEM_ID]
        users, items = self._embed(self.batch_nodes(interaction), self.batch_items(interaction))
        positives, negatives = items.chunk(2)

        modality_loss = users.new_zeros(())
        if self.settings.reg_weight:
            for features, project in zip(self.features, self.projections, strict=True):
                both = features.present[positive] * features.present[negative]
                differences = ops.row_differences(features.table, positive, negative, both)  # [batch, width]
                differences = ops.halved(differences, self.device) if self._may_halve else differences
                modality_loss = modality_loss + ops.bpr_loss(users, project(differences))
        return ops.bpr_loss(users, positives - negatives), self.settings.reg_weight * modality_loss
