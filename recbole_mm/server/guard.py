"""Who may ask. This is checked before a request's body is read."""

import ipaddress
import re
from dataclasses import dataclass
from secrets import compare_digest

from starlette.types import ASGIApp, Receive, Scope, Send

from recbole_mm.server.refusals import Refusal
from recbole_mm.server.settings import TOKEN_VARIABLE

_PATHS_WITHOUT_TOKEN = ("/health", "/docs", "/openapi.json")
_PROXY_HEADERS = (b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-real-ip")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


@dataclass
class Guard:
    app: ASGIApp
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self.app
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            answer = refusal.response()
        await answer(scope, receive, send)

    def _refusal(self, scope: Scope) -> Refusal | None:
        headers = dict(scope["headers"])
        if not self.token:
            return _unless_local(headers)
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        has_token = scheme.lower() == b"bearer" and compare_digest(given.strip(), self.token.encode())
        if has_token or scope["path"] in _PATHS_WITHOUT_TOKEN:
            return None
        return Refusal(401, "header.authorization", "Send the server's token, as in `Authorization: Bearer TOKEN`.")


def _unless_local(headers: dict[bytes, bytes]) -> Refusal | None:
    """Only loopback's own names are answered, so that no web page can lead a browser here."""
    host = re.sub(r":\d+$", "", headers.get(b"host", b"").decode("latin-1"))
    if not is_loopback(host):
        return Refusal(403, "header.host", f"Any other name than loopback's needs {TOKEN_VARIABLE} on the server.")
    for name in _PROXY_HEADERS:
        if name in headers:
            message = f"A request through a proxy needs {TOKEN_VARIABLE} on the server."
            return Refusal(403, f"header.{name.decode()}", message)
    return None
