"""Usage totals, each beside the part of it that the API's top-level figures leave out."""

from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from store.context.billing.prices import usd
from store.context.models import base_name
from store.records import clock, ids, paging
from store.records.callers import Caller
from store.records.calling.tallies import AMOUNTS
from store.records.chat import listing
from store.records.conversations import User
from store.records.database.statements import Query, among, columns, new, table
from store.records.paging import Page, Paging
from store.records.running.run_reports import Usage
from store.records.store import Store
from store.records.tables.conversations import Call, Conversation
from store.records.tables.tenants import Amounts, Tally

Grouping = Literal["day", "user", "model", "conversation"]

_tally, _call, _conversation = columns(Tally), columns(Call), columns(Conversation)
_MODELS = Query(sa.select(_call.model).distinct().where(among(_call.conversation, "conversations")))


class Hidden(msgspec.Struct):
    """What the top-level `usage` of the same responses does not show."""

    tokens: int
    cost_usd: str


class Total(msgspec.Struct, kw_only=True):
    key: str | None  # The day, user, model or conversation.
    calls: int
    usage: Usage
    cost_usd: str
    top_level_cost_usd: str
    left_out_of_top_level: Hidden
    compaction_cost_usd: str
    lower_bound: bool
    simulated_calls: int


class UsageReport(msgspec.Struct):
    group_by: Grouping
    total: Total
    data: list[Total]
    next_page: str | None


class UsageQuery(Paging, kw_only=True):
    """`since` and `until` are days in UTC, both included."""

    group_by: Grouping = "day"
    since: date | None = None
    until: date | None = None
    user: User | None = None
    model: User | None = None
    conversation: str | None = None

    def days(self) -> tuple[int, int]:
        return clock.day_number(self.since or date.min), clock.day_number(self.until or date.max)


def usage_of(row: Amounts) -> Usage:
    return Usage(
        row.input_tokens,
        row.output_tokens,
        row.cache_creation_input_tokens,
        row.cache_read_input_tokens,
    )


def hidden(row: Amounts) -> Hidden:
    tokens = sum(msgspec.structs.astuple(usage_of(row)))
    return Hidden(tokens - row.top_level_tokens, usd(row.cost - row.top_level_cost))


def base_model(models: Iterable[str]) -> Any:
    """A call's model as the tallies name it, for calls that asked for one of `models`."""
    dated = {model: base_name(model) for model in models if model != base_name(model)}
    return sa.case(dated, value=_call.model, else_=_call.model) if dated else _call.model


async def report(store: Store, caller: Caller, query: UsageQuery) -> UsageReport:
    """Totals of ended calls, in order of key. Conversations come dearest first, over all time."""
    params: dict[str, Any] = {}
    if query.conversation is not None:
        snapshot = await store.read(
            caller, ids.parse_conversation(query.conversation), erased_too=True
        )
        owned = query.user in (None, snapshot.row.user)
        params["conversations"] = [snapshot.id] * owned
        model = await _base_model(store, params["conversations"])
        whole, key = _of_calls(query, model), _call_key(query.group_by, snapshot.row.user, model)
    else:
        whole = _of_tallies(caller, query, per_user=query.user is not None)
        key = _tally.get(query.group_by)
    total = _total(None, (await store.database.fetch(Query(whole), **params))[0])
    if key is None:
        page = await _by_conversation(store, caller, query)
    elif key is _tally.user:
        page = await _by_user(store, caller, query)
    else:
        start = query.position(paging.Number, 0)
        groups = whole.add_columns(key.label("key")).group_by("key").order_by("key")
        rows = await store.database.fetch(
            Query(groups.limit(query.limit + 1).offset(start)), **params
        )
        page = _page(query, rows, start + query.limit)
    return UsageReport(query.group_by, total, page.data, page.next_page)


