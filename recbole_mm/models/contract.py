"""What a model gets from the rest of recbole_mm, and what it may give. Its author reads this file first.

A model is built as `Model(config, dataset)`. The dataset is the training split: a `TrainingData`, or a `TrainingPair`
for a cross-domain model. Number 0 is padding, among users and among items.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from recbole.model.abstract_recommender import AbstractRecommender
from torch import Tensor

from recbole_mm import ops
from recbole_mm.bundle.encoders import Encoder
from recbole_mm.bundle.learnt_content import LearntContent
from recbole_mm.errors import UserError
from recbole_mm.events.histories import Histories
from recbole_mm.io.modality import Modality

EXAMPLE = "example"  # the field of a batch that numbers a model's own examples


class Config(Protocol):
    """All settings of a run. One that does not exist is None."""

    def __getitem__(self, name: str, /) -> Any: ...


class Settings(BaseModel):
    """The names, types and ranges of a model's own settings. Their defaults are in its YAML file."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @classmethod
    def read(cls, config: Config) -> Self:
        try:
            return cls.model_validate({name: config[name] for name in cls.model_fields})
        except ValidationError as error:
            fault = error.errors()[0]
            cause = fault["msg"].removeprefix("Value error, ").rstrip(".")
            name = str(fault["loc"][0]) if fault["loc"] else None
            raise UserError(f"Setting {name}={config[name]!r}: {cause}." if name else f"{cause}.") from error


class Interactions(NamedTuple):
    """One entry a training event. Only a log that is split by time has times, weights and repeats."""

    users: Tensor
    items: Tensor
    times: Tensor | None = None
    weights: Tensor | None = None


class TrainingData(Protocol):
    """One domain. It is also a RecBole `Dataset`."""

    dataset_name: str
    dataset_path: str
    uid_field: str
    iid_field: str
    inter_feat: Any  # RecBole's table, with one row a pair
    user_num: int
    item_num: int

    @property
    def is_ordered(self) -> bool:
        """Whether histories have an order: in a log, and under leave-one-out by time."""

    def id_maps(self) -> Mapping[str, Any]:
        """The user's own ids of the "users" and the "items", in the order of their numbers."""

    def interactions(self) -> Interactions:
        """The training graph."""

    def histories(self) -> Histories:
        """The same events as each user's list, oldest first."""

    def item_domains(self) -> Tensor:
        """[I]: 1 for the target's items if this is two domains joined, and else 0."""

    def modalities(self) -> dict[str, Modality]:
        """Each modality's vectors [I, width] and given neighbours, as far as it has them."""

    def item_neighbours(self, name: str, k: int, need_cosines: bool = False) -> tuple[Tensor, Tensor]:
        """Cosines and numbers [I, k] of each item's nearest items. Given ones have cosines of 1 unless needed."""


class TrainingPair(Protocol):
    """Two domains. Users below `overlapped_num_users` are the same people in both, and items stay apart."""

    overlapped_num_users: int

    @property
    def domains(self) -> Mapping[str, TrainingData]:
        """The domains "source" and "target"."""

    def id_maps(self) -> Mapping[str, Any]:
        """Each domain's `id_maps`."""

    def people(self) -> dict[str, np.ndarray]:
        """For each domain, its users' numbers among all people: the source's users, then the target's own."""


class Size(NamedTuple):
    """How large a training split is."""

    users: int
    items: int
    rows: int
    features: int  # the numbers in all tables of content


