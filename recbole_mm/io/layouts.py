"""Reading the interactions of a dataset folder, in RecBole's, MMRec's, DisenCDR's or LightGCN's layout."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal

import pandas as pd

from recbole_mm.errors import UserError
from recbole_mm.io.atomic import Dialect, read_columns
from recbole_mm.io.tables.columns import open_text, read_line
from recbole_mm.io.tables.delimited import Table

Layout = Literal["atomic", "mmrec", "disencdr", "lightgcn"]

PHASES = ("train", "valid", "test")
SPLIT = "x_label"  # the column that holds a row's position in PHASES

logger = logging.getLogger(__name__)


def _main_file(folder: Path, dialect: Dialect) -> Path:
    return folder / (dialect.inter_file or f"{folder.name}.inter")


def _numbered_lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The cells of each line, from the first that starts with a number."""
    with open_text(path) as file:
        started = False
        for number, line in enumerate(iter(lambda: read_line(file, path), ""), 1):
            cells = re.findall(r'[^\s,;|"]+', line)
            if cells and (started := started or cells[0].isdigit()):
                yield number, cells


def _has_a_line_a_user(path: Path) -> bool:
    users, has_list = set(), False
    for _, (user, *rest) in _numbered_lines(path):
        if user in users:
            return False
        users.add(user)
        has_list |= rest[1:] not in ([], ["1"])
    return has_list


def detect_layout(folder: Path, dialect: Dialect) -> Layout | None:
    """Tell the layout from the files, or return None if the folder holds no dataset."""
    if _main_file(folder, dialect).is_file():
        with _main_file(folder, dialect).open("rb") as file:
            head = file.read(4096).lower()
        return "mmrec" if dialect.split_label.lower().encode() in head and b":token" not in head else "atomic"
    if any(folder.glob("*.inter")):
        return "atomic"
    if (folder / "train.txt").is_file():
        return "lightgcn" if _has_a_line_a_user(folder / "train.txt") else "disencdr"
    return None


def interaction_files(folder: Path, dialect: Dialect, parts: Sequence[str] | None = None) -> dict[Path, int | None]:
    """The files to read, each with its position in `PHASES` if it is one part of a split.

    `parts` names the files of training, validation and test, or of training and test.
    """
    pattern = "{}.txt" if detect_layout(folder, dialect) in ("disencdr", "lightgcn") else folder.name + ".{}.inter"

    def path(part: str) -> Path:
        return folder / pattern.replace("{}", part)

    if parts is None and (dialect.inter_file or _main_file(folder, dialect).is_file() or not path("train").is_file()):
        files: dict[Path, int | None] = {_main_file(folder, dialect): None}
    else:
        parts = parts or [part for part in PHASES if part != "valid" or path(part).is_file()]
        files = dict(zip(map(path, parts), range(3) if len(parts) == 3 else (0, 2), strict=False))
        if len(files) < len(parts):
            raise UserError(f"Setting benchmark_filename={list(parts)}: a file is named twice.")
    if missing := [file for file in files if not file.is_file()]:
        raise UserError(f"{missing[0]} is missing. A dataset's files are named after its folder.")
    return files


def _read_inter(path: Path, dialect: Dialect, wanted: Collection[str] | None) -> pd.DataFrame:
    ids, label = [dialect.user, dialect.item], dialect.split_label
    table = dialect.open(path, *ids)
    positions = {table.position(name) for name in ids}
    others: dict[int, str] = {}
    typed = [name for name, cell in zip(table.names, table.header, strict=True) if ":" in cell]
    for name in [label, *((typed or table.names) if wanted is None else sorted(wanted))]:
        if name in table and table.position(name) not in positions and not table.type_of(name).endswith("seq"):
            others[table.position(name)] = others.get(table.position(name), name)
    frame = read_columns(table, ids, list(others.values()))
    if label in frame:
        labels = pd.to_numeric(frame.pop(label), errors="coerce")
        table.refuse(~labels.isin(range(len(PHASES))), f"{label} must be 0 (train), 1 (valid) or 2 (test)")
        frame[SPLIT] = labels.astype(int)
    return frame


def _read_pairs(path: Path, dialect: Dialect) -> pd.DataFrame:
    ids = [dialect.user, dialect.item]
    expected = "lines of a user number and an item number"
    return read_columns(Table.open(path, lambda cells: cells[0].isdigit(), expected, " ", names=ids), ids, [])


def _read_lists(path: Path, dialect: Dialect) -> pd.DataFrame:
    users, items = list[str](), list[str]()
    for number, (user, *own) in _numbered_lines(path):
        if not all(map(str.isdigit, [user, *own])):
            raise UserError(f"{path}, line {number}: it needs a user's number and then the numbers of their items.")
        users += [user] * len(own)
        items += own
    return pd.DataFrame({dialect.user: users, dialect.item: items}, dtype="string[pyarrow]")


def _is_blank(path: Path) -> bool:
    return path.stat().st_size < 1000 and not path.read_bytes().strip()


def read_interactions(
    folder: Path, dialect: Dialect, wanted: Collection[str] | None, parts: Sequence[str] | None = None
) -> pd.DataFrame:
    """Return users, items, the `wanted` columns that exist (all for None) and, if the files carry a split, `SPLIT`."""
    layout, frames = detect_layout(folder, dialect), list[pd.DataFrame]()
    for path, label in interaction_files(folder, dialect, parts).items():
        if label == 1 and _is_blank(path):
            continue
        if layout in ("disencdr", "lightgcn"):
            frame = (_read_pairs if layout == "disencdr" else _read_lists)(path, dialect)
        else:
            frame = _read_inter(path, dialect, wanted)
        if frame.empty and label != 1:
            raise UserError(f"{path} has no rows.")
        if layout == "disencdr" and label:  # as in the authors' loader
            trained = frame.isin({name: frames[0][name].unique() for name in frame})
            known = trained.all(axis=1) if trained[dialect.user].any() else trained[dialect.item]  # cold-start users
            if not known.all():
                logger.info("%s: left out %d rows whose user or item has no training row.", path, (~known).sum())
            frame = frame[known]
        frames.append(frame if label is None else frame.assign(**{SPLIT: label}))
    return pd.concat([frame for frame in frames if len(frame)], join="inner")


def read_seen(folder: Path, dialect: Dialect, parts: Sequence[str] | None, is_filtered: bool) -> Iterator[pd.DataFrame]:
    """Users and items of the rows that may be missing from a dataset because they are no positives."""
    if is_filtered:
        yield read_interactions(folder, dialect, (), parts)[[dialect.user, dialect.item]]
    if (path := folder / f"{folder.name}.events.parquet").is_file():
        yield pd.read_parquet(path, columns=["user_id", "item_id"], filters=[("weight", "==", 0)])
