"""Opening the store: connect, migrate the schema, check the key file, and upgrade stored data."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from store import bus, db, upgrades
from store.config import Config
from store.db import Database, master_keys, rewrapping, schema
from store.db.master_keys import MasterKey
from store.db.statements import insert_missing, new
from store.db.tables.tenants import Instance
from store.errors import Misconfigured
from store.keyring import Keyring
from store.records import signing_keys
from store.records.store import Store


@asynccontextmanager
async def open_store(config: Config) -> AsyncIterator[Store]:
    masters = _master_keys(config)
    async with AsyncExitStack() as stack:
        database = await db.connect(config.database, config.pool_size)
        stack.push_async_callback(database.close)
        await schema.migrate(database)
        keys = await _keys(config, database)
        await rewrapping.open_keys(database, masters)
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


async def _keys(config: Config, database: Database) -> Keyring:
    path = config.keys_path
    known = await database.get(Instance, name="keys")
    if known is None:
        keys = Keyring.read(path) if path.exists() else Keyring.create(path)
        await database.commit([insert_missing(new(Instance, name="keys", value=keys.fingerprint))])
        return await _keys(config, database)
    if path.exists() and (keys := Keyring.read(path)).fingerprint == known.value:
        await signing_keys.check(database, keys, path)
        return keys
    raise Misconfigured(
        f"{path} does not hold the keys that this database was set up with. Copy the key file"
        " (keys.json in the data folder, by default) from the process that first opened the"
        " database to that path, or point ONRECORD_KEY_FILE at it."
    )
