"""The commit that erases: keys, content and salt go, while events, amounts and hashes stay.

Each table's ErasureRule says which rows go. Every erasure also moves the tenant's chain in the same
commit, which orders it against holds.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa
from msgspec.structs import replace

from store.calls import calls
from store.context import wire
from store.db import Database
from store.db.column_types import Encrypted
from store.db.key_destruction import destroy_keys, destroy_keys_query
from store.db.statements import (
    Query,
    Write,
    among,
    columns,
    guarded,
    insert,
    new,
    param,
    table,
)
from store.db.tables.conversations import Call, Conversation
from store.db.tables.ledger import JournalEntry
from store.db.tables.retention import Disclosure, Mention, Sweep, SweepStage
from store.db.tables.usage import ConversationTally
from store.errors import Unavailable
from store.memory import memory
from store.records import clock, committed, journal
from store.records.callers import Caller
from store.records.change import Change
from store.records.journal import TenantChange
from store.records.store import Store
from store.retention import holds, obstacles, rows
from store.retention.obstacles import Kept
from store.retention.receipts import StoredReceipt
from store.usage.tallies import Tallies

logger = logging.getLogger("onrecord.erasure")

_CALLS_AT_A_TIME = 256
_call = columns(Call)
_entry = columns(JournalEntry)
_ENDED_CALLS = Query(
    sa.select(*(sa.null() if isinstance(each.type, Encrypted) else each for each in _call))
    .where(_call.conversation == param("id"), _call.number.between(param("first"), param("last")))
    .where(_call.status != "running")
    .order_by(_call.number)
)
_erasable = sa.select(_entry.seq, _entry.kind).where(
    sa.func.length(_entry.salt) > 0, *(_entry.kind != kind for kind in journal.ERASURES)
)
_mentions = sa.select(columns(Mention).seq).where(columns(Mention).conversation == param("id"))
_ENTRIES_OF_CONVERSATION = Query(
    sa.union(
        _erasable.where(*rows.in_conversation(_entry.conversation)),
        _erasable.where(_entry.tenant == param("tenant"), _entry.seq.in_(_mentions)),
    )
)
_ENTRIES_OF_USER = Query(
    _erasable.where(*rows.owned_by_user(JournalEntry, "user_hash", "conversation"))
)
_disclosure = columns(Disclosure)
# Who was shown a conversation stays on record, unless the entry would tell whose it was.
_UNLINK_FROM_USER = guarded(
    sa.delete(table(Disclosure)).where(
        _disclosure.conversation == param("id"),
        sa.exists().where(
            _entry.tenant == _disclosure.tenant,
            _entry.seq == _disclosure.seq,
            _entry.user_hash != sa.literal_column("''"),
        ),
    )
)
_LISTED = (_entry.tenant == param("id"), among(_entry.seq, "entries"))
_ERASE_ENTRIES = (
    destroy_keys_query(_entry.key_id, *_LISTED),
    guarded(sa.update(table(JournalEntry)).where(*_LISTED).values(journal.ERASED)),
)


async def delete_conversation(
    store: Store,
    caller: Caller,
    row: Conversation,
    reason: str,
    *,
    if_expired: bool = False,
    if_unchanged: bool = False,
    leaves_user_data: bool = False,
) -> JournalEntry | Kept | None:
    """Erase a conversation unless something keeps it. None if it is erased, or has not expired."""
    # Erasure is safe to repeat as it is, and a record of the request would be content.
    caller = replace(caller, repeatable=None)

    async def work(change: Change) -> JournalEntry | Kept | None:
        if change.row.erased_at is not None:
            return None
        if if_unchanged and (change.row.messages, change.row.calls) != (row.messages, row.calls):
            return Kept(change.public_id, "changed_meanwhile", [], None)
        counted = await _counted_calls(change)
        totals = await store.database.find(
            ConversationTally, tenant=row.tenant, conversation=row.id
        )
        outliving = await memory.kept_after_erasure(change)
        batch, is_all = await rows.next_batch(store.database, row.id)
        # Read last, since any change to the tenant from here on means another try.
        tenant = await writer.begin(caller)
        if kept := await obstacles.for_conversation(store.database, tenant.row, change.row):
            return kept
        if if_expired and not await _has_expired(change, tenant):
            return None
        entries = await store.database.fetch(_ENTRIES_OF_CONVERSATION, id=row.id, tenant=row.tenant)
        detail = {"reason": reason, "expired": if_expired, "entries": sorted(e[0] for e in entries)}
        if leaves_user_data:  # For the receipt, which could not tell once the user's id has gone.
            detail["leaves_user_data"] = True
        change.now = tenant.now
        entry = record(tenant, journal.CONVERSATION_ERASED, detail, change.id)
        days = [call.started_at // clock.DAY for call in counted] if change.row.user else []
        span = {"first_day": min(days), "last_day": max(days)} if days else {}
        stage = SweepStage.TALLIES if is_all else SweepStage.ROWS
        sweep = new(Sweep, tenant=entry.tenant, seq=entry.seq, erased=row.id, stage=stage, **span)
        change.writes += [
            *batch,
            Write(_UNLINK_FROM_USER, {"id": row.id}),
            *tenant.unguarded_writes(),
            insert(sweep),
        ]
        change.part(Tallies).move(change.before, totals, "")
        _empty(change, entry.seq, counted)
        for version in outliving:  # Like the calls, they are committed anew without a salt.
            memory.record(change, version, None)
        return entry

    async with journal.writer(store.database, row.tenant) as writer:
        with _logging_failure():
            return await store.change(caller, row.id, work, erased_too=True)


async def delete_user_data(
    database: Database,
    caller: Caller,
    user: str,
    reason: str,
    outcome: StoredReceipt,
    *,
    access_log_only: bool,
) -> JournalEntry | Kept:
    """Erase what a user has outside conversations, unless it is held.

    A conversation that stays still needs the user's rows, such as the folder that its memory files
    are in. Then `access_log_only` erases just the log's entries, search terms among them.
    The erasure's own entry keeps `outcome`, from which its receipt can be given again.
    """

    async def work(change: TenantChange) -> JournalEntry | Kept:
        if kept := await obstacles.for_user_data(database, change.row, user):
            change.record("refusal", {"request": "erase_user", "code": kept.why}, user=user)
            return kept
        scope = {"id": caller.tenant, "who": user}
        counts = {} if access_log_only else await rows.count_of_user(database, caller.tenant, user)
        found = await database.fetch(_ENTRIES_OF_USER, **scope)
        entries = sorted(
            seq for seq, kind in found if not (access_log_only and kind in holds.KINDS)
        )
        detail = {"reason": reason, "rows": counts, "entries": entries, "outcome": outcome}
        entry = record(change, journal.USER_ERASED, detail)
        change.writes.append(insert(new(Sweep, tenant=entry.tenant, seq=entry.seq)))
        change.writes += [] if access_log_only else rows.of_user(caller.tenant, user)
        return entry

    once = replace(caller, repeatable=None)
    with _logging_failure():
        return await journal.change_tenant(database, once, caller.tenant, work)


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        logger.error("An erasure failed, and has to be repeated: %s", error)
        raise


async def _has_expired(change: Change, tenant: TenantChange) -> bool:
    rules = obstacles.rules(tenant.row)
    cutoff = await obstacles.expiry_cutoff(change.database, tenant.row.id, rules)
    return cutoff is not None and change.row.updated_at < cutoff and not change.open_runs


def record(
    change: TenantChange, kind: str, detail: wire.Json, conversation: int = 0
) -> JournalEntry:
    """Log the erasure, and empty exactly the entries that it lists."""
    if entries := detail["entries"]:
        scope = {"id": change.row.id, "entries": entries}
        change.writes += [Write(query, scope) for query in _ERASE_ENTRIES]
    return change.record(kind, detail, conversation=conversation)


def _empty(change: Change, seq: int, counted: list[Call]) -> None:
    row = change.row
    row.erased_at, row.lease, row.due_at = change.now, 0, None
    row.salt, row.user, row.name, row.title, row.labels = b"", "", "", "", b"{}"
    change.runs.clear()
    change.writes += [destroy_keys([row.id]), *rows.of_conversation(row.id)]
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
        counted += await change.database.rows(Call, _ENDED_CALLS, **scope)
    return counted
