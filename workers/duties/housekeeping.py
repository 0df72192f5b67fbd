"""Closing calls whose process was lost, and dropping what is only kept for a while."""

from store.config import Config
from store.records import idempotency
from store.records.calling import calls
from store.records.store import Store
from store.upstream.client import Upstream


def every(config: Config) -> float:
    return min(30, config.gateway_deadline_seconds / 2)


async def perform(store: Store, upstream: Upstream) -> None:
    await calls.give_up_overdue(store)
    await idempotency.expire(store.database)
