"""Starting the product's server on a free port of loopback, and asking it."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

import recbole_mm
from recbole_mm.io.run_folder import RunFolder

PATIENCE = 120  # seconds, after which a test stops waiting for a server


def ask(port, route, body=None, **headers):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        content = body if isinstance(body, bytes | None) else json.dumps(body)
        connection.request(
            "GET" if body is None else "POST", f"/{route}", content, {"Content-Type": "application/json", **headers}
        )
        answer = connection.getresponse()
        return answer.status, json.load(answer)


async def ask_in_process(app, route, body):
    """POST to an application without a socket."""
    headers = [(b"host", b"localhost"), (b"content-type", b"application/json")]
    scope = {"type": "http", "method": "POST", "path": f"/{route}", "query_string": b"", "headers": headers}
    sent = []

    async def receive():
        return {"type": "http.request", "body": json.dumps(body).encode()}

    async def send(message):
        sent.append(message)

    await app(scope, receive, send)
    return sent[0]["status"], json.loads(sent[1]["body"])


def metrics(port, **headers):
    """Each sample's value, by its name and its labels' values."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", "/metrics", headers=headers)
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return {
        (sample.name.removeprefix("recbole_mm_"), *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


@contextmanager
def started(flags, python=sys.executable, stderr=None, **variables):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [python, "-m", "recbole_mm", "serve", *flags, f"--port={port}"]
    variables = {"PYTHONPATH": str(Path(recbole_mm.__file__).parents[1])} | variables
    with subprocess.Popen(command, env=os.environ | variables, stderr=stderr) as process:
        try:
            yield port, process
        finally:
            process.terminate()


@contextmanager
def running(flags, python=sys.executable, **variables):
    """`started`, once it answers."""
    with started(flags, python, **variables) as (port, process):
        deadline = time.monotonic() + PATIENCE
        while True:
            assert process.poll() is None and time.monotonic() < deadline
            with suppress(ConnectionError):
                ask(port, "health")
                break
            time.sleep(0.05)
        yield port, process


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def wait_for(port, **wanted):
    """Until many answers of /health in a row, and so those of every worker, say so."""
    wait_until(lambda: all(wanted.items() <= ask(port, "health")[1].items() for _ in range(20)))


def publish(run, name, **seen):
    """Move a copy of a run into `live`, as its newest. `seen` changes its record of what it was trained on."""
    copy = RunFolder(shutil.copytree(run, "incoming"))
    manifest = copy.read_manifest()
    manifest["seen"]["main"] |= seen
    copy.manifest.write_text(json.dumps(manifest))
    now = time.time_ns()  # a file system's own clock may tick only every few milliseconds
    os.utime(copy.result, ns=(now, now))
    Path("live").mkdir(exist_ok=True)
    return copy.path.rename(f"live/{name}")


def damage(run):
    """Truncate the largest array file that serving reads. Return its path and its content."""
    files = [
        path for path in run.rglob("*.np[yz]") if not re.search("pilot|content|test_ranks", str(path.relative_to(run)))
    ]
    largest = max(files, key=lambda path: path.stat().st_size)
    content = largest.read_bytes()
    largest.write_bytes(content[:1000])
    return largest, content
