"""The bus of many processes: signals on one Redis channel, and each log in a Redis stream.

A log lives in its writer's process, whose readers never touch Redis. About once a second, what is
new is saved to the log's stream, for readers who come late or outlast the writer. A reader in
another process asks the writer to publish the log. Every tick, one message then carries the new
frames of all such logs. Writers never wait for Redis, and every key has a TTL.

A stream entry holds a chunk of frames, and its id is the number of the frame after its last. So a
write that is repeated after a broken connection is refused or overlaps, and is never read twice.
Each chunk is encrypted as a whole, and decrypted only by processes that have a reader for it.
"""

import asyncio
import math
import os
import re
import secrets
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from store.bus import local, tails
from store.bus.base import logger
from store.bus.local import LocalBus
from store.bus.log import Log
from store.errors import Misconfigured

_ERRORS = (RedisError, OSError)
_TIMEOUT_SECONDS = 2.0
_RETRY_SECONDS = 0.25
_QUIET_SECONDS = 5.0
_TICK_SECONDS = 0.015
_SAVE_SECONDS = 1.0
_SAVED_AT_ONCE = 32  # Logs. More would hold up the tick.
_ENTRY_FRAMES = 64
_PAGE_ENTRIES = 64
_MAX_ENTRIES = 200_000  # More than the longest reply has tokens.
_MAX_SIGNALS = 10_000
_FOLLOW, _FORGET = "bus:follow", "bus:forget"
_NONCE_BYTES = 12

# A log, the number of the frame after the last, and the encrypted frames.
_Entry = tuple[str, int, bytes]
_Backlog = dict[Log, int]  # The number of each log's first frame that has yet to be sent.

_pack = msgspec.msgpack.Encoder().encode
_unpack_frames = msgspec.msgpack.Decoder(list[bytes]).decode
_unpack_broadcast = msgspec.msgpack.Decoder(
    tuple[bytes, list[_Entry], list[tuple[str, str]]]
).decode


