"""The bases of sequential models."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType
from torch import Tensor

from recbole_mm import ops
from recbole_mm.bundle.encoders import ModelEncoder
from recbole_mm.errors import UserError
from recbole_mm.events.ragged import Ragged
from recbole_mm.models.base import EmbeddingModel
from recbole_mm.models.contract import EXAMPLE, Config, Settings, Size, TrainingData
from recbole_mm.models.multimodal.base import FeatureList, Features
from recbole_mm.models.sequential import windows as cutting

_WINDOWS_PER_BLOCK = 1024  # that are encoded at once for an evaluation


class SequentialSettings(Settings):
    MAX_ITEM_LIST_LENGTH: PositiveInt = 50
    n_negatives: PositiveInt | None = None


S = TypeVar("S", bound=SequentialSettings)


def window_length(config: Config) -> int:
    return SequentialSettings.read(config).MAX_ITEM_LIST_LENGTH


class SequentialModel(EmbeddingModel[S], GeneralRecommender, ABC):
    """A model whose score is the dot product of a history's vector and an item's.

    A subclass gives `item_vectors` and `encode`. Each event but a user's first is one example, which is predicted
    from the window of the `MAX_ITEM_LIST_LENGTH` events before it by `next_item_loss`.
    """

    input_type = InputType.POINTWISE
    takes_negatives = False
    takes_content = is_sequential = True
    settings_class: ClassVar[type[Settings]] = SequentialSettings

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        if not isinstance(self.settings, SequentialSettings):
            raise UserError(f"The settings_class of {type(self).__name__} must be a subclass of SequentialSettings.")
        self.histories = cutting.ordered_histories(config, dataset)
        self.window_length = window_length(config)
        arrays = self.histories.items.astype(np.int64), *self.spans(self.histories, self.window_length)
        self._events, self._starts, self._stops = (torch.from_numpy(array).to(self.device) for array in arrays)

    @abstractmethod
    def item_vectors(self) -> Tensor:
        """[I, d], with row 0 for padding."""

    @abstractmethod
    def encode(self, windows: Tensor, items: Tensor) -> Tensor:
        """[B, d], for `windows` [B, window_length] of at least one item each. `items` are the `item_vectors`."""

    @classmethod
    def spans(cls, histories: Ragged, length: int) -> cutting.Spans:
        """The window of each training example."""
        return cutting.before_each_event(histories, length)

    @classmethod
    def n_examples(cls, config: Config, dataset: TrainingData) -> int:
        return len(cls.spans(cutting.ordered_histories(config, dataset), window_length(config)).stops)

    @classmethod
    def memory_need(cls, config: Config, size: Size) -> dict[str, int]:
        """A user has one vector and no parameters."""
        return super().memory_need(config, size._replace(users=size.users // cls.table_copies))

    def load_features(self, dataset: TrainingData) -> FeatureList:
        """The item vectors of each modality that has some. A model that never calls this uses no content."""
        modalities = {name: own for name, own in dataset.modalities().items() if own.vectors is not None}
        if not modalities:
            raise UserError(
                f"{type(self).__name__} needs item vectors, and {dataset.dataset_path} has none. "
                "Prepare it with --items and --text_encoder."
            )
        self.modalities = list(modalities)
        return FeatureList(Features(modality, trained=False) for modality in modalities.values())

    def batch_windows(self, interaction: Interaction) -> tuple[Tensor, Tensor]:
        """A batch's windows [B, window_length], and the item [B] that follows each."""
        starts, stops = self._starts[interaction[EXAMPLE]], self._stops[interaction[EXAMPLE]]
        return cutting.windows_of(self._events, starts, stops, self.window_length), self._events[stops]

    def next_item_loss(self, vectors: Tensor, targets: Tensor, items: Tensor) -> Tensor:
        """The mean cross-entropy of `targets` [N] by the scores of `vectors` [N, d]. A target of 0 is left out.

        The softmax is over all items, or over the target and `n_negatives` random items, if those are fewer.
        The whole batch shares one uniform draw of them.
        """
        if vectors.is_cpu:  # a GPU would wait for the host to count the targets, so it scores the padding too
            filled = targets.nonzero()[:, 0]
            vectors, targets = ops.take(vectors, filled), targets[filled]
        count = self.settings.n_negatives
        if count and count < self.n_items - 1:
            negatives = torch.randint(1, self.n_items, (count,), device=targets.device)
            is_target = negatives == targets[:, None]
            wrong = ops.linear(vectors, ops.take(items, negatives)).masked_fill(is_target, -torch.inf)
            logits = torch.column_stack([ops.dot(vectors, ops.take(items, targets)), wrong])
            return ops.weighted_mean(-logits.log_softmax(1)[:, 0], targets.sign())
        if vectors.is_cpu:
            return ops.softmax_loss(vectors, items[1:], targets - 1)
        return F.cross_entropy(vectors @ items[1:].T, targets - 1, ignore_index=-1)

    def calculate_loss(self, interaction: Interaction) -> Any:
        (windows, targets), items = self.batch_windows(interaction), self.item_vectors()
        return self.next_item_loss(self.encode(windows, items), targets, items)

    def _history_vectors(self, histories: Ragged, items: Tensor) -> Tensor:
        """[lists, d]. An empty history has zeros."""
        vectors, filled = items.new_zeros(histories.n_lists, items.shape[1]), np.flatnonzero(histories.lengths)
        for start in range(0, len(filled), _WINDOWS_PER_BLOCK):
            rows = filled[start : start + _WINDOWS_PER_BLOCK]
            encoded = self.encode(cutting.latest_windows(histories.take(rows), self.window_length, self.device), items)
            if encoded.shape != (len(rows), items.shape[1]):
                raise UserError(
                    f"{type(self).__name__}.encode must return one vector for each window, as wide as an item's: "
                    f"{[len(rows), items.shape[1]]}. It gave {list(encoded.shape)}."
                )
            vectors[torch.from_numpy(rows).to(self.device)] = encoded
        return vectors

    def forward(self) -> tuple[Tensor, Tensor]:
        items = self.item_vectors()
        if items.ndim != 2 or len(items) != self.n_items:
            raise UserError(
                f"{type(self).__name__}.item_vectors must return a table [{self.n_items}, d], with row 0 for padding. "
                f"It gave {list(items.shape)}."
            )
        return self._history_vectors(self.histories, items), items

    def history_encoder(self) -> ModelEncoder:
        items = self._cached("items", self.item_vectors)

        @torch.no_grad()
        def network(histories: Ragged, users: np.ndarray) -> np.ndarray:
            return self._history_vectors(histories.renumbered(histories.items + 1), items).numpy(force=True)

        return ModelEncoder(items[1:].numpy(force=True), network)


