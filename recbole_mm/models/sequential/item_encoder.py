"""An item's vector, from its id, its content or both."""

from collections.abc import Iterable
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.multimodal.base import Features
from recbole_mm.models.sequential.base import SequentialSettings

_LEAST_NOISE = 0.01  # of the gate, as in Shazeer et al. (ICLR 2017), so that training cannot turn it off


class ItemSettings(SequentialSettings):
    hidden_size: PositiveInt
    initializer_range: PositiveFloat
    item_input: Literal["ids", "content", "both"]
    n_experts: PositiveInt
    content_dropout_prob: float = Field(ge=0, lt=1)


class ContentAdaptor(nn.Module):
    """UniSRec's item encoder (Hou et al., KDD 2022): a mixture of experts, each a learnt whitening of the content x.

    g = softmax(x W_gate + noise * softplus(x W_noise)), with standard normal noise in training and none otherwise
    v = sum over the experts k of g_k * (Dropout(x) - b_k) W_k

    The experts share one draw of the dropout. An item without content has v = 0.
    """

    def __init__(self, features: Features, settings: ItemSettings) -> None:
        super().__init__()
        self.features, self.rate = features, settings.content_dropout_prob
        n_experts, width = settings.n_experts, features.width
        self.weights = nn.Parameter(settings.initializer_range * torch.randn(n_experts, settings.hidden_size, width))
        self.centres = nn.Parameter(torch.zeros(n_experts, width))
        self.gate, self.noise = (nn.Parameter(torch.zeros(n_experts, width)) for _ in range(2))

    def forward(self) -> Tensor:
        content = self.features.table
        logits = ops.linear(content, self.gate)
        if self.training:
            logits = logits + torch.randn_like(logits) * (F.softplus(ops.linear(content, self.noise)) + _LEAST_NOISE)
        shifts = -ops.dot(self.weights, self.centres[:, None])
        experts = ops.linear(
            ops.dropout(content, self.rate, self.training), self.weights.flatten(0, 1), shifts.flatten()
        )
        shares = logits.softmax(1) * self.features.present[:, None]
        return (shares[:, :, None] * experts.unflatten(1, shifts.shape)).sum(1)


class ItemEncoder(nn.Module):
    """The sum of a learnt vector for the id, unless `item_input` is "content", and each modality's `ContentAdaptor`."""

    def __init__(self, settings: ItemSettings, n_items: int, modalities: Iterable[Features]) -> None:
        super().__init__()
        self.adaptors = nn.ModuleList(ContentAdaptor(features, settings) for features in modalities)
        self.ids = None
        if settings.item_input != "content":
            self.ids = nn.Parameter(settings.initializer_range * torch.randn(n_items, settings.hidden_size))

    def forward(self) -> Tensor:
        parts = [adaptor() for adaptor in self.adaptors] + ([] if self.ids is None else [self.ids])
        return sum(parts[1:], parts[0])
