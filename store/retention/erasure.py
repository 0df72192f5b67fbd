"""Erasing a conversation or a user on request. Each is safe to repeat, and a repeat resumes."""

import copy
import re
from collections import Counter

import msgspec
import sqlalchemy as sa

from store.access import access_log
from store.access.access_log import Word
from store.conversations import family
from store.db.statements import Query, table
from store.db.tables.access import UserToken
from store.db.tables.conversations import Conversation
from store.db.tables.retention import Sweep
from store.db.tables.tenants import Tenant
from store.errors import InvalidInput
from store.files import files
from store.records import clock, ids, tenants
from store.records.callers import Caller, User
from store.records.store import Store
from store.retention import (
    cleanup,
    deletion,
    file_outcomes,
    obstacles,
    receipts,
    stored_receipts,
    unknown_users,
)
from store.retention import files as file_erasure
from store.retention.holds import Reason
from store.retention.obstacles import Kept
from store.retention.receipts import Receipt, StoredReceipt
from store.retention.rows import count_of_user

_ROUNDS = 3


class Erasure(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    reason: Reason
    dry_run: bool = False
    preview: Word | None = None  # A dry run's. If anything has changed since, nothing is erased.


class UserErasure(Erasure, kw_only=True):
    user: User  # In the body, since proxies keep logs of paths.


async def erase_conversation(
    store: Store,
    caller: Caller,
    conversation: int,
    reason: str,
    dry_run: bool = False,
    preview: str | None = None,
) -> Receipt:
    """Erase a conversation, and then those below it that need not stay.

    Raises Conflict if it must stay itself, and then erases nothing; a dry run's receipt says why.
    """
    row = (await store.read(caller, conversation, erased_too=True)).row
    children = await _children(store, row)
    # An erased parent has lost its user, whom the children that are left still name.
    draft = _draft(caller, reason, dry_run, children[0].user if children else row.user)
    has_more = bool(row.user and await count_of_user(store.database, row.tenant, row.user))
    if has_more:
        draft.may_remain.append(receipts.USER_DATA)
    if children and row.erased_at is None:
        (tenant,) = await store.database.find(Tenant, id=row.tenant)
        children = [] if await obstacles.for_conversation(store.database, tenant, row) else children
    rows = [row, *children] if row.erased_at is None else children
    if dry_run:
        found = await _dry_run(store, caller, draft, rows)
        await _log_refusal(store, caller, found, conversation=conversation)
        return found
    if preview and rows:
        await _check_preview(store, caller, draft, rows, preview)
    outcome = await deletion.delete_conversation(
        store, caller, row, draft.reason, if_unchanged=bool(preview), leaves_user_data=has_more
    )
    if isinstance(outcome, Kept):
        raise outcome.refusal()
    # With the parent gone first, it gets no more children. The receipt names any that are left.
    children = children if preview else await _children(store, row)
    await _erase_round(store, caller, draft, children, if_unchanged=bool(preview))
    if row.erased_at is not None:  # Its sweep may be over, and have left files to do.
        await file_erasure.delete_upstream(
            store, await file_erasure.undeleted(store.database, row.tenant)
        )
        await file_erasure.erase_unused(store, row.tenant, [row.id])
    return await stored_receipts.of_conversation(store, caller, conversation)


async def erase_user(
    store: Store,
    caller: Caller,
    user: str,
    reason: str,
    dry_run: bool = False,
    preview: str | None = None,
) -> Receipt:
    """Erase all of a user's data that is not held or retained, hidden conversations included.

    Conversations go one commit at a time, and the rest last. Until a conversation goes it still
    names its user, so after an interruption the same request finds what is left. Conversations
    that start meanwhile get a further round, unless there was a `preview`, which did not show
    them. After the last round they are reported as kept.
    """
    draft = _draft(caller, reason, dry_run, user)
    database = store.database
    draft.nothing_on_record = bool(await unknown_users.unknown(database, caller.tenant, [user]))
    rows = await _remaining(store, caller, user, draft)
    if dry_run:
        found = await _dry_run(store, caller, draft, rows, user)
        await _log_refusal(store, caller, found, user=user)
        return found
    if preview:
        await _check_preview(store, caller, draft, rows, preview, user)
    erased: list[Conversation] = []
    owned: list[int] = []
    for _ in range(1 if preview else _ROUNDS):
        erased += await _erase_round(store, caller, draft, rows, if_unchanged=bool(preview))
        owned += await file_erasure.erase_owned(store, caller, user, draft.reason)
        is_stored = await _erase_user_data(store, caller, user, draft, erased, owned)
        if not (rows := await _remaining(store, caller, user, draft)):
            break
        draft.nothing_on_record = False
    draft.kept += [Kept(ids.conversation_id(row.id), "started_meanwhile", [], None) for row in rows]
    if (erased or draft.ledger_seq) and (rows or not is_stored):
        await stored_receipts.add(store, caller, draft, erased, owned)
    undeleted = await file_erasure.undeleted(database, caller.tenant)
    draft.pending += [file_outcomes.PENDING.format(f"The file {row.file_id}") for row in undeleted]
    return await receipts.finish(store, draft, erased, owned)


async def erase_file(store: Store, caller: Caller, file_id: str, asked: Erasure) -> Receipt:
    """Erase one file, whoever refers to it. Raises Conflict if it must stay."""
    row = await files.get(store.database, caller.tenant, file_id)
    draft = _draft(caller, asked.reason, asked.dry_run, row.user)
    if asked.preview:
        raise InvalidInput("preview: a file never changes, so its erasure takes none.")
    if not asked.dry_run:
        outcome = await file_erasure.erase(store.database, caller, row, draft.reason)
        if isinstance(outcome, Kept):
            raise outcome.refusal()
        await file_erasure.delete_upstream(store, [row])
        if outcome:
            return await stored_receipts.get(store, caller, receipts.public_id(outcome.seq))
    found = await receipts.finish(store, draft, [], [row.key_id])
    await _log_refusal(store, caller, found)
    return found


async def _children(store: Store, row: Conversation) -> list[Conversation]:
    below = await family.descendants(store.database, row.id)
    return [each for each in below if each.erased_at is None]


async def _remaining(store: Store, caller: Caller, user: str, draft: Receipt) -> list[Conversation]:
    """The user's conversations that the receipt does not account for, oldest first."""
    theirs = access_log.of_user(Conversation, caller.tenant, user)
    statement = sa.select(table(Conversation)).where(theirs)
    rows = await store.database.rows(Conversation, Query(statement))
    kept = {each.conversation_id for each in draft.kept}
    rows.sort(key=lambda row: row.created_at)
    return [row for row in rows if ids.conversation_id(row.id) not in kept]


async def _erase_round(
    store: Store, caller: Caller, draft: Receipt, rows: list[Conversation], *, if_unchanged: bool
) -> list[Conversation]:
    """Erase these conversations, and give those that went. The others are added as kept."""
    erased = []
    draft.kept = [each for each in draft.kept if each.conversation_id]
    for row in rows:
        outcome = await deletion.delete_conversation(
            store, caller, row, draft.reason, if_unchanged=if_unchanged
        )
        if isinstance(outcome, Kept):
            draft.kept.append(outcome)
        else:
            erased.append(row)
    return erased


async def _erase_user_data(
    store: Store,
    caller: Caller,
    user: str,
    draft: Receipt,
    erased: list[Conversation],
    owned: list[int],
) -> bool:
    """Erase what the user has outside conversations, and store the receipt. False if it is held."""
    database, is_partial = store.database, bool(draft.kept)
    other_rows = await count_of_user(database, caller.tenant, user)
    expected = copy.deepcopy(draft)
    _add_user_data(expected, other_rows, None)
    outcome = StoredReceipt.of(expected, erased, owned)
    last = await deletion.delete_user_data(
        database, caller, user, draft.reason, outcome, access_log_only=is_partial
    )
    if not isinstance(last, Kept):
        draft.at, draft.ledger_seq = clock.shown(last.at), last.seq
    # Earlier erasures are swept too: an interrupted one may have been this user's.
    draft.pending = await cleanup.sweep(store, await database.find(Sweep, tenant=caller.tenant))
    _add_user_data(draft, other_rows, last if isinstance(last, Kept) else None)
    if not draft.kept and table(UserToken).name in other_rows:
        await tenants.wait_for_cache_expiry()
    return not isinstance(last, Kept)


def _add_user_data(draft: Receipt, rows: dict[str, int], obstacle: Kept | None) -> None:
    if obstacle:
        draft.kept.append(obstacle)
    elif not draft.kept:
        draft.user_data = dict(Counter(draft.user_data) + Counter(rows))
    elif rows:
        draft.kept.append(msgspec.structs.replace(draft.kept[0], conversation_id=None))


async def _dry_run(
    store: Store, caller: Caller, draft: Receipt, rows: list[Conversation], user: str = ""
) -> Receipt:
    """What erasing these conversations would do, with the other data of any `user`."""
    database, draft, erased = store.database, copy.deepcopy(draft), []
    draft.dry_run = True
    if rows or user:
        (tenant,) = await database.find(Tenant, id=rows[0].tenant if rows else caller.tenant)
        for row in rows:
            if kept := await obstacles.for_conversation(database, tenant, row):
                draft.kept.append(kept)
            else:
                erased.append(row)
        if user:
            obstacle = await obstacles.for_user_data(database, tenant, user)
            _add_user_data(draft, await count_of_user(database, tenant.id, user), obstacle)
    owned = await files.of_user(database, caller.tenant, user)
    found = await receipts.finish(store, draft, erased, [row.key_id for row in owned])
    shown = [user, found.erased, found.user_data, [each.conversation_id for each in found.kept]]
    shown.append([each.file_id for each in found.files if each.outcome == "erased"])
    found.preview = store.keys.authenticate(b"erasure\n" + msgspec.json.encode(shown))[:16].hex()
    return found


async def _check_preview(
    store: Store,
    caller: Caller,
    draft: Receipt,
    rows: list[Conversation],
    preview: str,
    user: str = "",
) -> None:
    found = await _dry_run(store, caller, draft, rows, user)
    if found.kept and not (user or found.erased):
        raise found.kept[0].refusal()
    if found.preview != preview:
        raise obstacles.preview_changed()


async def _log_refusal(
    store: Store, caller: Caller, found: Receipt, *, conversation: int = 0, user: str = ""
) -> None:
    """Log a preview that met a hold or a minimum. The console then offers no erasure to refuse."""
    if why := next((each.why for each in found.kept if each.holds or each.until), None):
        detail = {"request": "preview_erasure", "code": why}
        await access_log.record(
            store, caller, "refusal", detail, conversation=conversation, user=user
        )


def _draft(caller: Caller, reason: str, dry_run: bool, user: str) -> Receipt:
    if not reason.strip():
        raise InvalidInput("reason: must say why, such as the number of the request.")
    if user:  # The reason is kept for good.
        as_word = rf"(?<![A-Za-z0-9]){re.escape(user)}(?![A-Za-z0-9])"
        reason = re.sub(as_word, "[user]", reason, flags=re.IGNORECASE)
    return Receipt(dry_run=dry_run, reason=reason, at=clock.shown(clock.now()), actor=caller.actor)
