"""The base of multimodal models, and the parts that they build from."""

from collections.abc import Iterator, Sequence

import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.errors import UserError, listing
from recbole_mm.io.modality import Modality
from recbole_mm.models.base import EmbeddingModel, S, interaction_graph
from recbole_mm.models.completeness import check_vectors
from recbole_mm.models.contract import Config, Size, TrainingData

_IMAGE_AND_TEXT = {"image": 0.1, "text": 0.9}  # FREEDOM's published weights


class Features(nn.Module):
    """One modality's item vectors, [I, width]. They enter a checkpoint only if they are trained."""

    name: str
    width: int
    table: Tensor
    """[I, width]. An item without a vector has zeros."""
    equal_rows: Tensor
    """[I]: equal numbers for items whose vectors are equal."""
    lengths: Tensor
    """[I]: each vector's length."""
    present: Tensor
    """[I]: 1 for an item that has a vector, and 0 for one that has none."""

    def __init__(self, modality: Modality, trained: bool) -> None:
        super().__init__()
        vectors = torch.from_numpy(modality.vectors)
        self.name, self.width = modality.name, vectors.shape[1]
        self.register_buffer("equal_rows", torch.from_numpy(modality.equal_rows), persistent=False)
        self.register_buffer("lengths", vectors.norm(dim=1), persistent=False)
        self.register_buffer("present", self.lengths.sign(), persistent=False)
        if trained:
            self.table = nn.Parameter(vectors.clone())
        else:
            self.register_buffer("table", vectors, persistent=False)


class FeatureList(nn.ModuleList):
    """The `Features` of each modality that has vectors."""

    def __iter__(self) -> Iterator[Features]:
        return super().__iter__()  # type: ignore[return-value]


def modality_shares(names: Sequence[str], weights: dict[str, float] | None) -> dict[str, float]:
    """The positive weights of the setting `modality_weights`, scaled to a sum of 1."""
    if weights is None:
        is_usual = set(names) == set(_IMAGE_AND_TEXT)
        weights = _IMAGE_AND_TEXT if is_usual else dict.fromkeys(names, 1.0)
    if set(weights) != set(names) or not any(weights.values()):
        raise UserError(f"Setting modality_weights={weights}: give one weight to each of {listing(names)}, not all 0.")
    return {name: weight / sum(weights.values()) for name, weight in weights.items() if weight > 0}


class MultimodalRecommender(EmbeddingModel[S], GeneralRecommender):
    """A general recommender that also sees item content.

    A subclass sets `settings_class`, and gives `forward() -> (users [U, d], items [I, d])` and `calculate_loss`.
    Row 0 of both is RecBole's padding. "Nodes" are the users followed by the items.

    It has `n_users`, `n_items`, the names of its `modalities`, and `interactions`, an `ops.Graph` [U, I] of ones.
    A batch's fields are named by `USER_ID`, `ITEM_ID` and `NEG_ITEM_ID`.
    """

    input_type = InputType.PAIRWISE
    takes_content = needs_content = True
    table_copies = 7
    row_floats = 45

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        self.interactions = interaction_graph(dataset, self.device)
        modalities = dataset.modalities()
        self.modalities = [name for name, m in modalities.items() if m.vectors is not None or not self.needs_vectors]
        if not self.modalities and self.needs_content:
            name = type(self).__name__
            cause = f"{listing(modalities)} have neighbour lists only" if modalities else "it has no modality"
            raise UserError(
                f"{name} needs item vectors, and in {dataset.dataset_path} {cause}. Add a file such as "
                f"{dataset.dataset_name}.text or text_feat.npy, or name columns of .item in `modalities`."
            )
        if not modalities:
            self.logger.warning(
                "%s found no modality in %s, and trains without content.", type(self).__name__, dataset.dataset_path
            )
        for name in modalities:
            if name not in self.modalities:
                self.logger.warning("%s leaves out %s, which has no vectors.", type(self).__name__, name)

    @classmethod
    def memory_need(cls, config: Config, size: Size) -> dict[str, int]:
        trained = 4 * size.features * bool(config["train_features"])  # with a gradient and Adam's two averages
        needs = {"Set train_features=false.": trained, "Use fewer modalities.": size.features // 2}
        return super().memory_need(config, size) | needs

    def embeddings(self) -> tuple[Tensor, Tensor]:
        check_vectors(self, vectors := super().embeddings(), self.n_users, self.n_items)
        return vectors

    def load_features(self, dataset: TrainingData, trained: bool = False, projected: bool = False) -> FeatureList:
        """The `Features` of each modality that has vectors. With `trained`, their tables are parameters.

        Pass `projected` if only `ops.Linear` will read the tables. Large constant ones may then be `ops.halved`.
        """
        modalities = (dataset.modalities()[name] for name in self.modalities)
        loaded = FeatureList(Features(m, trained) for m in modalities if m.vectors is not None)
        for features in loaded if projected and not trained else ():
            table = ops.halved(features.table, self.device) if self._may_halve else features.table
            features.table = table.to(self.device)
            vars(features.table)["is_everyones"] = True
        return loaded

    def content_graph(self, dataset: TrainingData, modality: str, k: int, weighted: bool = False) -> ops.Graph:
        """A modality's normalised kNN graph [I, I], whose edges weigh max(cosine, 0) if `weighted` and else 1."""
        cosines, neighbours = dataset.item_neighbours(modality, k, weighted)
        return ops.neighbour_graph(neighbours, cosines.clamp_min(0) if weighted else None).normalized()

    def blended_graph(
        self, dataset: TrainingData, weights: dict[str, float] | None, k: int, weighted: bool = False
    ) -> ops.Graph:
        """The sum of the modalities' `content_graph`, under the setting `modality_weights`."""
        shares = modality_shares(self.modalities, weights)
        return ops.blend(shares.values(), (self.content_graph(dataset, name, k, weighted) for name in shares))

    def node_embedding(self, width: int) -> nn.Parameter:
        """One table for all nodes, whose user and item parts are each Xavier uniform."""
        parts = [nn.init.xavier_uniform_(torch.empty(size, width)) for size in (self.n_users, self.n_items)]
        return nn.Parameter(torch.cat(parts))

    def split_nodes(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """The users' rows [U, d] and the items' rows [I, d] of a table of nodes."""
        return nodes[: self.n_users], nodes[self.n_users :]

    def batch_items(self, interaction: Interaction) -> Tensor:
        """A batch's positive items, then its negative items."""
        return torch.cat([interaction[self.ITEM_ID], interaction[self.NEG_ITEM_ID]])

    def batch_rows(self, batch: Interaction | None) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        """A batch's users, `batch_items` and `batch_nodes`. Without a batch they are None, which `ops` read as all."""
        if batch is None:
            return None, None, None
        return batch[self.USER_ID], self.batch_items(batch), self.batch_nodes(batch)

    def batch_nodes(self, interaction: Interaction) -> Tensor:
        """The node numbers of a batch's users, then of its `batch_items`."""
        return torch.cat([interaction[self.USER_ID], self.batch_items(interaction) + self.n_users])
