"""The feedback of a whole tenant, newest first."""

from collections.abc import Sequence

import sqlalchemy as sa

from store.access import disclosures
from store.conversations import listing, reactions
from store.conversations.listing import ListQuery
from store.conversations.reactions import Feedback, Rating
from store.db.statements import Query, among, columns, table
from store.db.tables.chat import Reaction
from store.records import ids, paging, periods
from store.records.callers import Caller, User
from store.records.paging import Page, Paging
from store.records.periods import DateOrTime
from store.records.store import Store

_reaction = columns(Reaction)


class FeedbackQuery(Paging, kw_only=True):
    rating: Rating | None = None
    user: User | None = None
    conversation_id: str | None = None
    since: DateOrTime | None = None
    until: DateOrTime | None = None


async def page(
    store: Store, caller: Caller, query: FeedbackQuery, within: Sequence[str] | None = None
) -> Page[Feedback]:
    """A page of the present feedback, in all conversations or those that `within` names."""
    wanted = ListQuery(user=query.user, hidden=None)
    is_named = query.conversation_id is not None or within is not None
    walks = not is_named and await listing.is_wide(store, caller, wanted)
    time = _reaction.created_at if walks else listing.unindexed(_reaction.created_at)
    order = (time, _reaction.conversation, _reaction.number)
    allowed = await listing.conditions(store, caller, wanted, by_id=walks or is_named)
    statement = sa.select(table(Reaction)).where(
        *reactions.is_feedback(query.rating or "any"),
        *listing.joined(_reaction.conversation, allowed, rows_first=walks),
        *periods.read(query.since, query.until).conditions(time),
    )
    named = {}
    if query.conversation_id is not None:
        snapshot = await store.read(caller, ids.parse_conversation(query.conversation_id))
        statement = statement.where(_reaction.conversation == snapshot.id)
    if within is not None:
        statement = statement.where(among(_reaction.conversation, "named"))
        named["named"] = list(map(ids.parse_conversation, within))
    if after := query.position(tuple[paging.Big, paging.Big, paging.Number], ()):
        bounds = (sa.literal(value, sa.BigInteger) for value in after)
        statement = statement.where(sa.tuple_(*order) < sa.tuple_(*bounds))
    statement = statement.order_by(*(column.desc() for column in order)).limit(query.limit + 1)
    rows = await store.database.rows(Reaction, Query(statement), **named)
    shown, next_page = rows[: query.limit], None
    if len(rows) > query.limit:
        next_page = paging.token((shown[-1].created_at, shown[-1].conversation, shown[-1].number))
    disclosures.listed({row.conversation for row in shown})
    return Page(list(map(reactions.as_feedback, shown)), next_page)
