"""MMBlend's first stage for histories without an order."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.multimodal.blend.sampled_softmax import SampledSoftmax
from recbole_mm.models.multimodal.blend.settings import MmblendSettings

_START_SPREAD = 1e-3
_SPARSE = 5  # with fewer users than this on average, items need more hops to find their neighbourhood
_USUAL_USERS = 32  # of the median row's item, up to which a history needs no gain
_PLENTY_OF_USERS = 200  # and from which hops add little
_MANY_ROWS = 1_000_000  # from which that little is not worth its time
_WATCHED_USERS = 10_000


def settings_for(config: Config, dataset: TrainingData) -> dict[str, Any]:
    """Hops tell the model about items that few users have. Where such items are rare, large data trains without."""
    items = dataset.inter_feat[dataset.iid_field]
    typical_users = 0 if config["user_table"] else items.bincount()[items].median().item()
    is_large = len(items) >= _MANY_ROWS
    chosen = {
        "n_layers": 7 if len(items) < _SPARSE * dataset.item_num else 3,
        "history_gain": max(1, typical_users / _USUAL_USERS) ** 0.85,  # A shrinks popular items, and decay bounds E
        "n_negatives": 128,
        "popular_share": 0.0,
        "watched_users": _WATCHED_USERS if is_large else None,
        "epochs": 1000,
        "eval_step": 1,
        "stopping_step": 10,
        "learning_rate": 0.02,
        "weight_decay": 0.6,
        "train_batch_size": 256,
        "max_steps_per_epoch": 14,
        "batch_by_user": False,
    }
    if config["n_layers"] is None and is_large and typical_users >= _PLENTY_OF_USERS:
        chosen |= {"n_layers": 1, "popular_share": 0.5, "batch_by_user": True}
        if config["train_batch_size"] is None:  # a step need not cross the whole graph, so there can be more of them
            chosen |= {"max_steps_per_epoch": 126, "weight_decay": 0.2, "stopping_step": 3}
            if config["lr_decay"] is None:  # long steps first and short ones later take a quarter of the epochs
                chosen |= {"learning_rate": 0.06, "lr_decay": [0.6, 1], "stopping_step": 1}
    if config["train_batch_size"] is not None:  # a size that the user has set does not grow
        del chosen["max_steps_per_epoch"]
    return chosen


class GraphStage(nn.Module):
    """A graph convolution that learns to predict interactions which are hidden from its graph, as test ones are.

    S = norm(K + K^T), with K = sum_m w_m kNN(x^m) and norm(S) = D^-1/2 S D^-1/2
    c = content_weight * S E,  x = E + c
    A = norm(users x items); a step leaves out the edges of its own batch, or without hops each row its own edge
    y = mean(x, A^T A x, ...), with (n_layers + 1) // 2 terms
    h_u = A (g * y),  h_i = (y + c) / 2, with g_i = min(history_gain, sqrt(the users of i))
    L = -log softmax(h_u . h_i among n_negatives random items of i's domain)

    Scores come from a moving average of E over the steps.
    With `user_table`, users have rows of E too, and h is LightGCN's mean over the layers of E + c, plus c.
    """

    average: Tensor

    def __init__(
        self,
        settings: MmblendSettings,
        interactions: ops.Graph,
        content_graph: ops.Graph | None,
        softmax: SampledSoftmax,
    ) -> None:
        super().__init__()
        assert settings.n_layers is not None and settings.history_gain is not None
        self.settings, self.interactions, self.content_graph, self.softmax = (
            settings,
            interactions,
            content_graph,
            softmax,
        )
        self.n_users, self.n_items = interactions.shape
        self.n_layers = settings.n_layers
        self.round_trips = max(self.n_layers - 1, 0) // 2  # from items to users and back
        n_nodes = self.n_items + (self.n_users if settings.user_table else 0)
        self.embedding = nn.Parameter(_START_SPREAD * torch.randn(n_nodes, settings.embedding_size))
        self.register_buffer("average", self.embedding.detach().clone())

        self.graph = ops.bipartite(interactions) if settings.user_table else interactions
        self.edge_keys = interactions.rows * self.n_items + interactions.cols  # ascending
        self.lengths = interactions.row_sums()
        roots = interactions.T.row_sums().clamp_min(1).sqrt()
        gains = roots.clamp_max(settings.history_gain)
        self.edge_gains, self.item_scales = gains[interactions.cols], gains / roots
        self.scaled_histories = interactions.with_weights(self.item_scales[interactions.cols])

    def _nodes_with_user_table(self, table: Tensor, graph: ops.Graph) -> Tensor:
        if self.content_graph is None:
            return ops.light_gcn(graph.normalized(), table, self.n_layers)
        content = F.pad(self.content_graph @ table[self.n_users :], (0, 0, self.n_users, 0))
        return ops.light_gcn(graph.normalized(), table + content, self.n_layers).add_(content)

    def _item_side(self, table: Tensor, graph: ops.Graph, items: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """y, and 2 h_i for `items` or for all, from the normalised `graph`. Processes divide its users among them."""
        content = None if self.content_graph is None else self.content_graph @ table
        y = x = table if content is None else table + content
        if self.round_trips:
            if ops.is_divided():
                graph = graph.take_rows(torch.arange(self.n_users, device=table.device)[ops.own_part(self.n_users)])
            for _ in range(self.round_trips):
                y = ops.summed(graph.T @ (graph @ y)) + x
            y = y / (self.round_trips + 1)
        return y, ops.take(y if content is None else y + content, items)

    def _averaged(self) -> Tensor:
        return self.average.lerp(self.embedding.detach(), 1 - self.settings.averaging)

    def forward(self) -> tuple[Tensor, Tensor]:
        if self.settings.user_table:
            nodes = self._nodes_with_user_table(self._averaged(), self.graph)
            return nodes[: self.n_users], nodes[self.n_users :]
        graph = ops.two_sided(self.graph)
        y, doubled_items = self._item_side(self._averaged(), graph)
        return graph.with_weights(self.edge_gains * graph.weights) @ y, doubled_items / 2

    def history_rows(self) -> Tensor | None:
        if self.settings.user_table:
            return None
        y, _ = self._item_side(self._averaged(), ops.two_sided(self.graph))
        return y * self.item_scales[:, None]

    def visible_graph(self, users: Tensor, items: Tensor) -> ops.Graph:
        """The user-item graph of one step, in which the edges of every process's batch weigh 0."""
        hidden = torch.zeros_like(self.interactions.weights)
        if self.settings.hide_batch:
            hidden.index_fill_(0, torch.searchsorted(self.edge_keys, users * self.n_items + items), 1)
        visible = self.interactions.with_weights(1 - ops.summed(hidden).sign())
        if self.settings.user_table:
            return self.graph.with_weights(torch.cat([visible.weights, visible.T.weights]))
        return visible

    def _without_own_item(self, y: Tensor, users: Tensor, items: Tensor) -> Tensor:
        """h_u / 2 for each row, from the user's other items. A CPU reads only the batch's users, and each once."""
        distinct, rows = users.unique(return_inverse=True) if users.is_cpu else (None, users)
        n_hidden = int(self.settings.hide_batch)
        scales = (self.lengths[users] - n_hidden).clamp_min(1).rsqrt() / 2
        minus_own_item = ops.scaled_rows(y, items, -n_hidden * scales * self.item_scales[items])
        return minus_own_item.add_(ops.scaled_rows(self.scaled_histories.times(y, distinct), rows, scales))

    def loss(self, users: Tensor, items: Tensor) -> Tensor:
        self.average.lerp_(self.embedding.detach(), 1 - self.settings.averaging)
        negatives = self.softmax.draw(len(users))
        scored = torch.cat([items, negatives.flatten()])
        if self.settings.user_table:
            nodes = self._nodes_with_user_table(self.embedding, self.visible_graph(users, items))
            queries, vectors = ops.take(nodes, torch.cat([users, scored + self.n_users])).tensor_split([len(users)])
        elif self.round_trips:
            graph = ops.two_sided(self.visible_graph(users, items))
            y, vectors = self._item_side(self.embedding, graph, scored)
            queries = graph.with_weights(self.edge_gains / 2 * graph.weights).times(y, users)
        else:
            y, vectors = self._item_side(self.embedding, self.graph, scored)
            queries = self._without_own_item(y, users, items)
        return self.softmax.loss(queries, vectors, items, negatives)
