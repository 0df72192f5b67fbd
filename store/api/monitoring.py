"""What an operator watches: Prometheus metrics, and a log line for each call and request.

The figures cover all tenants, so no tenant's key may read them: they are served on a port of their
own. No label holds anything that a caller chose.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager, suppress
from functools import cache

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, start_http_server
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from store.db.tables.conversations import Call
from store.errors import Misconfigured, Unavailable
from store.records import clock, ids
from store.records.store import Store
from store.runs import leases

logger = logging.getLogger("onrecord.service")

_SCRAPE_SECONDS = 5
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_TOKENS = ("input", "output", "cache_creation_input", "cache_read_input")
_PICODOLLARS = 1e12

_requests = Histogram(
    "onrecord_request_seconds",
    "From the arrival of a request to the start of its answer.",
    ("method", "route", "status"),
    buckets=(0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 120),
)
_calls = Histogram(
    "onrecord_call_seconds",
    "From the recording of a call to the recording of its outcome.",
    ("source", "status"),
    buckets=(0.1, 0.5, 1, 2, 5, 10, 20, 40, 80, 160, 600),
)
_tokens = Counter("onrecord_tokens", "Tokens of ended calls, over all iterations.", ("kind",))
_cost = Counter("onrecord_cost_usd", "The known cost of ended calls.")
_clearings = Counter("onrecord_clearings", "Calls that answered with content cleared.")
_compactions = Counter("onrecord_compactions", "Calls that compacted the context.")
_uncertain = Counter("onrecord_uncertain_calls", "Calls with a block whose state is not certain.")
_request_series = cache(_requests.labels)
_call_series = cache(_calls.labels)
_token_series = cache(_tokens.labels)


class Timing:
    """Middleware that times each request, under its route: a path or a query may hold content."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        has_answered = False

        async def timed_send(message: Message) -> None:
            nonlocal has_answered
            if not has_answered:
                has_answered = True
                _observe_request(scope, message["status"], time.perf_counter() - started)
            await send(message)

        try:
            await self._app(scope, receive, timed_send)
        except Exception:
            if not has_answered:
                _observe_request(scope, 500, time.perf_counter() - started)
            raise


@asynccontextmanager
async def serve_metrics(store: Store) -> AsyncIterator[None]:
    """Note each call that ends here, and serve the metrics if a port is set."""
    store.on_call_ended.append(_observe_call)
    host, port = store.config.metrics_host, store.config.metrics_port
    if port is None:
        yield
        return
    registry = CollectorRegistry()
    registry.register(_StoreCollector(store))
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        reason = f"{host}:{port}: {error.strerror}"
        raise Misconfigured(f"ONRECORD_METRICS_PORT: cannot listen on {reason}.") from None
    try:
        yield
    finally:
        await asyncio.to_thread(server.shutdown)
        server.server_close()


class _StoreCollector(Collector):
    """Collects the metrics on the server's thread, asking the event loop for the gauges."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._loop = asyncio.get_running_loop()

    def collect(self) -> Iterator[Metric]:
        yield from REGISTRY.collect()
        asked = asyncio.run_coroutine_threadsafe(self._gauges(), self._loop)
        with suppress(CancelledError):
            for name, meaning, value in asked.result(2 * _SCRAPE_SECONDS):
                yield GaugeMetricFamily(f"onrecord_{name}", meaning, value)

    async def _gauges(self) -> list[tuple[str, str, float]]:
        store, found = self._store, None
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_SCRAPE_SECONDS):
                found = await leases.backlog(store.database)
        gauges: list[tuple[str, str, float]] = [
            ("database_up", "Whether the database answers.", found is not None),
            ("bus_up", "Whether Redis answers, if it is used.", await store.bus.healthy()),
            ("cache_bytes", "The size of this process's cache.", store.cache.bytes),
        ]
        if found:
            gauges += [
                ("queue_depth", "Conversations that wait for a worker.", found.due),
                ("queue_age_seconds", "How long the first has waited.", found.waited_seconds),
                ("runs_queued", "Runs that have not started.", found.queued),
                ("runs_running", "Runs under way.", found.running),
                ("loose_packs", "Packs that are yet to be merged and indexed.", found.loose),
            ]
        return gauges


def _observe_request(scope: Scope, status: int, seconds: float) -> None:
    method = scope["method"] if scope["method"] in _METHODS else "other"
    route = getattr(scope.get("route"), "path", "other")
    _request_series(method, route, status).observe(seconds)
    level = logging.WARNING if status >= 500 else logging.DEBUG
    if logger.isEnabledFor(level):
        fields = {"method": method, "route": route, "status": status, "seconds": round(seconds, 4)}
        logger.log(level, "A request was answered.", extra={"fields": fields})


def _observe_call(call: Call) -> None:
    if call.source == "import":
        return  # It was made elsewhere, at another time.
    seconds = ((call.ended_at or clock.now()) - call.started_at) / clock.SECOND
    _call_series(call.source, call.status).observe(seconds)
    for kind in _TOKENS:
        _token_series(kind).inc(max(0, getattr(call, f"{kind}_tokens")))
    _cost.inc(max(0, call.cost) / _PICODOLLARS)
    _clearings.inc(bool(call.cleared))
    _compactions.inc(call.compacted)
    _uncertain.inc(bool(call.uncertain))
    level = logging.DEBUG if call.status == "completed" else logging.INFO
    if logger.isEnabledFor(level):
        call_id = ids.call_id(call.conversation, call.number)
        fields = {"call_id": call_id, "status": call.status, "seconds": round(seconds, 4)}
        logger.log(level, "A call ended.", extra={"fields": fields})