class Model(AbstractRecommender):
    """A model gives RecBole's `predict` and `full_sort_predict`, and either `calculate_loss` or `fit`.

    All else has a default. `EmbeddingModel` derives the two predictions from `forward`.
    """

    settings_class: ClassVar[type[Settings]] = Settings
    """Checks the settings before any data is read."""
    is_cross_domain: ClassVar[bool] = False
    """Whether it is built on a `TrainingPair`."""
    pairs_rows: ClassVar[bool] = True
    """For two domains: whether a row of one comes with a random row of the same person from the other."""
    takes_negatives: ClassVar[bool] = True
    """False if the loss would read RecBole's sampled negatives as interactions."""
    takes_content: ClassVar[bool] = False
    """Whether modalities are read for it."""
    needs_content: ClassVar[bool] = False
    """Whether it refuses a dataset that has no modality."""
    needs_vectors: ClassVar[bool] = True
    """False if a modality's neighbour lists alone can serve it."""
    is_sequential: ClassVar[bool] = False
    """Whether it reads the last `MAX_ITEM_LIST_LENGTH` events of a history, and so refuses data without order."""
    loss_terms: ClassVar[tuple[str, ...]] = ()
    """Names for the log, if `calculate_loss` returns a tuple."""
    table_copies: ClassVar[int] = 4
    """At its peak, a run holds about this many tables of (users + items) x `embedding_size`."""
    row_floats: ClassVar[int] = 10
    """And about this many further floats for each training row, in graphs and batches."""

    modalities: Sequence[str] = ()
    """The modalities that it uses. They enter the run's fingerprint, and place new items."""
    phases: Mapping[str, int] = {}
    """The phases that come before the main one, with their numbers of epochs. These are not validated."""
    open_choices: Mapping[str, Sequence[float]] = {}
    """Attributes whose value validation chooses after training. The epoch is chosen under each one's first value."""
    epoch: int = 0
    """The number of epochs started."""
    id_maps: Mapping[str, Any] | None = None
    """The dataset's ids, which a checkpoint is checked against."""

    @property
    def phase(self) -> str | None:
        """The phase of the current epoch, or None for the main one."""
        ends = np.cumsum(list(self.phases.values()))
        return next((name for name, end in zip(self.phases, ends, strict=True) if self.epoch <= end), None)

    @classmethod
    def has_closed_form(cls) -> bool:
        return cls.fit is not Model.fit

    @classmethod
    def for_data(cls, config: Config, dataset: TrainingData) -> dict[str, Any]:
        """Values for the settings whose default is unset, chosen for the training split. The user's own values win.

        A run asks once, before its pilot, and stores what it has filled in.
        """
        return {}

    @classmethod
    def n_examples(cls, config: Config, dataset: TrainingData) -> int | None:
        """If it trains on examples of its own, their number. A batch then holds some numbers below it, as `EXAMPLE`."""
        return None

    def fit(self) -> None:
        """Fit a closed form. A model that gives this takes no gradient steps, and has one epoch."""

    def start_epoch(self) -> None:
        """Do the work that is done once an epoch."""

    def begin_epoch(self, epoch: int) -> None:
        """The trainer's call at the start of each epoch. A model overrides `start_epoch` instead."""
        self.epoch = epoch
        self.train().start_epoch()

    def parameter_groups(self) -> list[dict[str, Any]]:
        """For the optimiser that the setting `learner` names, if some parameters need another rate or decay."""
        return [{"params": list(self.parameters())}]

    def make_optimizer(self) -> torch.optim.Optimizer | None:
        """An optimiser for the current `phase`, or None for the one that the setting `learner` names."""
        return None

    def vectors(self) -> Mapping[str, tuple[Tensor, Tensor]] | None:
        """For each domain, vectors [U, d] and [I, d] whose dot products are the scores. Serving needs them."""
        return None

    def people_vectors(self) -> Mapping[str, Tensor]:
        """For a domain, the vectors of all `people`, if the model can place those whom only the other one knows."""
        return {}

    def history_rows(self) -> Tensor | None:
        """Rows [I, d] whose sum over a user's n items, over sqrt(n), is the user's vector. Else serving fits a map."""
        return None

    def history_encoder(self) -> Encoder | None:
        """If the model reads the order of a history: its items' vectors, and what turns any history into a vector."""
        return None

    def learnt_content(self) -> LearntContent | None:
        """If the model has learnt to give an item a vector by its content alone. Else serving fits a regression."""
        return None

    def take_learnt_content(self, learnt: LearntContent) -> None:
        """Start from the `learnt_content` of an earlier run, whose words or axes may differ from this one's."""

    def links(self) -> ops.Links | None:
        """A sparse item-to-item score that adds to the dot product."""
        return None

    @classmethod
    def memory_need(cls, config: Config, size: Size) -> dict[str, int]:
        """The numbers of floats that a run holds at its peak, each under the advice that would lower it."""
        return {
            "Lower embedding_size.": cls.table_copies * (size.users + size.items) * (config["embedding_size"] or 0),
            "Filter the data with user_inter_num_interval and item_inter_num_interval.": cls.row_floats * size.rows,
        }
