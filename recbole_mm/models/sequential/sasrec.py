"""SASRec (Kang and McAuley, ICDM 2018), in the form that RecBole and later papers give it."""

from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.sequential.base import CausalModel
from recbole_mm.models.sequential.item_encoder import ItemEncoder
from recbole_mm.models.sequential.packing import Packing
from recbole_mm.models.sequential.transformer import (
    FeedForward,
    Inputs,
    SelfAttention,
    TransformerSettings,
    causal_mask,
)
from recbole_mm.models.sequential.windows import lengths_of


class SASRec(CausalModel[TransformerSettings]):
    """A transformer in which each place attends to itself and the places before it.

    v_i = the `ItemEncoder`'s vector of item i: by its id, by its content as in UniSRec, or their sum
    X_t = Dropout(LayerNorm(v_(the item at place t) + p_t)), with t counted from the window's start
    For each layer:
        X = LayerNorm(X + Dropout(CausalSelfAttention(X)))
        X = LayerNorm(X + Dropout(activation(X W_1 + b_1) W_2 + b_2))
    L   = the mean over all places t of -log softmax(X_t . v_i among all items), where i is the item at t + 1

    With `n_negatives`, a sample stands for all items.
    """

    settings_class = TransformerSettings

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        settings = self.settings
        modalities = () if settings.item_input == "ids" else self.load_features(dataset)
        self.item_encoder, self.inputs = ItemEncoder(settings, self.n_items, modalities), Inputs(settings)
        self.attentions = nn.ModuleList(SelfAttention(settings) for _ in range(settings.n_layers))
        self.feed_forwards = nn.ModuleList(FeedForward(settings) for _ in range(settings.n_layers))

    def item_vectors(self) -> Tensor:
        return self.item_encoder()

    def encode_places(self, windows: Tensor, items: Tensor) -> Tensor:
        packing = Packing.of(lengths_of(windows), self.window_length)
        x = self.inputs(ops.take(items, packing.pack(windows)), packing.places)
        mask = causal_mask(packing, packing.is_used)
        for attention, feed_forward in zip(self.attentions, self.feed_forwards, strict=True):
            x = feed_forward(attention(x, mask))
        return packing.unpack(x)
