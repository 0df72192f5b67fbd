"""Dropping what is only kept for a while."""

from store.config import Config
from store.records import idempotency
from store.records.store import Store
from store.upstream.client import Upstream


def every(config: Config) -> float:
    return 30


async def perform(store: Store, upstream: Upstream) -> None:
    await idempotency.expire(store.database)
