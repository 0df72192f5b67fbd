"""Who read what, and who was refused: entries on the tenant's chain, beside its other changes.

An entry is durable before its read is answered. Entries that arrive while a commit is under way
share the next one, so readers wait for the disk together and not in turn.

An entry that shows several conversations names none of them, so it can go into the bundle of each.
Rows of `disclosures` lead from them to it, and the entry holds a digest of those rows.
"""

import asyncio
import hashlib
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, NamedTuple

import msgspec
import sqlalchemy as sa

from store.access import aliases, people, policy_changes
from store.context.wire import Json
from store.db.statements import GUARDED, Query, Write, among, columns, param, table
from store.db.tables.conversations import Conversation
from store.db.tables.ledger import JournalEntry
from store.db.tables.retention import Disclosure, Mention
from store.records import clock, ids, journal, paging, periods
from store.records.callers import WORKER, Caller, User
from store.records.journal import TenantChange
from store.records.paging import Page, Paging
from store.records.periods import DateOrTime
from store.records.resources import Resources
from store.records.store import Store

DISCLOSED = "disclosed_sha256"  # In a detail: the digest of its rows in `disclosures`.

_MAX_BATCH = 200
_NOT_CONTENT = ("call", "part", "request", "id", "status", "code", "count")
_conversation = columns(Conversation)
_entry = columns(JournalEntry)
_disclosure = columns(Disclosure)
_STATES = Query(
    sa.select(
        _conversation.id, _conversation.tenant, _conversation.erased_at, _conversation.user
    ).where(among(_conversation.id, "conversations"))
)
_MENTION = Query(
    sa.insert(table(Mention)).from_select(
        ["conversation", "seq"],
        sa.select(_conversation.id, sa.bindparam("seq", type_=sa.BigInteger)).where(
            among(_conversation.id, "conversations"), GUARDED
        ),
    )
)
_DISCLOSE = Query(
    sa.insert(table(Disclosure)).from_select(
        ["tenant", "seq", "conversation"],
        sa.select(
            _conversation.tenant, sa.bindparam("seq", type_=sa.BigInteger), _conversation.id
        ).where(among(_conversation.id, "conversations"), GUARDED),
    )
)
_COUNTS = Query(
    sa.select(_disclosure.seq, sa.func.count())
    .where(_disclosure.tenant == param("tenant"), among(_disclosure.seq, "entries"))
    .group_by(_disclosure.seq)
)

Word = Annotated[str, msgspec.Meta(pattern=r"\A[!-~]{1,100}\Z")]


class LogQuery(Paging, kw_only=True):
    kind: Word | None = None
    actor: Word | None = None
    conversation_id: str | None = None
    user: User | None = None  # Entries about the user, or about any conversation of theirs.
    since: DateOrTime | None = None
    until: DateOrTime | None = None


class LogEntry(msgspec.Struct):
    seq: int
    at: datetime
    kind: str
    actor: str
    conversation_id: str | None
    user: str | None
    detail: Json | None  # None once erased.
    conversations: int = 0  # How many it showed, besides `conversation_id`.
    actor_name: str | None = None  # If the actor is a person. It is not in the ledger.


@dataclass(slots=True)
class Shown:
    """The conversations that one request shows, and those for which it has an entry so far."""

    opened: set[int] = field(default_factory=set)
    listed: set[int] = field(default_factory=set)
    logged: set[int] = field(default_factory=set)


SHOWN: ContextVar[Shown | None] = ContextVar("shown", default=None)


class _Access(NamedTuple):
    actor: str
    kind: str
    detail: Json
    conversation: int
    user: str
    found: frozenset[int]
    disclosed: frozenset[int]


@dataclass(slots=True)
class _AccessBatch:
    committed: asyncio.Task[None] = field(init=False)
    accesses: list[_Access] = field(default_factory=list)


def _open_batches(_: Resources) -> dict[int, _AccessBatch]:
    return {}


async def record(
    store: Store,
    caller: Caller,
    kind: str,
    detail: Json,
    *,
    conversation: int = 0,
    user: str = "",
    found: Iterable[str] = (),
    disclosed: Iterable[int] = (),
) -> None:
    """Log an access. Name the conversation or user whose erasure must take `detail` with it.

    A search also gives the ids of the conversations that it `found`. Erasing any erases its terms.
    The entry is listed under each of those, and under each other that it `disclosed`.
    """
    numbers = frozenset(map(ids.parse_conversation, found))
    every = numbers.union(disclosed)
    access = _Access(caller.actor, kind, detail, conversation, caller.user or user, numbers, every)
    tenant = caller.tenant or (await store.read(caller, conversation, erased_too=True)).row.tenant
    batches = store.shared(_open_batches)
    batch = batches.get(tenant)
    if batch is None or len(batch.accesses) >= _MAX_BATCH:
        batch = batches[tenant] = _AccessBatch()
        batch.committed = asyncio.create_task(_commit(store, tenant, batch))
    batch.accesses.append(access)
    await asyncio.shield(batch.committed)
    if shown := SHOWN.get():
        shown.logged |= {conversation, *every}


