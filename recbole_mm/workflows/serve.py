"""Serve a run over HTTP until the process is told to stop."""

import socket
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from recbole_mm.errors import UserError

_LIBRARIES = ("fastapi", "uvicorn", "httptools", "prometheus_client")
_LEAST_TOKEN = 16  # characters
_MOST_WORKERS = 256


def serve(
    run: str | Path,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = 1,
    domain: str | None = None,
    new_items: str | Path | Iterable[str | Path] | None = None,
    trace: str | Path | None = None,
) -> None:
    """`run` may also be a folder of runs. Whenever a sound run finishes there, or `new_items` change, it is taken up.

    `trace` names a JSON Lines file, to which each answer is appended.
    """
    if not all(map(find_spec, _LIBRARIES)):
        raise UserError('serve needs the `serve` extra: pip install ".[serve]" in the checkout of recbole_mm')
    from recbole_mm.server.guard import is_loopback
    from recbole_mm.server.processes import run_server
    from recbole_mm.server.settings import TOKEN_VARIABLE, Settings, read_token
    from recbole_mm.server.trace import check_trace

    if len(read_token()) < _LEAST_TOKEN and not is_loopback(host):
        raise UserError(
            f"--host={host} is open to others. Set {TOKEN_VARIABLE} to a secret of {_LEAST_TOKEN} or more characters."
        )
    if not (1 <= port <= 65535 and 1 <= workers <= _MOST_WORKERS):
        raise UserError(f"Give a --port of 1 to 65535, and 1 to {_MOST_WORKERS} --workers.")
    _check_address(host, port)
    if trace is not None:
        check_trace(Path(trace))
    feeds = [new_items] if isinstance(new_items, str | Path) else new_items or []
    settings = Settings(
        run=Path(run).absolute(),
        domain=domain,
        new_items=[Path(path).absolute() for path in feeds],
        trace=None if trace is None else Path(trace).absolute(),
    )
    run_server(settings, host, port, workers)


def _check_address(host: str, port: int) -> None:
    """Before a large run is read."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise UserError(f"--host={host} --port={port} cannot be used: {error.strerror}.") from error
