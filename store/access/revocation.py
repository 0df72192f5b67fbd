"""End a request that is still open when its key or token stops being valid.

A process looks up the credentials of all its open requests together, a few times a second, so the
cost follows neither the events nor the streams. It polls, since a revocation may come from a
process that shares no bus with this one. An expiry needs only the clock, so it holds even while
the database is away.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from itertools import cycle

import sqlalchemy as sa

from store.db.statements import Query, among, columns, param
from store.db.tables.access import ApiKey, UserToken
from store.errors import Unauthenticated, Unavailable
from store.records import clock, ids
from store.records.callers import Caller, invalid_key, invalid_token
from store.records.resources import Resources

logger = logging.getLogger("onrecord.access")

POLL_SECONDS = 0.25  # Well within the time that a revocation waits before it answers.

OnInvalid = Callable[[Unauthenticated], object]
_Check = Callable[[], Awaitable[None]]

_key, _token = columns(ApiKey), columns(UserToken)
_REVOKED = Query(sa.select(_key.id).where(among(_key.id, "keys"), _key.revoked_at.is_not(None)))
_DIGEST_PARAMS = [f"digest_{place}" for place in range(100)]  # `among` cannot carry bytes.
_VALID = Query(
    sa.select(_token.digest).where(_token.digest.in_([param(name) for name in _DIGEST_PARAMS]))
)


class RevocationWatcher:
    def __init__(self, store: Resources) -> None:
        self._database = store.database
        self._open: dict[OnInvalid, Caller] = {}
        self._checking: dict[_Check, asyncio.Task[None]] = {}

    @contextmanager
    def watch(self, caller: Caller, end: OnInvalid) -> Iterator[None]:
        """Call `end`, once, if the caller's key or token ends before the block does."""
        self._open[end] = caller
        # Separate tasks, since the second can hang on the database.
        for check in (self._check_expired, self._check_revoked):
            if check not in self._checking or self._checking[check].done():
                self._checking[check] = asyncio.create_task(self._repeat(check))
        try:
            yield
        finally:
            self._open.pop(end, None)

    @asynccontextmanager
    async def waiting(self, caller: Caller, conversation: int, run: int) -> AsyncIterator[None]:
        """Stop a wait if the key or token ends. The error names the run, lest it be repeated."""
        try:
            async with asyncio.timeout(None) as limit:
                with self.watch(caller, lambda _: limit.reschedule(0)):
                    yield
        except TimeoutError:
            if not limit.expired():
                raise
            error = _unauthenticated(caller)
            message = f"{error} Run {ids.run_id(conversation, run)} was accepted."
            raise Unauthenticated(message, code=error.code) from None

    async def _repeat(self, check: _Check) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if not self._open:
                return
            try:
                await check()
            except Unavailable:
                pass  # Live events outlast an outage, and so do their readers.
            except Exception:
                logger.exception("Open requests could not be checked.")

    async def _check_expired(self) -> None:
        now = clock.now()
        for end, caller in list(self._open.items()):
            if caller.expires_at is not None and caller.expires_at <= now:
                del self._open[end]
                end(_unauthenticated(caller))

    async def _check_revoked(self) -> None:
        watched = dict(self._open)
        keys = list({caller.key_id for caller in watched.values()})
        revoked = {row[0] for row in await self._database.fetch(_REVOKED, keys=keys)}
        ended = await self._ended_tokens([each.token for each in watched.values() if each.token])
        for end, caller in watched.items():
            if (caller.key_id in revoked or caller.token in ended) and end in self._open:
                del self._open[end]
                end(_unauthenticated(caller))

    async def _ended_tokens(self, digests: list[bytes]) -> set[bytes]:
        ended = set(digests)
        for start in range(0, len(digests), len(_DIGEST_PARAMS)):
            some = dict(zip(_DIGEST_PARAMS, cycle(digests[start : start + len(_DIGEST_PARAMS)])))
            ended -= {row[0] for row in await self._database.fetch(_VALID, **some)}
        return ended


def _unauthenticated(caller: Caller) -> Unauthenticated:
    return invalid_token() if caller.token else invalid_key()
