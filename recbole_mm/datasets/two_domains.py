"""A dataset made of two ordinary ones that share users."""

import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.interaction import Interaction, cat_interactions

from recbole_mm.config.folders import dataset_folder
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import changed
from recbole_mm.datasets.cold_start import hold_out_users, same_people
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.datasets.joined_content import joined_modalities
from recbole_mm.datasets.log import Log
from recbole_mm.datasets.neighbours import item_neighbours
from recbole_mm.datasets.notices import report_data_fates
from recbole_mm.errors import UserError, listing
from recbole_mm.io.atomic import read_columns
from recbole_mm.io.cache import digest
from recbole_mm.io.domains import PAIR
from recbole_mm.io.modality import Modality
from recbole_mm.models.contract import Interactions


def _open(config: RunConfig) -> Dataset:
    return (Log if config["protocol"] == "time" else Dataset)(config)


def _domain_config(config: RunConfig, name: str) -> RunConfig:
    """The run's config, under the data settings of one domain."""
    own = config[f"{name}_domain"]
    folder = dataset_folder(own.get("data_path", Path(config["data_path"]).parent), own["dataset"])
    return changed(config, own | {"data_path": str(folder)})


def _linked_users(config: RunConfig, source: Dataset, target: Dataset) -> pd.DataFrame:
    """The ids, in the source and in the target, of the people who are in both."""
    source_ids, target_ids = (part.id_maps()["users"][1:] for part in (source, target))
    links = pd.DataFrame({"source": source_ids, "target": source_ids})
    if config["user_link_file_path"]:
        columns = [f"{name}_user_id" for name in PAIR]
        table = source.dialect.open(Path(config["user_link_file_path"]), *columns)
        links = read_columns(table, columns, []).drop_duplicates().set_axis(PAIR, axis=1)
        for name in PAIR:
            table.refuse(links[name].duplicated(), f"a {name} user is linked to a second user", links[name])
    links = links[links["source"].isin(source_ids) & links["target"].isin(target_ids)]
    if not config["user_link_file_path"]:
        links = links[same_people(links["source"], {"source": source, "target": target})]
    if links.empty:
        raise UserError(
            f"The two domains share no user: the source has {listing(source_ids, 3)}, and the target has "
            f"{listing(target_ids, 3)}. If ids differ between them, match them with user_link_file_path."
        )
    return links


