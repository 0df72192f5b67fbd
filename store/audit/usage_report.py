"""Adding up usage by day, user, model or conversation."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from store.access import access_log, aliases
from store.audit import part_days
from store.context import claude_code
from store.context.billing.prices import usd
from store.db import sums
from store.db.statements import Query, among, columns, row_type
from store.db.tables.conversations import Conversation
from store.db.tables.usage import Tally
from store.records import clock, ids, paging
from store.records.callers import Caller, User
from store.records.paging import Page
from store.records.store import Store
from store.usage.tallies import COUNTED
from store.usage.totals import (
    Grouping,
    Total,
    UsageQuery,
    UsageReport,
    filters,
    has_calls,
    hidden,
    usage_of,
)
from store.usage.user_order import UserOrder

_conversation = columns(Conversation)


async def report(store: Store, caller: Caller, query: UsageQuery) -> UsageReport:
    """Totals of ended calls, by the day on which each began. Every grouping adds up to `total`.

    Conversations come costliest first, by what the query counts of them. Other rows come by key.
    """
    tally, share = await part_days.tallies(store, caller, query)
    if query.conversation is None:
        whole = _of_tallies(tally, caller, query, per_user=query.user is not None)
        key = tally.get(query.group_by)
    else:
        number = ids.parse_conversation(query.conversation)
        owner = (await store.read(caller, number, erased_too=True)).row.user
        whole = sums.select(share, COUNTED).where(
            *filters(share, caller, query),
            share.conversation == number,
            sa.true() if query.user in (None, owner, claude_code.account(owner)) else sa.false(),
        )
        key = share.get(query.group_by, sa.literal(owner))
    total = _total(None, (await store.database.fetch(Query(whole)))[0])
    if key is None:
        page = await _by_conversation(store, share, caller, query)
    elif key is tally.user:
        page = await _by_user(store, tally, caller, query)
    else:
        start = query.position(paging.Number, 0)
        groups = whole.add_columns(key.label("key")).group_by("key").order_by("key")
        rows = await store.database.fetch(Query(groups.limit(query.limit + 1).offset(start)))
        page = _page(query, rows, start + query.limit)
    return UsageReport(query.group_by, total, page.data, page.next_page)


def _page(query: UsageQuery, rows: Sequence[Sequence[Any]], following: object) -> Page[Total]:
    """A page from rows of sums followed by a key. A row past the limit says that more follow."""
    found = [_total(_format_key(query.group_by, row[-1]), row) for row in rows[: query.limit]]
    return Page(found, paging.token(following) if rows[query.limit :] else None)


def _of_tallies(tally: Any, caller: Caller, query: UsageQuery, *, per_user: bool) -> sa.Select[Any]:
    return sums.select(tally, COUNTED).where(
        *filters(tally, caller, query),
        tally.per_user == int(per_user),
        *([] if query.user is None else [aliases.is_user(tally.user, caller.tenant, query.user)]),
    )


async def _by_user(store: Store, tally: Any, caller: Caller, query: UsageQuery) -> Page[Total]:
    """Totals by user. Tallies hold only a hash of the id, so the ids come from conversations."""
    user_hash = sa.type_coerce(tally.user, sa.String)
    theirs = _of_tallies(tally, caller, query, per_user=True).group_by(tally.user)
    counted = await store.database.fetch(Query(theirs.with_only_columns(user_hash)))
    users = await store.shared(UserOrder).first(
        caller.tenant, [row[0] for row in counted], query.position(User, ""), query.limit + 1
    )
    groups = theirs.add_columns(user_hash).where(among(tally.user, "chosen"))
    found = {row[-1]: row for row in await store.database.fetch(Query(groups), chosen=list(users))}
    rows = [(*found[each][:-1], user) for each, user in users.items() if each in found]
    return _page(query, rows, rows and rows[-1][-1])


async def _by_conversation(
    store: Store, share: Any, caller: Caller, query: UsageQuery
) -> Page[Total]:
    ranks = await store.database.fetch(
        Query(_ranked_by_cost(share, caller, query).limit(query.limit + 1))
    )
    chosen = [rank[-1] for rank in ranks[: query.limit]]
    groups = (
        sums.select(share, COUNTED)
        .add_columns(share.conversation)
        .where(*filters(share, caller, query), among(share.conversation, "chosen"))
        .group_by(share.conversation)
    )
    rows = {row[-1]: row for row in await store.database.fetch(Query(groups), chosen=chosen)}
    next_page = paging.token(tuple(ranks[query.limit - 1])) if ranks[query.limit :] else None
    return Page([_total(ids.conversation_id(each), rows[each]) for each in chosen], next_page)


def _ranked_by_cost(share: Any, caller: Caller, query: UsageQuery) -> sa.Select[Any]:
    """Select conversations by falling cost, from the query's page on: mills, the rest, and id."""
    ours = [_conversation.tenant == caller.tenant]
    rank: tuple[Any, ...]
    if (query.since, query.until, query.model, query.user) == (None,) * 4:
        # Whole costs have an index. The literal lets the planner choose it.
        rank = (_conversation.cost_mills, _conversation.cost, _conversation.id)
        found = sa.select(*rank).where(*ours, sa.text("calls > 0"), has_calls(caller, query))
        narrow = found.where
    else:
        rank = (*sums.carried_cost(share, sums.small_total), share.conversation)
        found = sa.select(*rank).where(*filters(share, caller, query)).group_by(rank[-1])
        if query.user is not None:
            theirs = access_log.of_user(Conversation, caller.tenant, query.user)
            owned = sa.select(_conversation.id).where(theirs)
            found = found.where(share.conversation.in_(owned))
        narrow = found.having
    if after := query.position(tuple[paging.Big, paging.Big, paging.Big], ()):
        bounds = (sa.literal(value, sa.BigInteger) for value in after)
        found = narrow(sa.tuple_(*rank) < sa.tuple_(*bounds))
    return found.order_by(*(part.desc() for part in rank))


def _format_key(group_by: Grouping, key: Any) -> str | None:
    if group_by == "day":
        return clock.day_of(key).isoformat()
    return ids.conversation_id(key) if group_by == "conversation" else key or None


def _total(key: str | None, values: Sequence[Any]) -> Total:
    row = row_type(Tally)(**sums.read(COUNTED, values))
    return Total(
        key=key,
        calls=row.calls,
        usage=usage_of(row),
        cost_usd=usd(row.cost),
        top_level_cost_usd=usd(row.top_level_cost),
        left_out_of_top_level=hidden(row),
        compaction_cost_usd=usd(row.compaction_cost),
        lower_bound=bool(row.lower_bounds),
        simulated_calls=row.simulated,
    )
