"""The gateway calls that this process is making: it keeps them alive, and sees them recorded.

Such a call's deadline is always less than a lease away, so a process that dies is soon noticed.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import sqlalchemy as sa

from store.db.statements import Query, among, columns, param, table
from store.db.tables.conversations import Call
from store.records import clock
from store.records.resources import Resources

T = TypeVar("T")

logger = logging.getLogger("onrecord.service")

BEATS_PER_LEASE = 4
_RECORDING_SECONDS = 10
_call = columns(Call)
# After a failover a number may be another call's, so a call is known by when it started.
_RENEW = Query(
    sa.update(table(Call))
    .where(
        _call.deadline.is_not(None),
        among(_call.conversation, "conversations"),
        among(_call.started_at, "starts"),
    )
    .values(deadline=param("until"))
)


class CallsInFlight:
    def __init__(self, store: Resources) -> None:
        self.is_stopping = False
        self._database = store.database
        self._beat_seconds = store.config.lease_seconds / BEATS_PER_LEASE
        self._calls: dict[asyncio.Task[Any], tuple[Call, Callable[[], None]]] = {}
        self._heartbeat: asyncio.Task[None] | None = None
        store.closing.push_async_callback(self._close)

    def deadline(self, now: int) -> int:
        """A lease from now, less the one beat that it may take a worker to look."""
        return clock.after(self._beat_seconds * (BEATS_PER_LEASE - 1), now)

    async def run(self, call: Call, work: Coroutine[Any, Any, T], stop: Callable[[], None]) -> T:
        """Do `work`, which makes and records the call. Only `stop` cuts it short."""
        self._heartbeat = self._heartbeat or asyncio.create_task(self._renew_forever())
        task = asyncio.create_task(work)
        self._calls[task] = (call, stop)
        task.add_done_callback(self._calls.pop)
        return await asyncio.shield(task)

    async def drain(self, seconds: float) -> None:
        """Wait for the calls, then stop the rest and wait until those are recorded."""
        await self._wait(seconds)
        self.is_stopping = True
        for _, stop in self._calls.values():
            stop()
        await self._wait(_RECORDING_SECONDS)

    async def _close(self) -> None:
        if self._calls:
            logger.error("%d calls could not be recorded, and become unknown.", len(self._calls))
        tasks = [*self._calls, *filter(None, [self._heartbeat])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _wait(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        until = loop.time() + seconds
        while self._calls and loop.time() < until:  # A request may only now be starting its call.
            await asyncio.wait(self._calls, timeout=until - loop.time())

    async def _renew_forever(self) -> None:
        while True:
            await asyncio.sleep(self._beat_seconds)
            if calls := [call for call, _ in self._calls.values()]:
                try:
                    await self._database.fetch(
                        _RENEW,
                        conversations=[call.conversation for call in calls],
                        starts=[call.started_at for call in calls],
                        until=self.deadline(clock.now()),
                    )
                except Exception as error:
                    logger.warning("Renewing calls has to wait (%s).", type(error).__name__)
