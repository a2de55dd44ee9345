"""The base of models that score by dot products."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, Self, TypeVar, cast

import torch
from recbole.data.interaction import Interaction
from torch import Tensor

from recbole_mm import ops
from recbole_mm.io.domains import MAIN
from recbole_mm.models.contract import Config, Model, Settings, TrainingData, TrainingPair

S = TypeVar("S", bound=Settings)


def interaction_graph(dataset: TrainingData, device: torch.device) -> ops.Graph:
    """A dataset's interactions as a [U, I] graph of ones."""
    rows = dataset.interactions()
    return ops.Graph.from_edges(rows.users.to(device), rows.items.to(device), (dataset.user_num, dataset.item_num))


def xavier_linear(in_width: int, out_width: int, bias: bool = True) -> ops.Linear:
    layer = ops.Linear(in_width, out_width, bias)
    torch.nn.init.xavier_normal_(layer.weight)
    return layer


class EmbeddingModel(Model, Generic[S]):
    """A model whose score is the dot product of a user's and an item's vector, both made by `forward`."""

    def __init__(self, config: Config, dataset: TrainingData | TrainingPair) -> None:
        super().__init__(config, dataset)
        ops.keep_freed_memory()
        self.settings = cast(S, self.settings_class.read(config))
        self.id_maps = dataset.id_maps()
        self.other_parameter_name = ["epoch"]
        self._common_seed = None if config["single_spec"] else config["seed"]
        self._may_halve = config["float_precision"] == "auto"
        self._is_told_of_epochs = False
        self._cache: dict[str, Any] = {}  # for one evaluation

    def begin_epoch(self, epoch: int) -> None:
        """Processes that train together draw the same numbers here, and so prune the same edges."""
        self._is_told_of_epochs, together = True, self._common_seed is not None
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else [], enabled=together):
            if together:
                torch.manual_seed(hash((self._common_seed, epoch)))
            super().begin_epoch(epoch)

    def train(self, mode: bool = True) -> Self:
        """RecBole's own trainers know no `begin_epoch`, but call this once at the start of each epoch."""
        super().train(mode)
        if mode:
            self._cache.clear()
            if not self._is_told_of_epochs:
                self.begin_epoch(self.epoch + 1)
                self._is_told_of_epochs = False
        return self

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._cache.clear()
        return super().load_state_dict(*args, **kwargs)

    def _cached(self, key: str, compute: Callable[[], Any]) -> Any:
        if self.training:
            return compute()
        if key not in self._cache:
            with torch.no_grad():
                self._cache[key] = compute()
        return self._cache[key]

    def embeddings(self) -> Any:
        """`forward()`, computed once for a whole evaluation."""
        return self._cached("embeddings", self.forward)

    def vectors(self) -> Mapping[str, tuple[Tensor, Tensor]]:
        return {MAIN: self.embeddings()}

    def _sides(self, interaction: Interaction) -> tuple[Tensor, Tensor, str]:
        """The vectors of the interaction's users, the vectors of all items, and the name of the item field."""
        users, items = self.embeddings()
        return ops.take(users, interaction[self.USER_ID]), items, self.ITEM_ID

    def predict(self, interaction: Interaction) -> Tensor:
        users, items, item_field = self._sides(interaction)
        scores, links = ops.dot(users, ops.take(items, interaction[item_field])), self.links()
        return scores + links.pair_scores(interaction[self.USER_ID], interaction[item_field]) if links else scores

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        (users, items, item_field), links = self._sides(interaction), self.links()
        scores = ops.linear(users, self._cached(item_field, lambda: ops.as_weight(items))).view(-1)
        return links.add_to(scores, interaction[self.USER_ID]) if links else scores
