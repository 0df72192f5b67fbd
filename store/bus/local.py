"""The bus of a single process. Its logs never take more than a set number of bytes."""

import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from store.bus.base import LIVE_SECONDS, RETIRED_SECONDS, Bus

_FRAME_OVERHEAD = 100  # Roughly what Python spends on holding a frame, beyond its bytes.


@dataclass(slots=True)
class _Log:
    frames: dict[int, bytes] = field(default_factory=dict)
    end: int = 0
    size: int = 0
    expires: float = 0


class LocalBus(Bus):
    def __init__(
        self, max_bytes: int = 64 * 1024 * 1024, clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__()
        self._max_bytes = max_bytes
        self._clock = clock
        self._size = 0
        # Each in order of expiry, so that the next log to go is always the first.
        self._live: OrderedDict[str, _Log] = OrderedDict()
        self._retired: OrderedDict[str, _Log] = OrderedDict()

    async def start(self) -> None:
        """There is nothing to connect to."""

    async def close(self) -> None:
        await self.forget("")

    async def healthy(self) -> bool:
        return True

    def append(
        self, log: str, index: int, frames: list[bytes], *, topic: str, cipher: AESGCM
    ) -> None:
        if not frames:
            return
        entry = self._live[log] = self._pop(log) or _Log()
        size = sum(map(len, frames)) + _FRAME_OVERHEAD * len(frames)
        entry.frames.update(enumerate(frames, index))
        entry.end = max(entry.end, index + len(frames))
        entry.expires = self._clock() + LIVE_SECONDS
        entry.size += size
        self._size += size
        self._evict()
        self.notify(topic)

    async def read(
        self, log: str, start: int, limit: int = 512, *, cipher: AESGCM
    ) -> list[bytes] | None:
        self._evict()
        entry = self._live.get(log) or self._retired.get(log)
        if entry is None or start >= entry.end:
            return []
        if start not in entry.frames:
            return None
        present = takewhile(entry.frames.__contains__, range(start, start + limit))
        return [entry.frames[index] for index in present]

    def retire(self, log: str) -> None:
        if entry := self._pop(log):
            entry.expires = self._clock() + RETIRED_SECONDS
            self._retired[log] = entry

    async def forget(self, prefix: str) -> bool:
        for logs in (self._retired, self._live):
            for name in [name for name in logs if name.startswith(prefix)]:
                self._size -= logs.pop(name).size
        return True

    def _pop(self, log: str) -> _Log | None:
        return self._live.pop(log, None) or self._retired.pop(log, None)

    def _evict(self) -> None:
        now = self._clock()
        for logs in (self._retired, self._live):
            while logs and (
                self._size > self._max_bytes or next(iter(logs.values())).expires <= now
            ):
                self._size -= logs.popitem(last=False)[1].size
