"""MMBlend's own settings. Those that may be None are chosen for the data before the model is built."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from recbole_mm.models.contract import Settings

Share = Annotated[float, Field(ge=0, lt=1)]


class MmblendSettings(Settings):
    first_stage: Literal["sequence", "graph"] | None
    embedding_size: PositiveInt
    knn_k: PositiveInt
    modality_weights: dict[str, NonNegativeFloat] | None
    content_weight: NonNegativeFloat
    n_negatives: PositiveInt | None
    popular_share: Share | None

    history_length: Annotated[int, Field(ge=1, le=1024)]
    score_scale: PositiveFloat
    id_dropout: Share
    history_dropout: Share

    n_layers: NonNegativeInt | None
    user_table: bool
    history_gain: PositiveFloat | None
    hide_batch: bool
    n_links: PositiveInt
    link_weight: NonNegativeFloat | None
    domain_balance: Annotated[float, Field(ge=0, le=1)] | None
    averaging: Share
