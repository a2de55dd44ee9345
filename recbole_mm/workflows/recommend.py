"""Ranked lists from a run folder."""

import re
from pathlib import Path
from typing import Any

from recbole_mm.errors import UserError
from recbole_mm.io import files
from recbole_mm.serving.given_events import GivenEvents
from recbole_mm.serving.ids import Ids, as_list
from recbole_mm.serving.lists import Lists, check_output
from recbole_mm.serving.opened import Files
from recbole_mm.serving.recommender import Histories, Recommender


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


def _read_history(path: Path, recommender: Recommender) -> GivenEvents:
    from recbole_mm.io.atomic import Dialect
    from recbole_mm.preparation.history import read_events

    return GivenEvents.of_table(read_events(path, recommender.recipe, Dialect.of(recommender.folder.read_settings())))


def _one_user(users: Ids | Path | None) -> str | None:
    names = [] if users is None else as_list(_listed(users))
    if len(names) > 1:
        raise UserError("similar_to and together_with take one user at most.")
    return str(names[0]) if names else None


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
    k: int | None = None,
    *,
    history: Histories | Path | None = None,
    similar_to: Ids | Path | None = None,
    together_with: Ids | Path | None = None,
    cart: bool = False,
    exclude: str | None = None,
    domain: str | None = None,
    new_items: Files | None = None,
    output: str | Path | None = None,
    ray_address: str | None = None,
    **options: Any,
) -> Lists:
    """Return lists for `users` and a `history`, for items `similar_to` or `together_with` some, or else for all users.

    A `Path` in place of ids is a file with one id a line, and in place of a history a table of events. The further
    `options` are those of `Recommender`, of which you should keep one to ask more than once. With `ray_address`, a
    cluster makes the lists of users.
    """
    if sum(query is not None for query in (history, similar_to, together_with)) > 1:
        raise UserError("Give only one of similar_to, together_with and a history.")
    if cart and similar_to is None and together_with is None:
        raise UserError(
            "cart is for similar_to and together_with. For a list from a cart's items alone, give a history."
        )
    if ray_address and any(query is not None for query in (history, similar_to, together_with)):
        raise UserError("ray_address is for the lists of all users, or of those that you name.")
    if output is not None:
        check_output(Path(output))
        inputs = users, history, similar_to, together_with, *options.values(), *map(Path, as_list(new_items or ()))
        files.check_output(Path(output), _holds_lists, inputs)
    recommender = open_run(run, domain, new_items)
    options = {name: _listed(value) for name, value in options.items()}
    if ray_address:
        from recbole_mm.cluster.lists import recommend_on_ray

        lists = recommend_on_ray(ray_address, recommender, _listed(users), k, exclude=exclude, **options)
    elif (items := _listed(similar_to)) is not None:
        lists = recommender.similar(items, k, cart=cart, user=_one_user(users), **options)
    elif (items := _listed(together_with)) is not None:
        lists = recommender.together(items, k, cart=cart, user=_one_user(users), **options)
    else:
        events = _read_history(history, recommender) if isinstance(history, Path) else history
        lists = recommender.recommend(_listed(users), k, history=events, exclude=exclude, **options)
    if output is not None:
        lists.write(output)
    return lists
