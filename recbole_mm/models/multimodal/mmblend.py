"""MMBlend, this project's own model. No paper describes it."""

from dataclasses import replace
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from recbole.data.interaction import Interaction
from recbole.utils import InputType
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings
from recbole_mm.models.contract import Config, Size, TrainingData
from recbole_mm.models.multimodal.base import MultimodalRecommender, modality_shares
from recbole_mm.models.multimodal.item_links import fit_links
from recbole_mm.models.multimodal.sampled_softmax import SampledSoftmax

_INIT_STD = 1e-3
_LINK_WEIGHT = 25.0  # where no validation chooses it
_SPARSE = 5  # with fewer users than this on average, items need more hops to find their neighbourhood
_USUAL, _PLENTY = 32, 200  # users of the median row's item
_LARGE = 1_000_000  # rows
_WATCHED = 10_000
_MORE_STEPS = 9  # times as many an epoch, where a step need not cross the whole graph


class MmblendSettings(Settings):
    embedding_size: PositiveInt
    n_layers: NonNegativeInt | None
    user_table: bool
    knn_k: PositiveInt
    modality_weights: dict[str, NonNegativeFloat] | None
    content_weight: NonNegativeFloat
    history_gain: PositiveFloat | None
    hide_batch: bool
    n_negatives: PositiveInt
    popular_share: Annotated[float, Field(ge=0, lt=1)] | None
    n_links: PositiveInt
    link_weight: NonNegativeFloat | None
    domain_balance: Annotated[float, Field(ge=0, le=1)] | None
    averaging: Annotated[float, Field(ge=0, lt=1)]


