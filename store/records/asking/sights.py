"""What each of many calls had of a conversation, by the latest version of its view."""

import asyncio
import time
from bisect import bisect_left, bisect_right
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

import sqlalchemy as sa

from store.context import ranges
from store.context.asking.layout import Shapes
from store.context.asking.sight import Fate, Place, Sight
from store.context.message import Body
from store.context.ranges import Ranges
from store.records import paging
from store.records.calling import call_reports, view_versions
from store.records.calling.call_reports import StoredCall
from store.records.database.statements import Query, among, columns, param, table
from store.records.paging import Paging
from store.records.snapshot import Snapshot
from store.records.storage import spans
from store.records.tables.conversations import Call, Span

T = TypeVar("T", bound=Hashable)

PAGE_SECONDS = 3  # After this long a page ends where it has got to.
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


class Sights:
    """Reads each body once, for its facts. `on_body` is shown every body that is read."""

    def __init__(
        self, snapshot: Snapshot, on_body: Callable[[int, Body], None] | None = None
    ) -> None:
        self.snapshot = snapshot
        self._on_body = on_body
        self._shapes = Shapes()
        self._known = bytearray(b"\1")  # By body number; there is no body 0.
        self._paths: _Paths | None = None
        self._times: list[int] = []
        self._newest: list[int] = []

    async def of(self, numbers: Iterable[int]) -> list[Sight]:
        return await self.over(await self.calls(numbers))

    async def calls(self, numbers: Iterable[int]) -> list[StoredCall]:
        """Those of these calls that exist, oldest first."""
        params = {"conversation": self.snapshot.id, "numbers": list(numbers)}
        rows = await self.snapshot.database.rows(Call, _NUMBERED, **params)
        return await call_reports.opened(self.snapshot, rows)

    async def over(self, calls: Sequence[StoredCall]) -> list[Sight]:
        paths = self._paths or await self._read_tree()
        later = await view_versions.of_calls(self.snapshot, [call.row.number for call in calls])
        latest = {row.call: row for row in later}
        replies = [call.outcome.body if call.outcome else 0 for call in calls]
        needed = set[tuple[int, int]]().union(*(call.recipe.bodies for call in calls))
        await self.read_bodies([*needed, *zip(replies, replies, strict=True)])
        sights = []
        for call, reply_body in zip(calls, replies, strict=True):
            row, cause = call.row, "running" if call.row.status == "running" else "no_response"
            view = call.outcome.view if call.outcome else Fate("unknown", "none", cause)
            if row.number in latest:
                view = view_versions.opened(latest[row.number]).view
            place = Place(row.number, row.parent, row.reply, reply_body, self._newest_at(row))
            sights.append(Sight(place, call.recipe, view, self._shapes, paths.to))
        return sights

    async def after(self, number: int) -> AsyncIterator[Sight]:
        """The sights of the calls that follow call `number`."""
        end = self.snapshot.row.calls + 1
        for start in range(number + 1, end, _CALLS_AT_ONCE):
            for sight in await self.of(range(start, min(start + _CALLS_AT_ONCE, end))):
                yield sight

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
                self._shapes.add(number, bodies[number].facts)
                if self._on_body:
                    self._on_body(number, bodies[number])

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


class _Paths:
    """Calls mostly go on from one another, so a path is walked only until it joins the last."""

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


class CallRange(NamedTuple, Generic[T]):
    first: int
    last: int
    verdict: T
    left: bool  # What was asked about is out of view from `first`, and was in view before.


async def call_ranges(
    sights: Sights,
    query: Paging,
    judge: Callable[[Sight], T],
    is_in_view: Callable[[T], bool | None],
) -> tuple[list[CallRange[T]], str | None]:
    """A page of runs of calls with one verdict. `is_in_view` is None where a call does not say."""
    done, was_in_view = query.position(tuple[paging.Number, bool], (0, False))
    found: list[CallRange[T]] = []
    deadline = time.monotonic() + PAGE_SECONDS
    async for sight in sights.after(done):
        verdict = judge(sight)
        if found and found[-1].verdict == verdict:
            found[-1] = found[-1]._replace(last=sight.call)
        elif len(found) == query.limit:
            break
        else:
            in_view = is_in_view(verdict)
            found.append(
                CallRange(sight.call, sight.call, verdict, was_in_view and in_view is False)
            )
            was_in_view = was_in_view if in_view is None else in_view
        done = sight.call
        if time.monotonic() > deadline:
            break
    has_more = bool(found) and done < sights.snapshot.row.calls
    return found, paging.token((done, was_in_view)) if has_more else None
