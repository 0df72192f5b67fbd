"""The bus of a single process. Its logs never take more than a set number of bytes."""

import time
from collections import OrderedDict
from collections.abc import Callable

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from store.bus.base import LIVE_SECONDS, RETIRED_SECONDS, Bus
from store.bus.log import Log

MAX_BYTES = 64 << 20


class LocalBus(Bus):
    def __init__(
        self, max_bytes: int = MAX_BYTES, clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__()
        self._max_bytes = max_bytes
        self._clock = clock
        self._size = 0
        # Each in order of expiry, so that the next log to go is always the first.
        self._live: OrderedDict[str, Log] = OrderedDict()
        self._retired: OrderedDict[str, Log] = OrderedDict()

    async def start(self) -> None:
        """There is nothing to connect to."""

    async def close(self) -> None:
        self._drop("")

    async def healthy(self) -> bool:
        return True

    def append(self, name: str, index: int, frames: list[bytes], *, cipher: AESGCM) -> None:
        if log := self._live.get(name):
            self._live.move_to_end(name)
        else:
            log = self._live[name] = Log(name, cipher)
        self._size -= log.size
        log.add(index, frames)
        self._size += log.size
        log.expires = self._clock() + LIVE_SECONDS
        if frames:
            self._appended(log, index)
            self._deliver(name, "")
        if self._size > self._max_bytes:
            self._evict()

    async def read(
        self, name: str, start: int, limit: int = 512, *, cipher: AESGCM
    ) -> list[bytes] | None:
        log = self._find(name)
        return log.read(start, limit) if log else []

    def retire(self, name: str) -> None:
        if log := self._live.pop(name, None):
            log.expires = self._clock() + RETIRED_SECONDS
            self._retired[name] = log
            self._appended(log, log.end)
        self._evict()

    async def forget(self, prefix: str) -> bool:
        self._drop(prefix)
        return True

    def _appended(self, log: Log, index: int) -> None:
        """Take note that a log has changed from `index` on, if only in when it expires."""

    def _find(self, name: str) -> Log | None:
        if log := self._live.get(name):
            return log
        self._evict()
        return self._retired.get(name)

    def _drop(self, prefix: str) -> None:
        for logs in (self._retired, self._live):
            for name in [name for name in logs if name.startswith(prefix)]:
                self._size -= logs.pop(name).size

    def _evict(self) -> None:
        now = self._clock()
        for logs in (self._retired, self._live):
            while logs and (
                self._size > self._max_bytes or next(iter(logs.values())).expires <= now
            ):
                self._size -= logs.popitem(last=False)[1].size
