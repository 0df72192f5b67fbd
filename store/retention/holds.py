"""Legal holds. While any covers a conversation, nothing erases it.

The table is a function of the tenant's chain: `replay` gives its rows from the entries alone.
A hold on a user or a tenant is matched when it is needed, so it covers later data too.
So is one on a parent, which covers every conversation below it.
"""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
import sqlalchemy as sa

from store.access import aliases
from store.conversations import family
from store.db import Database
from store.db.statements import Query, changed, columns, insert, new, param, table, update
from store.db.tables.conversations import Conversation
from store.db.tables.ledger import JournalEntry
from store.db.tables.retention import Hold
from store.errors import InvalidInput, NotFound
from store.records import clock, ids, paging
from store.records.callers import ONE_LINE, Caller, User
from store.records.journal import TenantChange, change_tenant
from store.records.paging import Page, Paging
from store.records.store import Store
from store.retention import unknown_users

PLACED, RELEASED = KINDS = ("hold_placed", "hold_released")

Name = Annotated[str, msgspec.Meta(pattern=ONE_LINE, max_length=200)]
Reason = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$", max_length=2000)]

_ID = re.compile(r"hold_([1-9][0-9]{0,17})")
_hold = columns(Hold)
_conversation = columns(Conversation)
_IN_FORCE = _hold.released_at.is_(None)


class NewHold(msgspec.Struct, forbid_unknown_fields=True):
    """Give exactly one of `conversation_id`, `user` and `tenant`."""

    name: Name
    reason: Reason = ""
    conversation_id: str | None = None
    user: User | None = None
    tenant: bool = False


class Release(msgspec.Struct, forbid_unknown_fields=True):
    reason: Reason = ""


class HoldQuery(Paging, kw_only=True):
    released: bool = False
    conversation_id: str | None = None  # Every hold that covers it, whatever its scope.
    user: User | None = None  # Likewise.


class HoldReport(msgspec.Struct):
    id: str
    name: str
    reason: str
    scope: Literal["conversation", "user", "tenant"]
    conversation_id: str | None
    user: str | None
    placed_at: datetime
    placed_by: str
    released_at: datetime | None
    released_by: str | None
    conversations: int  # How many it covers now, hidden ones too. 0 once it is released.
    messages: int  # In those, on every branch.
    nothing_on_record: bool  # It is on a user who has nothing on record now.


def _covers(conversations: Any, user: Any) -> sa.ColumnElement[bool]:
    return sa.and_(
        (_hold.conversation == 0) | _hold.conversation.in_(conversations),
        (_hold.user_hash == "")
        | (aliases.main_id(_hold.tenant, _hold.user_hash) == aliases.main_id(_hold.tenant, user)),
    )


ON_HOLD = sa.exists().where(
    _hold.tenant == _conversation.tenant,
    _IN_FORCE,
    _covers([_conversation.id], _conversation.user_hash),
) | _conversation.id.in_(family.members(sa.select(_hold.conversation).where(_IN_FORCE)))
_COVERING = Query(
    sa.select(table(Hold))
    .where(_hold.tenant == param("tenant"), _IN_FORCE)
    .where(_covers(family.lineage(param("conversation")), param("user")))
)
_NAMES = Query(
    sa.select(_hold.name)
    .where(_hold.tenant == param("tenant"), _IN_FORCE)
    .where(_conversation.id == param("id"), _conversation.tenant == _hold.tenant)
    .where(_conversation.erased_at.is_(None))
    .where(_covers(family.lineage(param("id")), _conversation.user_hash))
    .order_by(_hold.seq)
)


async def place(store: Store, caller: Caller, asked: NewHold) -> HoldReport:
    if not asked.name.strip():
        raise InvalidInput("name: must say what the hold is for, such as the matter's name.")
    if (asked.conversation_id is not None) + (asked.user is not None) + asked.tenant != 1:
        raise InvalidInput("A hold covers one thing: a conversation, a user or the whole tenant.")
    named = asked.conversation_id
    conversation = 0 if named is None else ids.parse_conversation(named)

    async def work(change: TenantChange) -> int:
        # An erasure moves the tenant's chain, so none can land between this read and the commit.
        if named is not None:
            await store.read(caller, conversation)
        detail = {"name": asked.name, "reason": asked.reason}
        entry = change.record(PLACED, detail, conversation=conversation, user=asked.user or "")
        change.writes.append(insert(_placed(entry)))
        return entry.seq

    seq = await change_tenant(store.database, caller, caller.tenant, work)
    return await get(store, caller, public_id(seq))


async def release(store: Store, caller: Caller, hold_id: str, reason: str = "") -> HoldReport:
    """Release a hold. Releasing it again changes nothing."""

    async def work(change: TenantChange) -> None:
        hold = await _find(store.database, caller, hold_id)
        if hold.released_at is None:
            detail = {"hold": hold.seq, "reason": reason}
            entry = change.record(RELEASED, detail, conversation=hold.conversation, user=hold.user)
            change.writes.append(update(hold, _released(hold, entry)))

    await change_tenant(store.database, caller, caller.tenant, work)
    return await get(store, caller, hold_id)


