"""MMBlend, this project's own model. No paper describes it."""

from dataclasses import replace
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from recbole.data.interaction import Interaction
from recbole.utils import InputType
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import Settings
from recbole_mm.models.contract import Config, TrainingData
from recbole_mm.models.multimodal.base import MultimodalRecommender, modality_shares
from recbole_mm.models.multimodal.item_links import fit_links

_GROUP = 128  # rows of a batch that share their negatives
_INIT_STD = 1e-3
_SPARSE = 5  # with fewer users than this, an item needs more hops to find its neighbourhood
_LINK_WEIGHT = 25.0  # where no validation chooses it


class MmblendSettings(Settings):
    embedding_size: PositiveInt
    n_layers: NonNegativeInt | None
    user_table: bool
    knn_k: PositiveInt
    modality_weights: dict[str, NonNegativeFloat] | None
    content_weight: NonNegativeFloat
    hide_batch: bool
    n_negatives: PositiveInt
    n_links: PositiveInt
    link_weight: NonNegativeFloat | None
    domain_balance: Annotated[float, Field(ge=0, le=1)] | None
    averaging: Annotated[float, Field(ge=0, lt=1)]


class MMBlend(MultimodalRecommender[MmblendSettings]):
    """A graph convolution that learns to predict interactions which are hidden from its graph, as test ones are.

    S = norm(K + K^T), with K = sum_m w_m kNN(x^m) and norm(S) = D^-1/2 S D^-1/2
    c = content_weight * S E,  x = E + c
    A = norm(users x items); a step leaves out the edges of its own batch
    y = mean(x, A^T A x, ...), with (n_layers + 1) // 2 terms
    h_u = A y,  h_i = (y + c) / 2
    L = -log softmax(h_u . h_i among n_negatives random items)

    The score is h_u . h_i, from a moving average of E over the steps, plus that of `fit_links`, which is not trained.
    Unless `link_weight` is set, the epoch is chosen without the links, and their weight after it.
    On two joined domains, the negatives are of the positive's domain, and a domain of n rows weighs n^-domain_balance.
    With `user_table`, users have rows of E too, and h is LightGCN's mean over the layers of E + c, plus c.
    """

    settings_class = MmblendSettings
    input_type = InputType.POINTWISE
    takes_negatives = False
    needs_vectors = needs_content = False
    table_copies = 10
    loss_terms = ("softmax",)
    average: Tensor

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        settings, n_nodes = self.settings, self.n_users * self.settings.user_table + self.n_items
        self.embedding = nn.Parameter(_INIT_STD * torch.randn(n_nodes, settings.embedding_size))
        self.register_buffer("average", self.embedding.detach().clone())
        self.graph = ops.bipartite(self.interactions) if settings.user_table else self.interactions
        self.edge_keys = self.interactions.rows * self.n_items + self.interactions.cols  # ascending
        is_sparse = len(self.edge_keys) < _SPARSE * self.n_items
        self.n_layers = (7 if is_sparse else 3) if settings.n_layers is None else settings.n_layers
        is_all = config["negatives_from"] == "all"
        pool = torch.arange(1, self.n_items, device=self.device) if is_all else self.interactions.cols.unique()
        self.domains = dataset.item_domains().to(self.device) * (settings.domain_balance is not None)
        sizes = self.domains[self.interactions.cols].bincount()
        self.pools = [pool[self.domains[pool] == domain] for domain in range(len(sizes))]
        odds = sizes.float() ** -(settings.domain_balance or 0)
        self.domain_weights = odds * sizes.sum() / (odds * sizes).sum()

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

    def _item_side(self, table: Tensor, graph: ops.Graph) -> tuple[Tensor, Tensor]:
        """y and h_i, for the normalised `graph`."""
        content = 0 if self.item_graph is None else self.item_graph @ table
        y = x = table + content
        for _ in range(rounds := max(self.n_layers - 1, 0) // 2):
            y = x + graph.T @ (graph @ y)
        y = y / (rounds + 1)
        return y, (y + content) / 2

    def _averaged(self) -> Tensor:
        return self.average.lerp(self.embedding.detach(), 1 - self.settings.averaging)

    def forward(self) -> tuple[Tensor, Tensor]:
        if self.settings.user_table:
            return self.split_nodes(self._with_user_table(self._averaged(), self.graph))
        y, items = self._item_side(self._averaged(), graph := ops.two_sided(self.graph))
        return graph @ y, items

    def history_rows(self) -> Tensor | None:
        if self.settings.user_table:
            return None
        y = self._item_side(self._averaged(), ops.two_sided(self.graph))[0]
        return y * self.graph.T.row_sums().clamp_min(1).rsqrt()[:, None]

    def visible_graph(self, users: Tensor, items: Tensor) -> ops.Graph:
        """The user-item graph of one step, in which an edge that is left out weighs 0."""
        kept = torch.ones_like(self.interactions.weights)
        if self.settings.hide_batch:
            kept.index_fill_(0, torch.searchsorted(self.edge_keys, users * self.n_items + items), 0)
        graph = self.interactions.with_weights(kept)
        return self.graph.with_weights(torch.cat([kept, graph.T.weights])) if self.settings.user_table else graph

    def draw_negatives(self, n_groups: int) -> Tensor:
        """[groups, domains x n_negatives]. Items are dealt out in turn, so that each is drawn about equally often."""
        turns = torch.arange(n_groups * self.settings.n_negatives, device=self.device).view(n_groups, -1)
        return torch.cat([p[torch.randperm(len(p), device=self.device)][turns % len(p)] for p in self.pools], 1)

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor]:
        self.average = self._averaged()
        users, items = interaction[self.USER_ID], interaction[self.ITEM_ID]
        size, n_groups = len(users), -(-len(users) // _GROUP)
        others = self.draw_negatives(n_groups)
        graph, rows = self.visible_graph(users, items), torch.cat([items, others.flatten()])
        if self.settings.user_table:
            taken = ops.take(self._with_user_table(self.embedding, graph), torch.cat([users, rows + self.n_users]))
            queries, positives, negatives = taken.split([size, size, others.numel()])
        else:
            y, vectors = self._item_side(self.embedding, graph := ops.two_sided(graph))
            queries = ops.take(graph @ y, users)
            positives, negatives = ops.take(vectors, rows).split([size, others.numel()])
        groups = F.pad(queries, (0, 0, 0, -size % _GROUP)).view(n_groups, _GROUP, -1)
        scores = (groups @ negatives.view(*others.shape, -1).mT).view(-1, len(self.pools), self.settings.n_negatives)
        domains = self.domains[items]
        rivals = scores.logsumexp(2)[:size].gather(1, domains[:, None])[:, 0]
        return ((self.domain_weights[domains] * F.softplus(rivals - ops.dot(queries, positives))).mean(),)
