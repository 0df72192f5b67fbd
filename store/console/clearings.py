"""What each clearing cost in cache writes, beside what it may have saved.

Clearing changes the prompt in the middle, so the cache is written again from there. The tokens
are the API's own figures. The amounts are estimates: they compare with a call that was never made.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from datetime import datetime

from store.audit import timeline
from store.audit.call_views import CallViewLoader
from store.audit.timeline import Step
from store.calls.call_reports import StoredCall
from store.console import edits
from store.context.billing.prices import Prices
from store.context.models import base_name
from store.conversations import listing
from store.records import clock, ids, paging
from store.records.callers import Caller
from store.records.snapshot import Snapshot
from store.records.store import Store
from store.usage.totals import UsageQuery, has_calls

_CACHE_LIFETIME = 5 * 60 * clock.SECOND
_AT_ONCE = 50


@dataclass(frozen=True, slots=True)
class ClearingEstimate:
    extra_cost: int  # The cost of writing again what would have been read from the cache.
    saving: int  # The cost of the tokens that were no longer read.

    @property
    def net(self) -> int:
        return self.saving - self.extra_cost


@dataclass(frozen=True, slots=True)
class Clearing:
    call_id: str
    conversation_id: str
    title: str
    at: datetime
    simulated: bool
    freed_tokens: int  # 0 if the API reported none, as with a model's own removal of thinking.
    cache_write_tokens: int
    rewritten_tokens: int  # The written tokens that were not new to the conversation.
    calls: int  # The calls that read the smaller context, from this one to the next summary.
    was_cold: bool  # The cache may have expired anyway.
    estimate: ClearingEstimate | None


async def find(
    store: Store, caller: Caller, query: UsageQuery, skip: int = 0
) -> AsyncGenerator[Clearing, None]:
    """The clearings in scope, newest first, from the most recently changed conversation on."""
    period = query.period()
    async for snapshot in _conversations(store, caller, query):
        steps = await timeline.read(snapshot)
        found = [
            (step, calls)
            for step, calls in _clearing_steps(steps)
            if period.overlaps(step.started_at)
            and base_name(query.model or step.model) == base_name(step.model)
        ]
        for start in range(skip, len(found), _AT_ONCE):
            batch = found[start : start + _AT_ONCE]
            numbers = {number for step, _ in batch for number in (step.number, step.previous)}
            opened = {
                call.row.number: call for call in await CallViewLoader(snapshot).calls(numbers)
            }
            for step, calls in batch:
                yield _clearing(opened[step.number], opened.get(step.previous), calls, store.prices)
        skip = max(skip - len(found), 0)


async def _conversations(
    store: Store, caller: Caller, query: UsageQuery
) -> AsyncIterator[Snapshot]:
    if query.conversation:
        snapshot = await store.read(caller, ids.parse_conversation(query.conversation))
        if query.user in (None, snapshot.row.user):
            yield snapshot
        return
    wanted = listing.ListQuery(user=query.user, was_cleared=True, hidden=None)
    called = has_calls(caller, query)
    async for page in paging.pages(lambda q: listing.page(store, caller, q, called), wanted):
        for conversation in page.data:
            yield await store.read(caller, ids.parse_conversation(conversation.id))


def _clearing_steps(steps: list[Step]) -> list[tuple[Step, int]]:
    found, calls = [], 0
    for step in reversed(steps):
        calls = 1 if step.compacted else calls + step.is_answered_turn
        if step.cleared_more:
            found.append((step, calls))
    return found


def _clearing(
    call: StoredCall, previous: StoredCall | None, calls: int, prices: Prices
) -> Clearing:
    row, at = call.row, clock.shown(call.row.started_at)
    freed, written = edits.cleared_tokens(call.report()), row.cache_creation_input_tokens
    rewritten, was_cold = 0, False
    if previous:
        # A report repeats earlier clearings, unless the request now starts at a newer summary.
        if previous.recipe.summary == call.recipe.summary:
            freed = max(freed - edits.cleared_tokens(previous.report()), 0)
        growth = max(row.context_tokens + freed - previous.row.context_tokens, 0)
        rewritten = max(written - growth, 0)
        was_cold = row.started_at - previous.row.started_at > _CACHE_LIFETIME
    estimate = None
    if freed and not row.lower_bounds and (price := prices.on(row.model, at.date())):
        rates = price.rates(row.context_tokens)
        extra = rates.cost(0, 0, write_5m=rewritten) - rates.cost(0, 0, read=rewritten)
        is_cached = written or row.cache_read_input_tokens
        each = rates.cost(0, 0, read=freed) if is_cached else rates.cost(freed, 0)
        estimate = ClearingEstimate(int(extra), int(each) * calls)
    return Clearing(
        call_id=call.public_id,
        conversation_id=call.snapshot.public_id,
        title=call.snapshot.row.title,
        at=at,
        simulated=bool(row.simulated),
        freed_tokens=freed,
        cache_write_tokens=written,
        rewritten_tokens=rewritten,
        calls=calls,
        was_cold=was_cold,
        estimate=estimate,
    )