async def page(store: Store, caller: Caller, query: LogQuery) -> Page[LogEntry]:
    """The tenant's chain, newest first."""
    conditions = [_entry.tenant == caller.tenant]
    if query.kind:
        conditions.append(_entry.kind == query.kind)
    if query.actor:
        conditions.append(_entry.actor == query.actor)
    if query.conversation_id:
        conversation = ids.parse_conversation(query.conversation_id)
        named = [sa.literal(conversation, sa.BigInteger)]
        conditions.append(touching_conversations(caller.tenant, named))
    if query.user is not None:
        conditions.append(touching_user(caller.tenant, query.user))
    conditions += periods.read(query.since, query.until).conditions(_entry.at)
    if before := query.position(paging.Big, 0):
        conditions.append(_entry.seq < before)
    statement = sa.select(table(JournalEntry)).where(*conditions).order_by(_entry.seq.desc())
    rows = await store.database.rows(JournalEntry, Query(statement.limit(query.limit + 1)))
    shown = rows[: query.limit]
    next_page = paging.token(shown[-1].seq) if len(rows) > query.limit else None
    scope = {"tenant": caller.tenant, "entries": [row.seq for row in shown]}
    counts = {row[0]: row[1] for row in await store.database.fetch(_COUNTS, **scope)}
    names = await people.names(store, caller.tenant, {row.actor for row in shown})
    reports = [_report(row, counts.get(row.seq, 0), names.get(row.actor)) for row in shown]
    return Page(reports, next_page)


def shown_detail(row: JournalEntry) -> Any:
    """An entry's detail for a reader: an erasure's lists are counted, a policy change worded."""
    detail = msgspec.json.decode(row.detail)
    if row.kind in journal.ERASURES:
        detail["entries"] = len(detail["entries"])
        detail.pop("outcome", None)  # Its receipt shows that.
    elif row.kind == policy_changes.KIND and detail:
        detail["changes"] = policy_changes.describe(detail["before"], detail["policy"])
    return detail


def touching_conversations(tenant: int, conversations: Any) -> sa.ColumnElement[bool]:
    """The entries that name or disclosed any of these conversations: ids, or a query for them."""
    touching = _touching(tenant, conversations)
    return sa.and_(_entry.tenant == tenant, _entry.seq.in_(sa.union_all(*touching)))


def touching_user(tenant: int, user: str) -> sa.ColumnElement[bool]:
    """The entries that name the user or touch a conversation of theirs."""
    theirs = sa.select(_conversation.id).where(of_user(Conversation, tenant, user))
    naming = sa.select(_entry.seq).where(of_user(JournalEntry, tenant, user)).correlate(None)
    return sa.and_(
        _entry.tenant == tenant, _entry.seq.in_(sa.union_all(naming, *_touching(tenant, theirs)))
    )


def digest(conversations: Iterable[int]) -> str:
    names = "".join(f"{ids.conversation_id(each)}\n" for each in sorted(conversations))
    return hashlib.sha256(names.encode()).hexdigest()


# The literals in these two let the planner choose the partial indexes.
def about_conversation(conversation: int) -> sa.ColumnElement[bool]:
    return sa.and_(_entry.conversation == conversation, sa.text("conversation <> 0"))


def of_user(
    model: type[Conversation | JournalEntry], tenant: int, user: str
) -> sa.ColumnElement[bool]:
    row = columns(model)
    return sa.and_(
        row.tenant == tenant,
        aliases.is_user(row.user_hash, tenant, user),
        row.user_hash != sa.literal_column("''"),
    )


def _touching(tenant: int, conversations: Any) -> list[sa.Select[Any]]:
    # With `+ 0`, SQLite does not walk the tenant's whole chain in place of the other index.
    return [
        sa.select(row.seq)
        .where(row.conversation.in_(conversations), sa.text("conversation <> 0"))
        .where(row.tenant + sa.literal_column("0") == tenant)
        .correlate(None)
        for row in (_entry, _disclosure)
    ]


async def _commit(store: Store, tenant: int, batch: _AccessBatch) -> None:
    database, batches = store.database, store.shared(_open_batches)

    def close() -> None:
        if batches.get(tenant) is batch:
            del batches[tenant]

    async def write(change: TenantChange) -> None:
        close()
        named = list({n for a in batch.accesses for n in (a.conversation, *a.disclosed) if n})
        states = await database.fetch(_STATES, conversations=named) if named else ()
        erased_at = {row[0]: row[2] for row in states if row[1] == tenant}
        owners = {row[0]: row[3] for row in states}
        for access in batch.accesses:
            _record_access(change, access, erased_at, owners)

    try:
        await journal.change_tenant(database, WORKER, tenant, write)
    finally:
        close()


def _record_access(
    change: TenantChange, access: _Access, erased_at: dict[int, int | None], owners: dict[int, str]
) -> None:
    """Record an access. `erased_at` has each of the tenant's own conversations that it names."""
    actor, kind, detail, conversation, user, found, disclosed = access
    own = conversation if conversation in erased_at else 0
    bare = {name: detail[name] for name in _NOT_CONTENT if name in detail}
    # An erasure moves this chain too, so a read that it overtook is always caught here.
    if any(map(erased_at.get, (own, *found))):
        detail, user, found = bare, "", frozenset()
    elif own and user not in ("", owners[own]):
        # An entry is exported and erased as one person's, so these two get one each.
        change.record(kind, bare, conversation=own, actor=actor)
        own = 0
    shown = list(disclosed & erased_at.keys() - {own})
    if user:  # Nothing may tell whose an erased conversation was, so these rows can go.
        shown = [each for each in shown if not erased_at[each]]
    elif shown:
        detail = detail | {DISCLOSED: digest(shown)}
    entry = change.record(kind, detail, conversation=own, user=user, actor=actor)
    for query, rows in ((_DISCLOSE, shown), (_MENTION, list(found & erased_at.keys() - {own}))):
        if rows:
            change.writes.append(Write(query, {"seq": entry.seq, "conversations": rows}))


def _report(row: JournalEntry, disclosed: int, name: str | None) -> LogEntry:
    detail = shown_detail(row)
    if detail:
        detail.pop(DISCLOSED, None)
    conversation = ids.conversation_id(row.conversation) if row.conversation else None
    at, user = clock.shown(row.at), row.user or None
    return LogEntry(row.seq, at, row.kind, row.actor, conversation, user, detail, disclosed, name)
