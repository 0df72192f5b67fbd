"""The newest frames of other processes' logs, so that a reader who keeps up makes no round trip.

A log's writer publishes it for a while after it is asked to. For half that while, a tail is taken
to end where its log does, or the rest to be on its way.
"""

import time
from collections import OrderedDict

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from store.bus.log import Log

FOLLOW_SECONDS = 10
MAX_BYTES = 16 << 10  # Of a chunk that is published. A reader gets a larger one from Redis.


class Tails:
    def __init__(self) -> None:
        self._tails: OrderedDict[str, Log] = OrderedDict()  # In order of expiry.

    def read(self, name: str, start: int, limit: int) -> list[bytes] | None:
        """The frames from `start` on, or None if they are not known here."""
        tail = self._tails.get(name)
        if tail and (
            start < tail.end or (0 < start == tail.end and tail.expires > time.monotonic())
        ):
            return tail.read(start, limit)
        return None

    def follow(self, name: str, cipher: AESGCM) -> None:
        """Note that the log's writer is being asked to publish it."""
        tail = self._tails[name] = self._tails.pop(name, Log(name, cipher))
        tail.cipher, tail.expires = cipher, time.monotonic() + FOLLOW_SECONDS / 2

    def get(self, name: str) -> Log | None:
        return self._tails.get(name)

    def drop(self, prefix: str) -> None:
        for name in [name for name in self._tails if name.startswith(prefix)]:
            del self._tails[name]

    def sweep(self) -> None:
        unfollowed = time.monotonic() - FOLLOW_SECONDS / 2
        while self._tails and next(iter(self._tails.values())).expires < unfollowed:
            self._tails.popitem(last=False)
