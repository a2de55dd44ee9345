"""RecBole's `Dataset`, read strictly, with the files' own split if they have one, and with modalities."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import recbole.data.dataset
import torch
from recbole.data.interaction import Interaction, cat_interactions
from recbole.utils import FeatureSource, FeatureType
from torch import Tensor

from recbole_mm.bridge.config import require_folder
from recbole_mm.bridge.neighbours import item_neighbours
from recbole_mm.data.atomic import Dialect, read_cells, read_columns
from recbole_mm.data.cache import digest
from recbole_mm.data.layouts import PHASES, SPLIT, read_interactions
from recbole_mm.data.modality import Modality
from recbole_mm.data.modality_files import ModalityFiles
from recbole_mm.errors import UserError, suggestion

logger = logging.getLogger(__name__)


class Dataset(recbole.data.dataset.Dataset):
    """Users, items and split come from the interactions alone. Modalities are read afterwards, for those items."""

    uid_field: str
    iid_field: str
    _rest_fields: list[str]

    def _load_data(self, token: str, dataset_path: str) -> None:
        config = self.config
        self.folder = Path(dataset_path)
        require_folder(self.folder)
        self.dialect = Dialect(
            self.uid_field, self.iid_field, config["field_separator"], config["seq_separator"], config["encoding"]
        )
        self._shared: dict[str, Any] = {}  # one for this dataset and its splits
        self.benchmark_filename_list = None  # RecBole would skip its filters

        filtered = set(config["val_interval"] or ())
        needed = filtered | set(config["threshold"] or ())
        if config["eval_args"]["order"] == "TO" or config["rm_dup_inter"]:
            needed.add(self.time_field)
        listed, _ = self._get_load_and_unload_col("inter")
        frame = read_interactions(
            self.folder, self.dialect, None if listed is None else listed | needed, config["benchmark_filename"]
        )
        for setting, keep in (("items_with", True), ("items_without", False)):
            for column, tokens in (config[setting] or {}).items():
                frame = frame[frame[self.iid_field].isin(self._items_with(column, tokens)) == keep]
        self.inter_feat = self._declared(frame.reset_index(drop=True), FeatureSource.INTERACTION)
        self.user_feat, self.item_feat = (
            self._filter_table(source, field, filtered - set(frame))
            for source, field in ((FeatureSource.USER, self.uid_field), (FeatureSource.ITEM, self.iid_field))
        )
        for name in needed - set(self.field2type):
            if name != self.time_field or config["eval_args"]["order"] == "TO":
                raise UserError(
                    f"The settings need a column {name!r} that {self.folder} lacks.{suggestion(name, self.field2type)}"
                )

    def _items_with(self, column: str, tokens: list[str]) -> pd.Series:
        table = self.dialect.open(self.folder / f"{self.folder.name}.item", self.iid_field)
        ids, cells = read_cells(table, column, self.dialect)
        values = self.dialect.split(cells) if table.type_of(column) == "token_seq" else cells
        return ids[values.index[values.isin(tokens)].unique()]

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

    def _declared(self, frame: pd.DataFrame, source: FeatureSource) -> pd.DataFrame:
        for name in frame.columns.drop(SPLIT, errors="ignore"):
            is_number = pd.api.types.is_numeric_dtype(frame[name])
            if name not in self.field2type:
                self.set_field_property(name, FeatureType.FLOAT if is_number else FeatureType.TOKEN, source, 1)
            if not is_number:
                frame[name] = frame[name].astype(object)
        return frame

    def _filter_table(self, source: FeatureSource, id_field: str, fields: set[str]) -> pd.DataFrame | None:
        """The columns of `.user` or `.item` that `val_interval` filters on. Nothing else there may remove a row."""
        path = self.folder / f"{self.folder.name}.{source.value}"
        if not (fields and path.is_file()):
            return None
        table = self.dialect.open(path, id_field)
        names = [name for name in fields if name in table]
        return self._declared(read_columns(table, [id_field], names).reset_index(drop=True), source) if names else None

    def _filter_by_inter_num(self) -> None:
        """Before the k-core, keep one row of each repeated pair: a second would leak into another split."""
        self.user_feat = self.item_feat = None
        self.feat_name_list = ["inter_feat"]
        for name in [name for name in self.field2type if name not in self.inter_feat]:
            del self.field2type[name]
        frame = self.inter_feat
        earliest_first = frame.sort_values([name for name in (SPLIT, self.time_field) if name in frame], kind="stable")
        repeats = earliest_first.index[earliest_first.duplicated([self.uid_field, self.iid_field])]
        if len(repeats):
            logger.warning(
                "%s: left out %d repeated interactions, keeping the first of each.", self.dataset_name, len(repeats)
            )
            frame.drop(repeats, inplace=True)
        super()._filter_by_inter_num()
        if frame.empty:
            raise UserError(f"Nothing of {self.dataset_name} is left after the filters on values, items and counts.")

    def _remap_ID_all(self) -> None:
        self._labels = torch.tensor(self.inter_feat.pop(SPLIT).to_numpy()) if SPLIT in self.inter_feat else None
        self._rest_fields = [name for name in self._rest_fields if name in self.field2type]
        super()._remap_ID_all()

    def _dataframe_to_interaction(self, data: pd.DataFrame) -> Interaction:
        interaction = super()._dataframe_to_interaction(data)
        if self.field2type.get(self.time_field) == FeatureType.FLOAT:  # float32 cannot tell seconds apart
            interaction[self.time_field] = torch.tensor(data[self.time_field].to_numpy(np.float64))
        return interaction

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
        if rule != "auto":
            return rule
        return {"RS": [0.8, 0.1, 0.1]} if self._labels is None else "the files' own"

    def _split(self) -> list[Interaction]:
        rule = self.split_rule
        if isinstance(rule, dict):
            self.config["eval_args"] = (arguments := self.config["eval_args"]) | {"split": rule}
            parts = [part.inter_feat for part in super().build()]
            self.config["eval_args"] = arguments
            wanted = rule.get("RS") or [True, rule["LS"] != "test_only", rule["LS"] != "valid_only"]
        else:
            self._change_feat_format()
            assert self._labels is not None
            labels = self._labels if (self._labels == 1).any() else self._carve_validation(self._labels)
            parts = [self.inter_feat[(labels == label).nonzero().flatten()] for label in range(len(PHASES))]
            wanted = [True, self.config["holdout"] != "none", self.config["holdout"] == "both"]
        if self.config["protocol"] == "paper":
            trained = parts[0][self.uid_field]
            parts = [part[torch.isin(part[self.uid_field], trained).nonzero().flatten()] for part in parts]
        for phase, part, is_wanted in zip(PHASES, parts, wanted, strict=True):
            if is_wanted and len(part) == 0:
                raise UserError(
                    f"The {phase} split of {self.dataset_name} is empty (split: {rule}, {len(self):,} interactions)."
                )
        return parts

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
        return labels.index_fill(0, rows[chosen], 1)

    def _held_out(self, parts: list[Interaction]) -> list[Interaction]:
        train, valid, test = parts
        if self.config["holdout"] == "valid":
            return [cat_interactions([train, test]), valid, test[:0]]
        return [self.inter_feat, valid[:0], test[:0]] if self.config["holdout"] == "none" else parts

    def id_maps(self) -> dict[str, list[str]]:
        """The users' own ids, in the order of the model's rows. Position 0 is padding."""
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
        return ModalityFiles(
            self.folder, self.dialect, pd.Index(self.id_maps()["items"]), self.config["modality_columns"]
        )

    def modalities(self) -> dict[str, Modality]:
        """The modalities that the settings choose, read on first use."""
        if "modalities" not in self._shared:
            files, names = self.modality_files(), self.config["modalities"]
            modalities = {name: files.read(name) for name in (files.available() if names is None else names)}
            if self.config["shuffle_modalities"]:
                modalities = {
                    name: modality.shuffled(self.config["split_seed"]) for name, modality in modalities.items()
                }
            for modality in modalities.values():
                logger.info("Modality %s", modality)
            self._shared["modalities"] = modalities
        return self._shared["modalities"]

    def item_neighbours(self, name: str, k: int, need_cosines: bool = False) -> tuple[Tensor, Tensor]:
        """Cosines and item numbers [I, k] of each item's nearest items: the given ones, or else by its vectors.

        Given neighbours have a cosine of 1 unless `need_cosines` is set.
        """
        return item_neighbours(self.modalities()[name], k, need_cosines, self.config["device"])
