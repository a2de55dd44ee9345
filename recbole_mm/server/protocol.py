"""uvicorn's fast HTTP parser, with the limit on headers that it lacks."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADERS = 64 << 10  # bytes, as in uvicorn's other parser

_PIECE = 8 << 10  # the parser is fed this many bytes at a time, so the limit holds to within so many


class LimitedProtocol(HttpToolsProtocol):
    """The parser keeps a URL, headers and trailers until they end, which is before any token is checked."""

    _held_bytes = 0  # received since the parser last passed something on

    def data_received(self, data: bytes) -> None:
        for start in range(0, len(data), _PIECE):
            if self.transport.is_closing():
                return
            piece = data[start : start + _PIECE]
            self._held_bytes += len(piece)
            super().data_received(piece)
            if self._held_bytes > MAX_HEADERS:
                self.send_400_response(f"The headers may have {MAX_HEADERS >> 10} KiB at most.")

    def on_headers_complete(self) -> None:
        self._held_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._held_bytes = 0
        super().on_body(body)
