"""What every model of ours shares: validated settings, an epoch hook, and scoring from cached embeddings."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import AbstractRecommender
from torch import Tensor

from recbole_mm import ops
from recbole_mm.errors import UserError


class Settings(BaseModel):
    """Names, types and ranges of settings. The defaults are in YAML files only."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate({name: config[name] for name in cls.model_fields})
        except ValidationError as error:
            fault = error.errors()[0]
            cause = fault["msg"].removeprefix("Value error, ").rstrip(".")
            name = str(fault["loc"][0]) if fault["loc"] else None
            raise UserError(f"Setting {name}={config[name]!r}: {cause}." if name else f"{cause}.") from error


S = TypeVar("S", bound=Settings)


def interaction_graph(dataset: Any, device: torch.device) -> ops.Graph:
    """A dataset's interactions as a [U, I] graph of ones."""
    users, items = (dataset.inter_feat[field].to(device) for field in (dataset.uid_field, dataset.iid_field))
    return ops.Graph.from_edges(users, items, (dataset.user_num, dataset.item_num))


class EmbeddingModel(AbstractRecommender, Generic[S]):
    """A model whose score is the dot product of a user's and an item's vector, both made by `forward`."""

    settings_class: type[S]
    loss_terms: ClassVar[tuple[str, ...]] = ()  # names for the log, if `calculate_loss` returns a tuple
    table_copies = 4  # training holds at least this many tables of (users + items) x embedding_size
    warmup_epochs = 0  # epochs that are not validated, and so cannot be the best or stop the run

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        ops.keep_freed_memory()
        self.settings = self.settings_class.read(config)
        self.id_maps = dataset.id_maps()
        self.epoch = 0  # the number of epochs started
        self.other_parameter_name = ["epoch"]
        # Attributes whose value is chosen on validation after training. The epoch is chosen under each one's first.
        self.open_choices: dict[str, tuple[float, ...]] = {}
        self._common_seed = None if config["single_spec"] else config["seed"]
        self._cache: dict[str, Any] = {}  # for one evaluation

    def start_epoch(self) -> None:
        """Do the work that is done once an epoch."""

    def train(self, mode: bool = True) -> Self:
        """RecBole's trainers have no epoch hook, but call this once at the start of each epoch."""
        super().train(mode)
        if mode:
            self._cache.clear()
            self.epoch += 1
            with self._common_draws():
                self.start_epoch()
        return self

    @contextmanager
    def _common_draws(self) -> Iterator[None]:
        """Processes that train together draw the same numbers in this block, and so prune the same edges."""
        together = self._common_seed is not None
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else [], enabled=together):
            if together:
                torch.manual_seed(hash((self._common_seed, self.epoch)))
            yield

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._cache.clear()
        return super().load_state_dict(*args, **kwargs)

    def _cached(self, key: str, compute: Callable[[], Any]) -> Any:
        if self.training:
            return compute()
        if key not in self._cache:
            with torch.no_grad():
                self._cache[key] = compute()
        return self._cache[key]

    def embeddings(self) -> Any:
        """`forward()`, computed once for a whole evaluation."""
        return self._cached("embeddings", self.forward)

    def _sides(self, interaction: Interaction) -> tuple[Tensor, Tensor, str]:
        """The vectors of the interaction's users, the vectors of all items, and the name of the item field."""
        users, items = self.embeddings()
        return ops.take(users, interaction[self.USER_ID]), items, self.ITEM_ID

    def predict(self, interaction: Interaction) -> Tensor:
        users, items, item_field = self._sides(interaction)
        return ops.dot(users, ops.take(items, interaction[item_field]))

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        users, items, item_field = self._sides(interaction)
        return ops.linear(users, self._cached(item_field, lambda: ops.as_weight(items))).view(-1)
