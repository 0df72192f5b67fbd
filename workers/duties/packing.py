"""Merging loose packs, which also brings them into the search index."""

from store.config import Config
from store.records.storage import packing
from store.records.store import Store
from store.upstream.client import Upstream


def every(config: Config) -> float:
    return min(5, max(0.05, config.pack_after_seconds / 2))


async def perform(store: Store, upstream: Upstream) -> None:
    await packing.pack_due(store, store.config.pack_after_seconds)
