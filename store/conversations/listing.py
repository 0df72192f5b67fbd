"""Lists of conversations, most recently changed first."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
import sqlalchemy as sa

from store.access import access_log, disclosures
from store.access.aliases import Aliases
from store.context import wire
from store.context.models import base_name
from store.conversations import conversations, labels, reactions
from store.conversations.conversations import ConversationSummary, Metadata
from store.db.statements import Query, among, columns, table
from store.db.tables.conversations import Call, Conversation, Span
from store.db.tables.usage import ConversationTally
from store.records import ids, paging, periods
from store.records.callers import Caller, User
from store.records.paging import Page, Paging
from store.records.periods import DateOrTime
from store.records.store import Store

_FEW = 1000
_conversation, _share = columns(Conversation), columns(ConversationTally)


MetadataFilter = Annotated[
    str,
    msgspec.Meta(
        description="A JSON object. The metadata must hold each of its keys, with the same value.",
        examples=['{"plan":"pro"}'],
    ),
]


ParentFilter = Annotated[
    str, msgspec.Meta(description="An id, for its children; or `none`, for those with no parent.")
]


class ListQuery(Paging, kw_only=True):
    user: User | None = None
    metadata: MetadataFilter | None = None
    model: User | None = None
    parent_conversation_id: ParentFilter | None = None
    hidden: bool | None = False  # None: whether hidden or not.
    since: DateOrTime | None = None  # Last changed at or after.
    until: DateOrTime | None = None  # Created before.
    ownerless: bool = False
    was_cleared: bool = False
    was_compacted: bool = False
    has_uncertain_blocks: bool = False
    has_lost_pins: bool = False
    feedback: reactions.Rating | Literal["any"] | None = None


def _of_user(user: str) -> list[Any]:
    """Conditions for one user's conversations. The literal lets the planner use the index."""
    return [_conversation.user_hash == user, sa.text("user_hash <> ''")]


async def conditions(
    store: Store, caller: Caller, query: ListQuery, *, by_id: bool = False
) -> list[Any]:
    """What a conversation must meet to be in the caller's list.

    `by_id` says that a further condition names the ids. SQLite would rather walk the tenant's whole
    list than look them up, so the tenant is then tested in a way that no index serves.
    """
    is_common = query.feedback is not None and await reactions.has_more_than(
        store.database, query.feedback, _FEW
    )
    by_id |= query.parent_conversation_id not in (None, "none")
    by_id |= query.feedback is not None and not is_common
    tenant = unindexed(_conversation.tenant) if by_id else _conversation.tenant
    found = [tenant == caller.tenant]
    if query.user and await store.shared(Aliases).exist_for(caller.tenant, query.user):
        found.append(access_log.of_user(Conversation, caller.tenant, query.user))
    elif query.user is not None and query.user != caller.user:
        found += _of_user(query.user)
    found += [] if caller.user is None else _of_user(caller.user)
    if query.metadata is not None:
        wanted = wire.decode(query.metadata.encode(), Metadata, "metadata")
        found += await labels.conditions(store.database, caller.tenant, wanted)
    if query.parent_conversation_id == "none":
        found.append(_conversation.parent == 0)
    elif query.parent_conversation_id is not None:
        parent = ids.parse_conversation(query.parent_conversation_id)
        found += [_conversation.parent == parent, _conversation.parent != sa.literal_column("0")]
    if query.hidden is not None:
        hidden_at = _conversation.hidden_at
        found.append(hidden_at.is_not(None) if query.hidden else hidden_at.is_(None))
    # Each has a column of its own, so `since` may well be later than `until`.
    found += periods.read(query.since, None).conditions(_conversation.updated_at)
    found += periods.read(None, query.until).conditions(_conversation.created_at)
    optional = (
        query.since and query.until and (_was_in_use(query.since, query.until),),
        query.model and (_has_used(caller.tenant, query.model),),
        query.feedback and (reactions.has_feedback(query.feedback, is_common=is_common),),
        query.ownerless and (_conversation.user_hash == "",),
        query.was_cleared and (_conversation.cleared_calls > 0,),
        query.was_compacted and (_conversation.compacted_calls > 0,),
        query.has_uncertain_blocks and (_conversation.uncertain_calls > 0,),
        query.has_lost_pins and (_conversation.lost_pins > sa.literal_column("0"),),
    )
    return [*found, _conversation.erased_at.is_(None), *(each[0] for each in optional if each)]


