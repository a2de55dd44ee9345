"""The base of cross-domain models, with the attribute names of RecBole-CDR."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from recbole.data.interaction import Interaction
from recbole.utils import InputType, ModelType
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.base import EmbeddingModel, S, interaction_graph
from recbole_mm.models.contract import Config, Model, TrainingPair


class BatchSide(NamedTuple):
    """One domain's part of a batch."""

    items: Tensor
    """[2 x batch]: each row's positive item, and then each row's negative item."""
    present: Tensor
    """[batch]: 1 for a row that has an item in this domain, and 0 for one that has only padding. Weigh losses by it."""


def table(size: int, width: int) -> nn.Parameter:
    """An embedding table, Xavier normal."""
    return nn.Parameter(nn.init.xavier_normal_(torch.empty(size, width)))


class CrossDomainRecommender(Model):
    """Two domains that share some users and no items.

    Each domain numbers its own users and items, with 0 as padding. Users below `overlapped_num_users` are the same
    people in both. A training row has a user, a positive and a negative item in each domain, with user 0 in a domain
    that the person is not in. A row to predict has the fields of one domain.

    As in RecBole-CDR, a batch's fields are named by `SOURCE_USER_ID`, `SOURCE_ITEM_ID` and `SOURCE_NEG_ITEM_ID`, and
    the sizes are `source_num_users` and `source_num_items`. The target has the same. `total_num_users` counts all
    people once, and the padding.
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

    A "user" has a number in one domain. A "person" has one number for both: the source's users come first, and then
    those whom only the target has. `users` has a row for each of the domain's users, or else for each of the
    `total_num_users` people. With the latter, the model can also recommend to someone of the other domain alone.
    """

    people: dict[str, Tensor]
    """For each domain, the person that each of its users is."""

    def __init__(self, config: Config, dataset: TrainingPair) -> None:
        super().__init__(config, dataset)
        self.people = {name: torch.from_numpy(rows).to(self.device) for name, rows in dataset.people().items()}

    def user_numbers(self, domain: str) -> Tensor:
        """[people]: each person's number as a user of the domain, or 0 for one who is not in it."""
        own = self.people[domain]
        return own.new_zeros(self.total_num_users).index_put_((own,), torch.arange(len(own), device=self.device))

    def people_graph(self, dataset: TrainingPair, domain: str) -> ops.Graph:
        """A domain's interactions as a graph of all people and its items."""
        own = interaction_graph(dataset.domains[domain], self.device)
        return ops.Graph.from_edges(self.people[domain][own.rows], own.cols, (self.total_num_users, own.shape[1]))

    def batch_people(self, interaction: Interaction) -> Tensor:
        """[batch]: the person of each row."""
        in_source = interaction[self.SOURCE_USER_ID]  # a user of the source has the same number as a person
        in_target = self.people["target"][interaction[self.TARGET_USER_ID]]
        return in_source.maximum(in_target)  # they are equal, or one is the padding 0

    def batch_sides(self, interaction: Interaction) -> list[BatchSide]:
        """The batch's items in the source, and in the target."""
        fields = (
            (self.SOURCE_USER_ID, self.SOURCE_ITEM_ID, self.SOURCE_NEG_ITEM_ID),
            (self.TARGET_USER_ID, self.TARGET_ITEM_ID, self.TARGET_NEG_ITEM_ID),
        )
        return [
            BatchSide(torch.cat([interaction[positive], interaction[negative]]), (interaction[user] > 0).float())
            for user, positive, negative in fields
        ]

    def _vectors_by_user(self) -> dict[str, tuple[Tensor, Tensor]]:
        vectors = {}
        for name, (users, items) in self._cached("forward", self.forward).items():
            is_by_person = len(users) != len(self.people[name])
            vectors[name] = ops.take(users, self.people[name]) if is_by_person else users, items
        return vectors

    def embeddings(self) -> dict[str, tuple[Tensor, Tensor]]:
        """`forward()` with a row for each of a domain's own users, computed once for a whole evaluation."""
        return self._cached("embeddings", self._vectors_by_user)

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
