"""Reading the interactions of a dataset folder, in RecBole's, MMRec's or DisenCDR's layout."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

import pandas as pd

from recbole_mm.data.atomic import Dialect, read_columns
from recbole_mm.data.tables import Table
from recbole_mm.errors import UserError

Layout = Literal["atomic", "mmrec", "disencdr"]

PHASES = ("train", "valid", "test")
SPLIT = "x_label"  # the column that holds a row's position in PHASES


def _main_file(folder: Path) -> Path:
    return folder / f"{folder.name}.inter"


def detect_layout(folder: Path) -> Layout | None:
    """Tell the layout from the files, or return None if the folder holds no dataset."""
    if _main_file(folder).is_file():
        with _main_file(folder).open("rb") as file:
            head = file.read(4096).lower()
        return "mmrec" if SPLIT.encode() in head and b":token" not in head else "atomic"
    if any(folder.glob("*.inter")):
        return "atomic"
    return "disencdr" if (folder / "train.txt").is_file() else None


def _read_inter(path: Path, dialect: Dialect, wanted: Collection[str] | None) -> pd.DataFrame:
    ids = [dialect.user, dialect.item]
    table = dialect.open(path, *ids)
    positions = {table.position(name) for name in ids}
    others: dict[int, str] = {}
    typed = [name for name, cell in zip(table.names, table.header, strict=True) if ":" in cell]
    for name in [SPLIT, *((typed or table.names) if wanted is None else sorted(wanted))]:
        if name in table and table.position(name) not in positions and not table.type_of(name).endswith("seq"):
            others[table.position(name)] = others.get(table.position(name), name)
    frame = read_columns(table, ids, list(others.values()))
    if SPLIT in frame:
        labels = pd.to_numeric(frame[SPLIT], errors="coerce")
        table.refuse(~labels.isin(range(len(PHASES))), f"{SPLIT} must be 0 (train), 1 (valid) or 2 (test)")
        frame[SPLIT] = labels.astype(int)
    return frame


def _read_pairs(path: Path, dialect: Dialect) -> pd.DataFrame:
    ids = [dialect.user, dialect.item]
    table = Table.open(path, lambda cells: cells[0].isdigit(), "lines of a user number and an item number", names=ids)
    return read_columns(table, ids, [])


def _read_disencdr(folder: Path, dialect: Dialect) -> pd.DataFrame:
    """As in the authors' loader, a test row counts only if its user and its item occur in training."""
    train, test = (_read_pairs(folder / name, dialect) for name in ("train.txt", "test.txt"))
    test = test[test[dialect.user].isin(train[dialect.user]) & test[dialect.item].isin(train[dialect.item])]
    return pd.concat([train.assign(**{SPLIT: 0}), test.assign(**{SPLIT: 2})])


def read_interactions(
    folder: Path, dialect: Dialect, wanted: Collection[str] | None, parts: Sequence[str] | None = None
) -> pd.DataFrame:
    """Return users, items, the `wanted` columns that exist (all for None) and, if the files carry a split, `SPLIT`.

    `parts` names the files `<dataset>.<part>.inter` of training, validation and test, or of training and test.
    """
    if detect_layout(folder) == "disencdr":
        return _read_disencdr(folder, dialect)
    if parts is None and (_main_file(folder).is_file() or not (folder / f"{folder.name}.train.inter").is_file()):
        if not _main_file(folder).is_file():
            raise UserError(f"{_main_file(folder)} is missing. A dataset's files are named after its folder.")
        return _read_inter(_main_file(folder), dialect, wanted)
    parts = parts or [part for part in PHASES if part != "valid" or (folder / f"{folder.name}.valid.inter").is_file()]
    labels = range(3) if len(parts) == 3 else (0, 2)
    frames = [
        _read_inter(folder / f"{folder.name}.{part}.inter", dialect, wanted).assign(**{SPLIT: label})
        for part, label in zip(parts, labels, strict=True)
    ]
    return pd.concat(frames, join="inner")
