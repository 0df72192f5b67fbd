"""Closing calls whose process was lost, which frees their places in any limit."""

from store.config import Config
from store.records.calling import calls
from store.records.calling.in_flight import BEATS_PER_LEASE
from store.records.store import Store
from store.upstream.client import Upstream


def every(config: Config) -> float:
    return config.lease_seconds / BEATS_PER_LEASE


async def perform(store: Store, upstream: Upstream) -> None:
    await calls.give_up_overdue(store)
