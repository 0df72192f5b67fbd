"""Loading the latest views of many calls, and grouping calls that give the same answer."""

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

import msgspec
import sqlalchemy as sa

from store.audit.layout import BlockCounts
from store.audit.transitions import MAX_IN_HEADLINE, Presence, State, Transition, Transitions
from store.audit.visibility import CallPosition, CallView, Visibility
from store.calls import call_reports, view_versions
from store.calls.call_reports import StoredCall
from store.context import ranges
from store.context.message import Body
from store.context.ranges import Ranges
from store.db.statements import Query, among, columns, param, table
from store.db.tables.conversations import Call, Span
from store.files import given
from store.records import ids, offload, paging, spans
from store.records.paging import Paging
from store.records.snapshot import Snapshot

T = TypeVar("T", bound=Hashable)

PAGE_SECONDS = 3  # After this long a page of a scan ends where it has got to.
_CALLS_AT_ONCE = 128
_BODIES_AT_ONCE = 512

_call, _span = columns(Call), columns(Span)
_NUMBERED = Query(
    sa.select(table(Call))
    .where(_call.conversation == param("conversation"), among(_call.number, "numbers"))
    .order_by(_call.number)
)
_TIMELINE = Query(
    sa.select(_span.created_at, _span.last)
    .where(_span.conversation == param("conversation"))
    .order_by(_span.created_at)
)


class CallViewLoader:
    """Loads call views, reading each body once. `on_body` is called with each body read."""

    def __init__(
        self, snapshot: Snapshot, on_body: Callable[[int, Body], None] | None = None
    ) -> None:
        self.snapshot = snapshot
        self._on_body = on_body
        self._counts = BlockCounts()
        self._known = bytearray(b"\1")  # By body number; there is no body 0.
        self._paths: _Paths | None = None
        self._times: list[int] = []
        self._newest: list[int] = []

    async def calls(self, numbers: Iterable[int]) -> list[StoredCall]:
        """Those of these calls that exist, oldest first."""
        params = {"conversation": self.snapshot.id, "numbers": list(numbers)}
        rows = await self.snapshot.database.rows(Call, _NUMBERED, **params)
        return await call_reports.from_rows(self.snapshot, rows)

    async def load(self, calls: Sequence[StoredCall]) -> list[CallView]:
        paths = self._paths or await self._read_tree()
        later = await view_versions.of_calls(self.snapshot, [call.row.number for call in calls])
        latest = {row.call: row for row in later}
        replies = [call.outcome.body if call.outcome else 0 for call in calls]
        needed = set[tuple[int, int]]().union(*(call.recipe.bodies for call in calls))
        await self.read_bodies([*needed, *zip(replies, replies, strict=True)])
        views = []
        for call, reply_body in zip(calls, replies, strict=True):
            row, cause = call.row, "running" if call.row.status == "running" else "no_response"
            view = call.outcome.view if call.outcome else Visibility("unknown", "none", cause)
            if row.number in latest:
                view = view_versions.decode(latest[row.number]).view
            newest, is_complete = self._newest_at(row), _is_complete(call)
            place = CallPosition(row.number, row.parent, row.reply, reply_body, newest, is_complete)
            views.append(CallView(place, call.recipe, view, self._counts, paths.to))
        return views

    async def after(self, number: int) -> AsyncIterator[CallView]:
        """The views of the calls that follow call `number`, other than replays."""
        end = self.snapshot.row.calls + 1
        for start in range(number + 1, end, _CALLS_AT_ONCE):
            calls = await self.calls(range(start, min(start + _CALLS_AT_ONCE, end)))
            for view in await self.load([each for each in calls if not each.recipe.replay]):
                yield view

    async def read_bodies(self, wanted: Iterable[tuple[int, int]]) -> None:
        known, missing = self._known, []
        for first, last in sorted(wanted):
            known += bytes(max(last + 1 - len(known), 0))
            if (start := known.find(0, first, last + 1)) >= 0:
                missing += [n for n in ranges.expand(((start, last),)) if not known[n]]
                known[start : last + 1] = b"\1" * (last + 1 - start)
        for start in range(0, len(missing), _BODIES_AT_ONCE):
            numbers = missing[start : start + _BODIES_AT_ONCE]
            bodies = await self.snapshot.bodies(numbers, keep=False)
            await asyncio.sleep(0)  # Cached bodies come without a pause, and others are waiting.
            for number in numbers:
                self._counts.add(number, bodies[number].facts)
                if self._on_body:
                    body = await given.with_texts(self.snapshot, bodies[number])
                    await offload.for_bodies([body], partial(self._on_body, number, body))

    async def _read_tree(self) -> "_Paths":
        database, conversation = self.snapshot.database, self.snapshot.id
        forks = await spans.forks(database, conversation)
        if forks:  # Without them, whatever follows a call's parent was written after it.
            rows = await database.fetch(_TIMELINE, conversation=conversation)
            self._times = [row[0] for row in rows]
            self._newest = list(accumulate((row[1] for row in rows), max))
        self._paths = _Paths(forks)
        return self._paths

    def _newest_at(self, call: Call) -> int:
        if call.source == "import":  # Its messages carry the time of the import.
            return max(call.parent, call.reply - 1)
        written = bisect_right(self._times, call.started_at)
        return max(call.parent, self._newest[written - 1] if written else 0)


