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
from scipy.sparse import csr_array

from recbole_mm.config.folders import dataset_file
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.datasets.unsold import Unsold, read_unsold
from recbole_mm.errors import UserError
from recbole_mm.events.clock import Clock
from recbole_mm.events.kinds import Kinds
from recbole_mm.io.cache import digest
from recbole_mm.io.layouts import PHASES
from recbole_mm.models.contract import Interactions
from recbole_mm.reranking.reranker import NEXT_EVENT, NEXT_PERIOD

_IDS = ["user_id", "item_id"]
_COLUMNS = [*_IDS, "timestamp", "weight", "part"]
_COMMON_KINDS = 8  # each of them gives the second stage three features
_FEW_RETURN = 0.05  # if a smaller share of validation's users has a history, the log is one of single visits
_REPEATS = 0.01  # if a larger share of the events repeats a pair, people do take items again


class _Cut(NamedTuple):
    last_trained: int  # a part of the log: 0, 1 or 2
    scored: dict[str, int]  # the part that each held-out phase is


_CUTS = {
    "both": _Cut(0, {"valid": 1, "test": 2}),
    "test": _Cut(1, {"test": 2}),
    "valid": _Cut(1, {"valid": 2}),
    "none": _Cut(2, {}),
}


class Later(NamedTuple):
    """The events after the cut, up to the end of one phase, in the order of time. Guests have none."""

    users: np.ndarray  # -1, -2 ... for those without a history
    items: np.ndarray  # unsold ones follow the dataset's own; 0 for one that is not even in the catalogue
    times: np.ndarray
    weights: np.ndarray
    kinds: np.ndarray
    is_in_phase: np.ndarray  # False for an event of validation, if the phase is the test


class Period(NamedTuple):
    """The distinct pairs of the events of a phase. With target events, only those count."""

    users: np.ndarray
    items: np.ndarray
    is_new: np.ndarray  # the user had not had the item


def _kinds_of(training: pd.DataFrame, targets: list[str]) -> Kinds:
    """From the training period alone, so that a pilot and its final model agree."""
    counts = training["kind"].value_counts()
    weights = training[training["weight"] > 0].groupby("kind", observed=True)["weight"].mean()
    others = sorted(set(counts.index[counts > 0]) - set(targets), key=lambda k: (k not in weights, -counts[k], k))
    names = (*targets, *others)
    n_positive = len(targets) + sum(kind in weights for kind in others)
    worth = tuple(float(weights.get(kind, kind in targets)) for kind in names)
    return Kinds(names, worth, len(targets), min(n_positive, max(_COMMON_KINDS, len(targets))))


