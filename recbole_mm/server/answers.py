"""From a request's body to its answer, which is counted and traced."""

import json
import time
from collections.abc import Callable
from secrets import token_hex
from typing import Any

from fastapi import Response

from recbole_mm.server.batching import Batcher, can_share_a_call
from recbole_mm.server.live import Live
from recbole_mm.server.loading import Loaded
from recbole_mm.server.metrics import Metrics
from recbole_mm.server.schema import ItemRequest, UserRequest
from recbole_mm.server.trace import Trace
from recbole_mm.server.workload import computed, may_be_heavy
from recbole_mm.serving.lists import Lists

_ID_BYTES = 16  # random ones, so that no two processes ever make the same id


class Answers:
    def __init__(self, live: Live, metrics: Metrics, trace: Trace | None) -> None:
        self._live, self._metrics, self._trace = live, metrics, trace
        self._batcher = Batcher()

    async def for_user(self, body: UserRequest) -> Response:
        loaded = self._live.state.loaded
        is_heavy = may_be_heavy(body, loaded.n_items)
        if not is_heavy and can_share_a_call(body, loaded):
            lists = await self._batcher.recommend(loaded, body)
            return self._answer(loaded, "recommend", body.user, lists)

        history = body.history or None
        if body.user is None and history is None:
            history = []  # a visitor of whom nothing is known; None would ask for the lists of all users

        def answer() -> Response:
            lists = loaded.recommender.recommend(body.user, history=history, exclude=body.exclude, **body.options())
            return self._answer(loaded, "recommend", body.user, lists)

        return await computed(answer, is_heavy)

    async def for_items(self, route: str, body: ItemRequest) -> Response:
        """`route` is "similar" or "together"."""
        loaded = self._live.state.loaded
        find: Callable[..., Lists] = getattr(loaded.recommender, route)

        def answer() -> Response:
            lists = find(body.cart(), cart=True, user=body.user, **body.options())
            return self._answer(loaded, route, body.user, lists)

        # What is taken with a bestseller comes from the histories of all who took it.
        return await computed(answer, route == "together" or may_be_heavy(body, loaded.n_items))

    def _answer(self, loaded: Loaded, route: str, user: str | None, lists: Lists) -> Response:
        _query, _rank, *names = lists.columns
        items = [dict(zip(names, cells, strict=True)) for _, _, *cells in lists]
        basis = lists.basis[0] if route == "recommend" else "item"
        origin: dict[str, Any] = {"run": loaded.name, "request_id": token_hex(_ID_BYTES)}
        content = json.dumps({"items": items, "basis": basis, "skipped": list(lists.skipped), **origin})

        self._metrics.count_answer(basis, len(items), len(lists.skipped))
        if self._trace:
            listed = [item["item_id"] for item in items]
            now = round(time.time(), 3)
            self._trace.add({"time": now, **origin, "route": route, "user": user, "basis": basis, "items": listed})
        return Response(content, media_type="application/json")
