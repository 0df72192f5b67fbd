"""What every bus offers, and the delivery of signals within a process.

A bus belongs to one event loop, and is called only from that loop's thread.
"""

import asyncio
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

LIVE_SECONDS = 3600  # After its last write: longer than the model API works on one request.
RETIRED_SECONDS = 60

logger = logging.getLogger("onrecord.bus")


class Signal:
    """Remembers a notification until it is waited for. Several count as one."""

    def __init__(self) -> None:
        self._is_set = False
        self._waiter: asyncio.Future[None] | None = None
        self._loop = asyncio.get_running_loop()
        # Every event of a stream waits here, so one timer serves many waits.
        self._timer: asyncio.TimerHandle | None = None
        self._rings_at = self._deadline = math.inf

    def set(self) -> None:
        self._is_set = True
        self._wake()

    async def wait(self, timeout: float) -> bool:
        """Whether there was a notification since the last wait, or within `timeout` seconds."""
        if not self._is_set:
            self._waiter = self._loop.create_future()
            self._deadline = self._loop.time() + timeout
            if self._deadline < self._rings_at:
                self._set_timer()
            await self._waiter
        notified, self._is_set = self._is_set, False
        return notified

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _set_timer(self) -> None:
        self.close()
        self._rings_at = self._deadline
        self._timer = self._loop.call_at(self._deadline, self._ring)

    def _ring(self) -> None:
        if self._deadline > self._rings_at:
            self._set_timer()
        else:
            self._rings_at = math.inf
            self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class Bus(ABC):
    def __init__(self) -> None:
        self._signals: dict[str, set[Signal]] = {}
        self._callbacks: dict[str, list[Callable[[str], object]]] = {}

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def healthy(self) -> bool: ...

    def notify(self, topic: str, payload: str = "") -> None:
        """Wake the topic's listeners: here at once, elsewhere if they can be reached."""
        self._deliver(topic, payload)

    @contextmanager
    def listen(self, topic: str) -> Iterator[Signal]:
        """Yield a signal for the topic. Enter before checking the state, so as to miss nothing."""
        signal = Signal()
        signals = self._signals.setdefault(topic, set())
        signals.add(signal)
        try:
            yield signal
        finally:
            signal.close()
            signals.remove(signal)
            if not signals:
                del self._signals[topic]

    def on(self, topic: str, callback: Callable[[str], object]) -> None:
        """Call back with the payload of each notification, for as long as the bus lives."""
        self._callbacks.setdefault(topic, []).append(callback)

    @abstractmethod
    def append(self, name: str, index: int, frames: list[bytes], *, cipher: AESGCM) -> None:
        """Add frames numbered from `index` to a log, and wake its readers, whose topic is its name.

        A log has one writer, who opens it with no frames, and numbers them in order. Frames that
        leave the process are encrypted with `cipher`. Names, topics and payloads never are.
        """

    @abstractmethod
    async def read(
        self, name: str, start: int, limit: int = 512, *, cipher: AESGCM
    ) -> list[bytes] | None:
        """Consecutive frames from `start`: [] if there are none yet, None if that one is lost."""

    @abstractmethod
    def retire(self, name: str) -> None:
        """Let a finished log be forgotten in about a minute."""

    @abstractmethod
    async def forget(self, prefix: str) -> bool:
        """Drop every log whose name starts with `prefix`. False if that is left for later."""

    def _deliver(self, topic: str, payload: str) -> None:
        for signal in self._signals.get(topic, ()):
            signal.set()
        for callback in self._callbacks.get(topic, ()):
            try:
                callback(payload)
            except Exception:
                logger.exception("A callback for the topic %r failed.", topic)