def _is_complete(call: StoredCall) -> bool:
    outcome = call.outcome
    if call.row.status != "completed" or not (outcome and outcome.body):
        return False
    return bool(outcome.response().get("stop_reason") != "refusal")


class _Paths:
    """Finds the path to a message. Calls share most of it, so a walk stops at the last path."""

    def __init__(self, forks: Sequence[tuple[int, int]]) -> None:
        self._forks = forks
        self._last: Ranges = ()
        self.to = lru_cache(_CALLS_AT_ONCE)(self._walk)

    def _walk(self, head: int) -> Ranges:
        own, shared = [], 0
        for first, last in spans.stretches(self._forks, head):
            own.append((first, last))
            place = bisect_left(self._last, (first,))
            if place < len(self._last) and self._last[place][0] == first:
                shared = place
                break
        self._last = self._last[:shared] + tuple(reversed(own))
        return self._last


class TransitionReport(msgspec.Struct, kw_only=True):
    call_id: str
    state: State
    basis: str
    cause: str | None
    summary_id: str | None
    summary_index: int
    explanation: str
    on_latest_branch: bool  # That of the last call which completed an answer.


class CallRange(NamedTuple, Generic[T]):
    first: int
    last: int
    verdict: T
    left: bool  # What was asked about is gone from `first`, and was in view before on its branch.


class CallRanges(NamedTuple, Generic[T]):
    headline: str
    transitions: list[TransitionReport]
    data: list[CallRange[T]]
    next_page: str | None


async def call_ranges(
    loader: CallViewLoader,
    query: Paging,
    judge: Callable[[CallView], T],
    presence: Callable[[T], Presence],
) -> CallRanges[T]:
    """A page of ranges of calls with one verdict. The headline always covers all the calls."""
    done = query.position(paging.Number, 0)
    found: list[CallRange[T]] = []
    transitions = Transitions()
    async for view in loader.after(0):
        verdict = judge(view)
        made = transitions.add(view, presence(verdict))
        left = made is not None and made.was_in_view and made.presence.state == "gone"
        if view.call <= done or len(found) > query.limit:
            continue
        if found and (found[-1].last, found[-1].verdict) == (view.call - 1, verdict) and not left:
            found[-1] = found[-1]._replace(last=view.call)
        else:
            found.append(CallRange(view.call, view.call, verdict, left))
    shown, latest = found[: query.limit], transitions.on_latest_branch
    return CallRanges(
        transitions.headline(),
        [_report(loader.snapshot, each, each in latest) for each in transitions.found],
        shown,
        paging.token(shown[-1].last) if len(found) > len(shown) else None,
    )


def headline_omits_some(transitions: Sequence[TransitionReport]) -> bool:
    """Whether the headline may leave out some of these transitions."""
    return len(transitions) > MAX_IN_HEADLINE or not all(t.on_latest_branch for t in transitions)


def _report(snapshot: Snapshot, made: Transition, on_latest_branch: bool) -> TransitionReport:
    state, basis, cause, summary = made.presence
    return TransitionReport(
        call_id=ids.call_id(snapshot.id, made.call),
        state=state,
        basis=basis,
        cause=cause,
        summary_id=ids.optional_message_id(snapshot.id, summary.message),
        summary_index=summary.block,
        explanation=made.sentence(),
        on_latest_branch=on_latest_branch,
    )
