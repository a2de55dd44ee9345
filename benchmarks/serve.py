"""Load one worker of the server from this process, over loopback.

python benchmarks/serve.py RUN [--trace=FILE]

Latency is counted from the moment at which a request was due, so time spent waiting in line counts.
"""

import argparse
import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
import psutil

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

from servers import running  # noqa: E402

import recbole_mm  # noqa: E402

CONNECTIONS = 4
HEAD = "{} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n"


def message(route, body):
    content = json.dumps(body)
    return (HEAD.format(route, len(content)) + content).encode()


def load(port, messages, seconds, rate=None, connections=CONNECTIONS):
    """Return the requests a second, and the median, 99th percentile and maximum of their milliseconds."""
    start = perf_counter() + 0.1

    def client(number):
        times = []
        with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as answers:
            while (due := start + number / rate if rate else max(start, perf_counter())) < start + seconds:
                sleep(max(0, due - perf_counter()))
                connection.sendall(messages[number % len(messages)])
                head = list(iter(answers.readline, b"\r\n"))
                assert b" 200 " in head[0], head[0]
                answers.read(next(int(line[15:]) for line in head if line.lower().startswith(b"content-length")))
                times.append(perf_counter() - due)
                number += connections
        return times

    with ThreadPoolExecutor(connections) as pool:
        times = np.concatenate(list(pool.map(client, range(connections))))
    return len(times) / seconds, *np.percentile(1000 * times, [50, 99, 100])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--trace", help="let the server append its answers to this file")
    arguments = parser.parse_args()
    run, random = recbole_mm.Recommender(arguments.run), np.random.default_rng(0)
    users = random.choice(run.user_ids, 5000).tolist()
    ids = random.permutation(run.item_ids)[:10_000].tolist()

    def asking(count=None, **fields):
        return [message("POST /recommend", {"user": user, **fields}) for user in users[:count]]

    flags = [f"--run={arguments.run}", *([f"--trace={arguments.trace}"] if arguments.trace else [])]
    with running(flags) as (port, process):
        server = psutil.Process(process.pid)

        def report(name, messages, **options):
            before = sum(server.cpu_times()[:2])
            rate, median, tail, longest = load(port, messages, arguments.seconds, **options)
            cpu = 1000 * (sum(server.cpu_times()[:2]) - before) / (rate * arguments.seconds)
            print(
                f"{name:<44}{rate:>7.0f} a second, median {median:5.2f} ms, 99th percentile {tail:5.2f} ms, "
                f"longest {longest:5.1f} ms, {cpu:5.2f} ms of CPU each"
            )
            return rate

        report("/health, which computes nothing", [message("GET /health", {})])
        most = report("a known user, as fast as it goes", asking())
        for rate in (250, most / 2):
            report(f"the same, at {rate:.0f} a second", asking(), rate=rate)
        report("one at a time", asking(), connections=1)
        report("  with three fresh events", asking(history=ids[:3]), connections=1)
        for name in ("allow", "block"):
            report(f"  with 10,000 ids in {name}", asking(200, **{name: ids}), connections=1)

        many = random.choice(ids, 100_000).tolist()
        heavy = {
            "the longest history, with reasons": {"history": many[:10_000], "k": 1000, "with": ["reason"]},
            "the longest allow and block": {"allow": many, "block": many[:1] * 100_000, "k": 1000},
        }
        for name, fields in heavy.items():
            with ThreadPoolExecutor(1) as other:
                sent = other.submit(load, port, asking(1, **fields), arguments.seconds, connections=1)
                report(f"  beside {name}", asking(), connections=1)
                sent.result()


if __name__ == "__main__":
    main()
