"""The bus of many processes: signals on one Redis channel, and each log in a Redis stream.

A process has one task that writes and one that listens, however many runs and readers it serves.
Publishers only fill the outbox, so an absent Redis costs them nothing. Every key has a TTL.

A stream entry holds a chunk of frames, and its id is the number of the frame after its last. So a
write that is repeated after a broken connection is refused or overlaps, and is never read twice.
Small chunks also travel with the signals, which is all that a reader who keeps up needs.
Each chunk is encrypted once, as a whole, and decrypted only by processes that have a reader for it.
"""

import asyncio
import os
import re
import secrets
from contextlib import suppress
from typing import Any

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from store.bus import tails
from store.bus.base import LIVE_SECONDS, RETIRED_SECONDS, Bus, logger
from store.bus.outbox import Chunk, LogAppend, Outbox
from store.errors import Misconfigured

_ERRORS = (RedisError, OSError)
_TIMEOUT_SECONDS = 2.0
_RETRY_SECONDS = 0.25
_QUIET_SECONDS = 5.0
_ENTRY_FRAMES = 64
_PAGE_ENTRIES = 64
_MAX_ENTRIES = 200_000  # More than the longest reply has tokens.
_FORGET = "bus:forget"
_NONCE_BYTES = 12

# A log, the number of the frame after the last, and the encrypted frames.
_Entry = tuple[str, int, bytes]

_pack = msgspec.msgpack.Encoder().encode
_unpack_frames = msgspec.msgpack.Decoder(list[bytes]).decode
_unpack_broadcast = msgspec.msgpack.Decoder(
    tuple[bytes, list[_Entry], list[tuple[str, str]]]
).decode


