"""Closing calls whose process was lost, which frees their places in any limit."""

import asyncio
from contextlib import suppress

from store.config import Config
from store.errors import Unavailable
from store.records.calling import calls
from store.records.calling.in_flight import BEATS_PER_LEASE
from store.records.store import Store
from store.upstream.client import Upstream


def every(config: Config) -> float:
    return config.lease_seconds / BEATS_PER_LEASE


async def perform(store: Store, upstream: Upstream) -> None:
    try:
        await calls.give_up_overdue(store)
    except Unavailable:
        await _wait_for_database(store)


async def _wait_for_database(store: Store) -> None:
    """Deadlines pass while it is away. Live calls get a heartbeat's time once it is back."""
    is_back = False
    while not is_back:
        with suppress(Unavailable):
            is_back = await store.database.is_writable()
        await asyncio.sleep(every(store.config))
