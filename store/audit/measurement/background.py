"""Measuring, for the tenants that ask for it, each call at which the cleared count changed.

A tenant has one turn every TURN_SECONDS, whichever worker takes it, and a turn measures one call at
most. The work is found from the conversations that changed lately, so recording a call does nothing
for it, and a conversation is left alone until it is quiet.
"""

import asyncio
from contextlib import suppress

import sqlalchemy as sa

from store.audit.measurement import measuring
from store.calls import call_reports, view_versions
from store.calls.call_reports import StoredCall
from store.context.view.edits import read_report
from store.db import Stale
from store.db.statements import Query, changed, columns, insert_missing, new, param, table, update
from store.db.tables.audit import MeasuredThrough, MeasuringTurn
from store.db.tables.conversations import Conversation
from store.errors import Corrupt, Erased
from store.records import clock
from store.records.callers import WORKER
from store.records.change import Change
from store.records.store import Store
from store.upstream.client import Upstream

TURN_SECONDS = 10
QUIET_SECONDS = 10  # Also far longer than a change takes to commit, so that none is passed over.
_LONGEST_TURN_SECONDS = 600
_CONVERSATIONS_AT_ONCE = 100
_CALLS_AT_ONCE = 256

_conversation, _through = columns(Conversation), columns(MeasuredThrough)
_PENDING = Query(
    sa.select(_conversation.id, _conversation.updated_at)
    .outerjoin(table(MeasuredThrough), _through.conversation == _conversation.id)
    .where(
        _conversation.tenant == param("tenant"),
        _conversation.updated_at.between(param("since"), param("until")),
        _conversation.erased_at.is_(None),
        _conversation.cleared_calls > 0,
        _conversation.uncertain_calls > 0,
        sa.or_(_through.call.is_(None), _through.call < _conversation.calls),
    )
    .order_by(_conversation.updated_at)
    .limit(_CONVERSATIONS_AT_ONCE)
)


async def take_turn(store: Store, upstream: Upstream, tenant: int) -> None:
    """Measure at most one call, if the tenant's turn is due and no other worker takes it."""
    turn = await _claim(store, tenant)
    if turn is None:
        return
    through_at = turn.through_at
    try:
        # What has waited for a day is given up, which bounds both the backlog and this query.
        since = max(through_at, clock.now() - clock.DAY)
        until = clock.after(-QUIET_SECONDS, clock.now())
        pending = await store.database.fetch(_PENDING, tenant=tenant, since=since, until=until)
        through_at = pending[0][1] if pending else until
        async with asyncio.timeout(_LONGEST_TURN_SECONDS):
            for conversation, _ in pending:
                # Damage is for `verify` to name. Here it must not hold up the other conversations.
                with suppress(Erased, Corrupt):
                    if await _measure_next(store, upstream, conversation):
                        break
    finally:
        ended = changed(turn, due_at=clock.after(TURN_SECONDS, clock.now()), through_at=through_at)
        await store.database.commit([update(turn, ended, expect=("due_at",))])


async def _claim(store: Store, tenant: int) -> MeasuringTurn | None:
    now, database = clock.now(), store.database
    before = await database.get(MeasuringTurn, tenant=tenant)
    if before and before.due_at > now:
        return None
    due_at = clock.after(_LONGEST_TURN_SECONDS + TURN_SECONDS, now)
    turn = new(
        MeasuringTurn, tenant=tenant, due_at=due_at, through_at=before.through_at if before else 0
    )
    try:
        guard = update(before, turn, expect=("due_at",)) if before else insert_missing(turn)
        await database.commit([], guard)
    except Stale:
        return None
    return turn


async def _measure_next(store: Store, upstream: Upstream, conversation: int) -> bool:
    """Measure a conversation's next call that needs it. True if there was one."""
    snapshot = await store.read(WORKER, conversation)
    if snapshot.row.due_at is not None:
        return False
    before = await store.database.get(MeasuredThrough, conversation=conversation)
    done, cleared = (before.call, before.cleared) if before else (0, 0)
    start, due = done, None
    while due is None and (calls := await call_reports.after(snapshot, done, _CALLS_AT_ONCE)):
        if any(call.row.status == "running" for call in calls):
            break
        for call in calls:
            done, count = call.row.number, _cleared_count(call)
            if count not in (None, cleared) and not call.recipe.replay:
                cleared = count or 0
                if await _is_in_doubt(call):
                    due = call
                    break
    after = new(MeasuredThrough, conversation=conversation, call=done, cleared=cleared)

    async def note(change: Change) -> None:
        change.writes.append(update(before, after) if before else insert_missing(after))

    if done > start:
        # Noted first, so that a call that cannot be measured is not sent upstream over and over.
        await store.change(WORKER, conversation, note)
    if due:
        await measuring.attempt(upstream, WORKER, due)
    return due is not None


def _cleared_count(call: StoredCall) -> int | None:
    applied = {"context_management": {"applied_edits": call.report().applied_edits}}
    tally = read_report(applied, ended=True).tools
    return tally.count if tally else None


async def _is_in_doubt(call: StoredCall) -> bool:
    row = call.row
    return bool(row.uncertain) and not await view_versions.of_calls(call.snapshot, [row.number])
