"""Starting uvicorn with one worker, which is this process, or with several."""

import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits

from recbole_mm.errors import UserError
from recbole_mm.server.app import create_app
from recbole_mm.server.live import Live
from recbole_mm.server.metrics import FOLDER_VARIABLE
from recbole_mm.server.protocol import LimitedProtocol
from recbole_mm.server.settings import TOKEN_VARIABLE, Settings, read_token
from recbole_mm.server.workload import SWITCH_SECONDS

_SETTINGS_VARIABLE = "RECBOLE_MM_SERVED"  # in which a worker finds its `Settings`
_SECONDS_BETWEEN_KNOCKS = 0.05
_SECONDS_BEFORE_RESTART = 5  # uvicorn replaces a worker as soon as it has ended
_OWN_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # at which a server on all addresses reaches itself

logger = logging.getLogger(__name__)


def run_server(settings: Settings, host: str, port: int, workers: int) -> None:
    _set_up_logging()
    live = Live(settings)  # also before several workers start, so that a mistake ends the command
    options: dict[str, Any] = {"host": host, "port": port, "http": LimitedProtocol, "ws": "none"}
    options |= {"log_level": "warning", "access_log": False, "workers": workers}
    with _announcing(live.state.loaded.name, host, port):
        if workers == 1:
            uvicorn.run(_app_of(live, settings), **options)
            return
        del live
        with TemporaryDirectory(prefix="recbole-mm-", ignore_cleanup_errors=True) as counters:
            variables = {_SETTINGS_VARIABLE: settings.model_dump_json(), FOLDER_VARIABLE: counters}
            with _environment(variables):
                uvicorn.run(f"{__name__}:{worker_app.__name__}", factory=True, **options)


def worker_app() -> ASGIApp:
    """What uvicorn calls in each of several workers."""
    _set_up_logging()
    settings = Settings.model_validate_json(os.environ[_SETTINGS_VARIABLE])
    try:
        return _app_of(Live(settings), settings)
    except (UserError, OSError) as error:
        logger.error("A worker cannot start: %s", error)
        time.sleep(_SECONDS_BEFORE_RESTART)
        sys.exit(1)


def _app_of(live: Live, settings: Settings) -> ASGIApp:
    threadpool_limits(1)  # a worker has one core
    sys.setswitchinterval(SWITCH_SECONDS)
    if live.state.problem:
        live.log_problem()
    return create_app(live, read_token(), settings.trace)


def _set_up_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("recbole_mm.server").setLevel(logging.INFO)
    # An answer reports its own unknown ids, and the log must not name people.
    logging.getLogger("recbole_mm.serving").setLevel(logging.ERROR)
    for about_feeds in ("feeds", "item_files", "opened"):
        logging.getLogger(f"recbole_mm.serving.{about_feeds}").setLevel(logging.WARNING)


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _announcing(run: str, host: str, port: int) -> Iterator[None]:
    """Print the server's address as soon as it takes a connection, since scripts wait for that line."""
    has_ended = threading.Event()
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    lines = [f"Serving {run} at http://{address}, described at /docs"]
    if not read_token():
        lines.append(f"It asks for no token. Set {TOKEN_VARIABLE} before you put a proxy in front of it.")

    def announce() -> None:
        while not has_ended.wait(_SECONDS_BETWEEN_KNOCKS):
            try:
                socket.create_connection((_OWN_ADDRESS.get(host, host), port), timeout=1).close()
            except OSError:
                continue
            print(*lines, sep="\n", file=sys.stderr, flush=True)
            return

    threading.Thread(target=announce, daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()
