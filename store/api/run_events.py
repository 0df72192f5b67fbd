"""A run's events, for any number of readers through any process, with no gap and no repeat.

A reply is followed live while the bus has it, and replayed from the store when it does not. An
event's id is the reader's whole state, so any process can go on from it. A reader who holds part of
an attempt that cannot be continued gets `reset`, and then the message afresh. Each reader pulls at
its own pace, so a slow one holds nothing up and nothing piles up for it.
"""

import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec

from store.access.revocation import RevocationWatcher
from store.api import display_form, errors
from store.bus.base import RETIRED_SECONDS
from store.calls import call_reports
from store.context import display, wire
from store.context.responses.exchange import content_of
from store.context.responses.replay import unfold
from store.context.responses.sse import frame, parse_frame
from store.conversations import transcript
from store.db.tables.conversations import Call
from store.errors import InvalidInput, OnRecordError, Unauthenticated, Unavailable
from store.records import clock, ids
from store.records.callers import Caller
from store.records.change import run_topic
from store.records.run_state import Run, decode_run
from store.records.snapshot import Snapshot
from store.records.spans import Node
from store.records.store import Store
from store.runs import live, run_reports
from store.runs.run_reports import POLL_SECONDS

_ID = re.compile(r"([0-9]{1,9})-([0-9]{1,9})(?:\.([0-9]{1,9}))?-([0-9]{1,9})")
_KEEP_ALIVE = b": waiting\n\n"
_COMPACTING = frame("compacting", {"type": "compacting"})
# A stored reply's last live events may still be with their writer, who has to be asked for them.
_STRAGGLER_SECONDS = 1.0
_NOTICEABLE_SECONDS = 0.2  # A shorter wait for a retry is not worth an event.


class EventPosition(NamedTuple):
    """A reader's place: it has every message before `message`, and `events` events of that one."""

    message: int = 0
    call: int = 0  # The attempt that those events are from; 0 for a replay.
    events: int = 0
    attempt: int = 0  # Which of the calls that have had that number, should there be several.

    def __str__(self) -> str:
        source = _source(self.message, self.call, self.attempt).decode()
        return "end" if self == _END else f"{source}-{self.events}"

    @staticmethod
    def parse(event_id: str, run: Run) -> "EventPosition":
        """Parse an event's id. One from another run is refused, since it would skip events."""
        if event_id == str(_END) and not run.is_open:
            return _END
        if found := _ID.fullmatch(event_id):
            message, call, attempt, events = map(int, found.groups("0"))
            at = EventPosition(message, call, events, attempt)
            messages = {0, *run.produced, *(number + 1 for number in run.produced)}
            if at.call in run.calls or (not at.call and at.message in messages):
                return at
        raise InvalidInput("Last-Event-ID: must be the id of an event of this run.")


_END = EventPosition(-1)


def _source(message: int, call: int, attempt: int) -> bytes:
    """The start of the ids of one attempt's events."""
    return b"%d-%d.%d" % (message, call, attempt) if attempt else b"%d-%d" % (message, call)