def _page(query: UsageQuery, rows: Sequence[Sequence[Any]], following: object) -> Page[Total]:
    """Each row is the sums and then their key. One more than the limit says that more follow."""
    found = [_total(_shown(query.group_by, row[-1]), row[:-1]) for row in rows[: query.limit]]
    return Page(found, paging.token(following) if rows[query.limit :] else None)


def _of_tallies(caller: Caller, query: UsageQuery, *, per_user: bool) -> sa.Select[Any]:
    return sa.select(*(sa.func.sum(_tally[name]) for name in ("calls", *AMOUNTS))).where(
        _tally.tenant == caller.tenant,
        _tally.per_user == int(per_user),
        _tally.day.between(*query.days()),
        *([] if query.user is None else [_tally.user == query.user]),
        *([] if query.model is None else [_tally.model == base_name(query.model)]),
    )


async def _base_model(store: Store, conversations: list[int]) -> Any:
    return base_model(
        row[0] for row in await store.database.fetch(_MODELS, conversations=conversations)
    )


def _of_calls(query: UsageQuery, model: Any) -> sa.Select[Any]:
    """A call counts wholly under the model that it asked for."""
    first, last = query.days()
    return sa.select(sa.func.count(), *(sa.func.sum(_call[name]) for name in AMOUNTS)).where(
        among(_call.conversation, "conversations"),
        _call.status != "running",
        _call.started_at.between(first * clock.DAY, (last + 1) * clock.DAY - 1),
        *([] if query.model is None else [model == base_name(query.model)]),
    )


def _call_key(group_by: Grouping, user: str, model: Any) -> Any:
    day = _call.started_at.op("/")(sa.literal_column(str(clock.DAY)))
    keys = {"day": day, "user": sa.literal(user), "model": model}
    return keys.get(group_by, _call.conversation)


async def _by_user(store: Store, caller: Caller, query: UsageQuery) -> Page[Total]:
    """A page starts at a user, so it sums the tallies of its own users alone."""
    groups = (
        _of_tallies(caller, query, per_user=True)
        .add_columns(_tally.user)
        .where(_tally.user >= query.position(User, ""))
        .group_by(_tally.user)
        .order_by(_tally.user)
    )
    rows = await store.database.fetch(Query(groups.limit(query.limit + 1)))
    return _page(query, rows, rows and rows[-1][-1])


async def _by_conversation(store: Store, caller: Caller, query: UsageQuery) -> Page[Total]:
    start = query.position(paging.Number, 0)
    first, last = query.days()
    dearest = (
        sa.select(_conversation.id)
        .select_from(table(Conversation))
        # The literal lets the planner choose the partial index.
        .where(_conversation.tenant == caller.tenant, sa.text("calls > 0"))
        .where(_conversation.updated_at >= first * clock.DAY)
        .where(_conversation.created_at < (last + 1) * clock.DAY)
        .where(*([] if query.user is None else listing.of_user(query.user)))
        .order_by(_conversation.cost.desc(), _conversation.id.desc())
        .limit(query.limit + 1)
        .offset(start)
    )
    chosen = [row[0] for row in await store.database.fetch(Query(dearest))]
    model = await _base_model(store, chosen) if query.model else None
    sums = _of_calls(query, model).add_columns(_call.conversation).group_by(_call.conversation)
    rows = await store.database.fetch(Query(sums), conversations=chosen[: query.limit])
    totals = {row[-1]: _total(ids.conversation_id(row[-1]), row[:-1]) for row in rows}
    next_page = paging.token(start + query.limit) if chosen[query.limit :] else None
    return Page([totals[each] for each in chosen if each in totals], next_page)


def _shown(group_by: Grouping, key: Any) -> str | None:
    if group_by == "day":
        return clock.day_of(key).isoformat()
    return ids.conversation_id(key) if group_by == "conversation" else key or None


def _total(key: str | None, sums: Sequence[Any]) -> Total:
    row = new(
        Tally, **{name: int(n or 0) for name, n in zip(("calls", *AMOUNTS), sums, strict=True)}
    )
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
