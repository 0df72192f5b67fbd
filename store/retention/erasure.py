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

_ROUNDS = 3


class Erasure(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    reason: Reason
    dry_run: bool = False


class UserErasure(Erasure, kw_only=True):
    user: User  # In the body, since proxies keep logs of paths.


async def erase_conversation(
    store: Store, caller: Caller, conversation: int, reason: str, dry_run: bool = False
) -> Receipt:
    """A Conflict if it is held or retained; a dry run names the obstacle in its receipt instead."""
    draft = _draft(caller, reason, dry_run)
    row = (await store.read(caller, conversation, erased_too=True)).row
    if row.user and await deletion.count_user_data(store.database, row.tenant, row.user):
        draft.may_remain.append(receipts.USER_DATA)
    if dry_run:
        erased = await _foresee(store, caller, [row], draft) if row.erased_at is None else []
        return await receipts.finish(store, draft, erased)
    outcome = await deletion.conversation(store, caller, row, reason)
    if isinstance(outcome, Kept):
        raise outcome.refusal()
    made = await receipt(store, caller, conversation)
    made.may_remain[:0] = draft.may_remain
    return made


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
    made = _of_entry(entries[0])
    if sweeps := await store.database.find(Sweep, tenant=row.tenant, seq=entries[0].seq):
        made.pending = await cleanup.sweep(store, sweeps)
    return await receipts.finish(store, made, [row])


async def erase_user(
    store: Store, caller: Caller, user: str, reason: str, dry_run: bool = False
) -> Receipt:
    """Erase all of the user's that nothing keeps, hidden conversations included.

    Conversations go one commit at a time, and the rest last. Until a conversation goes it still
    names its user, so after an interruption the same request finds what is left. Conversations
    that start meanwhile get a further round, and after the last they are reported as kept.
    """
    made = _draft(caller, reason, dry_run)
    database = store.database
    made.nothing_on_record = bool(await unknown_users.unknown(database, caller.tenant, [user]))
    rows = await _remaining(store, caller, user, made)
    erased: list[Conversation] = []
    if dry_run:
        erased = await _foresee(store, caller, rows, made)
        (tenant,) = await database.find(Tenant, id=caller.tenant)
        obstacle = await obstacles.keeps_user_data(database, tenant, user)
        _add_user_data(made, await deletion.count_user_data(database, tenant.id, user), obstacle)
        return await receipts.finish(store, made, erased)
    for _ in range(_ROUNDS):
        erased += await _erase_round(store, caller, user, rows, made)
        if not (rows := await _remaining(store, caller, user, made)):
            break
        made.nothing_on_record = False
    made.kept += [Kept(ids.conversation_id(row.id), "started_meanwhile", [], None) for row in rows]
    return await receipts.finish(store, made, erased)


async def _remaining(store: Store, caller: Caller, user: str, made: Receipt) -> list[Conversation]:
    """The user's conversations that the receipt does not account for, oldest first."""
    theirs = access_log.of_user(Conversation, caller.tenant, user)
    statement = sa.select(table(Conversation)).where(theirs)
    rows = await store.database.rows(Conversation, Query(statement))
    kept = {each.conversation_id for each in made.kept}
    rows.sort(key=lambda row: row.created_at)
    return [row for row in rows if ids.conversation_id(row.id) not in kept]


async def _erase_round(
    store: Store, caller: Caller, user: str, rows: list[Conversation], made: Receipt
) -> list[Conversation]:
    """Erase these conversations, then the user's other data. Gives the conversations that went."""
    database = store.database
    outcomes = {
        row.id: await deletion.conversation(store, caller, row, made.reason) for row in rows
    }
    made.kept = [each for each in made.kept if each.conversation_id]
    made.kept += [each for each in outcomes.values() if isinstance(each, Kept)]
    other_rows = await deletion.count_user_data(database, caller.tenant, user)
    last = await deletion.user_data(database, caller, user, made.reason, log_only=bool(made.kept))
    if not isinstance(last, Kept):
        made.at, made.ledger_seq = clock.shown(last.at), last.seq
    # Earlier erasures are swept too: an interrupted one may have been this user's.
    made.pending = await cleanup.sweep(store, await database.find(Sweep, tenant=caller.tenant))
    _add_user_data(made, other_rows, last if isinstance(last, Kept) else None)
    if not made.kept and table(UserToken).name in other_rows:
        await tenants.until_every_process_knows()
    return [row for row in rows if not isinstance(outcomes[row.id], Kept)]


def _add_user_data(made: Receipt, rows: dict[str, int], obstacle: Kept | None) -> None:
    if obstacle:
        made.kept.append(obstacle)
    elif not made.kept:
        made.user_data = dict(Counter(made.user_data) + Counter(rows))
    elif rows:
        made.kept.append(msgspec.structs.replace(made.kept[0], conversation_id=None))


async def _foresee(
    store: Store, caller: Caller, rows: list[Conversation], draft: Receipt
) -> list[Conversation]:
    """Those that would be erased. The others are added to the receipt as kept."""
    if not rows:
        return []
    (tenant,) = await store.database.find(Tenant, id=rows[0].tenant)
    found = [await obstacles.keeps(store.database, tenant, row) for row in rows]
    draft.kept += filter(None, found)
    return [row for row, kept in zip(rows, found, strict=True) if kept is None]


def _draft(caller: Caller, reason: str, dry_run: bool) -> Receipt:
    if not reason.strip():
        raise InvalidInput("reason: must say why, such as the number of the request.")
    return Receipt(dry_run=dry_run, reason=reason, at=clock.shown(clock.now()), actor=caller.actor)


def _of_entry(entry: JournalEntry) -> Receipt:
    reason = msgspec.json.decode(entry.detail)["reason"]
    at = clock.shown(entry.at)
    return Receipt(dry_run=False, reason=reason, at=at, actor=entry.actor, ledger_seq=entry.seq)
