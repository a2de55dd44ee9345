"""RecBole's sequential models, trained and scored on the same split and candidates as all others."""

import copy
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from recbole.data.interaction import Interaction
from recbole.data.transform import InverseItemSequence, MaskItemSequence
from recbole.utils import InputType, ModelType
from torch import Tensor

from recbole_mm import ops
from recbole_mm.bundle.encoders import ModelEncoder
from recbole_mm.errors import UserError
from recbole_mm.events.ragged import Ragged
from recbole_mm.io.domains import MAIN
from recbole_mm.models.contract import EXAMPLE, Config, Model, TrainingData
from recbole_mm.models.sequential import windows as cutting
from recbole_mm.models.sequential.base import window_length

# Importing RecBole's SINE turns on autograd's anomaly detection for the whole process, which slows every model.
with torch.autograd.set_detect_anomaly(torch.is_anomaly_enabled()):
    from recbole.model import sequential_recommender as stock

_USERS_PER_BLOCK = 2048


class _Adapter(Model):
    """Put before one of RecBole's classes, it hands that class the windows that RecBole's own pipeline would.

    The loss is RecBole's. A score is the dot product of `history_vectors` and `item_vectors`, which a subclass changes
    if its model scores in another way, so that the test's histories can include the validation item.
    """

    type = ModelType.GENERAL
    input_type = InputType.POINTWISE
    takes_negatives = False
    is_sequential = True
    forward_takes: ClassVar[tuple[str, ...]] = ("windows", "lengths")  # and perhaps "users"
    loss_types: ClassVar[tuple[str, ...]] = ("CE", "BPR")

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        histories = cutting.ordered_histories(config, dataset)
        if config["loss_type"] not in self.loss_types:
            choices = " or ".join(self.loss_types)
            raise UserError(f"Setting loss_type={config['loss_type']!r}: {config['model']} takes {choices}.")
        super().__init__(config, self._described(config, dataset))
        self._histories, self._draws_negatives = histories, config["loss_type"] == "BPR"
        arrays = histories.offsets, histories.items.astype(np.int64), histories.owners
        self._offsets, self._events, self._owners = map(self._tensor, arrays)
        self._predicted = self._tensor(cutting.before_each_event(histories, self.max_seq_length).stops)
        if config["is_of_format_2"]:
            pairs = np.unique(histories.owners * self.n_items + histories.items, return_index=True)
            self._pair_keys, self._first_events = map(self._tensor, pairs)
        self._user_vectors: Tensor | None = None

    @staticmethod
    def _described(config: Config, dataset: Any) -> SimpleNamespace:
        """What the models ask of RecBole's dataset of sequences."""
        lengths = {dataset.iid_field + config["LIST_SUFFIX"]: window_length(config)}
        return SimpleNamespace(
            num=dataset.num, user_num=dataset.user_num, item_num=dataset.item_num, field2seqlen=lengths
        )

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    @classmethod
    def n_examples(cls, config: Config, dataset: TrainingData) -> int | None:
        """Each event but a user's first. Runs of format 2 go on as they began, with one example for each pair."""
        histories = cutting.ordered_histories(config, dataset)
        return None if config["is_of_format_2"] else len(cutting.before_each_event(histories, 1).stops)

    def _events_of(self, interaction: Interaction) -> Tensor:
        """The positions of the events that a batch predicts."""
        if EXAMPLE in interaction:
            return self._predicted[interaction[EXAMPLE]]
        keys = interaction[self.USER_ID] * self.n_items + interaction[self.ITEM_ID]
        return self._first_events[torch.searchsorted(self._pair_keys, keys)]

    def _batch(self, users: Tensor, windows: Tensor) -> Interaction:
        lengths = cutting.lengths_of(windows).clamp_min(1)
        return Interaction({self.USER_ID: users, self.ITEM_SEQ: windows, self.ITEM_SEQ_LEN: lengths})

    def transformed(self, batch: Interaction) -> Interaction:
        """A training batch after the `transform` that RecBole's settings name for the model."""
        return batch

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        events = self._events_of(interaction)
        users, positives = self._owners[events], self._events[events]
        starts = self._offsets[users].maximum(events - self.max_seq_length)
        batch = self._batch(users, cutting.windows_of(self._events, starts, events, self.max_seq_length))
        batch[self.POS_ITEM_ID] = positives
        if self._draws_negatives:  # as RecBole does: any item but the positive
            others = torch.randint_like(positives, 1, self.n_items - 1)
            batch[self.NEG_ITEM_ID] = others + (others >= positives)
        return super().calculate_loss(self.transformed(batch))

    def history_vectors(self, users: Tensor, windows: Tensor) -> Tensor:
        inputs = {"users": users, "windows": windows, "lengths": cutting.lengths_of(windows)}
        return self(*(inputs[name] for name in self.forward_takes))

    def item_vectors(self) -> Tensor:
        return self.item_embedding.weight

    @torch.no_grad()
    def _encoded(self, histories: Ragged, users: np.ndarray) -> Tensor:
        """An empty history has zeros."""
        vectors = torch.zeros(len(users), self.item_vectors().shape[1], device=self.device)
        filled = np.flatnonzero(histories.lengths)
        for start in range(0, len(filled), _USERS_PER_BLOCK):
            rows = filled[start : start + _USERS_PER_BLOCK]
            windows = cutting.latest_windows(histories.take(rows), self.max_seq_length, self.device)
            vectors[self._tensor(rows)] = self.history_vectors(self._tensor(users[rows]), windows)
        return vectors

    def train(self, mode: bool = True) -> Self:
        self._user_vectors = None
        return super().train(mode)

    @torch.no_grad()
    def vectors(self) -> Mapping[str, tuple[Tensor, Tensor]]:
        if self._user_vectors is None:
            self._user_vectors = self._encoded(self._histories, np.arange(self._histories.n_lists))
        return {MAIN: (self._user_vectors, self.item_vectors())}

    def history_encoder(self) -> ModelEncoder:
        def network(histories: Ragged, users: np.ndarray) -> np.ndarray:
            return self._encoded(histories.renumbered(histories.items + 1), users + 1).numpy(force=True)

        return ModelEncoder(self.item_vectors()[1:].numpy(force=True), network)

    def predict(self, interaction: Interaction) -> Tensor:
        users, items = self.vectors()[MAIN]
        return ops.dot(users[interaction[self.USER_ID]], items[interaction[self.ITEM_ID]])

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        users, items = self.vectors()[MAIN]
        return ops.linear(users[interaction[self.USER_ID]], items)


