"""Serve a run over HTTP until the process is told to stop."""

import os
import socket
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from recbole_mm.errors import UserError
from recbole_mm.serving.opened import Files, as_list

_LEAST_TOKEN = 16


def serve(
    run: str | Path,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = 1,
    domain: str | None = None,
    new_items: Files | None = None,
) -> None:
    """`run` may also be a folder of runs. Whenever a run finishes there, or `new_items` change, it is taken up."""
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise UserError('serve needs the `serve` extra: pip install ".[serve]" in the checkout of recbole_mm')
    import uvicorn

    from recbole_mm.server import app
    from recbole_mm.server.guard import is_loopback
    from recbole_mm.server.live import Source

    if not is_loopback(host) and len(os.environ.get(app.TOKEN, "")) < _LEAST_TOKEN:
        raise UserError(
            f"--host={host} is open to others, so set {app.TOKEN} to a secret of {_LEAST_TOKEN} or more characters."
        )
    if not (1 <= port <= 65535 and 1 <= workers <= 256):
        raise UserError("Give a --port of 1 to 65535, and 1 to 256 --workers.")
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise UserError(f"--host={host} --port={port} cannot be used: {error.strerror}.") from error
    with TemporaryDirectory(prefix="recbole-mm-") as scratch:
        files = [Path(path).absolute() for path in as_list(new_items or ())]
        source = Source(
            run=Path(run).absolute(), domain=domain, new_items=files, shared=Path(scratch) if workers > 1 else None
        )
        if workers > 1:
            source.load()  # uvicorn would start a failing worker again and again
        os.environ[app.SOURCE] = source.model_dump_json()
        print(f"Serving {source.newest()} at http://{host}:{port}, described at /docs", file=sys.stderr)
        target = f"{app.__name__}:{app.worker_app.__name__}"
        uvicorn.run(target, factory=True, host=host, port=port, workers=workers, log_level="warning", access_log=False)