def _has_used(tenant: int, model: str) -> Any:
    """The condition that a conversation is set to a model, or was ever answered by it."""
    billed = sa.select(_share.conversation).where(
        _share.tenant == tenant, _share.model == base_name(model)
    )
    return (_conversation.model == model) | _conversation.id.in_(billed)


def _was_in_use(since: str, until: str) -> Any:
    """False for a period between the end of a conversation's log and its import."""
    start, end = periods.read(since, None).since, periods.read(None, until).until
    call, span = columns(Call), columns(Span)
    return sa.or_(
        _conversation.imported_at.is_(None),
        _conversation.imported_at < end,
        sa.exists().where(call.conversation == _conversation.id, call.started_at >= start),
        sa.exists().where(span.conversation == _conversation.id, span.logged_at >= start),
    )


async def named(
    store: Store, caller: Caller, public_ids: Sequence[str], *extra: Any
) -> list[ConversationSummary]:
    """Those of these conversations that are not erased and meet the conditions, hidden or not."""
    numbers = list(map(ids.parse_conversation, public_ids))
    wanted = await conditions(store, caller, ListQuery(hidden=None), by_id=True)
    statement = sa.select(table(Conversation)).where(
        *wanted, among(_conversation.id, "named"), *extra
    )
    rows = await store.database.rows(Conversation, Query(statement), named=numbers)
    return _summaries(rows)


async def page(
    store: Store, caller: Caller, query: ListQuery, *extra: Any
) -> Page[ConversationSummary]:
    """A page of the list. `extra` are further conditions on the conversations table."""
    order = (_conversation.updated_at, _conversation.id)
    statement = sa.select(table(Conversation)).where(
        *await conditions(store, caller, query), *extra
    )
    if after := query.position(tuple[paging.Big, paging.Big], ()):
        bounds = (sa.literal(value, sa.BigInteger) for value in after)
        statement = statement.where(sa.tuple_(*order) < sa.tuple_(*bounds))
    statement = statement.order_by(*(column.desc() for column in order)).limit(query.limit + 1)
    rows = await store.database.rows(Conversation, Query(statement))
    shown = rows[: query.limit]
    has_more = len(rows) > query.limit
    next_page = paging.token((shown[-1].updated_at, shown[-1].id)) if has_more else None
    return Page(_summaries(shown), next_page)


async def has_more_than(store: Store, caller: Caller, query: ListQuery, count: int) -> bool:
    listed = sa.select(_conversation.id).where(*await conditions(store, caller, query))
    return bool(await store.database.fetch(Query(listed.limit(1).offset(count))))


async def is_wide(store: Store, caller: Caller, query: ListQuery) -> bool:
    """Whether so many match that a list of their rows should walk an index instead of sorting."""
    return await has_more_than(store, caller, query, _FEW)


def joined(conversation: Any, found: list[Any], *, rows_first: bool) -> list[Any]:
    """Conditions that another table's row is of a conversation that meets the `found` ones.

    With `rows_first` they are one subquery, which no planner can start from.
    """
    found = [_conversation.id == conversation, *found]
    if not rows_first:
        return found
    return [sa.select(_conversation.id).where(*found).scalar_subquery().is_not(None)]


def unindexed(column: Any) -> Any:
    """A number column in a form that keeps the planner from using an index on it."""
    return column + sa.literal_column("0")


def _summaries(rows: list[Conversation]) -> list[ConversationSummary]:
    disclosures.listed(row.id for row in rows)
    return [conversations.summary(row) for row in rows]