class MMBlend(MultimodalRecommender[MmblendSettings]):
    """A graph convolution that learns to predict interactions which are hidden from its graph, as test ones are.

    S = norm(K + K^T), with K = sum_m w_m kNN(x^m) and norm(S) = D^-1/2 S D^-1/2
    c = content_weight * S E,  x = E + c
    A = norm(users x items); a step leaves out the edges of its own batch, or without hops each row its own edge
    y = mean(x, A^T A x, ...), with (n_layers + 1) // 2 terms
    h_u = A (g * y),  h_i = (y + c) / 2, with g_i = min(history_gain, sqrt(the users of i))
    L = -log softmax(h_u . h_i among n_negatives random items of i's domain)

    The score is h_u . h_i, from a moving average of E over the steps, plus that of `fit_links`, which is not trained.
    Unless `link_weight` is set, the epoch is chosen without the links, and their weight after it.
    With `user_table`, users have rows of E too, and h is LightGCN's mean over the layers of E + c, plus c.
    """

    settings_class = MmblendSettings
    input_type = InputType.POINTWISE
    takes_negatives = False
    needs_vectors = needs_content = False
    table_copies = 12
    loss_terms = ("softmax",)
    average: Tensor

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        settings, chosen = self.settings, vars(self.settings) | self.for_data(config, dataset)
        self.n_layers = chosen["n_layers"]
        self.rounds = max(self.n_layers - 1, 0) // 2
        n_nodes = self.n_users * settings.user_table + self.n_items
        self.embedding = nn.Parameter(_INIT_STD * torch.randn(n_nodes, settings.embedding_size))
        self.register_buffer("average", self.embedding.detach().clone())
        self.graph = ops.bipartite(self.interactions) if settings.user_table else self.interactions
        self.edge_keys = self.interactions.rows * self.n_items + self.interactions.cols  # ascending
        self.lengths = self.interactions.row_sums()
        roots = self.interactions.T.row_sums().clamp_min(1).sqrt()
        self.item_scales = roots.clamp_max(chosen["history_gain"]) / roots
        self.gains = roots.clamp_max(chosen["history_gain"])[self.interactions.cols]  # for each edge
        self.histories = self.interactions.with_weights(self.item_scales[self.interactions.cols])
        self.softmax = SampledSoftmax(
            self.interactions.cols,
            dataset.item_domains().to(self.device) * (settings.domain_balance is not None),
            *(settings.n_negatives, chosen["popular_share"], settings.domain_balance or 0),
            draws_untrained=config["negatives_from"] == "all",
        )

        self.item_graph = None
        self.link_weight = _LINK_WEIGHT if settings.link_weight is None else settings.link_weight
        if settings.link_weight is None:
            self.open_choices = {"link_weight": (0.0, 12.0, 25.0, 50.0, 100.0, 400.0)}
            self.other_parameter_name.append("link_weight")
        self.unit_links = fit_links(self.interactions, settings.n_links) if self.link_weight else None
        if self.modalities and settings.content_weight:
            weights = modality_shares(self.modalities, settings.modality_weights)
            graphs = (ops.neighbour_graph(dataset.item_neighbours(name, settings.knn_k)[1]) for name in weights)
            nearest = ops.blend(weights.values(), graphs)
            self.item_graph = settings.content_weight * (nearest + nearest.T).normalized()

    @classmethod
    def for_data(cls, config: Config, dataset: TrainingData) -> dict[str, Any]:
        """Hops tell the model about items that few users have. Where such items are rare, large data trains without."""
        items = dataset.inter_feat[dataset.iid_field]
        typical = 0 if config["user_table"] else items.bincount()[items].median().item()
        is_plentiful = config["n_layers"] is None and len(items) >= _LARGE and typical >= _PLENTY
        chosen = {
            "n_layers": 1 if is_plentiful else 7 if len(items) < _SPARSE * dataset.item_num else 3,
            "history_gain": max(1, typical / _USUAL) ** 0.85,  # A shrinks popular items, and decay bounds E
            "popular_share": 0.5 * is_plentiful,
            "watched_users": _WATCHED if len(items) >= _LARGE else None,
        }
        chosen = {name: value for name, value in chosen.items() if config[name] is None}
        if is_plentiful and config["max_steps_per_epoch"]:
            chosen["max_steps_per_epoch"] = config["max_steps_per_epoch"] * _MORE_STEPS
            chosen["weight_decay"] = config["weight_decay"] / 3
            chosen["stopping_step"] = config["stopping_step"] // 3
            if not config["lr_decay"]:  # long steps first and short ones later take a quarter of the epochs
                chosen |= {"learning_rate": 3 * config["learning_rate"], "lr_decay": [0.6, 1]}
                chosen["stopping_step"] //= 3
        return chosen | ({"batch_by_user": True} if is_plentiful else {})

    @classmethod
    def memory_need(cls, config: Config, size: Size) -> dict[str, int]:
        """Without a table of their own, users take two copies: their vectors, and in training a hop's."""
        return super().memory_need(config, size if config["user_table"] else size._replace(users=size.users // 6))

    def links(self) -> ops.Links | None:
        if not (self.unit_links and self.link_weight):
            return None
        unit = self.unit_links
        return self._cached(f"links {self.link_weight}", lambda: replace(unit, weights=self.link_weight * unit.weights))

    def _with_user_table(self, x: Tensor, graph: ops.Graph) -> Tensor:
        if self.item_graph is None:
            return ops.light_gcn(graph.normalized(), x, self.n_layers)
        content = F.pad(self.item_graph @ self.split_nodes(x)[1], (0, 0, self.n_users, 0))
        return ops.light_gcn(graph.normalized(), x + content, self.n_layers).add_(content)

    def _item_side(self, table: Tensor, graph: ops.Graph, rows: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """y, and 2 h_i for `rows`, from the normalised `graph`. Processes divide its users among them."""
        content = None if self.item_graph is None else self.item_graph @ table
        y = x = table if content is None else table + content
        if self.rounds and ops.is_divided():
            graph = graph.take_rows(torch.arange(self.n_users, device=self.device)[ops.own_part(self.n_users)])
        for _ in range(self.rounds):
            y = ops.summed(graph.T @ (graph @ y)) + x
        y = y / (self.rounds + 1) if self.rounds else y
        return y, ops.take(y if content is None else y + content, rows)

    def _averaged(self) -> Tensor:
        return self.average.lerp(self.embedding.detach(), 1 - self.settings.averaging)

    def forward(self) -> tuple[Tensor, Tensor]:
        if self.settings.user_table:
            return self.split_nodes(self._with_user_table(self._averaged(), self.graph))
        y, items = self._item_side(self._averaged(), graph := ops.two_sided(self.graph))
        return graph.with_weights(self.gains * graph.weights) @ y, items / 2

    def history_rows(self) -> Tensor | None:
        if self.settings.user_table:
            return None
        return self._item_side(self._averaged(), ops.two_sided(self.graph))[0] * self.item_scales[:, None]

    def visible_graph(self, users: Tensor, items: Tensor) -> ops.Graph:
        """The user-item graph of one step, in which the edges of every process's batch weigh 0."""
        hidden = torch.zeros_like(self.interactions.weights)
        if self.settings.hide_batch:
            hidden.index_fill_(0, torch.searchsorted(self.edge_keys, users * self.n_items + items), 1)
        graph = self.interactions.with_weights(kept := 1 - ops.summed(hidden).sign())
        return self.graph.with_weights(torch.cat([kept, graph.T.weights])) if self.settings.user_table else graph

    def _without_own_item(self, y: Tensor, users: Tensor, items: Tensor) -> Tensor:
        """h_u / 2 for each row, from the user's other items. Only the batch's users are read, and each of them once."""
        distinct, places = users.unique(return_inverse=True) if users.is_cpu else (None, users)
        hidden = int(self.settings.hide_batch)
        scales = (self.lengths[users] - hidden).clamp_min(1).rsqrt() / 2
        own = ops.scaled_rows(y, items, -hidden * scales * self.item_scales[items])
        return own.add_(ops.scaled_rows(self.histories.times(y, distinct), places, scales))

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor]:
        self.average.lerp_(self.embedding.detach(), 1 - self.settings.averaging)
        users, items = interaction[self.USER_ID], interaction[self.ITEM_ID]
        negatives = self.softmax.draw(len(users))
        rows = torch.cat([items, negatives.flatten()])
        if self.settings.user_table:
            nodes = self._with_user_table(self.embedding, self.visible_graph(users, items))
            queries, vectors = ops.take(nodes, torch.cat([users, rows + self.n_users])).tensor_split([len(users)])
        elif self.rounds:
            y, vectors = self._item_side(self.embedding, graph := ops.two_sided(self.visible_graph(users, items)), rows)
            queries = graph.with_weights(self.gains / 2 * graph.weights).times(y, users)
        else:
            y, vectors = self._item_side(self.embedding, self.graph, rows)
            queries = self._without_own_item(y, users, items)
        return (self.softmax.loss(queries, vectors, items, negatives, self._may_halve),)