class RedisBus(Bus):
    def __init__(self, url: str, namespace: str, max_pending_bytes: int = 16 * 1024 * 1024) -> None:
        super().__init__()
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
        self._max_pending_bytes = max_pending_bytes
        self._outbox = Outbox(max_pending_bytes)
        self._tails = tails.Tails()
        self._to_forget: set[str] = set()
        self._has_work = asyncio.Event()
        self._flushing = asyncio.Lock()
        self._tried = asyncio.Event()
        self._reachable = True
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """Connect, and return once it is listening or has found Redis unreachable."""
        self._tasks = [asyncio.create_task(self._write()), asyncio.create_task(self._listen())]
        await self._tried.wait()

    async def close(self) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if self._reachable:
            await self._flush()
        with suppress(*_ERRORS):
            await self._redis.aclose()

    async def healthy(self) -> bool:
        with suppress(*_ERRORS):
            return bool(await self._redis.ping())
        return False

    def notify(self, topic: str, payload: str = "") -> None:
        self._outbox.signals.append((topic, payload))
        self._has_work.set()
        self._deliver(topic, payload)

    def append(
        self, log: str, index: int, frames: list[bytes], *, topic: str, cipher: AESGCM
    ) -> None:
        if frames:
            self._outbox.add(LogAppend(log, index, list(frames), topic, LIVE_SECONDS, cipher))
            self._has_work.set()

    def retire(self, log: str) -> None:
        self._outbox.add(LogAppend(log, 0, [], None, RETIRED_SECONDS))
        self._has_work.set()

    async def read(
        self, log: str, start: int, limit: int = 512, *, cipher: AESGCM
    ) -> list[bytes] | None:
        if self._reachable and (known := self._tails.read(log, start, cipher)) is not None:
            return known[:limit]
        frames: list[bytes] = []
        more = self._reachable
        with suppress(*_ERRORS):
            while more and len(frames) < limit:
                entries: Any = await self._redis.xrange(
                    self._key_prefix + log, min=start + len(frames) + 1, count=_PAGE_ENTRIES
                )
                for entry_id, entry in entries:
                    end = int(entry_id.partition(b"-")[0])
                    _, first, chunk = _decrypt(cipher, log, end, entry[b"frames"])
                    if first > start + len(frames):
                        return frames[:limit] or None
                    frames += chunk[start + len(frames) - first :]
                more = len(entries) == _PAGE_ENTRIES
        return frames[:limit]

    async def forget(self, prefix: str) -> bool:
        self._forget_soon(prefix)
        self._outbox.signals.append((_FORGET, prefix))  # Other processes have outboxes too.
        return self._reachable and await self._flush()

    def _forget_soon(self, prefix: str) -> None:
        self._to_forget.add(prefix)
        self._outbox.drop(prefix)
        self._tails.drop(prefix)
        self._has_work.set()

    async def _write(self) -> None:
        while self._tasks:
            await self._has_work.wait()
            self._has_work.clear()
            if not await self._flush():
                await asyncio.sleep(_RETRY_SECONDS)
                self._has_work.set()

    async def _flush(self) -> bool:
        # One at a time, so that a write still on its way cannot land after its log is deleted.
        async with self._flushing:
            batch, self._outbox = self._outbox, Outbox(self._max_pending_bytes)
            forgetting, self._to_forget = self._to_forget, set()
            try:
                for prefix in forgetting:
                    await self._delete(prefix)
                if batch:
                    await self._send(batch)
            except BaseException as error:
                for prefix in self._to_forget:
                    batch.drop(prefix)
                batch.extend(self._outbox)
                self._outbox = batch
                self._to_forget |= forgetting
                if isinstance(error, _ERRORS):
                    return False
                raise
            return True

    async def _delete(self, prefix: str) -> None:
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", self._key_prefix + prefix) + "*"
        if keys := [key async for key in self._redis.scan_iter(match=pattern, count=1000)]:
            await self._redis.unlink(*keys)

    async def _send(self, batch: Outbox) -> None:
        topics = {write.topic for write in batch.writes if write.topic is not None}
        signals = [*((topic, "") for topic in topics), *batch.signals]
        chunks = batch.chunks(_ENTRY_FRAMES)
        ciphers = {write.log: write.cipher for write in batch.writes if write.cipher}
        entries = [_encrypt(ciphers[chunk[0]], *chunk) for chunk in chunks]
        # Every process gets the broadcast, so a large chunk says only where it ends.
        broadcast = [
            (log, end, data if len(data) <= tails.MAX_BYTES else b"") for log, end, data in entries
        ]
        # A transaction, so that no stream is ever made without its TTL.
        async with self._redis.pipeline(transaction=bool(chunks)) as pipeline:
            for log, end, data in entries:
                key = self._key_prefix + log
                pipeline.xadd(key, {"frames": data}, id=f"{end}-0", maxlen=_MAX_ENTRIES)
            for log, seconds in {write.log: write.seconds for write in batch.writes}.items():
                pipeline.expire(self._key_prefix + log, seconds)
            if signals:
                pipeline.publish(self._channel, _pack((self._origin, broadcast, signals)))
            await pipeline.execute(raise_on_error=False)
        for chunk in chunks:
            self._tails.add(*chunk)
        for topic in topics:
            self._deliver(topic, "")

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
                for log, end, data in broadcast:
                    if cipher := self._tails.cipher(log):
                        self._tails.add(*_decrypt(cipher, log, end, data))
                for topic, payload in signals:
                    if topic == _FORGET:
                        self._forget_soon(payload)
                    else:
                        self._deliver(topic, payload)


def _encrypt(cipher: AESGCM, log: str, index: int, frames: list[bytes]) -> _Entry:
    nonce, end = os.urandom(_NONCE_BYTES), index + len(frames)
    return log, end, nonce + cipher.encrypt(nonce, _pack(frames), _pack((log, end)))


def _decrypt(cipher: AESGCM, log: str, end: int, data: bytes) -> Chunk:
    """The chunk that ends at `end`. If it is absent or damaged, it has no frames: they are lost."""
    try:
        plain = cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], _pack((log, end)))
    except (InvalidTag, ValueError):
        return log, end, []
    frames = _unpack_frames(plain)
    return log, end - len(frames), frames
