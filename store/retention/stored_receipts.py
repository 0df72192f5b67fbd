"""Giving a receipt again. It is rebuilt from the erasure's entry in the ledger, which stays."""

import re
from contextlib import suppress

import msgspec
import sqlalchemy as sa

from store.access import access_log
from store.conversations import family
from store.db.statements import Query, among, columns, param, table
from store.db.tables.conversations import Conversation
from store.db.tables.ledger import JournalEntry
from store.db.tables.retention import Sweep
from store.db.tables.tenants import Tenant
from store.errors import Corrupt, NotFound
from store.records import clock, ids, journal
from store.records.callers import Caller
from store.records.journal import TenantChange
from store.records.store import Store
from store.retention import cleanup, holds, obstacles, receipts
from store.retention.obstacles import Kept, NamedHold
from store.retention.receipts import Receipt, StoredReceipt

_ID = re.compile(r"receipt_([1-9][0-9]{0,17})")
_conversation, _sweep = columns(Conversation), columns(Sweep)
_ERASED = Query(
    sa.select(table(Conversation))
    .where(among(_conversation.id, "conversations"))
    .order_by(_conversation.erased_at)
)
_SWEEPS_OF = Query(
    sa.select(table(Sweep)).where(_sweep.tenant == param("tenant"), among(_sweep.erased, "erased"))
)
_SWEEPS_UP_TO = Query(
    sa.select(table(Sweep)).where(_sweep.tenant == param("tenant"), _sweep.seq <= param("seq"))
)


class _ErasureDetail(msgspec.Struct):
    reason: str
    outcome: StoredReceipt | None = None  # Of a user's erasure.
    leaves_user_data: bool = False
    file: int = 0  # The key of a file that was erased by itself.


async def get(store: Store, caller: Caller, receipt_id: str) -> Receipt:
    """A receipt, after another try at whatever was left pending."""
    database, found = store.database, _ID.fullmatch(receipt_id)
    entry = found and await database.get(JournalEntry, tenant=caller.tenant, seq=int(found[1]))
    if not entry or entry.kind not in journal.ERASURES:
        raise NotFound(f"There is no receipt with the id {receipt_id[:80]!r}.")
    if entry.conversation:
        return await of_conversation(store, caller, entry.conversation)
    draft, detail = _draft(entry)
    if detail.file:
        if sweeps := await database.find(Sweep, tenant=entry.tenant, seq=entry.seq):
            draft.pending = await cleanup.sweep(store, sweeps)
        return await receipts.finish(store, draft, [], [detail.file])
    outcome = detail.outcome
    if outcome is None:
        raise NotFound(
            "That user was erased by a release that stored no receipt. Each of their conversations"
            " has its own, in the access log."
        )
    draft.user_data, draft.kept = outcome.user_data, outcome.kept
    draft.nothing_on_record = outcome.nothing_on_record
    await _name_holds(store, caller, [hold for kept in draft.kept for hold in kept.holds])
    if sweeps := await database.rows(Sweep, _SWEEPS_UP_TO, tenant=entry.tenant, seq=entry.seq):
        draft.pending = await cleanup.sweep(store, sweeps)
    numbers = list(map(ids.parse_conversation, outcome.erased))
    erased = await database.rows(Conversation, _ERASED, conversations=numbers)
    return await receipts.finish(store, draft, erased, outcome.files)


async def of_conversation(store: Store, caller: Caller, conversation: int) -> Receipt:
    """The receipt of an erased conversation, after another try at whatever was left pending."""
    row = (await store.read(caller, conversation, erased_too=True)).row
    name = ids.conversation_id(conversation)
    if row.erased_at is None:
        raise NotFound(f"Conversation {name} has not been erased, so it has no receipt.")
    statement = sa.select(table(JournalEntry)).where(
        access_log.about_conversation(conversation),
        columns(JournalEntry).kind == journal.CONVERSATION_ERASED,
    )
    entries = await store.database.rows(JournalEntry, Query(statement))
    if not entries:
        raise Corrupt(f"The erasure of {name} is not in the ledger. Run `onrecord verify`.")
    draft, detail = _draft(entries[0])
    if detail.leaves_user_data:
        draft.may_remain.append(receipts.USER_DATA)
    erased = [row]
    for child in await family.descendants(store.database, row.id):
        if child.erased_at is None:
            draft.kept.append(await _why_left(store, child))
        elif child.erased_at >= row.erased_at:
            erased.append(child)
    scope = {"tenant": row.tenant, "erased": [each.id for each in erased]}
    if sweeps := await store.database.rows(Sweep, _SWEEPS_OF, **scope):
        draft.pending = await cleanup.sweep(store, sweeps)
    return await receipts.finish(store, draft, erased)


async def add(
    store: Store, caller: Caller, draft: Receipt, erased: list[Conversation], files: list[int]
) -> None:
    """Store the receipt of a user's erasure that a hold or a new conversation overtook."""

    async def work(change: TenantChange) -> None:
        detail = {"reason": draft.reason, "rows": {}, "entries": []}
        entry = change.record(
            journal.USER_ERASED, detail | {"outcome": StoredReceipt.of(draft, erased, files)}
        )
        draft.at, draft.ledger_seq = clock.shown(entry.at), entry.seq

    await journal.change_tenant(store.database, caller, caller.tenant, work)


async def _why_left(store: Store, child: Conversation) -> Kept:
    (tenant,) = await store.database.find(Tenant, id=child.tenant)
    obstacle = await obstacles.for_conversation(store.database, tenant, child)
    return obstacle or Kept(ids.conversation_id(child.id), "child_remains", [], None)


async def _name_holds(store: Store, caller: Caller, named: list[NamedHold]) -> None:
    """Fill in the holds' names, which are erased with what the holds covered."""
    names = dict.fromkeys((hold.id for hold in named), "(name erased)")
    for hold_id in names:
        with suppress(NotFound):
            names[hold_id] = (await holds.get(store, caller, hold_id)).name
    for hold in named:
        hold.name = names[hold.id]


def _draft(entry: JournalEntry) -> tuple[Receipt, _ErasureDetail]:
    detail, at = msgspec.json.decode(entry.detail, type=_ErasureDetail), clock.shown(entry.at)
    draft = Receipt(
        dry_run=False, reason=detail.reason, at=at, actor=entry.actor, ledger_seq=entry.seq
    )
    return draft, detail
