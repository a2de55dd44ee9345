"""Answering together the requests that wait together, since most of one request's work can be shared."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from recbole_mm.server.loading import Loaded
from recbole_mm.server.schema import UserRequest
from recbole_mm.server.workload import MOST_LIGHT_SCORES
from recbole_mm.serving.lists import Lists

_TURNS = 4  # of the event loop, in which a request that has arrived is read and parsed
_MOST_USERS = 16  # of a batch, which the event loop computes in one go


@dataclass
class _Batch:
    users: list[str] = field(default_factory=list)
    lists: Lists | None = None


def can_share_a_call(body: UserRequest, loaded: Loaded) -> bool:
    """Not if it has ids of its own, or may fail on its user. An index serves only single users."""
    has_own_ids = body.history or body.allow or body.block or body.candidates
    return body.user is not None and not has_own_ids and body.unknown != "error" and loaded.index_recall is None


class Batcher:
    """Light requests that differ only in their user share a call. None waits for another that has not yet arrived."""

    def __init__(self) -> None:
        self._open: dict[tuple[Loaded, str], _Batch] = {}  # by run and options

    async def recommend(self, loaded: Loaded, body: UserRequest) -> Lists:
        assert body.user is not None
        options: dict[str, Any] = body.options() | {"exclude": body.exclude}
        key = loaded, repr(options)
        batch = self._open.setdefault(key, _Batch())
        batch.users.append(body.user)
        try:
            if len(batch.users) >= min(_MOST_USERS, MOST_LIGHT_SCORES // loaded.n_items):
                del self._open[key]
            for _ in range(_TURNS):
                await asyncio.sleep(0)
        finally:
            if self._open.get(key) is batch:
                del self._open[key]
        if batch.lists is None:  # the first of a batch to wake computes it for all
            batch.lists = loaded.recommender.recommend(batch.users, **options)
        return batch.lists.only(body.user)
