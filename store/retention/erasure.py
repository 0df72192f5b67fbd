"""Erasing a conversation or a user on request. Each is safe to repeat, and a repeat resumes."""

from collections import Counter

import msgspec
import sqlalchemy as sa

from store.access import access_log
from store.db.statements import Query, columns, table
from store.db.tables.access import UserToken
from store.db.tables.conversations import Conversation
from store.db.tables.ledger import JournalEntry
from store.db.tables.retention import Sweep
from store.db.tables.tenants import Tenant
from store.errors import Corrupt, InvalidInput, NotFound
from store.records import clock, ids, journal, tenants
from store.records.callers import Caller, User
from store.records.store import Store
from store.retention import cleanup, deletion, obstacles, receipts, unknown_users
from store.retention.holds import Reason
from store.retention.obstacles import Kept
from store.retention.receipts import Receipt
from store.retention.rows import count_of_user

_ROUNDS = 3


class Erasure(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    reason: Reason
    dry_run: bool = False


class UserErasure(Erasure, kw_only=True):
    user: User  # In the body, since proxies keep logs of paths.


async def erase_conversation(
    store: Store, caller: Caller, conversation: int, reason: str, dry_run: bool = False
) -> Receipt:
    """Erase one conversation. Raises Conflict if it must stay; a dry run's receipt says why."""
    draft = _draft(caller, reason, dry_run)
    row = (await store.read(caller, conversation, erased_too=True)).row
    if row.user and await count_of_user(store.database, row.tenant, row.user):
        draft.may_remain.append(receipts.USER_DATA)
    if dry_run:
        erased = await _dry_run(store, caller, [row], draft) if row.erased_at is None else []
        return await receipts.finish(store, draft, erased)
    outcome = await deletion.delete_conversation(store, caller, row, reason)
    if isinstance(outcome, Kept):
        raise outcome.refusal()
    final = await receipt(store, caller, conversation)
    final.may_remain[:0] = draft.may_remain
    return final


async def receipt(store: Store, caller: Caller, conversation: int) -> Receipt:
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
    entry = entries[0]
    reason, at = msgspec.json.decode(entry.detail)["reason"], clock.shown(entry.at)
    draft = Receipt(dry_run=False, reason=reason, at=at, actor=entry.actor, ledger_seq=entry.seq)
    if sweeps := await store.database.find(Sweep, tenant=row.tenant, seq=entry.seq):
        draft.pending = await cleanup.sweep(store, sweeps)
    return await receipts.finish(store, draft, [row])


async def erase_user(
    store: Store, caller: Caller, user: str, reason: str, dry_run: bool = False
) -> Receipt:
    """Erase all of a user's data that is not held or retained, hidden conversations included.

    Conversations go one commit at a time, and the rest last. Until a conversation goes it still
    names its user, so after an interruption the same request finds what is left. Conversations
    that start meanwhile get a further round, and after the last they are reported as kept.
    """
    draft = _draft(caller, reason, dry_run)
    database = store.database
    draft.nothing_on_record = bool(await unknown_users.unknown(database, caller.tenant, [user]))
    rows = await _remaining(store, caller, user, draft)
    erased: list[Conversation] = []
    if dry_run:
        erased = await _dry_run(store, caller, rows, draft)
        (tenant,) = await database.find(Tenant, id=caller.tenant)
        obstacle = await obstacles.for_user_data(database, tenant, user)
        _add_user_data(draft, await count_of_user(database, tenant.id, user), obstacle)
        return await receipts.finish(store, draft, erased)
    for _ in range(_ROUNDS):
        erased += await _erase_round(store, caller, user, rows, draft)
        if not (rows := await _remaining(store, caller, user, draft)):
            break
        draft.nothing_on_record = False
    draft.kept += [Kept(ids.conversation_id(row.id), "started_meanwhile", [], None) for row in rows]
    return await receipts.finish(store, draft, erased)


async def _remaining(store: Store, caller: Caller, user: str, draft: Receipt) -> list[Conversation]:
    """The user's conversations that the receipt does not account for, oldest first."""
    theirs = access_log.of_user(Conversation, caller.tenant, user)
    statement = sa.select(table(Conversation)).where(theirs)
    rows = await store.database.rows(Conversation, Query(statement))
    kept = {each.conversation_id for each in draft.kept}
    rows.sort(key=lambda row: row.created_at)
    return [row for row in rows if ids.conversation_id(row.id) not in kept]


async def _erase_round(
    store: Store, caller: Caller, user: str, rows: list[Conversation], draft: Receipt
) -> list[Conversation]:
    """Erase these conversations, then the user's other data. Gives the conversations that went."""
    database = store.database
    outcomes = {
        row.id: await deletion.delete_conversation(store, caller, row, draft.reason) for row in rows
    }
    draft.kept = [each for each in draft.kept if each.conversation_id]
    draft.kept += [each for each in outcomes.values() if isinstance(each, Kept)]
    other_rows = await count_of_user(database, caller.tenant, user)
    last = await deletion.delete_user_data(
        database, caller, user, draft.reason, access_log_only=bool(draft.kept)
    )
    if not isinstance(last, Kept):
        draft.at, draft.ledger_seq = clock.shown(last.at), last.seq
    # Earlier erasures are swept too: an interrupted one may have been this user's.
    draft.pending = await cleanup.sweep(store, await database.find(Sweep, tenant=caller.tenant))
    _add_user_data(draft, other_rows, last if isinstance(last, Kept) else None)
    if not draft.kept and table(UserToken).name in other_rows:
        await tenants.wait_for_cache_expiry()
    return [row for row in rows if not isinstance(outcomes[row.id], Kept)]


def _add_user_data(draft: Receipt, rows: dict[str, int], obstacle: Kept | None) -> None:
    if obstacle:
        draft.kept.append(obstacle)
    elif not draft.kept:
        draft.user_data = dict(Counter(draft.user_data) + Counter(rows))
    elif rows:
        draft.kept.append(msgspec.structs.replace(draft.kept[0], conversation_id=None))


async def _dry_run(
    store: Store, caller: Caller, rows: list[Conversation], draft: Receipt
) -> list[Conversation]:
    """The conversations that would be erased. The others are added to the receipt as kept."""
    if not rows:
        return []
    (tenant,) = await store.database.find(Tenant, id=rows[0].tenant)
    found = [await obstacles.for_conversation(store.database, tenant, row) for row in rows]
    draft.kept += filter(None, found)
    return [row for row, kept in zip(rows, found, strict=True) if kept is None]


def _draft(caller: Caller, reason: str, dry_run: bool) -> Receipt:
    if not reason.strip():
        raise InvalidInput("reason: must say why, such as the number of the request.")
    return Receipt(dry_run=dry_run, reason=reason, at=clock.shown(clock.now()), actor=caller.actor)