class Log(Dataset):
    """Its training split has one row a pair, and its held-out splits the new pairs of known users and items."""

    def _read_rows(self, wanted: Collection[str] | None) -> pd.DataFrame:
        path, about = self.folder / f"{self.folder.name}.events.parquet", dataset_file(self.folder).get("about", {})
        if about.get("split") != "global_time":
            raise UserError(f"Setting protocol='time': {self.folder} was not split by `prepare --split=global_time`.")
        try:
            extra = [name for name in pq.read_schema(path).names if name in ("guest", "kind", *(wanted or ()))]
            table = pq.read_table(path, columns=list({*_COLUMNS, *extra}), read_dictionary=[*_IDS, "kind"])
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{path} is missing or damaged. Prepare the dataset again.") from error
        self._cut = _CUTS[self.config["holdout"]]
        before_cut = table.filter(pc.less_equal(table["part"], self._cut.last_trained))
        self._items_before_cut = pc.unique(before_cut["item_id"].cast(pa.string())).to_pylist()  # disliked ones too
        if "kind" in extra:
            training = table.select(["kind", "weight"]).filter(pc.equal(table["part"], 0)).to_pandas()
            self.kinds = _kinds_of(training, about.get("prepared_with", {}).get("target_events") or [])
        self._log = table.filter(pc.greater(table["weight"], 0)).to_pandas()
        self._all_items = self._log["item_id"].cat.categories.tolist()

        trained = self._log[self._log["part"] <= self._cut.last_trained]
        unused = ["weight", "part", "guest", *({"kind"} - set(wanted or ()))]
        names = dict(zip(_COLUMNS, (self.uid_field, self.iid_field, self.time_field), strict=False))
        return trained[~trained.duplicated(_IDS)].drop(columns=unused, errors="ignore").rename(columns=names)

    @property
    def split_rule(self) -> str:
        return "by time"

    @property
    def is_ordered(self) -> bool:
        return "joined" not in self._shared

    @property
    def question(self) -> str:
        """Unless it is set: the next period, or the next event if hardly a user of validation has a history."""
        if "question" not in self._shared:
            users, parts = self._log["user_id"].cat.codes.to_numpy(), self._log["part"].to_numpy()
            is_person = ~np.asarray(self._log.get("guest", False))
            has_history = np.bincount(users[parts == 0], minlength=users.max() + 1) > 0
            returning = has_history[np.unique(users[(parts == 1) & is_person])]
            are_visits = returning.sum() < _FEW_RETURN * len(returning)
            self._shared["question"] = self.config["question"] or (NEXT_EVENT if are_visits else NEXT_PERIOD)
        return self._shared["question"]

    @property
    def has_repeats(self) -> bool:
        """Whether users take the same item again, in the training period."""
        if "has_repeats" not in self._shared:
            self._shared["has_repeats"] = self._log[self._log["part"] == 0].duplicated(_IDS).mean() > _REPEATS
        return self._shared["has_repeats"]

    def unsold(self) -> Unsold:
        if "unsold" not in self._shared:
            clock = Clock.of(self.histories())
            self._shared["unsold"] = read_unsold(self.modality_files(), self._items_before_cut, clock)
        return self._shared["unsold"]

    def _numbers(self, events: pd.DataFrame, column: str, ids: list[str]) -> np.ndarray:
        """The position of each event's user or item among `ids`, or 0."""
        cells = events[column].cat
        return pd.Index(ids).get_indexer(cells.categories).clip(min=0)[cells.codes]

    def _kind_codes(self, events: pd.DataFrame) -> np.ndarray:
        if not self.kinds.names:
            return np.zeros(len(events), np.int16)
        return events["kind"].cat.set_categories(self.kinds.names).cat.codes.to_numpy(np.int16)

    def _split(self) -> list[Interaction]:
        self._change_feat_format()
        log, ids = self._log[self._log["part"] <= self._cut.last_trained], self.id_maps()
        users, items = self._numbers(log, "user_id", ids["users"]), self._numbers(log, "item_id", ids["items"])
        kept = np.asarray(csr_array(self.inter_matrix(), dtype=bool)[users, items])  # a filter may have dropped pairs
        columns = users, items, log["timestamp"].to_numpy(), log["weight"].to_numpy()
        self._shared["events"] = Interactions(*(torch.from_numpy(column[kept]) for column in columns))
        self._shared["kind_codes"] = self._kind_codes(log)[kept]
        return [self.inter_feat, *(self._held_out_pairs(phase) for phase in PHASES[1:])]

    def _held_out_pairs(self, phase: str) -> Interaction:
        """RecBole's view of a phase. Our own evaluation reads `period` and `later`."""
        users, items, is_new = self.period(phase)
        if self.question == NEXT_EVENT:
            rows, users, lack = items > 0, users.clip(min=0), "nobody takes a known item"
        else:
            rows, lack = (
                (users > 0) & (items > 0) & is_new,
                "no user with a history takes a known item for the first time",
            )
        rows &= items < self.item_num
        if phase in self._cut.scored and not rows.any():
            raise UserError(
                f"In the {phase} period of {self.dataset_name}, {lack}. Judge each next event with "
                "--question=next_event, or prepare it with other --ratios or with --split=random."
            )
        return Interaction(
            {self.uid_field: torch.from_numpy(users[rows]), self.iid_field: torch.from_numpy(items[rows])}
        )

    def _held_out(self, parts: list[Interaction]) -> list[Interaction]:
        return parts

    def _events_after_cut(self, phase: str) -> pd.DataFrame:
        parts, is_guest = self._log["part"], self._log.get("guest", np.False_)
        return self._log[(parts > self._cut.last_trained) & (parts <= self._cut.scored.get(phase, -1)) & ~is_guest]

    def _numbered_after_cut(self, events: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        ids = self.id_maps()
        users = self._numbers(events, "user_id", ids["users"])
        users[users == 0] = -1 - pd.factorize(events["user_id"][users == 0])[0]
        return users, self._numbers(events, "item_id", ids["items"] + (self.unsold().ids if len(events) else []))

    def later(self, phase: str) -> Later:
        events = self._events_after_cut(phase)
        times, weights = events["timestamp"].to_numpy(np.float64), events["weight"].to_numpy(np.float32)
        is_in_phase = (events["part"] == self._cut.scored.get(phase)).to_numpy()
        return Later(*self._numbered_after_cut(events), times, weights, self._kind_codes(events), is_in_phase)

    def owned(self) -> csr_array:
        """[U, I]: the items that are not new to each user. With target events, only those count."""
        histories = self.histories()
        own = histories.where(self.kinds.are_targets(histories.kinds))
        return csr_array((np.ones(len(own.items), bool), (own.owners, own.items)), (self.user_num, self.item_num))

    def period(self, phase: str) -> Period:
        if phase not in self._shared:
            events = self._events_after_cut(phase)
            is_scored = (events["part"] == self._cut.scored.get(phase)) & self.kinds.are_targets(
                self._kind_codes(events)
            )
            users, items = self._numbered_after_cut(events[is_scored].drop_duplicates(_IDS))
            is_new = (users < 0) | (items >= self.item_num)
            if (may_be_old := ~is_new).any():
                is_new[may_be_old] = ~self.owned()[users[may_be_old], items[may_be_old]]
            self._shared[phase] = Period(users, items, is_new)
        return self._shared[phase]

    def counts(self) -> dict[str, Any]:
        return super().counts() | {phase: int(self.period(phase).is_new.sum()) for phase in PHASES[1:]}

    def fingerprint(self) -> str:
        """The catalogue has no part in it."""
        parts: list[Any] = [super().fingerprint()]
        parts += [column.numpy() for column in self.interactions() if column is not None]
        for users, items, is_new in map(self.period, PHASES[1:]):
            parts += [users, np.where(items < self.item_num, items, 0), is_new]
        return digest(*parts)
