"""The commit that erases: content and salt go, while events, amounts and hashes stay.

Content is found by convention, so a new table is covered without being listed here: by a column
named `conversation`, or for a user's data outside conversations by `tenant` and `user`. Every
erasure also moves the tenant's chain in the same commit, which orders it against holds.
"""

from functools import cache
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace
from sqlmodel import SQLModel

from store.calls import calls
from store.context import wire
from store.db import Database
from store.db.statements import (
    Query,
    Write,
    among,
    changed,
    columns,
    guarded,
    insert,
    new,
    param,
    table,
)
from store.db.tables.conversations import Call, Conversation
from store.db.tables.ledger import JournalEntry
from store.db.tables.retention import Disclosure, Mention, Sweep
from store.db.tables.usage import ConversationTally, Tally
from store.memory import memory
from store.records import clock, committed, journal
from store.records.callers import Caller
from store.records.change import Change
from store.records.journal import TenantChange
from store.records.store import Store
from store.retention import holds, obstacles
from store.retention.obstacles import Kept
from store.usage.tallies import Tallies

_CALLS_AT_A_TIME = 256
# These keep their rows, and lose only what is content.
_EMPTIED = {
    table(model)
    for model in (Conversation, Call, JournalEntry, Disclosure, Tally, ConversationTally)
}
_call = columns(Call)
_entry = columns(JournalEntry)


def _of_conversation(target: sa.Table) -> list[Any]:
    # Here and below, the literal lets the planner choose a partial index.
    column = target.c.conversation
    return [column == param("id"), column != sa.literal_column("0")]


def _of_user(target: sa.Table) -> list[Any]:
    """Match a user's own rows. Those of a conversation go with it, or stay if it is held."""
    row = target.c
    found = [
        row.tenant == param("id"),
        row.user == param("who"),
        row.user != sa.literal_column("''"),
    ]
    if "conversation" in row:
        found.append(sa.func.coalesce(row.conversation, 0) == 0)
    return found


def _unless_writer_stays(target: sa.Table) -> list[Any]:
    """Spare the memory writes of a conversation that began during its user's erasure."""
    if "writer" not in target.c:
        return []
    row = columns(Conversation)
    return [~sa.exists().where(row.id == target.c.writer, row.erased_at.is_(None))]


def _tables(*names: str) -> list[sa.Table]:
    every = SQLModel.metadata.sorted_tables
    return [each for each in every if each not in _EMPTIED and set(names) <= set(each.c.keys())]


@cache
def _conversation_deletes() -> list[Query]:
    return [
        guarded(sa.delete(each).where(*_of_conversation(each))) for each in _tables("conversation")
    ]


_EMPTY_CALLS = guarded(
    sa.update(table(Call))
    .where(*_of_conversation(table(Call)))
    .values(digest=sa.null(), request=sa.null(), outcome=sa.null())
)
_ENDED_CALLS = Query(
    sa.select(table(Call))
    .where(_call.conversation == param("id"), _call.number.between(param("first"), param("last")))
    .where(_call.status != "running")
    .order_by(_call.number)
)
_erasable = sa.select(_entry.seq, _entry.kind).where(
    _entry.salt != b"", *(_entry.kind != kind for kind in journal.ERASURES)
)
_mentions = sa.select(columns(Mention).seq).where(columns(Mention).conversation == param("id"))
_ENTRIES_OF_CONVERSATION = Query(
    sa.union(
        _erasable.where(*_of_conversation(table(JournalEntry))),
        _erasable.where(_entry.tenant == param("tenant"), _entry.seq.in_(_mentions)),
    )
)
_ENTRIES_OF_USER = Query(_erasable.where(*_of_user(table(JournalEntry))))
_disclosure = columns(Disclosure)
# Who was shown a conversation stays on record, unless the entry would tell whose it was.
_UNLINK_FROM_USER = guarded(
    sa.delete(table(Disclosure)).where(
        _disclosure.conversation == param("id"),
        sa.exists().where(
            _entry.tenant == _disclosure.tenant,
            _entry.seq == _disclosure.seq,
            _entry.user != sa.literal_column("''"),
        ),
    )
)
_EMPTY_ENTRIES = guarded(
    sa.update(table(JournalEntry))
    .where(_entry.tenant == param("id"), among(_entry.seq, "entries"))
    .values(journal.ERASED)
)


