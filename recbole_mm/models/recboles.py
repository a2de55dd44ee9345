"""RecBole's general recommenders, under our contract."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module

import torch
from recbole.model import general_recommender as stock
from recbole.utils import ModelType
from torch import Tensor

from recbole_mm import ops
from recbole_mm.io.domains import MAIN
from recbole_mm.models.base import interaction_graph
from recbole_mm.models.contract import Config, Model, Size, TrainingData


class BPR(stock.BPR, Model):
    def vectors(self) -> Mapping[str, tuple[Tensor, Tensor]]:
        return {MAIN: (self.user_embedding.weight, self.item_embedding.weight)}


class LightGCN(stock.LightGCN, Model):
    """It has RecBole's parameters and loss, and propagates through `ops`."""

    table_copies = 7
    row_floats = 40

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        self.graph = ops.bipartite(interaction_graph(dataset, self.device)).normalized()

    def get_norm_adj_mat(self) -> Tensor:
        return torch.empty(0)

    def forward(self) -> tuple[Tensor, Tensor]:
        nodes = ops.light_gcn(self.graph, self.get_ego_embeddings(), self.n_layers)
        return nodes[: self.n_users], nodes[self.n_users :]

    def vectors(self) -> Mapping[str, tuple[Tensor, Tensor]]:
        return {MAIN: self.forward()}


class _Fitted(Model):
    def fit(self) -> None:
        """RecBole fits these as it builds them."""


class EASE(stock.EASE, _Fitted):
    square_copies = 2  # matrices of items x items

    @classmethod
    def memory_need(cls, config: Config, size: Size) -> dict[str, int]:
        advice = "It holds every pair of items. Raise item_inter_num_interval, or choose another model."
        return {advice: cls.square_copies * size.items**2}


class ADMMSLIM(stock.ADMMSLIM, _Fitted):
    square_copies = 4
    memory_need = vars(EASE)["memory_need"]


@cache
def recboles_model(name: str) -> type[Model]:
    if name in (own := {model.__name__: model for model in (BPR, LightGCN, EASE, ADMMSLIM)}):
        return own[name]
    base = getattr(import_module(f"{stock.__name__}.{name.lower()}"), name)
    return type(name, (base, _Fitted if base.type == ModelType.TRADITIONAL else Model), {"__module__": __name__})
