"""RecBole's samplers and loaders for our runs: the same batches by a faster route, and what each protocol hides."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import recbole.sampler
import torch
from recbole.data.dataloader import AbstractDataLoader, FullSortEvalDataLoader, TrainDataLoader
from recbole.data.interaction import Interaction
from scipy.sparse import csr_array
from torch import Tensor

from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import changed
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.datasets.domain_loaders import domains_loader
from recbole_mm.datasets.two_domains import Domains, TwoDomains
from recbole_mm.errors import UserError
from recbole_mm.io.layouts import PHASES
from recbole_mm.models.base import EmbeddingModel
from recbole_mm.models.contract import EXAMPLE

AUTOMATIC_BATCH = 4096  # RecBole's default for `eval_batch_size`, which would rank one user at a time

_SCORES_PER_BATCH = 1 << 21


class ItemLists:
    """Stands in for RecBole's array of one tensor a user."""

    def __init__(self, matrix: csr_array) -> None:
        self.matrix = matrix

    def __getitem__(self, users: Any) -> Any:
        if isinstance(users, list) or np.ndim(users):
            return [self[int(user)] for user in users]
        offsets = self.matrix.indptr
        return torch.from_numpy(self.matrix.indices[offsets[users] : offsets[users + 1]].astype(np.int64))


class UsedItems:
    """Stands in for RecBole's array of one set a user."""

    def __init__(self, matrix: csr_array) -> None:
        self.matrix = matrix

    def __getitem__(self, user: int | None) -> set[int]:
        return set() if user is None else set(ItemLists(self.matrix)[user].tolist())


class Sampler(recbole.sampler.Sampler):
    def __init__(self, splits: list[Dataset], config: RunConfig) -> None:
        self.protocol, self.trained_only = config["protocol"], config["negatives_from"] == "trained"
        super().__init__(list(PHASES), splits)
        self.pool = np.arange(1, self.item_num)

    def get_used_ids(self) -> dict[str, UsedItems]:
        train, valid, test = (csr_array(split.inter_matrix(), dtype=bool) for split in self.datasets)
        self.known = {"train": train, "valid": train + valid, "test": train + valid + test}
        used = self.known | ({"test": train + test} if self.protocol == "paper" else {})
        return {phase: UsedItems(matrix) for phase, matrix in used.items()}

    def sample_by_key_ids(self, key_ids: Any, num: int) -> Tensor:
        used, users = self.used_ids.matrix, np.tile(key_ids, num)
        full = used.indptr[users + 1] - used.indptr[users] >= self._drawable
        if full.any():
            user = self.datasets[0].id2token(self.uid_field, users[full.argmax()])
            raise UserError(
                f"User {str(user)!r} has every item, so no negative can be drawn. Set user_inter_num_interval."
            )
        items, open_places = np.zeros(len(users), np.int64), np.arange(len(users))
        while len(open_places):
            items[open_places] = self.sampling(len(open_places))
            open_places = open_places[used[users[open_places], items[open_places]]]
        return torch.from_numpy(items)

    def set_phase(self, phase: str) -> Self:
        """Training draws only items that it has rows of: any other would be pushed down for all users."""
        sampler = super().set_phase(phase)
        if phase == "train" and self.trained_only:
            sampler.datasets = self.datasets[:1]  # whose items RecBole's popularity counts
            sampler.pool = np.flatnonzero(self.known["train"].sum(0))
        return sampler

    def _uni_sampling(self, sample_num: int) -> np.ndarray:
        return self.pool[np.random.randint(0, len(self.pool), sample_num)]

    @property
    def _drawable(self) -> int:
        return len(self.prob) if self.distribution == "popularity" else len(self.pool)


class RepeatableSampler(recbole.sampler.RepeatableSampler):
    def __init__(self, splits: list[Dataset], dataset: Dataset, config: RunConfig) -> None:
        super().__init__(list(PHASES), dataset)
        self.datasets, self.trained_only = splits, config["negatives_from"] == "trained"
        self.pool = np.arange(1, self.item_num)

    def set_phase(self, phase: str) -> Self:
        sampler = super().set_phase(phase)
        if phase == "train" and self.trained_only:
            sampler.dataset = self.datasets[0]
            sampler.pool = np.unique(sampler.dataset.inter_feat[self.iid_field])
        return sampler

    _uni_sampling = Sampler._uni_sampling


class FullSortLoader(FullSortEvalDataLoader):
    """RecBole's loader, set up without its loop over the interactions."""

    def __init__(self, config: RunConfig, dataset: Dataset, sampler: Sampler, shuffle: bool = False) -> None:
        self.uid_field, self.iid_field = dataset.uid_field, dataset.iid_field
        positives = csr_array(dataset.inter_matrix(), dtype=bool)
        used = csr_array(positives.shape, dtype=bool) if config["repeatable"] else sampler.used_ids.matrix
        self.uid2positive_item, self.uid2history_item = ItemLists(positives), ItemLists(used > positives)
        self.uid2items_num = np.diff(positives.indptr)
        self.uid_list = torch.from_numpy(np.flatnonzero(self.uid2items_num))
        self.user_df = Interaction({self.uid_field: self.uid_list})
        self.sample_size, self.is_sequential = len(self.uid_list), False
        if issubclass(config.model_class, EmbeddingModel) and config["eval_batch_size"] == AUTOMATIC_BATCH:
            config = changed(config, {"eval_batch_size": _SCORES_PER_BATCH})
        AbstractDataLoader.__init__(self, config, dataset, sampler)


