"""Driving one leased conversation: do a step, record it, and be given the next."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from store.calls.calls import CallLost
from store.context.responses.sse import frame
from store.errors import Erased, NotFound, Unavailable
from store.ingest import recording
from store.records import ids
from store.records.callers import WORKER
from store.records.change import Change
from store.records.run_state import decode_run
from store.records.store import Store
from store.runs import conclusions, live, prefix_fit, steps
from store.runs.steps import AskAboutModel, FindFit, Send, Step, UseTools
from store.upstream.capture import Capture
from store.upstream.client import MESSAGES, Outgoing, Upstream
from workers import duties, tools

_COMPACTING = frame("compacting", {"type": "compacting"})
_ERROR = b"event: error"
_NOTABLE = (b"event: content_block_start", _ERROR)


class Driver:
    def __init__(self, store: Store, upstream: Upstream, conversation: int, token: int) -> None:
        self.conversation = conversation
        self.token = token
        self.hands_over = False
        self.seen_revision: int | None = None
        self._store = store
        self._upstream = upstream
        self._in_flight: tuple[Send, asyncio.Timeout] | None = None

    async def drive(self, step: Step | None) -> None:
        try:
            step = step or await self._advance()
            while step is not None:
                try:
                    step = await self._do(step)
                except Unavailable:
                    step = await self._advance()
                except CallLost as error:
                    duties.logger.warning("%s", error)
                    step = await self._advance()
        except Exception as error:
            await self._abort(error)

    async def _abort(self, error: Exception) -> None:
        name = ids.conversation_id(self.conversation)
        # Should this fail too, the lease lapses and another worker tries.
        with suppress(Exception):
            try:
                await self._store.change(
                    WORKER, self.conversation, lambda change: steps.abort(change, self.token)
                )
            except NotFound:
                duties.logger.warning("The database has lost %s in a failover.", name)
                return
        duties.report(f"Driving {name}", error)

    def stop_call(self) -> None:
        if self._in_flight and not self._in_flight[1].expired():
            self._in_flight[1].reschedule(0)

    async def stop_if_asked(self) -> None:
        """Stop the call in flight if its run was cancelled or its conversation erased."""
        flight = self._in_flight
        if flight is None:
            return
        try:
            rows = (await self._store.read(WORKER, self.conversation)).open_runs
            is_wanted = any(
                row.number == flight[0].run and not decode_run(row.state).cancel for row in rows
            )
        except (Erased, NotFound):
            is_wanted = False
        except Unavailable:
            self.seen_revision = None
            return
        if not is_wanted and self._in_flight is flight:
            self.stop_call()

    async def _do(self, step: Step) -> Step | None:
        match step:
            case Send():
                return await self._send(step)
            case UseTools():
                return await self._advance(lambda change: tools.use(change, self.token, step.run))
            case AskAboutModel():
                await self._upstream.learn_about(step.tenant, step.model)
                return await self._advance()
            case FindFit():
                return await self._find_fit(step)

    async def _send(self, step: Send) -> Step | None:
        cipher = await live.cipher(self._store.database, self.conversation)
        capture, log = Capture(step.tokens), _LiveLog(self._store, step, cipher)
        request = step.call.request
        outgoing = Outgoing(MESSAGES, request.unmasked(step.tokens), request.recipe.all_headers())
        self.seen_revision = step.call.revision
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as scope:
                self._in_flight = (step, scope)
                try:
                    # Pings keep a stream from stalling, but the API gives up within the hour.
                    async with asyncio.timeout(self._store.config.gateway_deadline_seconds):
                        await self._upstream.send(step.call.tenant, outgoing, capture, log)
                except TimeoutError:
                    capture.time_out()
                finally:
                    self._in_flight = None
        exchange = capture.exchange(stopped=scope.expired())

        async def conclude(change: Change) -> None:
            log.is_erased = change.row.erased_at is not None
            await conclusions.conclude(change, self.token, step, exchange)

        try:
            return await self._advance(conclude)
        except NotFound:  # A failover has lost the call, or its whole conversation.
            await recording.record_lost_run_call(self._store, step, exchange)
            raise
        finally:
            await log.close()

    async def _find_fit(self, step: FindFit) -> Step | None:
        keep_from = await prefix_fit.longest_fit(self._upstream, step)

        async def choose(change: Change) -> None:
            run = change.runs.get(step.run)
            if change.row.lease == self.token and run and run.summarising:
                run.summarising.fit, run.summarising.keep_from = False, keep_from or 0
                run.summarising.may_shorten = True
                if keep_from is None:
                    run.fail("no_fit", conclusions.NO_FIT)

        return await self._advance(choose)

    async def _advance(
        self, record: Callable[[Change], Awaitable[None]] | None = None
    ) -> Step | None:
        """Record a step's result and begin the next, in one change, however long that takes."""

        async def work(change: Change) -> Step | None:
            if record:
                await record(change)
            return await steps.advance(change, self.token, hand_over=self.hands_over)

        return await self._store.change_until_stored(WORKER, self.conversation, work)


class _LiveLog:
    """A reply's events on the bus. A summary made on demand has none: it comes in one piece."""

    def __init__(self, store: Store, step: Send, cipher: AESGCM | None) -> None:
        self.is_erased = False
        self._bus = store.bus
        self._cipher = cipher
        row = step.call.row
        self._name = live.log(row.conversation, row.number, live.attempt(row.started_at))
        self._is_reply = bool(step.message)
        self._count = 0
        if self._is_reply:
            self._append([])

    async def on_start(self, response: object) -> None:
        pass

    async def on_data(self, chunk: bytes, events: list[bytes]) -> None:
        self._publish(events)

    def on_end(self, events: list[bytes]) -> None:
        self._publish(events)

    def _publish(self, frames: list[bytes]) -> None:
        shown = []
        for each in frames if self._is_reply else ():
            if each.startswith(_NOTABLE):
                # An error ends this attempt, not the run; readers get a reset or the run's error.
                if each.startswith(_ERROR):
                    continue
                if b'"compaction"' in each[:120]:
                    shown.append(_COMPACTING)
            shown.append(each)
        self._append(shown)

    async def close(self) -> None:
        if self.is_erased:
            await self._bus.forget(self._name)
        elif self._is_reply:
            self._append([live.END])
            self._bus.retire(self._name)

    def _append(self, frames: list[bytes]) -> None:
        if self._cipher:
            self._bus.append(self._name, self._count, frames, cipher=self._cipher)
        self._count += len(frames)