class RedisBus(LocalBus):
    def __init__(self, url: str, namespace: str, max_bytes: int = local.MAX_BYTES) -> None:
        super().__init__(max_bytes)
        try:
            pool = BlockingConnectionPool.from_url(
                url,
                max_connections=16,
                timeout=_TIMEOUT_SECONDS,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 1),  # For a pooled connection that a restart has broken.
            )
        except ValueError:
            # The URL may hold a password, and the library's message may quote part of it.
            raise Misconfigured(
                "ONRECORD_REDIS_URL is not a Redis URL. It should look like redis://host:6379/0."
            ) from None
        self._redis = Redis.from_pool(pool)
        self._channel = f"{namespace}:signals"
        self._key_prefix = f"{namespace}:log:"
        self._origin = secrets.token_bytes(8)
        self._tails = tails.Tails()
        self._followed: OrderedDict[str, float] = OrderedDict()  # Until when, soonest first.
        self._unsent: deque[tuple[str, str]] = deque(maxlen=_MAX_SIGNALS)
        self._unpublished: _Backlog = {}
        self._unsaved: _Backlog = {}
        self._to_forget: set[str] = set()
        self._send_now, self._send_at_tick, self._save = (asyncio.Event() for _ in range(3))
        self._flushing = asyncio.Lock()
        self._tried = asyncio.Event()
        self._reachable = True
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """Connect, and return once it is listening or has found Redis unreachable."""
        loops = (
            self._listen(),
            self._flush_forever(self._send_now, lambda: 0),
            self._flush_forever(self._send_at_tick, lambda: _TICK_SECONDS),
            self._flush_forever(self._save, self._save_pause, _SAVED_AT_ONCE),
        )
        self._tasks = [asyncio.create_task(each) for each in loops]
        await self._tried.wait()

    async def close(self) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if self._reachable:
            await self._flush(len(self._unsaved))
        with suppress(*_ERRORS):
            await self._redis.aclose()
        await super().close()

    async def healthy(self) -> bool:
        with suppress(*_ERRORS):
            return bool(await self._redis.ping())
        return False

    def notify(self, topic: str, payload: str = "") -> None:
        self._signal(topic, payload)
        self._deliver(topic, payload)

    async def read(
        self, name: str, start: int, limit: int = 512, *, cipher: AESGCM
    ) -> list[bytes] | None:
        own = self._find(name)
        frames = own.read(start, limit) if own else self._tails.read(name, start, limit)
        if frames is None:
            frames = await self._read_saved(name, start, limit, cipher) if self._reachable else []
            if frames == [] and self._reachable and not own:
                self._tails.follow(name, cipher)
                self._signal(_FOLLOW, f"{start} {name}")
        return frames

    async def forget(self, prefix: str) -> bool:
        self._forget_soon(prefix)
        self._signal(_FORGET, prefix)  # Another process may be the writer.
        return self._reachable and await self._flush()

    def _signal(self, topic: str, payload: str) -> None:
        self._unsent.append((topic, payload))
        self._send_now.set()

    def _appended(self, log: Log, index: int) -> None:
        if log not in self._unsaved:
            self._unsaved[log] = index
            self._save.set()
        if log.name in self._followed:
            self._unpublished.setdefault(log, index)
            # The end of a reply does not wait for the tick.
            (self._send_at_tick if index < log.end else self._send_now).set()

    def _follow(self, name: str, start: int) -> None:
        """Publish a log from `start` on. It may be one that this process is about to open."""
        self._followed[name] = self._clock() + tails.FOLLOW_SECONDS
        self._followed.move_to_end(name)
        if (log := self._find(name)) and log.first <= start < log.end:
            self._unpublished[log] = min(start, self._unpublished.get(log, start))
            self._send_at_tick.set()

    def _forget_soon(self, prefix: str) -> None:
        self._to_forget.add(prefix)
        self._drop(prefix)
        self._tails.drop(prefix)
        for backlog in (self._unpublished, self._unsaved):
            for log in [log for log in backlog if log.name.startswith(prefix)]:
                del backlog[log]
        self._send_now.set()

    async def _read_saved(
        self, name: str, start: int, limit: int, cipher: AESGCM
    ) -> list[bytes] | None:
        frames: list[bytes] = []
        more = True
        with suppress(*_ERRORS):
            while more and len(frames) < limit:
                entries: Any = await self._redis.xrange(
                    self._key_prefix + name, min=start + len(frames) + 1, count=_PAGE_ENTRIES
                )
                for entry_id, entry in entries:
                    end = int(entry_id.partition(b"-")[0])
                    first, chunk = _decrypt(cipher, name, end, entry[b"frames"])
                    if first > start + len(frames):
                        return frames[:limit] or None
                    frames += chunk[start + len(frames) - first :]
                more = len(entries) == _PAGE_ENTRIES
        return frames[:limit]

    def _save_pause(self) -> float:
        """Long enough that each live log is saved about once a second, a few at a time."""
        return _SAVE_SECONDS * _SAVED_AT_ONCE / (len(self._unsaved) + _SAVED_AT_ONCE)

    async def _flush_forever(
        self, due: asyncio.Event, pause: Callable[[], float], saves: int = 0
    ) -> None:
        while self._tasks:
            await due.wait()
            due.clear()
            if not await self._flush(saves):
                await asyncio.sleep(_RETRY_SECONDS)
                due.set()
            elif saves and self._unsaved:
                due.set()
            await asyncio.sleep(pause())

    async def _flush(self, saves: int = 0) -> bool:
        """Send what waits, and save that many logs. False if Redis is away."""
        # One at a time, so that a write still on its way cannot land after its log is deleted.
        async with self._flushing:
            saving = {log: self._unsaved.pop(log) for log in list(islice(self._unsaved, saves))}
            publishing, self._unpublished = self._unpublished, {}
            signals, self._unsent = self._unsent, deque(maxlen=_MAX_SIGNALS)
            forgetting, self._to_forget = self._to_forget, set()
            try:
                for prefix in forgetting:
                    await self._delete(prefix)
                await self._send(saving, publishing, list(signals))
            except BaseException as error:
                self._unsaved = self._held(self._unsaved | saving)
                self._unpublished = self._held(self._unpublished | publishing)
                self._unsent = signals + self._unsent
                self._to_forget |= forgetting
                if isinstance(error, _ERRORS):
                    return False
                raise
            return True

    def _held(self, backlog: _Backlog) -> _Backlog:
        """The backlog without logs that have been forgotten or evicted, which bounds it."""
        return {log: start for log, start in backlog.items() if self._find(log.name) is log}

    async def _delete(self, prefix: str) -> None:
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", self._key_prefix + prefix) + "*"
        if keys := [key async for key in self._redis.scan_iter(match=pattern, count=1000)]:
            await self._redis.unlink(*keys)

    async def _send(
        self, saving: _Backlog, publishing: _Backlog, signals: list[tuple[str, str]]
    ) -> None:
        broadcast: list[_Entry] = []
        for log, start in publishing.items():
            frames = log.read(start, log.end) or []
            if sum(map(len, frames)) > tails.MAX_BYTES:
                # Every process gets the broadcast, so a large chunk says only where it ends.
                unsaved = min(start, saving.get(log, start), self._unsaved.pop(log, start))
                saving[log] = unsaved
                broadcast.append((log.name, log.end, b""))
            elif frames:
                broadcast.append(_encrypt(log, start, frames))
        # A transaction, so that no stream is ever made without its TTL.
        async with self._redis.pipeline(transaction=bool(saving)) as pipeline:
            for log, start in saving.items():
                key = self._key_prefix + log.name
                for first in range(max(start, log.first), log.end, _ENTRY_FRAMES):
                    _, end, data = _encrypt(log, first, log.read(first, _ENTRY_FRAMES) or [])
                    pipeline.xadd(key, {"frames": data}, id=f"{end}-0", maxlen=_MAX_ENTRIES)
                pipeline.expire(key, math.ceil(log.expires - self._clock()))
            if broadcast or signals:
                pipeline.publish(self._channel, _pack((self._origin, broadcast, signals)))
            await pipeline.execute(raise_on_error=False)

    async def _listen(self) -> None:
        while self._tasks:
            try:
                await self._subscribe()
            except _ERRORS as error:
                if self._reachable:
                    logger.warning("Redis is away (%s); polling meanwhile.", type(error).__name__)
                self._reachable = False
            finally:
                self._tails.drop("")
                self._tried.set()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _subscribe(self) -> None:
        async with self._redis.pubsub() as subscription:
            await subscription.subscribe(self._channel)
            answer_due = True
            while self._tasks:
                wait = _TIMEOUT_SECONDS if answer_due else _QUIET_SECONDS
                if message := await subscription.get_message(timeout=wait):
                    self._receive(message)
                elif answer_due:
                    raise TimeoutError
                else:  # A dead peer is as silent as an idle one.
                    await subscription.ping()
                answer_due = not message
                self._tails.sweep()
                while self._followed and next(iter(self._followed.values())) < self._clock():
                    self._followed.popitem(last=False)

    def _receive(self, message: dict[str, Any]) -> None:
        if message["type"] == "subscribe":
            if not self._reachable:
                logger.info("Redis is back.")
            self._reachable = True
            self._tried.set()
            # Anything may have been missed while there was no subscription.
            self._tails.drop("")
            for listeners in self._signals.values():
                for signal in listeners:
                    signal.set()
        elif message["type"] == "message":
            with suppress(msgspec.DecodeError):
                origin, broadcast, signals = _unpack_broadcast(message["data"])
                if origin == self._origin:
                    return
                for name, end, data in broadcast:
                    if tail := self._tails.get(name):
                        tail.trim(tails.MAX_BYTES)
                        tail.add(*_decrypt(tail.cipher, name, end, data))
                        self._deliver(name, "")
                for topic, payload in signals:
                    if topic == _FOLLOW:
                        start, _, name = payload.partition(" ")
                        self._follow(name, int(start))
                    elif topic == _FORGET:
                        self._forget_soon(payload)
                    else:
                        self._deliver(topic, payload)


def _encrypt(log: Log, index: int, frames: list[bytes]) -> _Entry:
    nonce, end = os.urandom(_NONCE_BYTES), index + len(frames)
    return log.name, end, nonce + log.cipher.encrypt(nonce, _pack(frames), _pack((log.name, end)))


def _decrypt(cipher: AESGCM, name: str, end: int, data: bytes) -> tuple[int, list[bytes]]:
    """A chunk's first number and frames. If it is absent or damaged it has none: they are lost."""
    try:
        plain = cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], _pack((name, end)))
    except (InvalidTag, ValueError):
        return end, []
    frames = _unpack_frames(plain)
    return end - len(frames), frames
