"""Opening the store: connect, migrate the schema, check the key file, and upgrade stored data."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

import msgspec

from store import bus, db, upgrades
from store.config import Config
from store.db import master_keys, rewrapping, schema
from store.db.master_keys import AesMasterKey, MasterKey
from store.ingest.destination import Destination
from store.records import key_file
from store.records.callers import COMMAND_LINE
from store.records.store import Store


@asynccontextmanager
async def open_store(
    config: Config,
    confirm_recovery: Callable[[], None] | None = None,
    *,
    master: MasterKey | None = None,
) -> AsyncIterator[Store]:
    """Open the store. With `confirm_recovery`, a lost key file is replaced unless that raises."""
    masters: list[MasterKey | None] = [master] if master else _master_keys(config)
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


@asynccontextmanager
async def open_scratch_store(config: Config) -> AsyncIterator[Store]:
    """An empty store in a temporary folder, unreadable once this process has ended."""
    own = ("database_url", "redis_url", "key_file", "master_key", "previous_master_key")
    with tempfile.TemporaryDirectory() as folder:
        changes = dict.fromkeys(own) | {"data_dir": Path(folder)}
        master = AesMasterKey(os.urandom(32), "in memory")
        async with open_store(config.model_copy(update=changes), master=master) as store:
            yield store


@asynccontextmanager
async def scratch_destination(real: Destination) -> AsyncIterator[Destination]:
    """Where the dry run of an import writes in place of `real`."""
    async with AsyncExitStack() as stack:
        async with real.store.shared(_scratch_lock):  # Alembic runs one migration at a time.
            store = await stack.enter_async_context(open_scratch_store(real.store.config))
        tenant, _ = await store.tenants.ensure(COMMAND_LINE, "default")
        caller = msgspec.structs.replace(real.caller, tenant=tenant.id)
        yield replace(real, store=store, caller=caller, real=real)


def _scratch_lock(store: object) -> asyncio.Lock:
    return asyncio.Lock()


def _master_keys(config: Config) -> list[MasterKey | None]:
    previous = [config.previous_master_key] if config.previous_master_key else []
    return [master_keys.load(each) for each in (config.master_key, *previous)]