async def delete_conversation(
    store: Store, caller: Caller, row: Conversation, reason: str, *, if_expired: bool = False
) -> JournalEntry | Kept | None:
    """Erase a conversation unless something keeps it. None if it is erased, or has not expired."""
    # Erasure is safe to repeat as it is, and a record of the request would be content.
    caller = replace(caller, repeatable=None)

    async def work(change: Change) -> JournalEntry | Kept | None:
        if change.row.erased_at is not None:
            return None
        counted = await _counted_calls(change)
        totals = await store.database.find(
            ConversationTally, tenant=row.tenant, conversation=row.id
        )
        outliving = await memory.kept_after_erasure(change)
        # Read last, since any change to the tenant from here on means another try.
        tenant = await writer.begin(caller)
        if kept := await obstacles.for_conversation(store.database, tenant.row, change.row):
            return kept
        if if_expired and not _has_expired(change, tenant):
            return None
        entries = await store.database.fetch(_ENTRIES_OF_CONVERSATION, id=row.id, tenant=row.tenant)
        detail = {"reason": reason, "expired": if_expired, "entries": sorted(e[0] for e in entries)}
        change.now = tenant.now
        entry = _record(tenant, journal.CONVERSATION_ERASED, detail, change.id)
        days = [call.started_at // clock.DAY for call in counted] if change.row.user else []
        span = {"first_day": min(days), "last_day": max(days)} if days else {}
        sweep = new(Sweep, tenant=entry.tenant, seq=entry.seq, erased=change.id, **span)
        change.writes += [
            Write(_UNLINK_FROM_USER, {"id": row.id}),
            *tenant.unguarded_writes(),
            insert(sweep),
        ]
        change.part(Tallies).disown(change.before, totals)
        _empty(change, entry.seq, counted)
        for version in outliving:  # Like the calls, they are committed anew without a salt.
            memory.record(change, version, None)
        return entry

    async with journal.writer(store.database, row.tenant) as writer:
        return await store.change(caller, row.id, work, erased_too=True)


async def delete_user_data(
    database: Database, caller: Caller, user: str, reason: str, *, access_log_only: bool
) -> JournalEntry | Kept:
    """Erase what a user has outside conversations, unless it is held.

    A conversation that stays still needs the user's rows, such as the folder that its memory files
    are in. Then `access_log_only` erases just the log's entries, search terms among them.
    """

    async def work(change: TenantChange) -> JournalEntry | Kept:
        if kept := await obstacles.for_user_data(database, change.row, user):
            change.record("refusal", {"request": "erase_user", "code": kept.why}, user=user)
            return kept
        scope = {"id": caller.tenant, "who": user}
        rows = {} if access_log_only else await count_user_data(database, caller.tenant, user)
        found = await database.fetch(_ENTRIES_OF_USER, **scope)
        entries = sorted(
            seq for seq, kind in found if not (access_log_only and kind in holds.KINDS)
        )
        detail = {"reason": reason, "rows": rows, "entries": entries}
        entry = _record(change, journal.USER_ERASED, detail)
        change.writes.append(insert(new(Sweep, tenant=entry.tenant, seq=entry.seq)))
        for each in () if access_log_only else _tables("tenant", "user"):
            unwanted = sa.delete(each).where(*_of_user(each), *_unless_writer_stays(each))
            change.writes.append(Write(guarded(unwanted), scope))
        return entry

    once = replace(caller, repeatable=None)
    return await journal.change_tenant(database, once, caller.tenant, work)


async def count_user_data(database: Database, tenant: int, user: str) -> dict[str, int]:
    """How many rows the user has outside conversations, in each table that has any."""
    tables = _tables("tenant", "user")
    counts = (
        sa.select(sa.func.count()).where(*_of_user(each)).scalar_subquery() for each in tables
    )
    (found,) = await database.fetch(Query(sa.select(*counts)), id=tenant, who=user)
    return {each.name: count for each, count in zip(tables, found, strict=True) if count}


def _has_expired(change: Change, tenant: TenantChange) -> bool:
    cutoff = obstacles.expiry_cutoff(obstacles.rules(tenant.row))
    return cutoff is not None and change.row.updated_at < cutoff and not change.open_runs


def _record(
    change: TenantChange, kind: str, detail: wire.Json, conversation: int = 0
) -> JournalEntry:
    """Log the erasure, and empty exactly the entries that it lists."""
    if entries := detail["entries"]:
        change.writes.append(Write(_EMPTY_ENTRIES, {"id": change.row.id, "entries": entries}))
    return change.record(kind, detail, conversation=conversation)


def _empty(change: Change, seq: int, counted: list[Call]) -> None:
    row = change.row
    row.erased_at, row.lease, row.due_at = change.now, 0, None
    row.salt, row.user, row.name, row.title, row.labels = b"", "", "", "", b"{}"
    change.runs.clear()
    scope = {"id": change.id}
    change.writes += [Write(query, scope) for query in (*_conversation_deletes(), _EMPTY_CALLS)]
    change.record("erasure", seq, committed.erasure(row))
    for call in counted:
        # What stays of a call is committed anew without a salt, so that it can still be verified.
        kind = "unknown" if calls.was_given_up(call) else "response"
        change.record(kind, call.number, committed.response(call, None, None))


async def _counted_calls(change: Change) -> list[Call]:
    """The calls that have ended, without their content."""
    counted = []
    for first in range(1, change.row.calls + 1, _CALLS_AT_A_TIME):
        scope = {"id": change.id, "first": first, "last": first + _CALLS_AT_A_TIME - 1}
        rows = await change.database.rows(Call, _ENDED_CALLS, **scope)
        counted += [changed(row, request=None, outcome=None) for row in rows]
    return counted
