"""Tallies for a period that begins or ends within a day.

Tallies are kept by day. Where a conversation has calls on both sides of a bound, its calls stand in
for that day's tallies. A call's row has one amount, so other models' shares come from its bill.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from store.calls import documents
from store.calls.calls import decode_outcome
from store.context import wire
from store.context.models import base_name
from store.db import Database, sums
from store.db.dialects import number_rows
from store.db.statements import Query, columns, table
from store.db.tables.conversations import Call, Conversation
from store.db.tables.usage import ConversationTally, Tally
from store.errors import Erased
from store.records import clock
from store.records.callers import Caller
from store.records.periods import Period
from store.records.store import Store
from store.usage.tallies import AMOUNTS, COUNTED, Tallies
from store.usage.totals import UsageQuery

_tally, _share = columns(Tally), columns(ConversationTally)
_call, _conversation = columns(Call), columns(Conversation)
_DAY: Any = sa.literal_column(str(clock.DAY), sa.BigInteger)
_ZERO, _ONE = (sa.literal_column(digit, sa.Integer) for digit in "01")
_NOBODY: Any = sa.literal_column("''")
_CALL_DAY = _call.started_at // _DAY
_PARTS = [each.name for each in sums.parts(_share, COUNTED)]


async def tallies(store: Store, caller: Caller, query: UsageQuery) -> tuple[Any, Any]:
    """The columns of `tallies` and of `conversation_tallies`, or of selects that stand for them."""
    tenant, period = caller.tenant, query.period()
    whole = period.whole_days()
    if whole == period.days():
        return _tally, _share
    within = sa.and_(*period.conditions(_call.started_at))
    is_part = sa.and_(
        _share.tenant == tenant,
        *period.days().conditions(_share.day),
        ~sa.and_(*whole.conditions(_share.day)),
    )
    is_cut = _has_calls(within) & _has_calls(~within)
    found = sa.select(_share.conversation, _share.day, _share.model).where(is_part, is_cut)
    cut = await store.database.fetch(Query(found))
    shares = [_amounts(_share, _share.conversation).where(is_part, ~_has_calls(~within))]
    if cut:
        shares.append(await _of_calls(store.database, period, cut))
    if query.group_by == "model" or query.model:
        shares += await _moved_between_models(store, caller, period, cut)
    part = sa.union_all(*shares).subquery()
    rest = list(part.c)[1:]

    def of_whole_days(source: Any, *keys: Any) -> sa.Select[Any]:
        return _amounts(source, *keys).where(source.tenant == tenant, *whole.conditions(source.day))

    ours = sa.literal(tenant, sa.BigInteger).label("tenant")
    tally = sa.union_all(
        of_whole_days(_tally, _tally.tenant, _tally.per_user, _tally.user),
        sa.select(ours, _ZERO, _NOBODY, *rest),
        sa.select(ours, _ONE, _conversation.user_hash, *rest).where(
            _conversation.id == part.c.conversation
        ),
    )
    share = sa.union_all(
        of_whole_days(_share, _share.tenant, _share.conversation), sa.select(ours, part)
    )
    return tally.subquery().c, share.subquery().c


def _has_calls(condition: Any) -> sa.Exists:
    """A condition on a conversation's tally: some call that it counts meets `condition`."""
    counted = (_call.conversation == _share.conversation, _share.day == _CALL_DAY)
    return sa.exists().where(*counted, _call.status != "running", condition)


def _amounts(source: Any, *keys: Any) -> sa.Select[Any]:
    return sa.select(*keys, source.day, source.model, *sums.parts(source, COUNTED))


def _rows(database: Database, name: str, rows: object, *names: str) -> Any:
    """The columns of a table that holds these rows of numbers."""
    return number_rows(database.dialect.name, name, *names, given=wire.encode(rows).decode()).c


def _calls_on(database: Database, period: Period, days: set[tuple[int, int]]) -> sa.Select[Any]:
    """Select the period's ended calls on these days of these conversations."""
    chosen = _rows(database, "days", sorted(days), "conversation", "day")
    return sa.select(table(Call)).where(
        _call.conversation == chosen.conversation,
        chosen.day == _CALL_DAY,
        _call.status != "running",
        *period.conditions(_call.started_at),
    )


async def _of_calls(
    database: Database, period: Period, cut: Sequence[Sequence[Any]]
) -> sa.Select[Any]:
    """Rows that count each call wholly under the model that it asked for."""
    calls = _calls_on(database, period, {(row[0], row[1]) for row in cut})
    asked = await database.fetch(Query(calls.with_only_columns(_call.model).distinct()))
    names = {name: base_name(name) for (name,) in asked}
    model = sa.case(names, value=_call.model, else_=_call.model) if names else _call.model
    amounts = (_ONE, *sums.parts(_call, AMOUNTS))
    return calls.with_only_columns(_call.conversation, _CALL_DAY, model, *amounts)


async def _moved_between_models(
    store: Store, caller: Caller, period: Period, cut: Sequence[Sequence[Any]]
) -> list[sa.Select[Any]]:
    """Rows that move each other model's share to that model, if there are any."""
    models = Counter((row[0], row[1]) for row in cut)
    mixed = {day for day, count in models.items() if count > 1}
    if not mixed:
        return []
    calls = defaultdict(list)
    for call in await store.database.rows(Call, Query(_calls_on(store.database, period, mixed))):
        calls[call.conversation].append(call)
    moved = Tallies()
    for conversation, own in calls.items():
        with suppress(Erased):  # Its bills have gone.
            snapshot = await store.read(caller, conversation)
            loaded = await documents.load(snapshot, own)
            for call in own:
                if outcome := loaded.get(("outcome", call.number)):
                    moved.add(snapshot.row, call, decode_outcome(outcome).bill)
                    moved.add(snapshot.row, call, None, -1)
    names, rows = sorted({key[3] for key in moved.by_conversation}), []
    for (_, conversation, day, name), totals in moved.by_conversation.items():
        if any(totals.values()):
            stored = sums.stored(totals)
            rows.append([conversation, day, names.index(name), *(stored.get(n, 0) for n in _PARTS)])
    if not rows:
        return []
    source = _rows(store.database, "moved", rows, "conversation", "day", "model", *_PARTS)
    model = sa.case(dict(enumerate(names)), value=source.model)
    return [sa.select(source.conversation, source.day, model, *sums.parts(source, COUNTED))]
