"""The newest frames of the logs that this process reads, so that keeping up costs no round trip.

Frames are published in the transaction that stores them. So while the subscription holds, a tail
ends where its log does, or a notification is on its way.
"""

import time
from collections import OrderedDict
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

MAX_BYTES = 16 << 10  # Of one tail. A reader who is further behind asks Redis.
_IDLE_SECONDS = 5  # Readers look far more often than this.


@dataclass(slots=True)
class _Tail:
    cipher: AESGCM
    read_at: float = 0
    first: int | None = None  # None until something has been published.
    frames: list[bytes] = field(default_factory=list)
    size: int = 0


class Tails:
    def __init__(self) -> None:
        self._tails: OrderedDict[str, _Tail] = OrderedDict()  # The longest unread comes first.

    def read(self, log: str, start: int, cipher: AESGCM) -> list[bytes] | None:
        """The frames from `start` on, or None if they are not known here. Follows the log."""
        tail = self._tails[log] = self._tails.pop(log, _Tail(cipher))
        tail.read_at = time.monotonic()
        if tail.first is None or not tail.first <= start <= tail.first + len(tail.frames):
            return None
        return tail.frames[start - tail.first :]

    def cipher(self, log: str) -> AESGCM | None:
        """The cipher that the log's readers gave, if it has any in this process."""
        return tail.cipher if (tail := self._tails.get(log)) else None

    def add(self, log: str, index: int, frames: list[bytes]) -> None:
        if (tail := self._tails.get(log)) is None:
            return
        if tail.first is None or index > tail.first + len(tail.frames):
            tail.first, tail.frames, tail.size = index, [], 0
        new = frames[tail.first + len(tail.frames) - index :]
        tail.frames += new
        tail.size += sum(map(len, new))
        while tail.size > MAX_BYTES:
            tail.size -= len(tail.frames.pop(0))
            tail.first += 1

    def drop(self, prefix: str) -> None:
        for log in [log for log in self._tails if log.startswith(prefix)]:
            del self._tails[log]

    def sweep(self) -> None:
        idle = time.monotonic() - _IDLE_SECONDS
        while self._tails and next(iter(self._tails.values())).read_at < idle:
            self._tails.popitem(last=False)
