"""A few users of a log: what they had taken, what they took next, and what each model showed them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recbole_mm.comparison.report.runs import Lists, Run, by_dataset
from recbole_mm.config.folders import dataset_file
from recbole_mm.io.files import read_json
from recbole_mm.io.layouts import PHASES

# Users are chosen by the length of their history alone, so that no model's luck decides who is shown.
_LENGTH_QUANTILES = (0.25, 0.5, 0.9)
_SHOWN = 8  # items of a history or a list
_LONGEST_TITLE = 70
_UNLISTED = "(an item that the catalogue lacks)"


class Item(NamedTuple):
    title: str
    is_hit: bool = False


@dataclass(frozen=True)
class Example:
    place: str  # the dataset, and the domain if it has two
    user: str
    n_items: int  # in the history
    history: list[Item]  # the latest items, latest first
    taken: list[Item]  # what the lists should have held
    lists: dict[str, list[Item]]  # by the title of a row


def _chosen_queries(lists: Lists) -> list[int]:
    """The first test list of a user with a short history, of one with a usual history, and of one with a long one."""
    users, queries = np.unique(lists["users"], return_index=True)
    queries = queries[users > 0]  # the others have no number in training, and so no id
    if not len(queries):
        return []
    by_length = queries[np.argsort(lists["history_lengths"][queries], stable=True)]
    return list(dict.fromkeys(int(by_length[int(share * len(by_length))]) for share in _LENGTH_QUANTILES))


def _history(events: pd.DataFrame, length: int, taken: list[str]) -> list[str]:
    """The distinct items that a list was made from, latest first. `length` is the query's in `test_ranks.npz`.

    These are the items before the test period. A list for a next event also had that period's events before that one.
    """
    is_test = events["part"] == PHASES.index("test")
    before, during = events["item_id"][~is_test].tolist(), events["item_id"][is_test].tolist()
    end = max(0, length - len(set(before)))
    while 0 < end < len(during) and during[end] not in taken:  # past events that the model could not read
        end += 1
    return list(dict.fromkeys(reversed(before + during[:end])))


def _item_titles(folder: Path) -> dict[str, str]:
    """By item id, from the first column that `prepare` took as text, or else the catalogue's first column of text."""
    path = folder / f"{folder.name}.catalogue.parquet"
    if not path.is_file():
        return {}
    schema = pq.read_schema(path)
    texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
    encoded = dataset_file(folder).get("about", {}).get("text_columns") or []
    columns = [name for name in (*encoded, *texts) if name in texts and name != "item_id"]
    if not columns:
        return {}
    table = pq.read_table(path, columns=["item_id", columns[0]])
    return dict(zip(*(column.to_pylist() for column in table.columns), strict=True))


def _ids(run: Run, domain: str) -> dict[str, list[str]]:
    """The ids of the "users" and the "items", in the order of their numbers."""
    ids = run.by_domain(read_json(run.folder.ids))[domain]
    return ids | {"items": ids["items"] + run.unsold[domain]}


class _Domain:
    """Reads the examples of one domain, from runs of one seed. All of them answered the same queries."""

    def __init__(self, domain: str, runs: list[Run]) -> None:
        self.lists = {run.title: run.lists()[domain] for run in runs}
        self.ids = {run.title: _ids(run, domain) for run in runs}
        self.first = runs[0].title
        about = runs[0].domains[domain]
        self.place = f"{runs[0].dataset}, {about.name}" if about.name else runs[0].dataset
        self.folder, self.titles = about.folder, _item_titles(about.folder)

    def _item(self, item_id: str, is_hit: bool = False) -> Item:
        title = (self.titles.get(item_id) or item_id).strip()
        if len(title) > _LONGEST_TITLE:
            title = title[:_LONGEST_TITLE] + "\N{HORIZONTAL ELLIPSIS}"
        return Item(title, is_hit)

    def _list(self, row: str, query: int) -> list[Item]:
        lists, ids = self.lists[row], self.ids[row]["items"]
        ranked = zip(lists["items"][query, :_SHOWN], lists["hits"][query, :_SHOWN], strict=True)
        return [self._item(ids[item], bool(is_hit)) for item, is_hit in ranked if item > 0]

    def _events(self, user: str) -> pd.DataFrame:
        """The user's positive events, in the order of time."""
        path, positives = (
            self.folder / f"{self.folder.name}.events.parquet",
            [("user_id", "=", user), ("weight", ">", 0)],
        )
        return pq.read_table(path, columns=["item_id", "part"], filters=positives).to_pandas()

    def _example(self, query: int) -> Example:
        lists, ids = self.lists[self.first], self.ids[self.first]
        user, (start, stop) = ids["users"][lists["users"][query]], lists["positive_offsets"][query : query + 2]
        taken = [ids["items"][item] if item > 0 else _UNLISTED for item in lists["positive_items"][start:stop]]
        history = _history(self._events(user), lists["history_lengths"][query], taken)
        return Example(
            place=self.place,
            user=user,
            n_items=len(history),
            history=[self._item(item) for item in history[:_SHOWN]],
            taken=[self._item(item) for item in taken[:_SHOWN]],
            lists={row: self._list(row, query) for row in self.lists},
        )

    def examples(self) -> Iterator[Example]:
        return map(self._example, _chosen_queries(self.lists[self.first]))


def examples(runs: list[Run]) -> Iterator[Example]:
    """For each log among the datasets, with the lists of the first seed."""
    for own in by_dataset(run for run in runs if run.is_on_a_log and not run.variant_of).values():
        for domain in own[0].domains:
            shown = [run for run in own if run.seed == own[0].seed and run.only_domain in (None, domain)]
            if shown:
                yield from _Domain(domain, shown).examples()
