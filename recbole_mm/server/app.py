"""The routes."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Response
from starlette.types import ASGIApp

from recbole_mm import __version__
from recbole_mm.server.answers import Answers
from recbole_mm.server.guard import Guard
from recbole_mm.server.live import Live
from recbole_mm.server.metrics import CONTENT_TYPE, Counting, Metrics
from recbole_mm.server.parsing import ListRoute
from recbole_mm.server.schema import Answer, Health, ItemRequest, UserRequest
from recbole_mm.server.trace import Trace

_SECONDS_FOR_LAST_TRACES = 5  # a disk that hangs must not keep the server from stopping


def create_app(live: Live, token: str, trace_path: Path | None = None) -> ASGIApp:
    metrics = Metrics(live)
    trace = Trace(trace_path, metrics.lost_traces.inc) if trace_path else None
    answers = Answers(live, metrics, trace)

    @asynccontextmanager
    async def background_work(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        threading.Thread(target=live.watch, args=(stop,), daemon=True).start()
        writer = threading.Thread(target=trace.keep_writing, args=(stop,), daemon=True) if trace else None
        if writer:
            writer.start()
        yield
        stop.set()
        if writer:
            writer.join(_SECONDS_FOR_LAST_TRACES)

    app = FastAPI(title="recbole_mm", version=__version__, lifespan=background_work, redoc_url=None)

    async def recommend(body: UserRequest) -> Response:
        """A list for a user, for a history, for both, or for a visitor of whom nothing is known."""
        return await answers.for_user(body)

    async def similar(body: ItemRequest) -> Response:
        """The items nearest to an item, or to a cart."""
        return await answers.for_items("similar", body)

    async def together(body: ItemRequest) -> Response:
        """The items that are taken with an item, or with a cart."""
        return await answers.for_items("together", body)

    for route in (recommend, similar, together):
        app.router.add_api_route(
            f"/{route.__name__}", route, methods=["POST"], response_model=Answer, route_class_override=ListRoute
        )

    @app.get("/health")
    async def health() -> Health:
        """The run that is being served."""
        state = live.state
        return Health(
            status="stale" if state.problem else "ok",
            reason=live.without_folders(state.problem) if state.problem else None,
            run=state.loaded.name,
            pinned=state.is_pinned,
            model=state.loaded.model,
            users=state.loaded.n_users,
            items=state.loaded.n_items,
            index_recall=state.loaded.index_recall,
        )

    @app.get("/metrics", response_class=Response)
    def prometheus_metrics() -> Response:
        """Counts of all workers, in the text format of Prometheus."""
        return Response(metrics.text(), media_type=CONTENT_TYPE)

    return Counting(Guard(app, token), metrics)
