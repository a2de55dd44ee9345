"""The items that have content, but no positive event."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from recbole_mm.io.tables.columns import PADDING
from recbole_mm.io.tables.matching import positions_in
from recbole_mm.preparation.importers.images import picture_files


def pictured_ids(folder: Path, sold: pd.Index) -> list[str]:
    """The ids that name a folder's pictures. A name that several subfolders use, such as `thumbnail`, is no item."""
    counts = Counter(path.stem for path in picture_files(folder))
    return [name for name, count in counts.items() if name in sold or (count == 1 and name.isprintable())]


def unsold_items(
    sold: pd.Index, sources: Iterable[tuple[Path, Sequence[str]]], limit: int, note: Callable[[str], None]
) -> list[str]:
    """Return the ids of the `sources` that `sold` lacks, in their order, and at most the last `limit` of them."""
    found: dict[str, str] = {}  # by the composed form, since two files may spell an accent in two ways
    for path, ids in sources:
        for item, position in zip(ids, positions_in(sold, path, ids).tolist(), strict=True):
            if not position and item != PADDING:
                found.setdefault(normalize("NFC", item), item)
    unsold = list(found.values())
    if len(unsold) > limit:
        note(f"Of {len(unsold):,} unsold items, only the last {limit:,} get vectors. --max_unsold raises that limit.")
    return unsold[max(len(unsold) - limit, 0) :]