class BERT4Rec(_Adapter, stock.BERT4Rec):
    """An item's bias is a further coordinate of its vector."""

    def __init__(self, config: Any, dataset: TrainingData) -> None:
        config = _copied(config)
        self._mask, self._sizes = MaskItemSequence(config), self._described(config, dataset)
        super().__init__(config, dataset)
        if self._mask.mask_item_length < 1:
            raise UserError(f"Setting mask_ratio={self.mask_ratio}: of MAX_ITEM_LIST_LENGTH, that is not one item.")
        if self.n_items - 1 <= min(self.max_seq_length, self._histories.distinct().lengths.max()):
            raise UserError("BERT4Rec draws an item that a window lacks, and one has all. Lower MAX_ITEM_LIST_LENGTH.")

    def transformed(self, batch: Interaction) -> Interaction:
        return self._mask(self._sizes, batch)

    def history_vectors(self, users: Tensor, windows: Tensor) -> Tensor:
        lengths = cutting.lengths_of(windows)
        outputs = self(self.reconstruct_test_data(windows, lengths))
        return F.pad(self.gather_indexes(outputs, lengths - 1), (0, 1), value=1.0)

    def item_vectors(self) -> Tensor:
        return torch.column_stack([self.item_embedding.weight[: self.n_items], self.output_bias])


