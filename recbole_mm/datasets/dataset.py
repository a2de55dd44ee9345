"""RecBole's `Dataset`, read strictly, with the files' own split if they have one, and with modalities."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.interaction import Interaction, cat_interactions
from torch import Tensor

from recbole_mm.config.folders import prepared_with_tfidf
from recbole_mm.datasets.catalogue import read_item_columns, read_recipe
from recbole_mm.datasets.neighbours import item_neighbours
from recbole_mm.datasets.reading import Rows
from recbole_mm.datasets.unsold import Unsold
from recbole_mm.errors import UserError, listing
from recbole_mm.events.histories import Histories
from recbole_mm.events.kinds import Kinds
from recbole_mm.io.cache import digest
from recbole_mm.io.domains import MAIN
from recbole_mm.io.layouts import PHASES, read_seen
from recbole_mm.io.modality import Modality
from recbole_mm.io.modality_files import ModalityFiles
from recbole_mm.models.contract import Interactions
from recbole_mm.reranking.reranker import NEXT_EVENT, NEXT_PERIOD

logger = logging.getLogger(__name__)


class Dataset(Rows):
    """One domain. Users, items and split are RecBole's, and modalities are read afterwards, for those items."""

    kinds = Kinds()  # only a log has any

    @property
    def domains(self) -> dict[str, "Dataset"]:
        return {MAIN: self}

    @property
    def is_ordered(self) -> bool:
        """Whether histories have an order: here, if each user's last items by time are left out."""
        rule = self.split_rule
        if isinstance(rule, dict):
            leaves_last_out = "LS" in rule and self.config["eval_args"]["order"] == "TO"
        else:
            leaves_last_out = rule == "the files' own" and self.prepared_split == "leave_one_out"
        has_times = self.time_field in self.inter_feat.columns
        return leaves_last_out and has_times and self.config["question"] != NEXT_PERIOD

    @property
    def question(self) -> str:
        """What validation and the test ask of a list."""
        if self.config["question"] == NEXT_EVENT and not self.is_ordered:
            raise UserError("Setting question='next_event' needs a log that is split by time, or by leave-one-out.")
        return NEXT_EVENT if self.is_ordered else NEXT_PERIOD

    def interactions(self) -> Interactions:
        rows = self.inter_feat.interaction
        return self._shared.get("events") or Interactions(rows[self.uid_field], rows[self.iid_field])

    def histories(self) -> Histories:
        if "events" not in self._shared:
            return self._histories_in(self.inter_feat)
        if "histories" not in self._shared:
            users, items, times, weights = (column.numpy() for column in self._shared["events"])
            kinds = self._shared.get("kind_codes")
            self._shared["histories"] = Histories.of(users, items, self.user_num, times, weights, kinds)
        return self._shared["histories"]

    def _histories_in(self, rows: Interaction) -> Histories:
        """Under leave-one-out, times give the order and nothing else, since each user is cut at another one."""
        times = rows[self.time_field].numpy() if self.is_ordered else None
        histories = Histories.of(rows[self.uid_field].numpy(), rows[self.iid_field].numpy(), self.user_num, times)
        return replace(histories, times=None)

    def validation_events(self) -> Histories:
        return self._histories_in(self.build()[1].inter_feat)

    def unsold(self) -> Unsold:
        """Only a log has items that come after its training split."""
        return Unsold.none()

    def unsold_content(self, texts: Collection[str], vectors: Collection[str]) -> dict[str, Any]:
        """The content of the unsold items in these modalities, by item. It is read on first use."""
        read = self._shared.setdefault("unsold_content", {})
        for name in {*texts, *vectors} - read.keys():
            read[name] = self.unsold().content(self.modality_files(), name, is_text=name in texts)
            if self.config["shuffle_modalities"]:
                read[name] = dict(zip(read[name], reversed(read[name].values()), strict=True))
        return {name: read[name] for name in (*texts, *vectors) if read[name]}

    def seen(self) -> np.ndarray:
        """Users and items [2, n] of the rows that are no positives. A film that was rated low has still been seen."""
        if "seen" not in self._shared:
            config, ids, found = self.config, self.id_maps().values(), [np.empty((2, 0), np.int64)]
            for rows in read_seen(
                self.folder, self.dialect, config["benchmark_filename"], bool(config["val_interval"])
            ):
                pairs = np.stack([pd.Index(side).get_indexer(rows[name]) for side, name in zip(ids, rows, strict=True)])
                found.append(pairs[:, (pairs > 0).all(axis=0)])
            self._shared["seen"] = np.concatenate(found, axis=1)
        return self._shared["seen"]

    def for_serving(self) -> tuple[dict[str, Any], dict[str, list[Any]]]:
        """How `prepare` made the dataset, and the columns of its items and then of the unsold ones."""
        if "serving" not in self._shared:
            self.build()
            columns = read_item_columns(self.folder, self.dialect, self.id_maps()["items"] + self.unsold().ids)
            self._shared["serving"] = read_recipe(self.folder), columns
        return self._shared["serving"]

    def renumber(self, first_users: list[str], uid_field: str, iid_field: str) -> None:
        """Before `build`, give these users the first numbers, and rename the two id fields."""
        old = pd.Index(self.field2id_token[self.uid_field])
        new = pd.Index([old[0], *first_users]).append(old).unique()
        self.inter_feat[self.uid_field] = new.get_indexer(old)[self.inter_feat[self.uid_field]]
        self.field2id_token[self.uid_field] = np.array(new.tolist())
        self.field2token_id[self.uid_field] = {token: number for number, token in enumerate(new)}
        names = {self.uid_field: uid_field, self.iid_field: iid_field}
        self.inter_feat = self.inter_feat.rename(columns=names)
        for table in ("field2type", "field2source", "field2seqlen", "field2id_token", "field2token_id"):
            setattr(self, table, {names.get(field, field): value for field, value in getattr(self, table).items()})
        self.uid_field, self.iid_field = uid_field, iid_field

    def held_out_users(self) -> np.ndarray:
        """The ids of the users who have a row outside the files' training split."""
        assert self._labels is not None
        users = np.asarray(self.inter_feat[self.uid_field])
        return self.field2id_token[self.uid_field][np.unique(users[self._labels.numpy() > 0])]

    @property
    def is_cold(self) -> bool:
        """Whether the split is one of users: none who is held out has a training row."""
        if "is_cold" not in self._shared:
            self._shared["is_cold"] = False
            matters = self.config["protocol"] == "paper" or self.config["source_domain"]
            if matters and self.split_rule == "the files' own" and self._labels is not None:
                users, is_held = np.asarray(self.inter_feat[self.uid_field]), self._labels.numpy() > 0
                self._shared["is_cold"] = is_held.any() and not np.isin(users[is_held], users[~is_held]).any()
        return self._shared["is_cold"]

    def hold_out(self, valid_users: np.ndarray, test_users: np.ndarray) -> None:
        """Before `build`, replace the split by one that holds out all rows of these users."""
        users = np.asarray(self.inter_feat[self.uid_field])
        self._labels = torch.from_numpy(np.isin(users, valid_users) + 2 * np.isin(users, test_users))
        self.has_validation = self._shared["is_cold"] = True

    def build(self) -> list["Dataset"]:
        """Split once, by `split_seed` alone."""
        if "splits" not in self._shared:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(self.config["split_seed"])
                self._shared["splits"] = self._held_out(self._split())
        return [self.copy(rows[:]) for rows in self._shared["splits"]]

    @property
    def split_rule(self) -> Any:
        rule = self.config["eval_args"]["split"]
        if share := self.config["new_item_share"]:
            return f"{share:.0%} of the items are new"
        if rule != "auto" and not self.keeps_named_files:
            return rule
        if self._labels is None:
            return {"RS": [0.8, 0.1, 0.1]}
        return "cold-start users" if self._shared.get("is_cold") else "the files' own"

    def _split(self) -> list[Interaction]:
        is_cold, rule = self.is_cold, self.split_rule
        if isinstance(rule, dict):
            if self.config["eval_args"]["order"] == "TO":
                times = self.inter_feat[self.time_field]
                if times.nunique() > times.astype(np.float32).nunique():
                    logger.warning("Times keep their precision. Stock RecBole rounds them, and may split otherwise.")
            self.config["eval_args"] = (arguments := self.config["eval_args"]) | {"split": rule}
            parts = [part.inter_feat for part in super().build()]
            self.config["eval_args"] = arguments
            wanted = rule.get("RS") or [True, rule["LS"] != "test_only", rule["LS"] != "valid_only"]
        else:
            self._change_feat_format()
            if self.config["new_item_share"]:
                self._labels, self.has_validation = self.item_phases()[self.inter_feat[self.iid_field]], True
            assert self._labels is not None
            carves = not self.has_validation and self.config["valid_share"] > 0
            labels = self._labels
            if carves:
                labels = self._halve_test(labels) if is_cold else self._carve_validation(labels)
            parts = [self.inter_feat[(labels == label).nonzero().flatten()] for label in range(len(PHASES))]
            wanted = [True, carves and self.config["holdout"] != "none", self.config["holdout"] in ("both", "test")]
        if self.config["protocol"] == "paper":
            field = self.iid_field if is_cold else self.uid_field
            parts = [part[torch.isin(part[field], parts[0][field]).nonzero().flatten()] for part in parts]
        for phase, part, is_wanted in zip(PHASES, parts, wanted, strict=True):
            if is_wanted and len(part) == 0:
                raise UserError(
                    f"The {phase} split of {self.dataset_name} is empty (split: {rule}, {len(self):,} interactions)."
                )
        return parts

    def item_phases(self) -> Tensor:
        """[I], under `new_item_share`: each item's position in `PHASES`. Half of the new items validate."""
        order = 1 + np.random.default_rng(self.config["split_seed"]).permutation(self.item_num - 1)
        new, phases = order[: round(self.config["new_item_share"] * len(order))], np.zeros(self.item_num, np.int64)
        phases[new[::2]], phases[new[1::2]] = 1, 2
        return torch.from_numpy(phases)

    def _halve_test(self, labels: Tensor) -> Tensor:
        logger.warning("%s has no validation split, so every second cold-start user validates.", self.folder)
        users = self.inter_feat[self.uid_field]
        return labels.masked_fill(torch.isin(users, users[labels > 0].unique()[::2]), 1)

    def _carve_validation(self, labels: Tensor) -> Tensor:
        """Relabel some training rows, at most one a user, and never a user's or an item's last."""
        rows = (labels == 0).nonzero().flatten()
        rows = rows[torch.randperm(len(rows))]
        pairs = pd.DataFrame({name: self.inter_feat[name][rows].numpy() for name in (self.uid_field, self.iid_field)})
        spare = pairs[pairs.duplicated(self.uid_field) & pairs.duplicated(self.iid_field)].drop_duplicates(
            self.uid_field
        )
        chosen = spare.index.to_numpy()[torch.randperm(len(spare)).numpy()][
            : max(1, round(self.config["valid_share"] * len(rows)))
        ]
        logger.info("%s has no validation split, so %d training rows form one (valid_share).", self.folder, len(chosen))
        return labels.index_fill(0, rows[chosen], 1)

    def _held_out(self, parts: list[Interaction]) -> list[Interaction]:
        train, valid, test = parts
        if self.config["holdout"] == "test":
            return [cat_interactions([train, valid]), valid[:0], test]
        if (
            self.config["holdout"] == "valid" and self.is_ordered
        ):  # the last item validates, since it follows all others
            return [cat_interactions([train, valid]), test, test[:0]]
        if self.config["holdout"] == "valid":
            return [cat_interactions([train, test]), valid, test[:0]]
        return [self.inter_feat, valid[:0], test[:0]] if self.config["holdout"] == "none" else parts

    def id_maps(self) -> dict[str, list[str]]:
        return {
            "users": self.field2id_token[self.uid_field].tolist(),
            "items": self.field2id_token[self.iid_field].tolist(),
        }

    def counts(self) -> dict[str, Any]:
        sizes = {phase: len(part) for phase, part in zip(PHASES, self.build(), strict=True)}
        return {"users": self.user_num - 1, "items": self.item_num - 1, **sizes}

    def fingerprint(self) -> str:
        """A hash of the ids and of each split's interactions."""
        pairs = (
            part.inter_feat[self.uid_field] * self.item_num + part.inter_feat[self.iid_field] for part in self.build()
        )
        return digest(self.id_maps(), *(np.sort(keys.numpy()) for keys in pairs))

    def modality_files(self) -> ModalityFiles:
        config = self.config
        return ModalityFiles(
            self.folder,
            self.dialect,
            pd.Index(self.id_maps()["items"]),
            config["modality_columns"],
            config["modality_files"],
            config["alias_of_item_id"] or (),
            {
                name: listed
                for name in config["additional_feat_suffix"] or ()
                if (listed := list(self._listed(name) or ()))
            },
            config["extra_feature_rows"],
            self._all_items,
            prepared_with_tfidf(self.folder),
        )

    def modality_names(self) -> list[str]:
        """The modalities that `modalities` names, or else the folder's and the sequences that `load_col` lists."""
        if self.config["modalities"] is not None:
            return self.config["modalities"]
        names, listed = self.modality_files().available(), self._listed("item")
        if listed != set() and (path := self.folder / f"{self.folder.name}.item").is_file():
            table, taken = self.dialect.open(path, self.dialect.item), self.config["modality_columns"].values()
            columns = [name for name in table.names if name not in taken and (listed is None or name in listed)]
            names += [name for name in columns if table.type_of(name).endswith("_seq")]
        return sorted(set(names))

    def modalities(self) -> dict[str, Modality]:
        """The modalities that the settings choose, read on first use."""
        if "joined" in self._shared:
            return self._shared["joined"].modalities()
        if "modalities" not in self._shared:
            files = self.modality_files()
            modalities = {name: files.read(name) for name in self.modality_names()}
            for name, share in self.config["missing_modalities"].items():
                if name in modalities:
                    modalities[name] = modalities[name].missing_for(share, self.config["split_seed"])
                elif not self.config["source_domain"]:
                    raise UserError(f"Setting missing_modalities: {name!r} is none of {listing(modalities)}.")
            if self.config["shuffle_modalities"]:
                modalities = {
                    name: modality.shuffled(self.config["split_seed"]) for name, modality in modalities.items()
                }
            for modality in modalities.values():
                logger.debug("Modality %s", modality)
            self._shared["modalities"] = modalities
        return self._shared["modalities"]

    def item_domains(self) -> Tensor:
        return self._shared.get("item_domains", torch.zeros(self.item_num, dtype=torch.long))

    def item_neighbours(self, name: str, k: int, need_cosines: bool = False) -> tuple[Tensor, Tensor]:
        return item_neighbours(self.modalities()[name], k, need_cosines, self.config["device"])
