"""Opening the store: connect, migrate the schema, check the key file, and upgrade stored data."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from store import bus, db, upgrades
from store.config import Config
from store.db import master_keys, rewrapping, schema
from store.db.master_keys import MasterKey
from store.records import key_file
from store.records.store import Store


@asynccontextmanager
async def open_store(
    config: Config, confirm_recovery: Callable[[], None] | None = None
) -> AsyncIterator[Store]:
    """Open the store. With `confirm_recovery`, a lost key file is replaced unless that raises."""
    masters = _master_keys(config)
    async with AsyncExitStack() as stack:
        database = await db.connect(config.database, config.pool_size)
        stack.push_async_callback(database.close)
        await schema.migrate(database)
        if confirm_recovery:
            await rewrapping.open_keys(database, masters)  # A refusal here leaves all as it was.
            keys = await key_file.replace_lost(database, config, confirm_recovery)
        else:
            keys = await key_file.load(database, config)
            await rewrapping.open_keys(database, masters)
        await key_file.open_match_key(database, keys)
        url = config.redis_url.get_secret_value() if config.redis_url else None
        store = Store(config, database, bus.connect(url, keys.fingerprint[:8]), keys)
        await store.bus.start()
        stack.push_async_callback(store.bus.close)
        await stack.enter_async_context(store.closing)
        await upgrades.upgrade(store)
        yield store


def _master_keys(config: Config) -> list[MasterKey | None]:
    previous = [config.previous_master_key] if config.previous_master_key else []
    return [master_keys.load(each) for each in (config.master_key, *previous)]
