"""An example of a sequential model that lives outside recbole_mm."""

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.sequential import CausalModel, SequentialSettings


class GruSettings(SequentialSettings):
    embedding_size: PositiveInt = 64
    dropout: float = Field(0.3, ge=0, lt=1)


class ContentGRU(CausalModel[GruSettings]):
    """A GRU over a history's items, each of which is an id's embedding plus a linear map of its content."""

    settings_class = GruSettings

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        width = self.settings.embedding_size
        self.embedding = nn.Embedding(self.n_items, width)
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.features = self.load_features(dataset)
        self.maps = nn.ModuleList(ops.Linear(features.width, width, bias=False) for features in self.features)
        self.gru = nn.GRU(width, width, batch_first=True)

    def item_vectors(self) -> Tensor:
        """[items, width]"""
        content = (linear(features.table) for linear, features in zip(self.maps, self.features, strict=True))
        return sum(content, self.embedding.weight)

    def encode_places(self, windows: Tensor, items: Tensor) -> Tensor:
        """[windows, places, width]. The padding comes after a window's items, so it changes none of their vectors."""
        inputs = ops.dropout(nn.functional.embedding(windows, items), self.settings.dropout, self.training)
        return self.gru(inputs)[0]
