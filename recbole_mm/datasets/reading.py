"""Reading and filtering a dataset's files: strictly, and to the users, items and rows that RecBole's rules give."""

import logging
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import recbole.data.dataset
import torch
from pandas.api.types import union_categoricals
from pandas.io.parsers.readers import STR_NA_VALUES
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType

from recbole_mm.config.folders import dataset_file, require_folder
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import changed
from recbole_mm.config.settings import is_interval
from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.atomic import Dialect, read_cells, read_columns
from recbole_mm.io.layouts import SPLIT, interaction_files, read_interactions

logger = logging.getLogger(__name__)


class Rows(recbole.data.dataset.Dataset):
    config: RunConfig
    uid_field: str
    iid_field: str
    field2type: dict[str, FeatureType]
    _rest_fields: list[str]

    def _load_data(self, token: str, dataset_path: str) -> None:
        config, parts = self.config, self.config["benchmark_filename"]
        self.folder, self.dialect = Path(dataset_path), Dialect.of(config.final_config_dict)
        require_folder(self.folder)
        self._shared: dict[str, Any] = {}  # one for this dataset and its splits
        self.benchmark_filename_list = None  # such files are told apart by `SPLIT` here
        self.keeps_named_files = bool(parts) and not config["rework_split_files"]
        self.interaction_files = interaction_files(self.folder, self.dialect, parts)
        about = dataset_file(self.folder).get("about", {})
        self.prepared_split, written = about.get("split"), about.get("written", ())
        self.files_read = [*self.interaction_files, *(self.folder / name for name in written)]

        filtered = set() if self.keeps_named_files else set(config["val_interval"] or ())
        needed = filtered | set(config["threshold"] or ())
        if config["eval_args"]["order"] == "TO" and not self.keeps_named_files:
            needed.add(self.time_field)
        listed = self._listed("inter")
        label = config["LABEL_FIELD"]
        frame = self._read_rows(None if listed is None else listed | needed | {label})
        if label in frame and label not in needed and not config["threshold"]:
            frame = self._labelled_positive(frame, label)
            if listed is not None and label not in listed:
                frame = frame.drop(columns=label)
        unloaded = set((config["unload_col"] or {}).get("inter", ())) - needed - {self.uid_field, self.iid_field}
        frame = frame.drop(columns=list(unloaded), errors="ignore")
        self.has_validation = 1 in self.interaction_files.values() or (SPLIT in frame and (frame[SPLIT] == 1).any())
        for setting, keep in (("items_with", True), ("items_without", False)):
            for column, tokens in (config[setting] or {}).items():
                frame = frame[frame[self.iid_field].isin(self._items_with(column, tokens)) == keep]
        self.inter_feat = self._declared(frame.reset_index(drop=True), FeatureSource.INTERACTION)
        self.user_feat, self.item_feat = (
            self._side_table(source, field, filtered - set(frame))
            for source, field in ((FeatureSource.USER, self.uid_field), (FeatureSource.ITEM, self.iid_field))
        )
        for name in needed - set(self.field2type):
            raise UserError(
                f"The settings need a column {name!r} that {self.folder} lacks.{suggestion(name, self.field2type)}"
            )
        self.config = changed(config, self._column_settings(filtered))

    def _read_rows(self, wanted: Collection[str] | None) -> pd.DataFrame:
        frame = read_interactions(self.folder, self.dialect, wanted, self.config["benchmark_filename"])
        self._all_items = frame[self.iid_field].unique().tolist()
        return frame

    def _labelled_positive(self, frame: pd.DataFrame, label: str) -> pd.DataFrame:
        """Leave out the rows whose label says no, since every row that a model is given is a positive."""
        is_negative = (pd.to_numeric(frame[label], errors="coerce") <= 0).fillna(False).to_numpy(bool)
        if is_negative.any():
            logger.warning(
                "%s: left out %d rows whose %s is 0 or less. Set LABEL_FIELD to another name to keep them.",
                *(self.dataset_name, is_negative.sum(), label),
            )
        return frame[~is_negative]

    def _listed(self, source: str) -> set[str] | None:
        """The columns of a file that `load_col` names, or None for all."""
        columns = self.config["load_col"]
        return None if columns is None or columns.get(source) == "*" else set(columns.get(source) or ())

    def _column_settings(self, filtered: Iterable[str]) -> dict[str, Any]:
        """The settings that name columns, checked against those that were read."""
        filters = {}
        for name in filtered:
            value, is_number = self.config["val_interval"][name], self.field2type[name] == FeatureType.FLOAT
            if not (is_interval(value) if is_number else isinstance(value, list)):
                form = 'an interval such as "[4,inf)"' if is_number else "a list of the tokens to keep"
                raise UserError(f"Setting val_interval: {name} needs {form}, not {value!r}.")
            filters[name] = str(value).replace("'", "") if is_number else list(map(str, value))
        scaled = self.config["normalize_field"] or []
        if others := [name for name in scaled if name not in self.inter_feat]:
            logger.warning("normalize_field has no effect on %s: it scales columns of interactions.", listing(others))
        kept = [name for name in scaled if name not in others and name not in (self.config["threshold"] or ())]
        return {"val_interval": filters, "normalize_field": kept or None}

    def _items_with(self, column: str, tokens: list[str]) -> pd.Series:
        table = self.dialect.open(self.folder / f"{self.folder.name}.item", self.iid_field)
        ids, cells = read_cells(table, column, self.dialect)
        values = self.dialect.split(cells) if table.type_of(column) == "token_seq" else cells
        return ids[values.index[values.isin(tokens)].unique()]

    def _declared(self, frame: pd.DataFrame, source: FeatureSource) -> pd.DataFrame:
        for name in frame.columns.drop(SPLIT, errors="ignore"):
            is_number = pd.api.types.is_numeric_dtype(frame[name])
            if name not in self.field2type:
                self.set_field_property(name, FeatureType.FLOAT if is_number else FeatureType.TOKEN, source, 1)
            if not is_number:
                codes, tokens = pd.factorize(frame[name])  # so that no later step hashes the text of every row
                frame[name] = pd.Categorical.from_codes(codes, tokens.astype(object))
        return frame

    def _side_table(self, source: FeatureSource, id_field: str, filtered: set[str]) -> pd.DataFrame | None:
        """The ids of `.user` or `.item`, if `load_col` lists the file, with the columns that `val_interval` names."""
        path, is_listed = self.folder / f"{self.folder.name}.{source.value}", self._listed(source.value) != set()
        if not ((filtered or is_listed) and path.is_file()):
            return None
        table = self.dialect.open(path, id_field)
        names = [name for name in filtered if name in table and not table.type_of(name).endswith("seq")]
        if not (names or is_listed):
            return None
        self.files_read.append(path)
        frame = read_columns(table, [id_field], names).drop_duplicates(id_field)
        return self._declared(frame.reset_index(drop=True), source)

    def _init_alias(self) -> None:
        """Ids that only a further file has never become candidates, as they do in RecBole."""
        self.alias = {"user_id": np.array([self.uid_field]), "item_id": np.array([self.iid_field])}
        self._rest_fields = [name for name in self.token_like_fields if name not in (self.uid_field, self.iid_field)]

    def _preload_weight_matrix(self) -> None:
        """Such vectors are a modality."""

    def _data_filtering(self) -> None:
        if self.keeps_named_files:
            self._drop_repeats()
        else:
            self._remove_duplication()
            self._filter_by_field_value()
            rows = len(self.inter_feat)
            self._filter_inter_by_user_or_item()
            if lost := rows - len(self.inter_feat):
                logger.warning(
                    "%s: left out %d interactions whose user or item is not in the loaded .user or .item file, or was "
                    "filtered from it. filter_inter_by_user_or_item=false keeps them.",
                    *(self.dataset_name, lost),
                )
            self._drop_repeats()
            self._filter_by_inter_num()
        if self.inter_feat.empty:
            raise UserError(f"Nothing of {self.dataset_name} is left after the filters on values, items and counts.")
        self.inter_feat.reset_index(drop=True, inplace=True)

    def _filter_by_inter_num(self) -> None:
        """RecBole counts row by row, which is slow on categories."""
        if self.config["user_inter_num_interval"] or self.config["item_inter_num_interval"]:
            tokens = self.inter_feat.select_dtypes("category").columns
            self.inter_feat[tokens] = self.inter_feat[tokens].astype(object)
            super()._filter_by_inter_num()

    def _concat_remaped_tokens(self, remap_list: list[Any]) -> tuple[pd.Categorical, np.ndarray]:
        columns = [table[field].astype("category") for table, field, _ in remap_list]
        return union_categoricals(columns), np.cumsum(list(map(len, columns)))[:-1]

    def _drop_repeats(self) -> None:
        """Keep one row of each repeated pair: a second would leak into another split."""
        frame = self.inter_feat
        earliest_first = frame.sort_values([name for name in (SPLIT, self.time_field) if name in frame], kind="stable")
        repeats = earliest_first.index[earliest_first.duplicated([self.uid_field, self.iid_field])]
        if len(repeats):
            logger.warning(
                "%s: left out %d repeated interactions, keeping the first of each.", self.dataset_name, len(repeats)
            )
            frame.drop(repeats, inplace=True)

    def _remap_ID_all(self) -> None:
        """Number the ids, those of the listed side tables too, and let the tables go: RecBole joins them to batches."""
        self._labels = torch.tensor(self.inter_feat.pop(SPLIT).to_numpy()) if SPLIT in self.inter_feat else None
        self.user_feat = None if self._listed("user") == set() else self.user_feat
        self.item_feat = None if self._listed("item") == set() else self.item_feat
        self.field2type = {name: kind for name, kind in self.field2type.items() if name in self.inter_feat}
        self._rest_fields = [name for name in self._rest_fields if name in self.field2type]
        super()._remap_ID_all()
        self.user_feat = self.item_feat = None
        self.feat_name_list = ["inter_feat"]
        for field in (self.uid_field, self.iid_field):
            if odd := sorted(STR_NA_VALUES & self.field2token_id[field].keys()):
                logger.warning("%s: %s count as ids. Stock RecBole takes them for gaps.", field, listing(odd, 3))

    def _dataframe_to_interaction(self, data: pd.DataFrame) -> Interaction:
        interaction = super()._dataframe_to_interaction(data)
        if self.field2type.get(self.time_field) == FeatureType.FLOAT:  # float32 cannot tell seconds apart
            interaction[self.time_field] = torch.tensor(data[self.time_field].to_numpy(np.float64))
        return interaction
