"""Answering together the requests that wait together, since most of one request's work can be shared."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from recbole_mm.server.schema import UserRequest
from recbole_mm.serving.lists import Lists
from recbole_mm.serving.recommender import Recommender

_TURNS = 4  # of the event loop, in which a request that has arrived is read and parsed


@dataclass
class _Batch:
    users: list[str] = field(default_factory=list)
    lists: Lists | None = None


class Batcher:
    """Requests that differ only in their user share a call. None waits for another that has not yet arrived."""

    def __init__(self) -> None:
        self._open: dict[tuple[Recommender, str], _Batch] = {}

    async def recommend(self, run: Recommender, body: UserRequest) -> Lists:
        options: dict[str, Any] = body.options() | {"exclude": body.exclude}
        has_own_ids = body.history or body.allow or body.block or body.candidates or body.unknown == "error"
        if body.user is None or has_own_ids or run.vectors.index:
            return run.recommend(body.user, history=body.history or (() if body.user is None else None), **options)
        key = run, repr(options)
        batch = self._open.setdefault(key, _Batch())
        batch.users.append(body.user)
        for _ in range(_TURNS):
            await asyncio.sleep(0)
        if batch.lists is None:
            self._open.pop(key, None)
            batch.lists = run.recommend(batch.users, **options)
        return batch.lists.only(body.user)
