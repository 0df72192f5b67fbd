"""An open store: the database, the bus and the caches, and the two ways into a conversation.

`read` and `change` hold the one ownership check that lies beneath every route.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Self, TypeVar
from weakref import WeakValueDictionary

from store import bus
from store.bus import Bus
from store.config import Config
from store.context.billing.prices import Prices
from store.errors import Misconfigured, NotFound, OnRecordError, Unavailable
from store.keyring import Keyring
from store.records import database, idempotency, ids, schema, signing_keys, snapshot, upgrades
from store.records.access.tenants import Tenants
from store.records.cache import Cache, Shelf
from store.records.callers import Caller
from store.records.calling.in_flight import CallsInFlight
from store.records.change import Change, blank_conversation, key_clash
from store.records.database import Database, KeyTaken, Stale
from store.records.database.statements import insert_missing, new
from store.records.running.accounts import Accounts
from store.records.snapshot import Snapshot
from store.records.tables.conversations import Call, Conversation
from store.records.tables.tenants import Instance

T = TypeVar("T")

FORGET = "forget"  # A topic whose payload is a conversation to drop from every cache.
_MAX_TRIES = 40
_MAX_CLASHES = 5  # Rounds of tries that ended at a taken key, after which it is no race.
_AWAY_SECONDS = 0.2


class Store:
    def __init__(self, config: Config, database: Database, bus: Bus, keys: Keyring) -> None:
        self.config = config
        self.database = database
        self.bus = bus
        self.keys = keys
        self.prices = _prices(config)
        self.cache = Cache(config.cache_megabytes << 20)
        self.tenants = Tenants(database, keys)
        self.accounts = Accounts(self.tenants)
        self.in_flight = CallsInFlight(database, config.lease_seconds)
        self.on_call_ended: list[Callable[[Call], object]] = []
        self._turns: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()
        bus.on(FORGET, lambda conversation: self.cache.forget(int(conversation)))

    @classmethod
    @asynccontextmanager
    async def open(cls, config: Config) -> AsyncIterator[Self]:
        """Connect, migrate, check that this process has the installation's keys, and upgrade."""
        async with AsyncExitStack() as stack:
            connected = await database.connect(config.database, config.pool_size)
            stack.push_async_callback(connected.close)
            await schema.migrate(connected)
            keys = await _keys(config, connected)
            url = config.redis_url.get_secret_value() if config.redis_url else None
            store = cls(config, connected, bus.connect(url, keys.fingerprint[:8]), keys)
            await store.bus.start()
            stack.push_async_callback(store.bus.close)
            await upgrades.upgrade(store)
            stack.push_async_callback(store.in_flight.close)
            yield store

    async def read(
        self, caller: Caller, conversation: int, *, erased_too: bool = False
    ) -> Snapshot:
        """The conversation as it stands now. Someone else's is as absent as one that never was."""
        shelf = await snapshot.refresh(self, conversation, self.cache.shelf(conversation))
        found = Snapshot(self, shelf, _owned(caller, conversation, shelf))
        found.check_erasure(erased_too)
        return found

    def recall(self, caller: Caller, conversation: int) -> Snapshot | None:
        """The conversation as this process last saw it, which may be out of date."""
        shelf = self.cache.shelf(conversation)
        return Snapshot(self, shelf, _owned(caller, conversation, shelf)) if shelf.row else None

    async def read_part(
        self, caller: Caller, prefix: str, public_id: str, *, erased_too: bool = False
    ) -> tuple[Snapshot, int]:
        """The conversation that a run, call or message belongs to, and its number there."""
        conversation, number = ids.parse(prefix, public_id)
        try:
            return await self.read(caller, conversation, erased_too=erased_too), number
        except NotFound:
            raise ids.missing(prefix, public_id) from None

    async def change(
        self,
        caller: Caller,
        conversation: int,
        work: Callable[[Change], Awaitable[T]],
        *,
        erased_too: bool = False,
    ) -> T:
        """Do `work` on the conversation and commit it, as often as it takes to be the next change.

        The first try trusts the cached row, which saves a read; whatever comes of that try counts
        only if it commits. Where the caller gave an Idempotency-Key, the result must be plain JSON.
        """
        async with self._turns.setdefault(conversation, asyncio.Lock()):
            shelf = self.cache.shelf(conversation)
            is_fresh = shelf.row is None or shelf.is_behind
            lost: Stale | None = None
            for tries in range(_MAX_TRIES):
                if is_fresh:
                    shelf = await snapshot.refresh(self, conversation, shelf)
                    if earlier := await idempotency.earlier(self.database, caller):
                        return earlier.result  # type: ignore[no-any-return]
                try:
                    change = Change(self, shelf, _owned(caller, conversation, shelf), caller)
                    change.check_erasure(erased_too)
                    result = await work(change)
                    change.writes += idempotency.remember(caller, conversation, result)
                    if await change.commit() or is_fresh:
                        return result
                except Stale as error:
                    lost = error
                    await asyncio.sleep(secrets.randbelow(tries * tries + 1) / 4000)
                except OnRecordError as error:
                    if is_fresh or isinstance(error, Unavailable):
                        raise
                is_fresh = True
        message = "The conversation is being changed by many callers at once. Try again."
        raise Unavailable(message) from lost

    async def insist(
        self, caller: Caller, conversation: int, work: Callable[[Change], Awaitable[T]]
    ) -> T:
        """Record what has been paid for: wait out a database that is away, and ignore erasure."""
        clashes = 0
        while True:
            try:
                return await self.change(caller, conversation, work, erased_too=True)
            except Unavailable as error:
                if isinstance(taken := error.__cause__, KeyTaken):
                    clashes += 1
                    if clashes == _MAX_CLASHES:
                        raise key_clash(conversation, taken) from taken
                await asyncio.sleep(_AWAY_SECONDS)

    async def create(self, caller: Caller, work: Callable[[Change], Awaitable[T]]) -> T:
        """Do `work` on a new conversation of the caller's tenant. Stale if its name is taken."""
        change = Change(
            self, Shelf(), blank_conversation(caller.tenant, secrets.token_bytes(32)), caller
        )
        try:
            result = await work(change)
            change.writes += idempotency.remember(caller, change.id, result)
            await change.commit()
        except (Stale, OnRecordError):
            if earlier := await idempotency.earlier(self.database, caller):
                return earlier.result  # type: ignore[no-any-return]
            raise
        return result


def _owned(caller: Caller, conversation: int, shelf: Shelf) -> Conversation:
    if shelf.row is None or not caller.owns(shelf.row):
        raise ids.missing("conv", ids.conversation_id(conversation))
    return shelf.row


def _prices(config: Config) -> Prices:
    try:
        return Prices.load(config.prices_file.read_bytes() if config.prices_file else None)
    except OSError as error:
        raise Misconfigured(f"ONRECORD_PRICES_FILE cannot be read: {error}") from None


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
