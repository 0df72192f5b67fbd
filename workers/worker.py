"""The claim loop: take conversations that are due, keep their leases alive, and hand them back."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Self

from store.errors import Unavailable
from store.records import ids
from store.records.change import Change
from store.records.resources import FORGET
from store.records.store import Store
from store.runs import leases, runs, steps
from store.runs.steps import Step
from store.upstream.client import Upstream
from workers import duties
from workers.driver import Driver

_POLL_SECONDS = 1.0
_SOON_SECONDS = 0.02
_BATCH = 16
_HANDOVER_SECONDS = 5


class Worker:
    def __init__(self, store: Store, upstream: Upstream) -> None:
        self._store = store
        self._upstream = upstream
        self._drivers: dict[Driver, asyncio.Task[None]] = {}
        self._stop_checks: set[asyncio.Task[None]] = set()
        self._is_stopping = False
        store.bus.on(runs.CANCEL, self._on_stop_signal)
        store.bus.on(FORGET, self._on_stop_signal)

    @classmethod
    @asynccontextmanager
    async def running(cls, store: Store, upstream: Upstream) -> AsyncIterator[Self]:
        """Work until the block ends, then finish what can be finished and hand over the rest."""
        worker = cls(store, upstream)
        claiming = asyncio.create_task(worker._claim_forever())
        background = [
            asyncio.create_task(worker._renew_forever()),
            asyncio.create_task(duties.perform_forever(store, upstream)),
        ]
        try:
            yield worker
        finally:
            worker._is_stopping = True
            store.bus.notify(runs.WORK)
            await claiming
            await worker.drain()
            leftovers = [*background, *worker._drivers.values(), *worker._stop_checks]
            for task in leftovers:
                task.cancel()
            await asyncio.gather(*leftovers, return_exceptions=True)

    async def offer(self, change: Change) -> None:
        """Start the conversation's work within the change that submits it, if there is room."""
        if self._free_slots() > 0:
            token = ids.random_id()
            if step := await steps.take(change, token):
                change.afterwards.append(lambda: self._drive(change.id, token, step))

    async def drain(self) -> None:
        """Start no more calls, wait for those in flight, then stop the rest for another worker."""
        self._is_stopping = True
        for driver in self._drivers:
            driver.hands_over = True
        for seconds in (self._store.config.drain_seconds, _HANDOVER_SECONDS):
            if self._drivers:
                await asyncio.wait(list(self._drivers.values()), timeout=seconds)
            for driver in self._drivers:
                driver.stop_call()

    def _free_slots(self) -> int:
        limit = self._store.config.worker_concurrency
        return 0 if self._is_stopping else limit - len(self._drivers)

    def _drive(self, conversation: int, token: int, step: Step | None) -> None:
        driver = Driver(self._store, self._upstream, conversation, token)
        driver.hands_over = self._is_stopping
        task = self._drivers[driver] = asyncio.create_task(driver.drive(step))
        task.add_done_callback(lambda _: self._release(driver))

    def _release(self, driver: Driver) -> None:
        was_full = self._free_slots() <= 0
        del self._drivers[driver]
        if was_full:
            self._store.bus.notify(runs.WORK)

    async def _claim_forever(self) -> None:
        with self._store.bus.listen(runs.WORK) as signal:
            while not self._is_stopping:
                try:
                    await signal.wait(await self._claim())
                except Exception as error:
                    duties.report("Claiming", error)
                    await self._wait_for_database()

    async def _claim(self) -> float:
        """Claim what is due, and give the seconds until it is worth looking again."""
        count = min(self._free_slots(), _BATCH)
        if count <= 0:
            return _POLL_SECONDS
        token, held = ids.random_id(), {driver.conversation for driver in self._drivers}
        claimed = await leases.claim(self._store, token, count, held)
        for conversation in claimed:
            self._drive(conversation, token, None)
        if claimed:  # What has just been claimed should not wait for a further read.
            return 0 if len(claimed) == count else _SOON_SECONDS
        due_in = await leases.seconds_until_due(self._store)
        return _POLL_SECONDS if due_in is None else max(_SOON_SECONDS, min(due_in, _POLL_SECONDS))

    async def _wait_for_database(self) -> None:
        """Wait out an outage, then let the holders of lapsed leases renew them first."""
        while not self._is_stopping:
            await asyncio.sleep(0.25)
            with suppress(Unavailable):
                await leases.seconds_until_due(self._store)
                await asyncio.sleep(2 * self._heartbeat_seconds())
                return

    def _heartbeat_seconds(self) -> float:
        return min(self._store.config.lease_seconds / 4, 1)

    async def _renew_forever(self) -> None:
        while True:
            await asyncio.sleep(self._heartbeat_seconds())
            if drivers := list(self._drivers):
                try:
                    await self._renew(drivers)
                except Exception as error:
                    duties.report("Renewing leases", error)

    async def _renew(self, drivers: list[Driver]) -> None:
        conversations = {driver.conversation for driver in drivers}
        revisions = await leases.renew(self._store, conversations, {d.token for d in drivers})
        # A change that this worker did not make may be a cancel whose signal was lost.
        for driver in drivers:
            revision = revisions.get(driver.conversation)
            if revision != driver.seen_revision:
                driver.seen_revision = revision
                self._check_for_stop(driver)

    def _on_stop_signal(self, conversation: str) -> None:
        for driver in self._drivers:
            if driver.conversation == int(conversation):
                self._check_for_stop(driver)

    def _check_for_stop(self, driver: Driver) -> None:
        task = asyncio.create_task(driver.stop_if_asked())
        self._stop_checks.add(task)
        task.add_done_callback(self._stop_checks.discard)