class TwoDomains:
    """Shared users have equal numbers in both domains, and come first. Items stay apart.

    To RecBole's functions, which know one domain, it presents the target.
    """

    def __init__(self, config: RunConfig) -> None:
        self.config, self._content = config, dict[str, dict[str, Modality]]()  # one for the pair and its splits
        self.domains = {name: _open(_domain_config(config, name)) for name in PAIR}
        links = _linked_users(config, *self.domains.values())
        self.overlapped_num_users = len(links) + 1
        for name, part in self.domains.items():
            prefix = "source_" if name == "source" and config.model_class.is_cross_domain else ""
            part.renumber(links[name].tolist(), prefix + config["USER_ID_FIELD"], prefix + config["ITEM_ID_FIELD"])
        if config["cold_start_share"]:
            hold_out_users(config, self.domains, len(links))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "domains":
            raise AttributeError(name)
        return getattr(self.domains["target"], name)

    def __getitem__(self, index: Any) -> Interaction:
        return self.domains["target"][index]

    def __len__(self) -> int:
        return sum(map(len, self.domains.values()))

    def __str__(self) -> str:
        return "\n".join(f"{name}: {part}" for name, part in self.domains.items())

    def build(self) -> list["TwoDomains"]:
        splits = []
        for parts in zip(*(part.build() for part in self.domains.values()), strict=True):
            splits.append(object.__new__(TwoDomains))
            vars(splits[-1]).update({name: vars(self)[name] for name in ("config", "_content", "overlapped_num_users")})
            splits[-1].domains = dict(zip(PAIR, parts, strict=True))
        return splits

    def people(self) -> dict[str, np.ndarray]:
        source, target = (np.arange(part.user_num) for part in self.domains.values())
        target[self.overlapped_num_users :] += len(source) - self.overlapped_num_users
        return {"source": source, "target": target}

    def joined_items(self) -> dict[str, np.ndarray]:
        """For each domain, its items' numbers among all items: the source's, then the target's."""
        source, target = (np.arange(part.item_num) for part in self.domains.values())
        target[1:] += len(source) - 1
        return {"source": source, "target": target}

    def modalities(self) -> dict[str, Modality]:
        """Those of the joined items."""
        if not self._content:
            self._content["modalities"] = joined_modalities(self.domains)
        return self._content["modalities"]

    def item_neighbours(self, name: str, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        return item_neighbours(self.modalities()[name], k, False, self.config["device"])

    @cached_property
    def joined(self) -> Dataset:
        """Both domains as one ordinary dataset, for a model that knows one domain."""
        result = copy.copy(self.domains["target"])
        fields = result.uid_field, result.iid_field
        numbers = dict(zip(fields, (self.people(), self.joined_items()), strict=True))
        result.inter_feat = cat_interactions(
            [
                Interaction({field: torch.from_numpy(numbers[field][name])[part.inter_feat[field]] for field in fields})
                for name, part in self.domains.items()
            ]
        )
        result.field2id_token, result.field2token_id = {}, {}
        for field in fields:
            tokens = np.empty(max(rows.max() for rows in numbers[field].values()) + 1, object)
            for name, part in self.domains.items():
                tokens[numbers[field][name]] = [f"{name}/{token}" for token in part.field2id_token[field]]
            result.field2id_token[field] = tokens
        result.dataset_path = " and ".join(part.dataset_path for part in self.domains.values())
        is_target = torch.arange(result.item_num) >= self.domains["source"].item_num
        result._shared = {"joined": self, "item_domains": is_target.long()}
        if isinstance(result, Log):
            events = {name: part.interactions() for name, part in self.domains.items()}
            moved = [
                own._replace(
                    users=torch.from_numpy(self.people()[name])[own.users],
                    items=torch.from_numpy(self.joined_items()[name])[own.items],
                )
                for name, own in events.items()
            ]
            result._shared["events"] = Interactions(*map(torch.cat, zip(*moved, strict=True)))
        return result

    def id_maps(self) -> dict[str, Any]:
        return {name: part.id_maps() for name, part in self.domains.items()}

    def counts(self) -> dict[str, Any]:
        return {name: part.counts() for name, part in self.domains.items()} | {
            "shared_users": self.overlapped_num_users - 1
        }

    def fingerprint(self) -> str:
        return digest(self.overlapped_num_users, *(part.fingerprint() for part in self.domains.values()))


Domains = Dataset | TwoDomains  # the dataset of any run


def open_dataset(config: RunConfig) -> Domains:
    model = config.model_class
    if model.is_cross_domain and not config["source_domain"]:
        raise UserError(
            f"{config.model} needs two domains, as ml-100k-genres has. Set source_domain and target_domain."
        )
    if model.is_cross_domain and config["domain"] != "joined":
        raise UserError(f"Setting domain={config['domain']!r}: {config.model} always trains on both domains.")
    whole = TwoDomains(config) if config["source_domain"] else _open(config)
    dataset = whole.domains.get(config["domain"], whole)
    if not isinstance(dataset, TwoDomains) and dataset.is_cold and config["protocol"] == "paper":
        raise UserError(
            f"No held-out user of {dataset.folder} has a training row there, so a model of that domain alone knows "
            "nothing of them. Train on two domains, with source_domain and target_domain, and domain=joined."
        )
    for name, part in () if config.is_restored else whole.domains.items():
        given = config.given() | set(config[f"{name}_domain"] or ())
        if part in dataset.domains.values():
            report_data_fates(part, given, model.takes_content)
    return dataset
