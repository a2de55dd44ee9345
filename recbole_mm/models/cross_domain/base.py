"""The base of cross-domain models, with the attribute names of RecBole-CDR."""

from collections.abc import Mapping

import torch
from recbole.data.interaction import Interaction
from recbole.utils import InputType, ModelType
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import EmbeddingModel, S, interaction_graph
from recbole_mm.models.contract import Config, Model, TrainingPair


def table(size: int, width: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_normal_(torch.empty(size, width)))


class CrossDomainRecommender(Model):
    """Two domains that share some users and no items.

    Each domain numbers its own users and items, with 0 as padding. Users below `overlapped_num_users` are the same
    people in both. A training row has a user, a positive and a negative item in each domain, with user 0 in a domain
    that the person is not in. A row to predict has the fields of one domain.
    """

    is_cross_domain = True
    type = ModelType.GENERAL
    input_type = InputType.PAIRWISE

    def __init__(self, config: Config, dataset: TrainingPair) -> None:
        super().__init__()
        source, target = dataset.domains["source"], dataset.domains["target"]
        self.SOURCE_USER_ID, self.SOURCE_ITEM_ID = source.uid_field, source.iid_field
        self.TARGET_USER_ID, self.TARGET_ITEM_ID = target.uid_field, target.iid_field
        self.SOURCE_NEG_ITEM_ID = config["NEG_PREFIX"] + source.iid_field
        self.TARGET_NEG_ITEM_ID = config["NEG_PREFIX"] + target.iid_field
        self.source_num_users, self.source_num_items = source.user_num, source.item_num
        self.target_num_users, self.target_num_items = target.user_num, target.item_num
        self.overlapped_num_users = dataset.overlapped_num_users
        self.total_num_users = source.user_num + target.user_num - self.overlapped_num_users
        self.device = config["device"]


class CrossDomainEmbeddingModel(EmbeddingModel[S], CrossDomainRecommender):
    """A subclass gives `forward() -> {"source": (users, items), "target": (users, items)}` and `calculate_loss`.

    `users` has a row for each of the domain's users, or else for each of the `total_num_users` people.
    """

    def __init__(self, config: Config, dataset: TrainingPair) -> None:
        super().__init__(config, dataset)
        # For each domain, its users' numbers among all `total_num_users` people.
        self.people = {name: torch.from_numpy(rows).to(self.device) for name, rows in dataset.people().items()}

    def user_numbers(self, domain: str) -> Tensor:
        """Each person's number in a domain, or 0."""
        own = self.people[domain]
        return own.new_zeros(self.total_num_users).index_put_((own,), torch.arange(len(own), device=self.device))

    def people_graph(self, dataset: TrainingPair, domain: str) -> ops.Graph:
        """A domain's interactions as a graph of all people and its items."""
        own = interaction_graph(dataset.domains[domain], self.device)
        return ops.Graph.from_edges(self.people[domain][own.rows], own.cols, (self.total_num_users, own.shape[1]))

    def batch_people(self, interaction: Interaction) -> Tensor:
        return interaction[self.SOURCE_USER_ID].maximum(self.people["target"][interaction[self.TARGET_USER_ID]])

    def batch_sides(self, interaction: Interaction) -> list[tuple[Tensor, Tensor]]:
        """For each domain, its positive and then its negative items, and 1 for the rows that it has and else 0."""
        fields = (
            (self.SOURCE_USER_ID, self.SOURCE_ITEM_ID, self.SOURCE_NEG_ITEM_ID),
            (self.TARGET_USER_ID, self.TARGET_ITEM_ID, self.TARGET_NEG_ITEM_ID),
        )
        return [(torch.cat([interaction[i], interaction[j]]), interaction[u].sign().float()) for u, i, j in fields]

    def embeddings(self) -> dict[str, tuple[Tensor, Tensor]]:
        def own() -> dict[str, tuple[Tensor, Tensor]]:
            return {
                name: (users if len(users) == len(self.people[name]) else ops.take(users, self.people[name]), items)
                for name, (users, items) in self._cached("forward", self.forward).items()
            }

        return self._cached("embeddings", own)

    def vectors(self) -> Mapping[str, tuple[Tensor, Tensor]]:
        return self.embeddings()

    def people_vectors(self) -> Mapping[str, Tensor]:
        given = self._cached("forward", self.forward)
        return {name: users for name, (users, _) in given.items() if len(users) == self.total_num_users}

    def _sides(self, interaction: Interaction) -> tuple[Tensor, Tensor, str]:
        domain, user_field, item_field = "source", self.SOURCE_USER_ID, self.SOURCE_ITEM_ID
        if self.TARGET_USER_ID in interaction:
            domain, user_field, item_field = "target", self.TARGET_USER_ID, self.TARGET_ITEM_ID
        users, items = self.embeddings()[domain]
        return ops.take(users, interaction[user_field]), items, item_field
