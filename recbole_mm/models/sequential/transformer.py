"""The parts that SASRec and BSARec share. They work on the slots [T, d] of a `Packing`."""

from collections.abc import Callable
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.sequential.item_encoder import ItemSettings
from recbole_mm.models.sequential.packing import Packing

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "relu": F.relu,
    "swish": F.silu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}
_UNREAD = -1e9  # a logit whose share of a softmax is 0


class TransformerSettings(ItemSettings):
    """The names are those of RecBole's SASRec."""

    n_layers: PositiveInt
    n_heads: PositiveInt
    inner_size: PositiveInt
    hidden_dropout_prob: float = Field(ge=0, lt=1)
    attn_dropout_prob: float = Field(ge=0, lt=1)
    hidden_act: Literal["gelu", "relu", "swish", "tanh", "sigmoid"]
    layer_norm_eps: PositiveFloat
    loss_type: Literal["CE"]

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.hidden_size % self.n_heads:
            raise ValueError(f"Setting hidden_size={self.hidden_size} must be a multiple of n_heads={self.n_heads}")
        return self


def _linear(settings: TransformerSettings, in_width: int, out_width: int) -> ops.Linear:
    layer = ops.Linear(in_width, out_width)
    nn.init.normal_(layer.weight, std=settings.initializer_range)
    nn.init.zeros_(layer.bias)
    return layer


class Inputs(nn.Module):
    """Dropout(LayerNorm(the item's vector + the position's vector))"""

    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        self.rate, shape = settings.hidden_dropout_prob, (settings.MAX_ITEM_LIST_LENGTH, settings.hidden_size)
        self.positions = nn.Parameter(settings.initializer_range * torch.randn(shape))
        self.norm = nn.LayerNorm(settings.hidden_size, settings.layer_norm_eps)

    def forward(self, vectors: Tensor, positions: Tensor) -> Tensor:
        return ops.dropout(self.norm(vectors + ops.take(self.positions, positions)), self.rate, self.training)


class AddAndNorm(nn.Module):
    """LayerNorm(x + Dropout(change))"""

    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        self.rate, self.norm = settings.hidden_dropout_prob, nn.LayerNorm(settings.hidden_size, settings.layer_norm_eps)

    def forward(self, x: Tensor, change: Tensor) -> Tensor:
        return self.norm(x + ops.dropout(change, self.rate, self.training))


class FeedForward(nn.Module):
    """AddAndNorm(x, activation(x W_1 + b_1) W_2 + b_2)"""

    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        self.inner = _linear(settings, settings.hidden_size, settings.inner_size)
        self.outer = _linear(settings, settings.inner_size, settings.hidden_size)
        self.activation, self.add_and_norm = _ACTIVATIONS[settings.hidden_act], AddAndNorm(settings)

    def forward(self, x: Tensor) -> Tensor:
        return self.add_and_norm(x, self.outer(self.activation(self.inner(x))))


def causal_mask(packing: Packing, has_item: Tensor) -> Tensor:
    """[R, 1, W, W], to add to the logits. A slot reads itself, and the earlier items of its window."""
    slots = torch.arange(packing.width, device=has_item.device)
    reads_earlier = packing.share_a_window & (slots < slots[:, None]) & has_item.view(-1, 1, packing.width)
    return torch.where(reads_earlier | (slots == slots[:, None]), 0.0, _UNREAD)[:, None]


class SelfAttention(nn.Module):
    """AddAndNorm(x, concat over the heads of (Dropout(softmax(Q K^T / sqrt(d / heads))) V) W_O + b_O)"""

    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        width, self.n_heads, self.rate = settings.hidden_size, settings.n_heads, settings.attn_dropout_prob
        self.query, self.key, self.value, self.output = (_linear(settings, width, width) for _ in range(4))
        self.scale, self.add_and_norm = (width // self.n_heads) ** -0.5, AddAndNorm(settings)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """[T, d], under a `causal_mask`."""
        by_head = (len(mask), mask.shape[-1], self.n_heads, -1)
        queries, keys, values = (layer(x).view(by_head).transpose(1, 2) for layer in (self.query, self.key, self.value))
        shares = torch.add(mask, queries @ keys.mT, alpha=self.scale).softmax(-1)
        read = ops.dropout(shares, self.rate, self.training) @ values
        return self.add_and_norm(x, self.output(read.transpose(1, 2).reshape(x.shape)))

    def at_last_places(self, x: Tensor, packing: Packing, has_item: Tensor) -> Tensor:
        """[B, d]: the rows `packing.lasts` of `forward`, without the work for the others."""
        by_head, last = (len(x), self.n_heads, -1), ops.take(x, packing.lasts)
        queries = ops.take(self.query(last), packing.owners)
        logits = self.scale * ops.dot(queries.view(by_head), self.key(x).view(by_head))
        by_window = packing.unpack(logits.masked_fill(~has_item[:, None], _UNREAD))
        is_past_end = torch.arange(packing.width, device=x.device) >= packing.lengths[:, None]
        log_sums = by_window.masked_fill(is_past_end[:, :, None], _UNREAD).logsumexp(1)
        shares = (logits - ops.take(log_sums, packing.owners)).masked_fill(~has_item[:, None], _UNREAD).exp()
        read = ops.dropout(shares, self.rate, self.training)[:, :, None] * self.value(x).view(by_head)
        return self.add_and_norm(last, self.output(packing.sums(read.flatten(1))))
