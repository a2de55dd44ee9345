"""An example of a model that lives outside recbole_mm."""

from pydantic import NonNegativeFloat, PositiveInt
from recbole.data.interaction import Interaction
from torch import Tensor

from recbole_mm import ops
from recbole_mm.models.base import Settings
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.multimodal import MultimodalRecommender


class ContentSettings(Settings):
    embedding_size: PositiveInt
    knn_k: PositiveInt
    content_weight: NonNegativeFloat


class ContentMF(MultimodalRecommender[ContentSettings]):
    """Matrix factorisation in which an item also borrows the embeddings of its content neighbours."""

    settings_class = ContentSettings
    needs_vectors = False

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        self.embedding = self.node_embedding(self.settings.embedding_size)
        graphs = [self.content_graph(dataset, name, self.settings.knn_k) for name in self.modalities]
        self.item_graph = ops.blend([self.settings.content_weight / len(graphs)] * len(graphs), graphs)

    def forward(self) -> tuple[Tensor, Tensor]:
        users, items = self.split_nodes(self.embedding)
        return users, items + self.item_graph @ items

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        users, items = self()
        positives, negatives = ops.take(items, self.batch_items(interaction)).chunk(2)
        return ops.bpr_loss(ops.take(users, interaction[self.USER_ID]), positives - negatives)