async def get(store: Store, caller: Caller, hold_id: str) -> HoldReport:
    (report,) = await _reports(store, caller, [await _find(store.database, caller, hold_id)])
    return report


async def page(store: Store, caller: Caller, query: HoldQuery) -> Page[HoldReport]:
    """The holds in force, or else those released; newest first."""
    conditions = [_hold.tenant == caller.tenant, ~_IN_FORCE if query.released else _IN_FORCE]
    if query.conversation_id is not None:
        conversation = ids.parse_conversation(query.conversation_id)
        row = (await store.read(caller, conversation, erased_too=True)).row
        conditions.append(_covers(family.lineage(row.id), row.user))
    if query.user is not None:
        conditions.append(_covers([sa.literal_column("0")], query.user))
    if before := query.position(paging.Big, 0):
        conditions.append(_hold.seq < before)
    statement = sa.select(table(Hold)).where(*conditions).order_by(_hold.seq.desc())
    rows = await store.database.rows(Hold, Query(statement.limit(query.limit + 1)))
    shown = rows[: query.limit]
    next_page = paging.token(shown[-1].seq) if len(rows) > query.limit else None
    return Page(await _reports(store, caller, shown), next_page)


async def covering(database: Database, tenant: int, user: str, conversation: int = 0) -> list[Hold]:
    """The holds in force on a conversation, or without one on the user's other data."""
    scope = {"tenant": tenant, "user": user, "conversation": conversation}
    return sorted(await database.rows(Hold, _COVERING, **scope), key=lambda hold: hold.seq)


async def names_on(store: Store, caller: Caller, conversation: int) -> list[str]:
    """The names of the holds in force on one of the caller's conversations."""
    rows = await store.database.fetch(_NAMES, tenant=caller.tenant, id=conversation)
    return [row[0] for row in rows]


def replay(entries: Iterable[JournalEntry]) -> dict[int, Hold]:
    """Rebuild the holds, by `seq`, from a tenant's unerased journal entries in order."""
    found: dict[int, Hold] = {}
    for entry in entries:
        if entry.kind == PLACED:
            found[entry.seq] = _placed(entry)
        elif entry.kind == RELEASED and (hold := found.get(_detail(entry)["hold"])):
            found[hold.seq] = _released(hold, entry)
    return found


def public_id(seq: int) -> str:
    return f"hold_{seq}"


async def _find(database: Database, caller: Caller, hold_id: str) -> Hold:
    found = _ID.fullmatch(hold_id)
    hold = found and await database.get(Hold, tenant=caller.tenant, seq=int(found[1]))
    if not hold:
        raise NotFound(f"There is no hold with the id {hold_id[:80]!r}.")
    return hold


def _detail(entry: JournalEntry) -> Any:
    return msgspec.json.decode(entry.detail)


def _placed(entry: JournalEntry) -> Hold:
    return new(
        Hold,
        tenant=entry.tenant,
        seq=entry.seq,
        placed_at=entry.at,
        key_id=entry.key_id,
        placed_by=entry.actor,
        conversation=entry.conversation,
        user=entry.user,
        user_hash=entry.user_hash,
        **_detail(entry),
    )


def _released(hold: Hold, entry: JournalEntry) -> Hold:
    return changed(hold, released_at=entry.at, released_by=entry.actor)


async def _reports(store: Store, caller: Caller, rows: list[Hold]) -> list[HoldReport]:
    users = {row.user for row in rows if row.user}
    unknown = await unknown_users.unknown(store.database, caller.tenant, users)
    return [_report(row, await _extent(store.database, row), row.user in unknown) for row in rows]


async def _extent(database: Database, hold: Hold) -> tuple[int, int]:
    """How many conversations and messages a hold covers."""
    if hold.released_at is not None:
        return 0, 0
    covered = [_conversation.tenant == hold.tenant, _conversation.erased_at.is_(None)]
    if hold.conversation:
        covered.append(
            _conversation.id.in_(family.members([sa.literal(hold.conversation, sa.BigInteger)]))
        )
    elif hold.user:
        user = aliases.main_id(hold.tenant, hold.user)
        covered.append(aliases.is_user(_conversation.user_hash, hold.tenant, user))
        covered.append(_conversation.user_hash != sa.literal_column("''"))
    totals = sa.select(sa.func.count(), sa.func.sum(_conversation.messages)).where(*covered)
    ((conversations, messages),) = await database.fetch(Query(totals))
    return conversations, int(messages or 0)


def _report(hold: Hold, extent: tuple[int, int], nothing_on_record: bool) -> HoldReport:
    return HoldReport(
        id=public_id(hold.seq),
        name=hold.name,
        reason=hold.reason,
        scope="conversation" if hold.conversation else "user" if hold.user else "tenant",
        conversation_id=ids.conversation_id(hold.conversation) if hold.conversation else None,
        user=hold.user or None,
        placed_at=clock.shown(hold.placed_at),
        placed_by=hold.placed_by,
        released_at=clock.shown_if(hold.released_at),
        released_by=hold.released_by,
        conversations=extent[0],
        messages=extent[1],
        nothing_on_record=nothing_on_record,
    )
