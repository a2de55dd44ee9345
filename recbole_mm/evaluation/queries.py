"""What an evaluation ranks. Users and items have RecBole's numbers here, in which 0 is padding."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from recbole.data.dataloader import AbstractDataLoader
from scipy.sparse import csr_array

from recbole_mm.datasets.dataset import Dataset
from recbole_mm.events.histories import Histories
from recbole_mm.reranking.reranker import NEXT_PERIOD


@dataclass(frozen=True)
class Queries:
    """Each row is one ranked list: over all items but the `hidden` ones, or over the `candidates`."""

    train: Dataset  # the training split of the same domain
    users: np.ndarray  # below 0 for those without a history in training
    positives: csr_array  # [queries, items]; in a log, the unsold items follow the dataset's own
    hidden: csr_array | None = None
    candidates: csr_array | None = None
    ties_lose: bool = False  # whether a positive ranks below the items that score the same
    unknown: np.ndarray | int = 0  # each query's further positives, which no list can hold
    popular: np.ndarray | None = None  # [items], the scores of the users below 0
    allowed: np.ndarray | None = None  # [items], if all queries rank only these
    question: str = NEXT_PERIOD
    fresh: Histories | None = None  # each query's events between the training split and itself

    def __len__(self) -> int:
        return len(self.users)

    def thinned(self, count: int | None) -> Self:
        """At most `count` of them, evenly spaced."""
        return self.take(np.arange(count) * len(self) // count) if count and len(self) > count else self

    def take(self, rows: np.ndarray) -> Self:
        by_query = {name: vars(self)[name] for name in ("users", "positives", "hidden", "candidates", "unknown")}
        taken = {name: part[rows] for name, part in by_query.items() if hasattr(part, "shape")}
        return replace(self, **taken, fresh=self.fresh.take(rows) if self.fresh else None)

    @property
    def n_positives(self) -> np.ndarray:
        return np.diff(self.positives.indptr) + self.unknown


def marking(rows: np.ndarray, items: np.ndarray, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(rows), bool), (rows, items)), shape)


def training_split(loader: AbstractDataLoader) -> Dataset:
    return loader._sampler.datasets[0]


def phase_of(loader: AbstractDataLoader) -> str:
    return loader._sampler.phase


def sampled(loader: AbstractDataLoader, among: np.ndarray, limit: int | None) -> np.ndarray:
    """A fixed sample of at most `limit`, in their order. Ranking all items for all would cost the data's square."""
    if not limit or len(among) <= limit:
        return among
    return np.sort(np.random.default_rng(loader.config["split_seed"]).choice(among, limit, replace=False))


def scored_users(loader: AbstractDataLoader, users: np.ndarray) -> np.ndarray:
    chosen = sampled(loader, users, loader.config[f"max_{phase_of(loader)}_users"])
    loader.is_sampled = len(chosen) < len(users)
    return chosen
