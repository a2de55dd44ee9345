"""Ranked lists from a run folder."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from recbole_mm.errors import UserError
from recbole_mm.io import files
from recbole_mm.serving.lists import Lists, check_output
from recbole_mm.serving.recommender import Ids, Recommender, as_list

Files = str | Path | Iterable[str | Path]

_TIME = "timestamp"


def open_run(run: str | Path, domain: str | None, new_items: Files | None) -> Recommender:
    recommender = Recommender(run, domain)
    return recommender.with_item_files(new_items) if new_items else recommender


def _listed(given: Ids | Path | None) -> Ids | None:
    """Ids as they are given, or those on the lines of a file."""
    if not isinstance(given, Path):
        return given
    try:
        lines = given.read_text("utf-8-sig").split("\n")
    except UnicodeError as error:
        raise UserError(f"{given} is not UTF-8 text.") from error
    return [line.strip() for line in lines if line.strip()]


def _histories(path: Path, recommender: Recommender) -> tuple[dict[str, list[str]], dict[str, list[float]] | None]:
    """Each user's items and, if the table has them and the run can use them, their times."""
    from recbole_mm.io.atomic import read_columns
    from recbole_mm.preparation.importers.times import in_seconds

    dialect = recommender.dialect
    table = dialect.open(path, dialect.user, dialect.item)
    timed = [_TIME] if _TIME in table and recommender.uses_times else []
    rows = read_columns(table, [dialect.user, dialect.item], timed)
    if timed and (given := rows[_TIME].dropna().convert_dtypes()).size:
        seconds = in_seconds(given.to_numpy())
        rows.loc[given.index, _TIME] = given.to_numpy(float) if seconds is None else seconds
    by_user = rows.astype(object).groupby(dialect.user, sort=False).agg(list)
    return by_user[dialect.item].to_dict(), by_user[_TIME].to_dict() if timed else None


def _holds_lists(path: Path) -> bool:
    if path.suffix.lower() == ".parquet":
        from pyarrow.parquet import read_schema

        start = " ".join(read_schema(path).names)
    else:
        with path.open(encoding="utf-8") as file:
            start = file.readline(1 << 12)
    return bool(re.search(r"_id\b.*\brank\b.*\bitem_id\b.*\bscore\b", start))


def recommend(
    run: str | Path,
    users: Ids | Path | None = None,
    k: int = 10,
    *,
    history: Ids | Mapping[str, Ids] | Path | None = None,
    similar_to: Ids | Path | None = None,
    exclude: str = "known",
    allow: Ids | Path | None = None,
    block: Ids | Path | None = None,
    unknown: str = "popular",
    domain: str | None = None,
    new_items: Files | None = None,
    output: str | Path | None = None,
) -> Lists:
    """Return lists for `users`, for a `history` or for items `similar_to` some, or else for all users.

    A `Path` in place of ids is a file with one id a line, and in place of a history a table of users and items.
    To ask more than once, keep a `Recommender`.
    """
    if sum(query is not None for query in (users, history, similar_to)) > 1:
        raise UserError("Give only one of users, history and similar_to.")
    if output is not None:
        check_output(Path(output))
        inputs = users, history, similar_to, allow, block, *map(Path, as_list(new_items or ()))
        files.check_output(Path(output), _holds_lists, inputs)
    recommender = open_run(run, domain, new_items)
    allow, block = _listed(allow), _listed(block)
    if history is not None:
        histories, times = _histories(history, recommender) if isinstance(history, Path) else (history, None)
        lists = recommender.recommend_new(
            histories, k, exclude=exclude, allow=allow, block=block, unknown=unknown, times=times
        )
    elif (items := _listed(similar_to)) is not None:
        lists = recommender.similar(items, k, allow=allow, block=block)
    else:
        lists = recommender.recommend(_listed(users), k, exclude=exclude, allow=allow, block=block, unknown=unknown)
    if output is not None:
        lists.write(output)
    return lists
