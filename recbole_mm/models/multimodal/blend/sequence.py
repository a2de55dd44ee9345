"""MMBlend's first stage for histories that have an order."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from recbole.data.interaction import Interaction
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.bundle.encoders import SequenceEncoder
from recbole_mm.events.histories import Histories
from recbole_mm.io.modality import Modality
from recbole_mm.models.contract import EXAMPLE, Config, TrainingData
from recbole_mm.models.multimodal.blend.content import ContentVectors
from recbole_mm.models.multimodal.blend.settings import MmblendSettings
from recbole_mm.ops.graph import Pattern

_START_SPREAD = 0.05
_PLACE_POWER = 0.7
_ID_DECAY = 10  # times the weight decay, where there is content, so that an id holds only what content cannot
_NETWORK_RATE = 0.2  # times the learning rate
_FEWEST_STEPS = 300


def predicted_events(histories: Histories) -> np.ndarray:
    """The positions of all events but each user's first."""
    return np.flatnonzero(np.arange(len(histories.items)) > histories.offsets[histories.owners])


def settings_for(config: Config, dataset: TrainingData) -> dict[str, Any]:
    """A fixed schedule that follows the data's size smoothly, and that is validated once, at its end."""
    n_events = max(1, len(predicted_events(dataset.histories())))
    # A step updates every item, so with very many items the batch grows to keep that a small part of it.
    batch = config["train_batch_size"] or max(int(np.clip(n_events // 150, 64, 2048)), dataset.item_num // 24)
    steps_per_epoch = math.ceil(n_events / batch)
    passes = round(float(np.clip(4 * (1e6 / n_events) ** 0.25, 2, 5)))
    epochs = config["epochs"] or max(passes, math.ceil(_FEWEST_STEPS / steps_per_epoch))
    is_fixed = config["epochs"] is None and config["stopping_step"] is None
    return {
        "train_batch_size": batch,
        "batch_by_user": False,
        "epochs": epochs,
        "eval_step": epochs if is_fixed else 1,
        "stopping_step": 10,
        "learning_rate": 0.01,
        "lr_decay": "linear",
        "weight_decay": round(80 / max(epochs * steps_per_epoch, _FEWEST_STEPS), 4),  # the same decay over any run
        "n_negatives": int(np.clip(dataset.item_num // 40, 512, 1024)),
        "popular_share": 0.5,
    }


class SequenceStage(nn.Module):
    """Every event is predicted from the `history_length` events before it.

    v_i = unit(e_i + content_i). Where there is content, a step drops a share `id_dropout` of the id vectors e_i,
          so that content alone must do, as it must for a new item
    z   = unit(sum over the places p = 1, 2 ... from the end of the history of p^-0.7 * g_p * v_(the item at p))
          The places 1, 2, 3-4, 5-8 ... each share one learnt vector g
    h   = score_scale * unit(z + a network of one hidden layer on z)
    L   = -log softmax(h . v_i among n_negatives random items, which the batch shares)
    """

    def __init__(
        self, settings: MmblendSettings, dataset: TrainingData, modalities: Mapping[str, Modality], device: torch.device
    ) -> None:
        super().__init__()
        self.settings, self.histories, width = settings, dataset.histories(), settings.embedding_size

        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array.astype(np.int64 if array.dtype.kind == "i" else np.float32)).to(device)

        histories, predicted = self.histories, predicted_events(self.histories)
        self.events, self.predicted = tensor(histories.items), tensor(predicted)
        self.n_before = tensor(predicted - histories.offsets[histories.owners[predicted]])
        self.event_weights = tensor(histories.weights[predicted] / histories.weights[predicted].mean())

        counts = np.bincount(histories.items, minlength=dataset.item_num)
        self.trained_items = tensor(np.flatnonzero(counts))
        share = settings.popular_share or 0
        self.log_odds = tensor(np.log(1 - share + share * counts / counts[counts > 0].mean()))

        places = np.arange(settings.history_length)
        groups = np.ceil(np.log2(places + 1)).astype(np.int64)
        self.places, self.place_groups = tensor(places), tensor(groups)
        self.place_weights, self.group_sizes = tensor((places + 1.0) ** -_PLACE_POWER), tensor(np.bincount(groups))

        # An item without events has no id vector, only its content.
        self.embedding = nn.Parameter(
            _START_SPREAD * torch.randn(len(counts), width) * torch.tensor(counts > 0)[:, None]
        )
        self.group_vectors = nn.Parameter(torch.ones(len(self.group_sizes), width))
        self.inner, self.outer = ops.Linear(width, 2 * width), ops.Linear(2 * width, width, bias=False)
        nn.init.zeros_(self.outer.weight)
        content = ContentVectors(modalities, settings.content_weight, width, _START_SPREAD, device)
        self.content = content if content.readers and settings.content_weight else None

    def parameter_groups(self, learning_rate: float, weight_decay: float) -> list[dict[str, Any]]:
        groups: list[dict[str, Any]] = [
            {"params": [self.embedding], "weight_decay": weight_decay * (_ID_DECAY if self.content else 1)},
            {"params": [self.group_vectors], "weight_decay": 0},
            {"params": [*self.inner.parameters(), *self.outer.parameters()], "lr": _NETWORK_RATE * learning_rate},
        ]
        return groups + ([{"params": list(self.content.parameters())}] if self.content else [])

    def item_vectors(self, items: Tensor | None = None, drops_ids: bool = False) -> Tensor:
        """v, for `items` or for all."""
        ids = ops.take(self.embedding, items)
        if self.content is None:
            return ops.normalize(ids)
        content = self.content(items)
        if drops_ids:
            is_kept = (torch.rand_like(ids[:, :1]) >= self.settings.id_dropout) | (content[:, :1] == 0)
            ids = ids * is_kept
        return ops.normalize(ids + content)

    def _windows(self, examples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The items before each example's event, latest first; their weights; and how many each group of places has."""
        events, n_before = self.predicted[examples], self.n_before[examples, None]
        items = self.events[(events[:, None] - 1 - self.places).clamp_min(0)]
        is_there = self.places < n_before
        weights = self.place_weights * is_there
        if not items.is_cpu:  # a GPU would wait for the host to count the places that are there, so it takes all
            return items.flatten(), weights.flatten(), self.group_sizes.repeat(len(examples))
        group_starts = self.group_sizes.cumsum(0) - self.group_sizes
        counts = (n_before - group_starts).clamp_min(0).minimum(self.group_sizes)
        return items[is_there], weights[is_there], counts.flatten()

    def _vectors_for(self, items: Tensor) -> tuple[Tensor, Tensor]:
        """The vectors of a step, and the row of each of `items` among them. A CPU computes only those that it needs."""
        if not items.is_cpu:
            return self.item_vectors(drops_ids=True), items
        is_needed = torch.zeros(len(self.embedding), dtype=torch.bool).index_fill_(0, items, True)
        return self.item_vectors(is_needed.nonzero()[:, 0], drops_ids=True), (is_needed.cumsum(0) - 1)[items]

    def _negatives(self) -> Tensor:
        count, device = self.settings.n_negatives or 1, self.events.device
        n_popular = int((self.settings.popular_share or 0) * count)
        uniform = self.trained_items[torch.randint(len(self.trained_items), (count - n_popular,), device=device)]
        return torch.cat([uniform, self.events[torch.randint(len(self.events), (n_popular,), device=device)]])

    def _queries(self, sums_by_group: Tensor) -> Tensor:
        """h, from each history's weighted sums of item vectors [histories x groups, d]."""
        summed = ops.normalize((sums_by_group.view(-1, *self.group_vectors.shape) * self.group_vectors).sum(1))
        summed = ops.normalize(ops.dropout(summed, self.settings.history_dropout, self.training))
        size = summed.shape[1] ** 0.5  # the network takes and gives coordinates of about 1
        return self.settings.score_scale * ops.normalize(summed + self.outer(self.inner(size * summed).relu()) / size)

    def loss(self, batch: Interaction) -> Tensor:
        examples = batch[EXAMPLE]
        positives, negatives = self.events[self.predicted[examples]], self._negatives()
        earlier, weights, counts = self._windows(examples)
        vectors, rows = self._vectors_for(torch.cat([positives, negatives, earlier]))
        of_positives, of_negatives, of_earlier = rows.split([len(positives), len(negatives), len(earlier)])

        windows = Pattern(F.pad(counts.cumsum(0), (1, 0)), of_earlier, (len(counts), len(vectors)))
        queries = self._queries(ops.Graph(windows, weights) @ vectors)
        right = ops.dot(queries, ops.take(vectors, of_positives)) - self.log_odds[positives]
        # Scores lie within +-score_scale, so after this shift their exponentials need no further care.
        shift = self.settings.score_scale
        wrong = ops.linear(queries, ops.take(vectors, of_negatives), -self.log_odds[negatives] - shift)
        return (self.event_weights[examples] * F.softplus(wrong.exp().sum(1).log() + shift - right)).mean()

    @torch.no_grad()
    def encoder(self) -> SequenceEncoder:
        """The same function in plain arrays, for items without the padding."""
        size = self.embedding.shape[1] ** 0.5
        parts = (
            self.item_vectors()[1:],
            self.place_weights[:, None] * self.group_vectors[self.place_groups],
            size * self.inner.weight.T,
            self.inner.bias,
            self.outer.weight.T / size,
            torch.tensor(self.settings.score_scale),
        )
        return SequenceEncoder(*(np.array(part.numpy(force=True), order="C") for part in parts))

    def forward(self) -> tuple[Tensor, Tensor]:
        encoder, histories = self.encoder(), self.histories
        users = encoder.of_histories(histories.renumbered(histories.items - 1))
        items = np.pad(encoder.items, ((1, 0), (0, 0)))
        return torch.from_numpy(users).to(self.events.device), torch.from_numpy(items).to(self.events.device)
