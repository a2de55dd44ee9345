"""A log as it stood at one of its cuts. Only users and items with an event before the cut have numbers."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from recbole.data.interaction import Interaction

from recbole_mm.config.folders import dataset_file
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.errors import UserError
from recbole_mm.io.cache import digest
from recbole_mm.io.layouts import PHASES
from recbole_mm.models.contract import Interactions

_COLUMNS = ("user_id", "item_id", "timestamp", "weight", "part")
# For each `holdout`, the last part of the log that is trained on, and the parts that are scored.
_PERIODS = {"both": (0, {"valid": 1, "test": 2}), "test": (1, {"test": 2}), "valid": (1, {"valid": 2}), "none": (2, {})}


class Period(NamedTuple):
    """The distinct pairs of a period after the cut."""

    users: np.ndarray  # -1, -2 ... for those without a history
    items: np.ndarray  # 0 for one without an event before the cut, which no list can hold
    is_new: np.ndarray  # the user had not had the item


class Log(Dataset):
    """Its training split has one row a pair, and its held-out splits the new pairs of known users and items."""

    def _read_rows(self, wanted: Collection[str] | None) -> pd.DataFrame:
        path = self.folder / f"{self.folder.name}.events.parquet"
        if dataset_file(self.folder).get("about", {}).get("split") != "global_time":
            raise UserError(f"Setting protocol='time': {self.folder} was not split by `prepare --split=global_time`.")
        try:
            extra = [name for name in pq.read_schema(path).names if name in ("guest", *(wanted or ()))]
            table = pq.read_table(path, columns=list({*_COLUMNS, *extra}), read_dictionary=_COLUMNS[:2])
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{path} is missing or damaged. Prepare the dataset again.") from error
        self._log = table.filter(pc.greater(table["weight"], 0)).to_pandas()
        trained = self._log[self._log["part"] <= _PERIODS[self.config["holdout"]][0]]
        names = dict(zip(_COLUMNS, (self.uid_field, self.iid_field, self.time_field), strict=False))
        self._all_items = self._log["item_id"].cat.categories.tolist()
        firsts = trained[~trained.duplicated(list(_COLUMNS[:2]))]
        return firsts.drop(columns=["weight", "part", "guest"], errors="ignore").rename(columns=names)

    @property
    def split_rule(self) -> str:
        return "by time"

    def _keys(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return users * self.item_num + items

    def _numbered(self, events: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The events' users and items, with 0 for unknown ones, and whether the pair is trained on."""
        users, items = (
            pd.Index(ids).get_indexer(events[name].cat.categories).clip(min=0)[events[name].cat.codes]
            for name, ids in zip(_COLUMNS, self.id_maps().values(), strict=False)
        )
        trained = self._keys(*(self.inter_feat[field].numpy() for field in (self.uid_field, self.iid_field)))
        return users, items, pd.Index(trained).get_indexer(self._keys(users, items)) >= 0

    def _split(self) -> list[Interaction]:
        self._change_feat_format()
        last, scored = _PERIODS[self.config["holdout"]]
        log = self._log[self._log["part"] <= last]
        users, items, kept = self._numbered(log)
        columns = users, items, log["timestamp"].to_numpy(), log["weight"].to_numpy()
        self._shared["events"] = Interactions(*(torch.from_numpy(column[kept]) for column in columns))

        parts = [self.inter_feat]
        for phase in PHASES[1:]:
            log = self._log[(self._log["part"] == scored.get(phase)) & ~self._log.get("guest", np.False_)]
            log = log.drop_duplicates(list(_COLUMNS[:2]))
            users, items, is_old = self._numbered(log)
            users[users == 0] = -1 - pd.factorize(log["user_id"][users == 0])[0]
            self._shared[phase] = Period(users, items, ~is_old)
            rows = (users > 0) & (items > 0) & ~is_old
            pairs = {self.uid_field: users[rows], self.iid_field: items[rows]}
            parts.append(Interaction({field: torch.from_numpy(ids) for field, ids in pairs.items()}))
            if phase in scored and not rows.any():
                raise UserError(
                    f"In the {phase} period of {self.dataset_name}, no user with a history takes a known item for the "
                    "first time. Prepare it with other --ratios, or with --split=random."
                )
        return parts

    def _held_out(self, parts: list[Interaction]) -> list[Interaction]:
        return parts

    def period(self, phase: str) -> Period:
        return self._shared[phase]

    def counts(self) -> dict[str, Any]:
        return super().counts() | {phase: int(self.period(phase).is_new.sum()) for phase in PHASES[1:]}

    def fingerprint(self) -> str:
        pairs = super().fingerprint()
        periods = (column for phase in PHASES[1:] for column in self.period(phase))
        return digest(pairs, *(column.numpy() for column in self.interactions() if column is not None), *periods)
