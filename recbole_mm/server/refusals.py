"""The answer to bad input, in the form of FastAPI's own."""

from starlette.responses import JSONResponse

_MOST_FIELD_CHARACTERS = 200  # both may quote the request
_MOST_MESSAGE_CHARACTERS = 1000


class Refusal(Exception):
    """`field` says where the fault is, as in "body.k" or "header.host"."""

    def __init__(self, status: int, field: str, message: str) -> None:
        super().__init__(message)
        self.status, self.field, self.message = status, field, message

    def response(self) -> JSONResponse:
        fault = {
            "loc": _encodable(self.field[:_MOST_FIELD_CHARACTERS]).split("."),
            "msg": _encodable(self.message[:_MOST_MESSAGE_CHARACTERS]),
            "type": "value_error",
        }
        headers = {"WWW-Authenticate": "Bearer"} if self.status == 401 else None
        return JSONResponse({"detail": [fault]}, self.status, headers)


def _encodable(text: str) -> str:
    """JSON may spell half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()
