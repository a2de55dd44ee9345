"""Reading a request's body. FastAPI would parse one of any size in the event loop, and repeat it in an error."""

import re
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, get_type_hints

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from recbole_mm.errors import UserError
from recbole_mm.server.refusals import Refusal
from recbole_mm.server.schema import ListRequest
from recbole_mm.server.workload import MOST_LIGHT_BYTES, computed

MAX_BODY = 4 << 20

_JSON_TYPE = re.compile(r"application/(?:[\w.-]+\+)?json\s*(?:;|$)", re.IGNORECASE)
_NAMED_LEVELS = 2  # of the path to a faulty value; further ones may name pydantic's own types


class ListRoute(APIRoute):
    """A route whose function takes one `body`, a kind of `ListRequest`. FastAPI still describes it at /docs."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        kind = get_type_hints(self.endpoint)["body"]

        async def handle(request: Request) -> Response:
            try:
                content = await _content(request)
                body = await computed(partial(_parsed, kind, content), len(content) > MOST_LIGHT_BYTES)
                return await self._answer(body)
            except Refusal as refusal:
                return refusal.response()

        return handle

    async def _answer(self, body: ListRequest) -> Response:
        try:
            return await self.endpoint(body)
        except UserError as error:
            option = re.split("[:=]", str(error))[0]  # a message starts with the name of its option in Python
            raise Refusal(422, f"body.{body.field_for(option)}", str(error)) from error


async def _content(request: Request) -> bytes:
    if not _JSON_TYPE.match(request.headers.get("content-type", "application/json")):
        raise Refusal(422, "body", "Send JSON, with the header `Content-Type: application/json`.")
    content = bytearray()
    try:
        async for piece in request.stream():
            content += piece
            if len(content) > MAX_BODY:
                raise Refusal(413, "body", f"A body may have {MAX_BODY >> 20} MiB at most.")
    except ClientDisconnect as error:
        raise Refusal(400, "body", "The body ended early.") from error
    return bytes(content)


def _parsed(kind: type[ListRequest], content: bytes) -> ListRequest:
    try:
        return kind.from_json(content)
    except ValidationError as error:
        fault = error.errors(include_url=False, include_input=False)[0]
        path = ["body", *map(str, fault["loc"][:_NAMED_LEVELS])]
        is_about_a_key = fault["type"] in ("missing", "extra_forbidden")
        message = f"{fault['msg']}: {fault['loc'][-1]}" if is_about_a_key else fault["msg"]
        raise Refusal(422, ".".join(path), message) from error
    except (ValueError, RecursionError) as error:
        raise Refusal(422, "body", f"The body is not valid JSON: {error}") from error
