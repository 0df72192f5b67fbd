"""What one process has open: the database, the bus, the keys and the caches."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from store.bus import Bus
from store.config import Config
from store.context.billing.prices import Prices
from store.db import Database
from store.db.tables.conversations import Call
from store.errors import Misconfigured
from store.keyring import Keyring
from store.records.cache import Cache
from store.records.tenants import Tenants

T = TypeVar("T")

FORGET = "forget"  # A topic whose payload is a conversation to drop from every cache.
FORGET_KEYS = "forget_keys"  # Some data keys have been destroyed, so every cached one is dropped.


class Resources:
    def __init__(self, config: Config, database: Database, bus: Bus, keys: Keyring) -> None:
        self.config = config
        self.database = database
        self.bus = bus
        self.keys = keys
        self.prices = _prices(config)
        self.cache = Cache(config.cache_megabytes << 20)
        self.tenants = Tenants(database, keys, config)
        self.on_call_ended: list[Callable[[Call], object]] = []
        self.closing = AsyncExitStack()  # Unwound while the database is still open.
        self._shared: dict[object, Any] = {}
        bus.on(FORGET, lambda conversation: self.cache.forget(int(conversation)))
        bus.on(FORGET_KEYS, lambda _: database.encryption.forget_all())

    def shared(self, kind: Callable[["Resources"], T]) -> T:
        """This process's one object of a feature's class, made when it is first asked for."""
        if kind not in self._shared:
            self._shared[kind] = kind(self)
        return self._shared[kind]  # type: ignore[no-any-return]


def _prices(config: Config) -> Prices:
    try:
        return Prices.load(config.prices_file.read_bytes() if config.prices_file else None)
    except OSError as error:
        raise Misconfigured(f"ONRECORD_PRICES_FILE cannot be read: {error}") from None