@dataclass
class EventReader:
    """One reader's stream of a run's events, from the start or from `_after`."""

    _store: Store
    _caller: Caller
    _conversation: int
    _run: int
    _after: EventPosition | None
    _is_display: bool
    _log: Literal["ended", "lost", "quiet"] = "quiet"  # Why `_follow` last stopped.

    def __post_init__(self) -> None:
        self._at = self._after or EventPosition()

    async def stream(self) -> AsyncIterator[bytes]:
        """The events as SSE, with a comment whenever there has been nothing to send for a while."""
        sent_at = time.monotonic()
        refusals: list[Unauthenticated] = []
        try:
            with self._store.shared(RevocationWatcher).watch(self._caller, refusals.append):
                async for events in self._events():
                    if refusals:
                        raise refusals[0]
                    if events or time.monotonic() - sent_at > POLL_SECONDS / 2:
                        yield events or _KEEP_ALIVE
                        sent_at = time.monotonic()
        except Unavailable:
            return  # The reader reconnects with its last id.
        except OnRecordError as error:
            shown = display_form.error(error) if self._is_display else error
            yield frame("error", msgspec.to_builtins(errors.body(shown)))

    async def _events(self) -> AsyncIterator[bytes]:
        if self._after is None:
            yield self._event("run_start", run_id=ids.run_id(self._conversation, self._run))
        row, cached, retry_at = None, None, 0
        with self._store.bus.listen(run_topic(self._conversation)) as moved:
            while self._at != _END:
                where = (self._store, self._caller, self._conversation, self._run)
                if (snapshot := await run_reports.reread(*where)) is None:
                    yield b""
                    continue
                row = await run_reports.find_again(snapshot, self._run, row)
                if snapshot.cached is not cached and await self._has_lost_call():
                    yield self._reset()
                cached = snapshot.cached
                run = decode_run(row.state)
                async for events in self._catch_up(snapshot, run):
                    yield events
                if not run.is_open:
                    report, self._at = await run_reports.report(snapshot, row), _END
                    shown = (
                        await display_form.run(snapshot, self._caller, report)
                        if self._is_display
                        else report
                    )
                    yield self._event("run_end", run=shown)
                    return
                if run.call and not run.summarising:
                    attempt = EventPosition(run.reply, run.call, 0, run.attempt)
                    async for events in self._follow(attempt, POLL_SECONDS):
                        yield events
                    if self._log == "quiet":  # Its worker may be gone: see how the run stands.
                        yield b""
                        continue
                elif run.call and self._at.call != run.call:
                    self._at = EventPosition(self._at.message, run.call)
                    yield self._event("compacting")
                elif run.not_before != retry_at:
                    retry_at = run.not_before
                    if (wait := (retry_at - clock.now()) / clock.SECOND) > _NOTICEABLE_SECONDS:
                        yield self._event("retrying", seconds=round(wait, 1))
                if not await moved.wait(POLL_SECONDS):
                    yield b""

    async def _catch_up(self, snapshot: Snapshot, run: Run) -> AsyncIterator[bytes]:
        """Everything of the run that is stored and that the reader lacks."""
        for node in await snapshot.nodes([n for n in run.produced if n >= self._at.message]):
            (message,) = await snapshot.messages([node], keep=False)
            report = transcript.report(snapshot, node, message)
            shown = (
                await display_form.messages(snapshot, self._caller, [report])
                if self._is_display
                else [report]
            )
            if not shown:  # A page need not keep an empty reply for a tool call.
                yield self._reset()
                self._at = EventPosition(node.number + 1)
                continue
            call = node.span.call
            is_live = call and self._has_part_of(node.number, call)
            if is_live:
                age = (clock.now() - node.span.created_at) / clock.SECOND
                patience = _STRAGGLER_SECONDS if age < RETIRED_SECONDS else 0
                async for events in self._follow(self._at, patience):
                    yield events
            if not (is_live and self._log == "ended"):
                yield await self._replay(snapshot, node, message.raw)
            self._at = EventPosition(node.number + 1)
            yield self._event("message_stored", message=shown[0])
        if self._at.events and self._at.call != run.call:
            yield self._reset()

    async def _has_lost_call(self) -> bool:
        """Whether the reader has part of a reply whose call a failover has taken off the record."""
        if not (self._at.call and self._at.events):
            return False
        key = {"conversation": self._conversation, "number": self._at.call}
        call = await self._store.database.get(Call, **key)
        return call is None or live.attempt(call.started_at) != self._at.attempt

    async def _follow(self, of: EventPosition, patience: float) -> AsyncIterator[bytes]:
        """Read an attempt's log until it ends, proves lost, or is quiet for `patience` seconds."""
        message, call, _, attempt = of
        name, read = live.log(self._conversation, call, attempt), self._store.bus.read
        if not (cipher := await live.cipher(self._store.database, self._conversation)):
            self._log = "lost"
            return
        with self._store.bus.listen(name) as grown:
            is_begun = self._has_part_of(message, call)
            while True:
                # `reply_start` is the one event that is not in the log.
                frames = await read(name, self._at.events - 1 if is_begun else 0, cipher=cipher)
                if not frames:
                    self._log = "lost" if frames is None else "quiet"
                    if frames is None or not await grown.wait(patience):
                        return
                    continue
                has_ended = frames[-1] == live.END
                if frames := frames[:-1] if has_ended else frames:
                    if not is_begun:
                        self._at, is_begun = EventPosition(message, call, 0, attempt), True
                        frames = [self._reply_start(message, call), *frames]
                    yield self._advance(frames)
                if has_ended:
                    self._log = "ended"
                    return

    async def _replay(self, snapshot: Snapshot, node: Node, raw: bytes) -> bytes:
        """A stored reply as the model's events. Other messages have none."""
        reset = b"" if self._has_part_of(node.number, 0) else self._reset()
        if not node.span.call:
            return reset
        outcome = (await call_reports.numbered(snapshot, node.span.call)).outcome
        before, after = (outcome.before, outcome.after) if outcome else ('{"content":', "}")
        frames = unfold(before.encode() + content_of(raw) + after.encode())
        had = self._at.events
        self._at = EventPosition(node.number, 0, had)
        return reset + self._advance(
            [self._reply_start(node.number, node.span.call), *frames][had:]
        )

    def _has_part_of(self, message: int, call: int) -> bool:
        return self._at.events > 0 and (self._at.message, self._at.call) == (message, call)

    def _advance(self, frames: list[bytes]) -> bytes:
        message, call, had, attempt = self._at
        self._at = EventPosition(message, call, had + len(frames), attempt)
        source = _source(message, call, attempt)
        shown = map(_display_event, frames) if self._is_display else frames
        numbered = enumerate(shown, had + 1)
        return b"".join([b"id: %b-%d\n%b" % (source, n, f) for n, f in numbered if f])

    def _reset(self) -> bytes:
        if not self._at.events:
            return b""
        self._at = self._at._replace(events=0)
        return self._event("reset", message_id=ids.message_id(self._conversation, self._at.message))

    def _reply_start(self, message: int, call: int) -> bytes:
        data = {"type": "reply_start", "message_id": ids.message_id(self._conversation, message)}
        if not self._is_display:
            data["call_id"] = ids.call_id(self._conversation, call)
        return frame("reply_start", data)

    def _event(self, name: str, **data: object) -> bytes:
        return b"id: %b\n%b" % (str(self._at).encode(), frame(name, {"type": name, **data}))


def _display_event(event: bytes) -> bytes:
    """What an end user is shown of one event of a reply. For most, that is nothing."""
    name, data = parse_frame(event)
    if name == "compacting":
        return _COMPACTING
    if name == "reply_start":
        return event
    try:
        delta = display.text_delta(wire.decode(data, dict))
    except InvalidInput:  # The attempt fails on it too, and a reset follows.
        return b""
    return frame("content_block_delta", delta) if delta else b""