class CausalModel(SequentialModel[S]):
    """A sequential model whose vector at a place reads no later place, so that one pass predicts a whole window.

    A subclass gives `item_vectors` and `encode_places`. An example is a window, and the windows do not overlap.
    """

    @abstractmethod
    def encode_places(self, windows: Tensor, items: Tensor) -> Tensor:
        """[B, window_length, d]: at each place, the vector of the window up to it. Those of padding are not read."""

    def encode(self, windows: Tensor, items: Tensor) -> Tensor:
        rows = torch.arange(len(windows), device=windows.device)
        return self.encode_places(windows, items)[rows, cutting.lengths_of(windows) - 1]

    @classmethod
    def spans(cls, histories: Ragged, length: int) -> cutting.Spans:
        return cutting.without_overlap(histories, length)

    def batch_targets(self, interaction: Interaction) -> Tensor:
        """[B, window_length]: the item that follows each place of the `batch_windows`, and 0 for padding."""
        starts, stops = self._starts[interaction[EXAMPLE]], self._stops[interaction[EXAMPLE]]
        return cutting.windows_of(self._events, starts + 1, stops + 1, self.window_length)

    def calculate_loss(self, interaction: Interaction) -> Any:
        items, targets = self.item_vectors(), self.batch_targets(interaction).flatten()
        vectors = self.encode_places(self.batch_windows(interaction)[0], items).flatten(0, 1)
        return self.next_item_loss(vectors, targets, items)
