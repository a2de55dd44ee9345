"""BSARec (Shin, Choi, Wi and Park, AAAI 2024)."""

import math
from typing import cast

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.sequential.base import SequentialModel
from recbole_mm.models.sequential.item_encoder import ItemEncoder
from recbole_mm.models.sequential.packing import Packing
from recbole_mm.models.sequential.transformer import (
    AddAndNorm,
    FeedForward,
    Inputs,
    SelfAttention,
    TransformerSettings,
    causal_mask,
)
from recbole_mm.models.sequential.windows import lengths_of


class BsarecSettings(TransformerSettings):
    alpha: float = Field(ge=0, le=1)
    c: PositiveInt
    filters_padding: bool


def _low_pass_matrix(length: int, c: int) -> Tensor:
    """[length, length]: times a signal, it keeps the frequencies -(c // 2) to c // 2 of its Fourier transform.

    An entry depends only on the distance of its two places, so the matrix fits a window wherever it lies in a row.
    """
    places = torch.arange(length, dtype=torch.float64)
    frequencies = places[torch.minimum(places, length - places) <= c // 2]
    angles = 2 * math.pi * (places[:, None] - places)[:, :, None] * frequencies / length
    return (angles.cos().sum(-1) / length).float()


class _Layer(nn.Module):
    def __init__(self, settings: BsarecSettings) -> None:
        super().__init__()
        self.alpha, self.root_of_beta = settings.alpha, nn.Parameter(torch.randn(settings.hidden_size))
        self.add_and_norm = AddAndNorm(settings)
        self.attention, self.feed_forward = SelfAttention(settings), FeedForward(settings)

    def forward(self, x: Tensor, low: Tensor, attended: Tensor) -> Tensor:
        """At some places: from their input, its low frequencies, and the result of `attention`."""
        filtered = self.add_and_norm(x, low + self.root_of_beta.square() * (x - low))
        return self.feed_forward(torch.lerp(attended, filtered, self.alpha))


class BSARec(SequentialModel[BsarecSettings]):
    """A transformer whose layers mix self-attention with a filter that rescales a window's high frequencies.

    X_t = Dropout(LayerNorm(v_(the item at place t) + p_t)), with t counted from the window's end
    For each layer:
        Low = the inverse Fourier transform, over the N = MAX_ITEM_LIST_LENGTH places, of X's c lowest frequencies
        F   = LayerNorm(X + Dropout(Low + beta * (X - Low))), with a learnt beta >= 0 for each coordinate
        A   = LayerNorm(X + Dropout(CausalSelfAttention(X)))
        X   = alpha * F + (1 - alpha) * A
        X   = LayerNorm(X + Dropout(activation(X W_1 + b_1) W_2 + b_2))
    L   = -log softmax(X_last . v_i among all items), where i is the item after the window

    The filter reads later places too, so each event needs a window of its own, and only the last place is scored.

    A window of fewer than N items is padded in front, and the filter reads zeros there. With `filters_padding`, the
    padding has position vectors and passes through the layers, as in the authors' code, and each window costs N places.
    """

    settings_class = BsarecSettings
    low_pass: Tensor

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        settings = self.settings
        modalities = () if settings.item_input == "ids" else self.load_features(dataset)
        self.item_encoder, self.inputs = ItemEncoder(settings, self.n_items, modalities), Inputs(settings)
        self.layers = nn.ModuleList(_Layer(settings) for _ in range(settings.n_layers))
        self.register_buffer("low_pass", _low_pass_matrix(self.window_length, settings.c), persistent=False)

    def item_vectors(self) -> Tensor:
        return self.item_encoder()

    def _packed(self, windows: Tensor) -> tuple[Packing, Tensor]:
        """The slots that pass through the layers, and their items."""
        lengths, width = lengths_of(windows), self.window_length
        if self.settings.filters_padding:
            padding_first = (torch.arange(width, device=windows.device) + lengths[:, None]) % width
            windows, lengths = windows.gather(1, padding_first), torch.full_like(lengths, width)
        packing = Packing.of(lengths, width)
        return packing, packing.pack(windows)

    def encode(self, windows: Tensor, items: Tensor) -> Tensor:
        packing, slot_items = self._packed(windows)
        has_item = slot_items > 0
        x = self.inputs(ops.take(items, slot_items) * has_item[:, None], packing.places_from_end)

        *earlier_layers, last_layer = cast(list[_Layer], list(self.layers))
        mask, low_pass = causal_mask(packing, has_item), self.low_pass * packing.share_a_window
        for layer in earlier_layers:
            low = low_pass @ x.unflatten(0, (-1, packing.width))
            x = layer(x, low.flatten(0, 1), layer.attention(x, mask))

        low = packing.sums(self.low_pass[0, packing.places_from_end, None] * x)
        return last_layer(ops.take(x, packing.lasts), low, last_layer.attention.at_last_places(x, packing, has_item))
