"""RecBole's samplers for our runs: the same draws by a faster route, and what each protocol hides."""

from typing import Any

import numpy as np
import recbole.sampler
import torch
from scipy.sparse import csr_array
from torch import Tensor

from recbole_mm.bridge.two_domains import TwoDomains, is_cross_domain
from recbole_mm.data.layouts import PHASES
from recbole_mm.errors import UserError


class UsedItems:
    """Stands in for RecBole's array of one set a user."""

    def __init__(self, matrix: csr_array) -> None:
        self.matrix = matrix

    def __getitem__(self, user: int | None) -> set[int]:
        if user is None:
            return set()
        return set(self.matrix.indices[self.matrix.indptr[user] : self.matrix.indptr[user + 1]].tolist())


class Sampler(recbole.sampler.Sampler):
    def __init__(self, splits: list[Any], protocol: str) -> None:
        self.protocol = protocol
        super().__init__(list(PHASES), splits)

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

    @property
    def _drawable(self) -> int:
        return len(self.prob) if self.distribution == "popularity" else self.item_num - 1


def create_samplers(config: Any, dataset: Any, built_datasets: list[Any]) -> list[Any]:
    """One sampler a phase, as `recbole.data.utils.create_samplers` gives."""
    if isinstance(dataset, TwoDomains):
        groups = {name: [split.domains[name] for split in built_datasets] for name in dataset.domains}
        if not is_cross_domain(config):
            groups["joined"] = [split.joined for split in built_datasets]
        by_group = [create_samplers(config, splits[0], splits) for splits in groups.values()]
        return [dict(zip(groups, samplers, strict=True)) for samplers in zip(*by_group, strict=True)]
    if config["repeatable"]:
        base = recbole.sampler.RepeatableSampler(list(PHASES), dataset)
        base.datasets = built_datasets
    else:
        base = Sampler(built_datasets, config["protocol"])
    samplers = [base.set_phase(phase) for phase in PHASES]
    for phase, sampler in zip(PHASES, samplers, strict=True):
        arguments = config[f"{phase}_neg_sample_args"]
        if arguments["distribution"] != "none":
            sampler.alpha = config["train_neg_sample_args"]["alpha"] if phase == "train" else 1.0
            sampler.set_distribution(arguments["distribution"])
    return samplers