class Caser(_Adapter, stock.Caser):
    forward_takes = ("users", "windows")


class CORE(_Adapter, stock.CORE):
    forward_takes = ("windows",)
    loss_types = ("CE",)

    def item_vectors(self) -> Tensor:
        return F.normalize(self.item_embedding.weight) / self.temperature


class FOSSIL(_Adapter, stock.FOSSIL):
    forward_takes = ("windows", "lengths", "users")


class FPMC(_Adapter, stock.FPMC):
    """Its two factorisations lie side by side."""

    loss_types = ("BPR",)

    def history_vectors(self, users: Tensor, windows: Tensor) -> Tensor:
        last_items = windows.gather(1, cutting.lengths_of(windows)[:, None] - 1)[:, 0]
        return torch.cat([self.UI_emb(users), self.LI_emb(last_items)], 1)

    def item_vectors(self) -> Tensor:
        return torch.cat([self.IU_emb.weight, self.IL_emb.weight], 1)


class GCSAN(_Adapter, stock.GCSAN):
    pass


class GRU4Rec(_Adapter, stock.GRU4Rec):
    pass


class HGN(_Adapter, stock.HGN):
    forward_takes = ("windows", "users")

    def item_vectors(self) -> Tensor:
        return self.item_embedding_for_prediction.weight


class HRM(_Adapter, stock.HRM):
    forward_takes = ("windows", "users", "lengths")


class LightSANs(_Adapter, stock.LightSANs):
    pass


class NARM(_Adapter, stock.NARM):
    pass


class NextItNet(_Adapter, stock.NextItNet):
    forward_takes = ("windows",)


class NPE(_Adapter, stock.NPE):
    forward_takes = ("windows", "users")

    def item_vectors(self) -> Tensor:
        return self.item_embedding.weight.relu()


class RecBoleSASRec(_Adapter, stock.SASRec):
    """The name SASRec is that of our own."""


class SHAN(_Adapter, stock.SHAN):
    """It is scored on windows with the padding in front, as it is trained. RecBole's `full_sort_predict` forgets to."""

    def __init__(self, config: Any, dataset: TrainingData) -> None:
        config = _copied(config)
        self._put_padding_first = InverseItemSequence(config)
        super().__init__(config, dataset)

    def transformed(self, batch: Interaction) -> Interaction:
        return self._put_padding_first(None, batch)

    def history_vectors(self, users: Tensor, windows: Tensor) -> Tensor:
        return self(self.transformed(self._batch(users, windows))[self.INVERSE_ITEM_SEQ], users)


class SINE(_Adapter, stock.SINE):
    pass


class SRGNN(_Adapter, stock.SRGNN):
    pass


class STAMP(_Adapter, stock.STAMP):
    pass


def _copied(config: Any) -> Any:
    """RecBole's transforms write the names of their fields into the config, and those are no settings of the run."""
    result = copy.copy(config)
    result.final_config_dict = dict(config.final_config_dict)
    return result


ADAPTED: dict[str, type[Model]] = {model.__name__: model for model in _Adapter.__subclasses__()}

_REASONS = {
    "DIEN DIN": "it predicts clicks from labelled rows, and does not rank all items",
    "FDSA GRU4RecF SASRecF": "it embeds RecBole's fields of .item. For content, take SASRec with item_input=both",
    "FEARec": "its loss never returns if all the examples with one target have the same window",
    "GRU4RecKG KSR": "it needs the embeddings of a knowledge graph",
    "RepeatNet TransRec": "its scores are no dot products, so its test histories could not include the validation item",
    "S3Rec": "it is pre-trained in a run of its own, on RecBole's fields of .item",
}
REFUSED = {name: reason for names, reason in _REASONS.items() for name in names.split()}
