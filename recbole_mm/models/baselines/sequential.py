"""RecBole's sequential models, trained and scored on the same pairs and candidates as all others."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.utils import InputType, ModelType
from torch import Tensor

from recbole_mm import ops
from recbole_mm.bundle.encoders import ModelEncoder
from recbole_mm.errors import UserError
from recbole_mm.events.histories import Histories
from recbole_mm.io.domains import MAIN
from recbole_mm.models.contract import Config, Model, TrainingData

# Importing RecBole's SINE turns on autograd's anomaly detection for the whole process, which slows every model.
with torch.autograd.set_detect_anomaly(torch.is_anomaly_enabled()):
    from recbole.model import sequential_recommender as stock

_USERS_PER_BLOCK = 2048


class _OnHistories(Model):
    """A training pair is predicted from the user's events before it, and a user is scored from all their events."""

    type = ModelType.GENERAL
    input_type = InputType.POINTWISE
    takes_negatives = False

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        events = dataset.histories()
        if not dataset.is_ordered or config["loss_type"] != "CE":
            raise UserError(f"{config['model']} needs a dataset that `prepare` has split by time, and loss_type CE.")
        super().__init__(config, dataset)
        keys, firsts = np.unique(events.owners * self.n_items + events.items, return_index=True)
        arrays = events.offsets, events.items.astype(np.int64), keys, firsts
        self.offsets, self.sequence, self.keys, self.firsts = (torch.from_numpy(x).to(self.device) for x in arrays)
        self._users: Tensor | None = None

    def _before(self, users: Tensor, ends: Tensor) -> dict[str, Tensor]:
        starts = self.offsets[users].maximum(ends - self.max_seq_length)
        places = starts[:, None] + torch.arange(self.max_seq_length, device=self.device)
        items = self.sequence[places.clamp_max(len(self.sequence) - 1)] * (places < ends[:, None])
        return {self.ITEM_SEQ: items, self.ITEM_SEQ_LEN: (ends - starts).clamp_min(1)}

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        users, items = interaction[self.USER_ID], interaction[self.ITEM_ID]
        ends = self.firsts[torch.searchsorted(self.keys, users * self.n_items + items)]
        return super().calculate_loss(Interaction(self._before(users, ends) | {self.POS_ITEM_ID: items}))

    def train(self, mode: bool = True) -> Self:
        self._users = None
        return super().train(mode)

    @torch.no_grad()
    def vectors(self) -> Mapping[str, tuple[Tensor, Tensor]]:
        if self._users is None:
            blocks = torch.arange(len(self.offsets) - 1, device=self.device).split(_USERS_PER_BLOCK)
            self._users = torch.cat([self(*self._before(users, self.offsets[users + 1]).values()) for users in blocks])
        return {MAIN: (self._users, self.item_embedding.weight)}

    def history_encoder(self) -> ModelEncoder:
        @torch.no_grad()
        def network(histories: Histories) -> np.ndarray:
            latest = histories.latest(self.max_seq_length)
            items = np.zeros((latest.n_lists, self.max_seq_length), np.int64)
            items[np.arange(self.max_seq_length) < latest.lengths[:, None]] = latest.items + 1
            inputs = (torch.from_numpy(x).to(self.device) for x in (items, latest.lengths.clip(min=1)))
            return self(*inputs).numpy(force=True)

        return ModelEncoder(self.item_embedding.weight[1:].numpy(force=True), network)

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        users, items = self.vectors()[MAIN]
        return ops.linear(users[interaction[self.USER_ID]], items)


class SASRec(_OnHistories, stock.SASRec):
    pass


class GRU4Rec(_OnHistories, stock.GRU4Rec):
    pass


SEQUENTIAL: dict[str, type[Model]] = {"SASRec": SASRec, "GRU4Rec": GRU4Rec}
