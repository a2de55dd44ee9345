"""What a server's processes are told."""

import os
from pathlib import Path

from pydantic import BaseModel

from recbole_mm.errors import UserError

TOKEN_VARIABLE = "RECBOLE_MM_TOKEN"


class Settings(BaseModel):
    run: Path  # a run, or a folder of runs
    domain: str | None = None
    new_items: list[Path] = []
    trace: Path | None = None


def read_token() -> str:
    """The server's secret, or "". One that comes from a file often ends in a newline, which no header can carry."""
    given = os.environ.get(TOKEN_VARIABLE, "")
    token = given.strip()
    if given and not (token and token.isprintable()):
        raise UserError(f"{TOKEN_VARIABLE} must be one line of printable characters.")
    return token
