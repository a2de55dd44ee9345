"""The routes."""

import json
import logging
import os
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from threadpoolctl import threadpool_limits

from recbole_mm import __version__
from recbole_mm.errors import UserError
from recbole_mm.server.batching import Batcher
from recbole_mm.server.guard import Guard, refusal
from recbole_mm.server.live import Live, Source
from recbole_mm.server.schema import Answer, Health, ItemRequest, UserRequest
from recbole_mm.serving.lists import Lists

SOURCE = "RECBOLE_MM_SERVED"  # the variable in which a worker finds its `Source`
TOKEN = "RECBOLE_MM_TOKEN"

_FIELDS = {"users": "user", "items": "item"}  # a message starts with the name of its option in Python


def _answer(lists: Lists) -> Response:
    names = lists.columns[2:]
    items = [dict(zip(names, row[2:], strict=True)) for row in lists]
    content = {"items": items, "basis": lists.basis[0] if lists.basis else "item", "skipped": lists.skipped}
    return Response(json.dumps(content), media_type="application/json")


async def _invalid(_: Request, error: RequestValidationError) -> Response:
    """FastAPI's own answer repeats the input, which may be large or not encodable."""
    fault = error.errors()[0]
    return refusal(422, ".".join(map(str, fault["loc"][:3]))[:200].encode(errors="replace").decode(), fault["msg"])


async def _refused(_: Request, error: UserError) -> Response:
    field = str(error).partition(":")[0]
    return refusal(422, f"body.{_FIELDS.get(field, field)}", str(error)[:1000])


def create_app(live: Live, token: str) -> FastAPI:
    """A request is a millisecond of computing, so the routes run in the event loop: threads would only slow them."""

    @asynccontextmanager
    async def watching(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        threading.Thread(target=live.watch, args=(stop,), daemon=True).start()
        yield
        stop.set()

    app = FastAPI(title="recbole_mm", version=__version__, lifespan=watching, redoc_url=None)
    batcher = Batcher()
    app.add_middleware(Guard, token=token)
    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(UserError)(_refused)

    @app.post("/recommend", response_model=Answer)
    async def recommend(body: UserRequest) -> Response:
        """A list for a user, for a history, for both, or for a visitor of whom nothing is known."""
        return _answer(await batcher.recommend(live.loaded.recommender, body))

    @app.post("/similar", response_model=Answer)
    async def similar(body: ItemRequest) -> Response:
        """The items nearest to an item."""
        return _answer(live.loaded.recommender.similar(body.item, **body.options()))

    @app.post("/together", response_model=Answer)
    async def together(body: ItemRequest) -> Response:
        """The items that are taken with an item."""
        return _answer(live.loaded.recommender.together(body.item, **body.options()))

    @app.get("/health")
    async def health() -> Health:
        """The run that is being served."""
        run, model = (loaded := live.loaded).recommender, loaded.model
        return Health(
            status="stale" if live.is_stale else "ok",
            run=run.folder.path.name,
            model=model,
            users=len(run.user_ids),
            items=len(run.item_ids),
            index_recall=run.vectors.index.recall if run.vectors.index else None,
        )

    return app


def worker_app() -> FastAPI:
    """What uvicorn calls in each process."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("recbole_mm.server").setLevel(logging.INFO)
    for answered in ("request", "recommender"):  # an answer reports its own unknown ids
        logging.getLogger(f"recbole_mm.serving.{answered}").setLevel(logging.ERROR)
    live = Live(Source.model_validate_json(os.environ[SOURCE]))
    threadpool_limits(1)
    return create_app(live, os.environ.get(TOKEN, ""))