class TrainLoader(TrainDataLoader):
    """RecBole's training loader, which with `batch_by_user` shuffles the users in place of the rows."""

    def __iter__(self) -> Iterator[Interaction]:
        if not (self.config["batch_by_user"] and self.shuffle):
            return super().__iter__()
        return map(self.collate_fn, self._by_user())

    def _by_user(self) -> Iterator[np.ndarray]:
        users, size = self._dataset.inter_feat[self.uid_field], self.batch_size
        if self.config["single_spec"]:
            count, rank, generator = 1, 0, self.generator
        else:  # all processes draw one order, and take its batches in turn
            count, rank = self.sampler.num_replicas, self.sampler.rank
            generator = torch.Generator().manual_seed(self.sampler.seed + self.sampler.epoch)
        order = torch.randperm(self._dataset.user_num, generator=generator).int()[users].argsort(stable=True).numpy()
        for start in range(0, len(order), size * count):
            rows = order[start : start + size * count]
            rows = np.resize(rows, max(len(rows), count))  # no process may be left without a row
            yield np.array_split(rows, count)[rank]


class ExampleLoader(AbstractDataLoader):
    """For a model that trains on examples of its own. A batch holds their numbers."""

    def __init__(self, config: RunConfig, dataset: Dataset, sampler: Any, shuffle: bool = False) -> None:
        self.sample_size = config.model_class.n_examples(config, dataset)
        super().__init__(config, dataset, sampler, shuffle=shuffle)

    def _init_batch_size_and_step(self) -> None:
        self.step = self.config["train_batch_size"]
        self.set_batch_size(self.step)

    def collate_fn(self, index: list[int]) -> Interaction:
        return Interaction({EXAMPLE: torch.tensor(index)})


def fill_unset_settings(config: RunConfig, train: Domains) -> None:
    """Give the settings that the user has left alone the values that the model chooses for this training split."""
    is_joined = isinstance(train, TwoDomains) and not config.model_class.is_cross_domain
    data: Any = train.joined if is_joined else train
    config.fill(config.model_class.for_data(config, data))


def create_loader(
    stock_class: type[AbstractDataLoader],
    phase: str,
    config: RunConfig,
    dataset: Domains,
    sampler: Any,
    shuffle: bool = False,
) -> AbstractDataLoader:
    """The loader of one split. `stock_class` is what RecBole would take."""
    if stock_class is FullSortEvalDataLoader:
        stock_class = FullSortLoader
    n_examples = None
    if stock_class is TrainDataLoader:
        n_examples = config.model_class.n_examples(config, dataset) if isinstance(dataset, Dataset) else None
        stock_class = TrainLoader if n_examples is None else ExampleLoader
    if phase != "train":  # the first process scores all rows
        config = changed(config, {"single_spec": True})
    if phase == "train" and config["max_steps_per_epoch"]:
        # A step costs as much as the whole graph, so only a batch that grows with the data keeps an epoch linear.
        least = math.ceil((n_examples or len(dataset)) / config["max_steps_per_epoch"])
        config = changed(config, {"train_batch_size": max(config["train_batch_size"], least)})
    if isinstance(dataset, TwoDomains):
        return domains_loader(stock_class, phase, config, dataset, sampler, shuffle)
    return stock_class(config, dataset, sampler, shuffle=shuffle)


def create_samplers(config: RunConfig, dataset: Domains, built_datasets: list[Any]) -> list[Any]:
    """One sampler a phase, as `recbole.data.utils.create_samplers` gives."""
    if isinstance(dataset, TwoDomains):
        groups = {name: [split.domains[name] for split in built_datasets] for name in dataset.domains}
        if not config.model_class.is_cross_domain:
            groups["joined"] = [split.joined for split in built_datasets]
        by_group = [create_samplers(config, splits[0], splits) for splits in groups.values()]
        return [dict(zip(groups, samplers, strict=True)) for samplers in zip(*by_group, strict=True)]
    base = (
        RepeatableSampler(built_datasets, dataset, config) if config["repeatable"] else Sampler(built_datasets, config)
    )
    samplers = [base.set_phase(phase) for phase in PHASES]
    for phase, sampler in zip(PHASES, samplers, strict=True):
        arguments = config[f"{phase}_neg_sample_args"]
        if arguments["distribution"] != "none":
            sampler.alpha = config["train_neg_sample_args"]["alpha"] if phase == "train" else 1.0
            sampler.set_distribution(arguments["distribution"])
    return samplers
