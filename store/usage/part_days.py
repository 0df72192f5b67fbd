"""Tallies for a period that begins or ends within a day.

Tallies are kept by day, so the parts of days at a period's ends are taken from the calls. A call's
row has one amount, so there it counts wholly under the model that it asked for.
"""

from typing import Any

import sqlalchemy as sa

from store.context.models import base_name
from store.db import Database, sums
from store.db.statements import Query, columns, table
from store.db.tables.conversations import Call, Conversation
from store.db.tables.usage import ConversationTally, Tally
from store.records import clock
from store.records.periods import Period
from store.usage.tallies import AMOUNTS, COUNTED

_tally, _share = columns(Tally), columns(ConversationTally)
_call, _conversation = columns(Call), columns(Conversation)
_DAY: Any = sa.literal_column(str(clock.DAY), sa.BigInteger)
_ZERO, _ONE = (sa.literal_column(digit, sa.Integer) for digit in "01")


async def tallies(database: Database, tenant: int, period: Period) -> tuple[Any, Any]:
    """The columns of `tallies` and of `conversation_tallies`, or of selects that stand for them."""
    whole = period.whole_days()
    if whole == period.days():
        return _tally, _share
    is_whole = sa.and_(*whole.conditions(_share.day))
    active = sa.select(_share.conversation).where(
        _share.tenant == tenant, *period.days().conditions(_share.day), ~is_whole
    )
    day = _call.started_at // _DAY
    calls = (
        sa.select(_call.model)
        .join(table(Conversation), _conversation.id == _call.conversation)
        .where(_call.conversation.in_(active), _call.status != "running")
        .where(*period.conditions(_call.started_at), ~sa.and_(*whole.conditions(day)))
    )
    names = {name: base_name(name) for (name,) in await database.fetch(Query(calls.distinct()))}
    model = sa.case(names, value=_call.model, else_=_call.model) if names else _call.model

    def of_calls(*keys: Any) -> sa.Select[Any]:
        amounts = (_ONE, *sums.parts(_call, AMOUNTS))
        return calls.with_only_columns(*keys, _conversation.tenant, day, model, *amounts)

    def of_whole_days(source: Any, *keys: Any) -> sa.Select[Any]:
        found = sa.select(*keys, source.tenant, source.day, source.model)
        return found.add_columns(*sums.parts(source, COUNTED)).where(
            source.tenant == tenant, *whole.conditions(source.day)
        )

    tally = sa.union_all(
        of_whole_days(_tally, _tally.per_user, _tally.user),
        of_calls(_ZERO, sa.literal_column("''")),
        of_calls(_ONE, _conversation.user_hash),
    )
    share = sa.union_all(of_whole_days(_share, _share.conversation), of_calls(_call.conversation))
    return tally.subquery().c, share.subquery().c
