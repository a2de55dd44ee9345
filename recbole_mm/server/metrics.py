"""What `/metrics` tells Prometheus.

With several workers, prometheus-client keeps each one's counters in a mapped file, and the worker that is asked adds
them up. All counters are made at the start, so a request never makes such a file grow.
"""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recbole_mm.server.live import Live
from recbole_mm.server.schema import Basis

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"  # prometheus-client reads it when it is imported
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_ROUTES = ("/recommend", "/similar", "/together")
_STATUS_CLASSES = (2, 3, 4, 5)
_BUCKET_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


@dataclass(eq=False)
class _RunCollector(Collector):
    """The served run, on which the workers agree."""

    live: Live

    def collect(self) -> Iterator[GaugeMetricFamily]:
        state = self.live.state
        info = GaugeMetricFamily("recbole_mm_run_info", "The served run.", labels=["run", "model"])
        info.add_metric([state.loaded.name, state.loaded.model], 1)
        yield info
        age = time.time() - state.loaded.finished
        yield GaugeMetricFamily("recbole_mm_run_age_seconds", "The time since the served run finished.", age)
        yield GaugeMetricFamily("recbole_mm_stale", "1 if a newer run or feed is not served.", bool(state.problem))
        yield GaugeMetricFamily("recbole_mm_pinned", "1 if the served run is pinned.", state.is_pinned)


class Metrics:
    def __init__(self, live: Live) -> None:
        own = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"recbole_mm_{name}", meaning, labels, registry=own)

        requests = counter("requests", "Requests for lists.", "route", "status")
        self._requests = {(route, n): requests.labels(route, f"{n}xx") for route in _ROUTES for n in _STATUS_CLASSES}
        seconds = Histogram(
            "recbole_mm_request_seconds", "The time to answer.", ["route"], buckets=_BUCKET_SECONDS, registry=own
        )
        self._seconds = {route: seconds.labels(route) for route in _ROUTES}
        answers = counter("answers", "Lists, by what they are based on.", "basis")
        self._answers = {basis: answers.labels(basis) for basis in get_args(Basis)}
        self._empty_answers = counter("empty_answers", "Lists without an item.")
        self._skipped_ids = counter("skipped_ids", "Unknown item ids in requests.")
        self.lost_traces = counter("lost_traces", "Answers that could not be written to the trace.")

        self._shown = own
        if FOLDER_VARIABLE in os.environ:
            self._shown = CollectorRegistry()
            MultiProcessCollector(self._shown)
        self._shown.register(_RunCollector(live))

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests[route, status // 100].inc()
        self._seconds[route].observe(seconds)

    def count_answer(self, basis: str, n_items: int, n_skipped: int) -> None:
        self._answers[basis].inc()
        if n_items == 0:
            self._empty_answers.inc()
        if n_skipped:
            self._skipped_ids.inc(n_skipped)

    def text(self) -> bytes:
        return generate_latest(self._shown)


@dataclass
class Counting:
    """Counts and times each request for a list, refused and failed ones too, just before its answer leaves."""

    app: ASGIApp
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] not in _ROUTES:
            await self.app(scope, receive, send)
            return
        started = time.perf_counter()

        async def count_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self.metrics.count_request(scope["path"], message["status"], time.perf_counter() - started)
            await send(message)

        await self.app(scope, receive, count_and_send)
