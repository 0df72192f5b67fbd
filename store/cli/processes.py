"""The long-running processes: how each starts, and how it stops without losing work."""

import asyncio
import gc
import logging
import math
import signal
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass

import typer
import uvicorn
from starlette.applications import Starlette

from store import console, example
from store.access.keys import ApiKeys
from store.api import monitoring
from store.api.app import create_app
from store.api.routing import Service
from store.calls.in_flight import CallsInFlight
from store.cli import logs
from store.config import Config
from store.errors import Misconfigured
from store.events import spans
from store.records.callers import COMMAND_LINE
from store.records.store import Store
from store.startup import open_store
from store.upstream.client import Upstream
from workers.worker import Worker

logger = logging.getLogger("onrecord")

_CLOSING_SECONDS = 2


@dataclass(frozen=True, slots=True)
class RunningServer:
    url: str
    service: Service
    app: Starlette


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to this module, so that the worker drains before connections are closed."""
        yield


@asynccontextmanager
async def running(
    config: Config, *, with_worker: bool, with_spans: bool = True
) -> AsyncIterator[Service]:
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(open_store(config))
        await stack.enter_async_context(monitoring.serve_metrics(store))
        if with_spans:
            await stack.enter_async_context(spans.exporting(store))
        upstream = Upstream(store)
        stack.push_async_callback(upstream.close)
        worker = None
        if with_worker:
            worker = await stack.enter_async_context(Worker.running(store, upstream))
        yield Service(store, upstream, worker)


@asynccontextmanager
async def serving(
    config: Config,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    with_worker: bool = True,
    with_spans: bool = True,
) -> AsyncIterator[RunningServer]:
    """The whole service, listening until the block ends."""
    with _listen(host, port) as listener:
        async with running(config, with_worker=with_worker, with_spans=with_spans) as service:
            app = create_app(service)
            console.mount(app)
            options = uvicorn.Config(
                app,
                log_config=None,
                access_log=False,
                lifespan="off",
                ws="none",
                server_header=False,
                proxy_headers=False,
                timeout_keep_alive=75,
                # Waiting callers get as long as the calls that they wait for.
                timeout_graceful_shutdown=math.ceil(config.drain_seconds) + _CLOSING_SECONDS,
            )
            server = _Server(options)
            task = asyncio.create_task(server.serve([listener]))
            address = f"[{host}]" if ":" in host else host
            try:
                yield RunningServer(f"http://{address}:{listener.getsockname()[1]}", service, app)
            finally:
                service.is_closing = server.should_exit = True
                drains = [service.store.shared(CallsInFlight).drain(config.drain_seconds)]
                if isinstance(service.worker, Worker):
                    drains.append(service.worker.drain())
                await asyncio.gather(task, *drains)


async def serve(
    config: Config, host: str, port: int, *, with_worker: bool, with_chat: bool
) -> None:
    logs.configure(config.log_level)
    async with serving(config, host, port, with_worker=with_worker) as started:
        await _create_first_tenant(started.service.store)
        if with_worker and not (config.upstream_api_key or config.machine_identity_tenants):
            logger.warning("ONRECORD_UPSTREAM_API_KEY is not set, so runs will fail.")
        if with_chat:
            example.mount(started.app)
            typer.echo(f"The chat page is at {started.url}/chat#token=USER_TOKEN")
        _tune_gc()
        typer.echo(f"OnRecord is listening on {started.url}")
        await until_signalled()


async def work(config: Config) -> None:
    logs.configure(config.log_level)
    async with running(config, with_worker=True):
        _tune_gc()
        typer.echo("The worker is running.")
        await until_signalled()


async def until_signalled() -> None:
    """Wait for Ctrl-C or SIGTERM. A second one ends the process at once."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    signals = (signal.SIGINT, signal.SIGTERM)
    for number in signals:
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    await stop.wait()
    for number in signals:
        signal.signal(number, signal.SIG_DFL)


def _tune_gc() -> None:
    """Tune the garbage collector: a long history's many objects would set off full sweeps."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    sys.setswitchinterval(0.0005)  # The event loop waits this long for a busy thread, many times.


async def _create_first_tenant(store: Store) -> None:
    """On the very first start, make a tenant and the key that can make others."""
    if await store.tenants.all():
        return
    tenant, is_new = await store.tenants.ensure(COMMAND_LINE, "default")
    if is_new:
        _, secret = await store.shared(ApiKeys).create(
            COMMAND_LINE, tenant.id, "admin", "first key"
        )
        typer.echo(
            f"Created the tenant 'default'. Its admin key is shown only once:\n\n  {secret}\n"
        )


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = error.strerror or error
        raise Misconfigured(f"Cannot listen on {host}:{port}: {reason}. Try --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
