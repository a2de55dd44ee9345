"""Starting the product's server on a free port of loopback, and asking it."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import recbole_mm


def ask(port, route, body=None, **headers):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        content = body if isinstance(body, bytes | None) else json.dumps(body)
        connection.request(
            "GET" if body is None else "POST", f"/{route}", content, {"Content-Type": "application/json", **headers}
        )
        answer = connection.getresponse()
        return answer.status, json.load(answer)


@contextmanager
def running(flags, python=sys.executable, **variables):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [python, "-m", "recbole_mm", "serve", *flags, f"--port={port}"]
    variables = {"PYTHONPATH": str(Path(recbole_mm.__file__).parents[1])} | variables
    with subprocess.Popen(command, env=os.environ | variables) as process:
        try:
            while True:
                assert process.poll() is None
                with suppress(ConnectionError):
                    ask(port, "health")
                    break
                time.sleep(0.05)
            yield port, process
        finally:
            process.terminate()
