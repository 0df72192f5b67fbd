"""Background duties. Every worker performs each, so each must be safe to run twice at once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from store.access import tokens
from store.audit.measurement import background
from store.calls import calls
from store.calls.in_flight import BEATS_PER_LEASE
from store.errors import Corrupt, Misconfigured, Unavailable, UpstreamError
from store.events import delivery
from store.evidence import sealing
from store.ingest.sessions import transcripts
from store.records import idempotency
from store.records.store import Store
from store.retention import cleanup, expiry
from store.search import packing
from store.upstream import files
from store.upstream.client import Upstream

logger = logging.getLogger("onrecord.worker")


async def perform_forever(store: Store, upstream: Upstream) -> None:
    config, database = store.config, store.database
    quiet, beat = config.pack_after_seconds, config.lease_seconds / BEATS_PER_LEASE
    await asyncio.gather(
        delivery.deliver_forever(store, report),
        _repeat("expiry", 60, lambda: expiry.expire(store)),
        _repeat("files", config.seal_seconds, lambda: files.attend_to_due(upstream)),
        _repeat("housekeeping", 30, lambda: idempotency.expire(database)),
        _repeat("lost_calls", beat, lambda: _close_lost_calls(store, beat)),
        _repeat("measuring", background.TURN_SECONDS / 2, lambda: measure(store, upstream)),
        _repeat("packing", min(5, max(0.05, quiet / 2)), lambda: packing.pack_due(store, quiet)),
        _repeat("sealing", config.seal_seconds, lambda: seal(store)),
        _repeat("sessions", 60, lambda: transcripts.place_overdue(store)),
        _repeat("sweeping", config.seal_seconds, lambda: cleanup.sweep_waiting(store)),
        _repeat("tokens", 300, lambda: tokens.expire(store)),
    )


def report(doing: str, error: Exception) -> None:
    if isinstance(error, Unavailable):
        logger.warning("%s has to wait: %s", doing, error)
    else:
        logger.error("%s failed.", doing, exc_info=error)


async def _repeat(name: str, seconds: float, duty: Callable[[], Awaitable[object]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await duty()
        except Exception as error:
            report(f"The duty {name}", error)


async def _close_lost_calls(store: Store, beat: float) -> None:
    """Close the calls whose process was lost, which frees their places in any limit."""
    try:
        await calls.give_up_overdue(store)
    except Unavailable:
        # Deadlines pass while the database is away. Live calls get a heartbeat once it is back.
        is_back = False
        while not is_back:
            with suppress(Unavailable):
                is_back = await store.database.is_writable()
            await asyncio.sleep(beat)


async def measure(store: Store, upstream: Upstream) -> None:
    for tenant in await store.tenants.all():
        if tenant.policy.measure_in_background:
            try:
                await background.take_turn(store, upstream, tenant.id)
            except (UpstreamError, TimeoutError) as error:
                report(f"Measuring for the tenant {tenant.name}", error)


async def seal(store: Store) -> None:
    for tenant in await sealing.waiting(store):
        try:
            await sealing.seal(store, tenant)
        except (Corrupt, Misconfigured) as error:
            # One damaged ledger must not leave the other tenants unsealed.
            logger.error("Sealing has stopped: %s", error)
