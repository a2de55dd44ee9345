"""What a request must pass before it is parsed: who sends it, and how large it is."""

import ipaddress
import re
from dataclasses import dataclass
from secrets import compare_digest

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY = 4 << 20

_OPEN = ("/health", "/docs", "/openapi.json")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def refusal(status: int, field: str, message: str) -> JSONResponse:
    """In the form of FastAPI's own."""
    detail = [{"loc": field.split("."), "msg": message.encode(errors="replace").decode(), "type": "value_error"}]
    return JSONResponse({"detail": detail}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)


@dataclass
class Guard:
    """Without a token only loopback's own names are answered, so that no web page can lead a browser here."""

    app: ASGIApp
    token: str

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = dict(scope["headers"])
        if not self.token and not is_loopback(re.sub(r":\d+$", "", headers.get(b"host", b"").decode("latin-1"))):
            return refusal(403, "header.host", "Any other name than loopback's needs RECBOLE_MM_TOKEN on the server.")
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        is_right = scheme.lower() == b"bearer" and compare_digest(given, self.token.encode())
        if self.token and not is_right and scope["path"] not in _OPEN:
            return refusal(401, "header.authorization", "Send the server's token, as in `Authorization: Bearer TOKEN`.")
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        answer, body, has_more = self._refusal(scope), bytearray(), True
        while has_more and not answer:
            message = await receive()
            body += message.get("body", b"")
            has_more = message.get("more_body", False)
            if len(body) > MAX_BODY:
                answer = refusal(413, "body", f"A body may have {MAX_BODY >> 20} MiB at most.")
        pending: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return pending.pop() if pending else await receive()

        return await (answer or self.app)(scope, replay, send)
