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


class Item(NamedTuple):
    title: str
    is_hit: bool = False


@dataclass(frozen=True)
class Example:
    place: str  # the dataset, and the domain if it has two
    user: str
    n_items: int  # in the history
    history: list[Item]  # the latest items, latest first
    taken: list[Item]  # the first ones of the test period
    lists: dict[str, list[Item]]  # by the title of a row


def _chosen_users(lists: Lists) -> list[int]:
    """The numbers of a user with a short history, one with a usual and one with a long one."""
    with_history = np.flatnonzero(lists["users"] > 0)
    by_length = with_history[np.argsort(lists["history_lengths"][with_history], stable=True)]
    places = dict.fromkeys(int(share * len(by_length)) for share in _LENGTH_QUANTILES)
    return [int(lists["users"][by_length[place]]) for place in places] if len(by_length) else []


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


class _Domain:
    """Reads the examples of one domain, from runs of one seed."""

    def __init__(self, domain: str, runs: list[Run]) -> None:
        self.lists = {run.title: run.lists()[domain] for run in runs}
        self.ids = {run.title: run.by_domain(read_json(run.folder.ids))[domain] for run in runs}
        about = runs[0].domains[domain]
        self.place = f"{runs[0].dataset}, {about.name}" if about.name else runs[0].dataset
        self.folder, self.titles = about.folder, _item_titles(about.folder)

    def _item(self, item_id: str, is_hit: bool = False) -> Item:
        title = (self.titles.get(item_id) or item_id).strip()
        if len(title) > _LONGEST_TITLE:
            title = title[:_LONGEST_TITLE] + "\N{HORIZONTAL ELLIPSIS}"
        return Item(title, is_hit)

    def _list(self, row: str, user: str) -> list[Item]:
        lists, ids = self.lists[row], self.ids[row]
        query = np.flatnonzero(lists["users"] == ids["users"].index(user))[0]
        ranked = zip(lists["items"][query, :_SHOWN], lists["hits"][query, :_SHOWN], strict=True)
        return [self._item(ids["items"][item], bool(is_hit)) for item, is_hit in ranked if item > 0]

    def _example(self, user: str, events: pd.DataFrame) -> Example:
        is_test = events["part"] == PHASES.index("test")
        history = list(dict.fromkeys(events["item_id"][~is_test][::-1]))
        taken = list(dict.fromkeys(events["item_id"][is_test]))
        return Example(
            place=self.place,
            user=user,
            n_items=len(history),
            history=[self._item(item) for item in history[:_SHOWN]],
            taken=[self._item(item) for item in taken[:_SHOWN]],
            lists={row: self._list(row, user) for row in self.lists},
        )

    def examples(self) -> Iterator[Example]:
        first = next(iter(self.lists))
        for number in _chosen_users(self.lists[first]):
            user = self.ids[first]["users"][number]
            positives = [("user_id", "=", user), ("weight", ">", 0)]
            path = self.folder / f"{self.folder.name}.events.parquet"
            yield self._example(user, pq.read_table(path, columns=["item_id", "part"], filters=positives).to_pandas())


def examples(runs: list[Run]) -> Iterator[Example]:
    """For each log among the datasets, with the lists of the first seed."""
    for own in by_dataset(run for run in runs if run.is_on_a_log and not run.variant_of).values():
        for domain in own[0].domains:
            shown = [run for run in own if run.seed == own[0].seed and run.only_domain in (None, domain)]
            if shown:
                yield from _Domain(domain, shown).examples()
