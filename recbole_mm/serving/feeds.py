"""How tables of items, given beside a run, change its catalogue.

A table that lists only new items adds them. One that lists any item of the run is a feed: it tells the present state
of its columns, so what the run remembers of the items that it leaves out is outdated.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from recbole_mm.errors import listing
from recbole_mm.serving.catalogue import Catalogue, Cell

Rows = dict[str, dict[str, Cell]]  # by item and column

logger = logging.getLogger(__name__)


def merged_rows(tables: Mapping[Path, Rows]) -> Rows:
    """Each item's cells from all tables. A later table overrules an earlier one."""
    merged: Rows = defaultdict(dict)
    for rows in tables.values():
        for item, row in rows.items():
            for name, cell in row.items():
                merged[item].pop(name, None)  # so that it comes after any other spelling of the name
                merged[item][name] = cell
    return dict(merged)


def outdate_unlisted(
    catalogue: Catalogue, tables: Mapping[Path, Rows], item_ids: Sequence[str], n_old_items: int
) -> Catalogue:
    """In each column of a feed, mark the items that no table with this column lists. `item_ids` start with the old."""
    numbers = {item: number for number, item in enumerate(item_ids)}
    listed: dict[str, set[int]] = defaultdict(set)
    feed_of: dict[str, Path] = {}
    for path, rows in tables.items():
        items = {numbers[item] for item in rows if item in numbers}
        if not items:
            continue
        is_feed = min(items) < n_old_items
        for name in map(catalogue.own_name, next(iter(rows.values()))):
            listed[name] |= items
            if is_feed:
                feed_of[name] = path

    incomplete = {name: listed[name] for name in feed_of if len(listed[name]) < len(item_ids)}
    for path in dict.fromkeys(feed_of[name] for name in incomplete):
        names = [name for name in incomplete if feed_of[name] == path]
        n_unlisted = max(len(item_ids) - len(incomplete[name]) for name in names)
        logger.warning(
            "%s does not list %s of the %s items, so they meet no condition on %s.",
            path,
            f"{n_unlisted:,}",
            f"{len(item_ids):,}",
            listing(names),
        )
    return catalogue.current_only_for(incomplete)
