"""Loaders for a two-domain dataset, built on RecBole's samplers and loaders in each domain."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch
from recbole.data.dataloader import AbstractDataLoader
from recbole.data.interaction import Interaction
from torch import Tensor

from recbole_mm.config.layers import RunConfig
from recbole_mm.datasets.two_domains import Domains, TwoDomains
from recbole_mm.errors import UserError
from recbole_mm.io.domains import MAIN
from recbole_mm.models.contract import Model


class PairedLoader(AbstractDataLoader):
    """An epoch visits every interaction of both domains.

    If the model `pairs_rows`, each comes with a random one of that user's from the other domain.
    """

    def __init__(self, config: RunConfig, dataset: TwoDomains, samplers: dict[str, Any], shuffle: bool = False) -> None:
        arguments = config["train_neg_sample_args"]
        if (arguments["distribution"], arguments["sample_num"], arguments["dynamic"]) != ("uniform", 1, False):
            raise UserError(f"Setting train_neg_sample_args: {config['model']} draws one uniform negative a domain.")
        self.histories = {name: part.inter_matrix("csr") for name, part in dataset.domains.items()}
        self.sample_size = sum(history.nnz for history in self.histories.values())
        rows = [(np.full(matrix.nnz, n), *matrix.nonzero()) for n, matrix in enumerate(self.histories.values())]
        self.rows = np.concatenate(rows, axis=1)  # domain, user and item of each interaction
        super().__init__(config, dataset, samplers, shuffle=shuffle)

    def _init_batch_size_and_step(self) -> None:
        self.step = self.config["train_batch_size"]
        self.set_batch_size(self.step)

    def collate_fn(self, index: list[int]) -> Interaction:
        homes, home_users, home_items = self.rows[:, index]
        batch, n_paired = {}, self._dataset.overlapped_num_users * self.config.model_class.pairs_rows
        for number, (name, part) in enumerate(self._dataset.domains.items()):
            history, at_home = self.histories[name], homes == number
            users = np.where(at_home | (home_users < n_paired), home_users, 0)
            starts, counts = history.indptr[users], history.indptr[users + 1] - history.indptr[users]
            drawn = history.indices.take(starts + np.random.randint(counts.clip(min=1)), mode="clip")
            batch[part.uid_field] = torch.from_numpy(users * (counts > 0))
            batch[part.iid_field] = torch.from_numpy(np.where(at_home, home_items, drawn * (counts > 0)))
            batch[self.config["NEG_PREFIX"] + part.iid_field] = self._sampler[name].sample_by_user_ids(users, None, 1)
        return Interaction(batch)


@dataclass(frozen=True)
class DomainView:
    """Scores one domain's users and items with a model that was trained on the joined domains."""

    model: Model
    users: Tensor
    items: Tensor

    def _joined(self, interaction: Interaction) -> Interaction:
        numbers = {self.model.USER_ID: self.users, self.model.ITEM_ID: self.items}
        return Interaction({field: numbers[field][interaction[field]] for field in interaction})

    def predict(self, interaction: Interaction) -> Tensor:
        return self.model.predict(self._joined(interaction))

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        scores = self.model.full_sort_predict(self._joined(interaction)).reshape(len(interaction), -1)
        return scores.to(self.items.device).index_select(1, self.items)


Predictor = Model | DomainView


def domain_view(model: Model, dataset: TwoDomains, name: str) -> DomainView:
    numbers = dataset.people()[name], dataset.joined_items()[name]
    return DomainView(model, *(torch.from_numpy(rows).to(model.device) for rows in numbers))


@dataclass(frozen=True)
class JoinedLoaders:
    """Each domain's evaluation loader, for a model that was trained on the joined domains."""

    dataset: TwoDomains
    domains: dict[str, AbstractDataLoader]

    def __len__(self) -> int:
        return sum(map(len, self.domains.values()))

    def __iter__(self) -> NoReturn:
        raise UserError(
            "RecBole's Trainer cannot score joined domains. Use recbole_mm.run, or set domain to source or target."
        )


def domains_loader(
    stock_class: type[AbstractDataLoader],
    phase: str,
    config: RunConfig,
    dataset: TwoDomains,
    sampler: Any,
    shuffle: bool,
) -> AbstractDataLoader:
    """The loader of one split. `stock_class` is the one for a single domain."""
    if phase == "train":
        if config.model_class.is_cross_domain:
            return PairedLoader(config, dataset, sampler, shuffle)
        return stock_class(config, dataset.joined, sampler["joined"], shuffle=shuffle)
    loaders = {name: stock_class(config, part, sampler[name]) for name, part in dataset.domains.items()}
    if not config.model_class.is_cross_domain:
        return JoinedLoaders(dataset, loaders)
    loaders["target"].domains, loaders["target"].pair = loaders, dataset  # RecBole's Trainer sees the target alone
    return loaders["target"]


def whole_of(loader: AbstractDataLoader) -> Domains:
    """The split that an evaluation loader holds, with all its domains."""
    return vars(loader).get("pair") or loader.dataset


def scored_domains(model: Model, loader: AbstractDataLoader) -> dict[str, tuple[Predictor, AbstractDataLoader]]:
    """A predictor and a loader for each domain."""
    if isinstance(loader, JoinedLoaders):
        return {name: (domain_view(model, loader.dataset, name), part) for name, part in loader.domains.items()}
    return {name: (model, part) for name, part in vars(loader).get("domains", {MAIN: loader}).items()}
