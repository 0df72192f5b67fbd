"""Usage totals, each beside the part of it that the API's top-level figures leave out."""

from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from store.context.billing.iterations import Tokens
from store.context.billing.prices import usd
from store.context.models import base_name
from store.db.statements import columns
from store.db.tables.conversations import Call, Conversation
from store.db.tables.usage import Amounts, ConversationTally
from store.records import periods
from store.records.callers import Caller, User
from store.records.paging import Paging
from store.records.periods import DateOrTime, Period

Grouping = Literal["day", "user", "model", "conversation"]

_conversation, _call = columns(Conversation), columns(Call)
# A condition on conversations: their cost is only a lower bound.
PARTLY_PRICED = sa.exists().where(_call.conversation == _conversation.id, _call.lower_bounds > 0)


class Usage(msgspec.Struct):
    """The API's four token fields, summed over every iteration."""

    input_tokens: int
    output_tokens: int
    cache_creation_input_tokens: int
    cache_read_input_tokens: int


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
    group_by: Grouping = "day"
    since: DateOrTime | None = None
    until: DateOrTime | None = None
    user: User | None = None
    model: User | None = None
    conversation: str | None = None

    def period(self) -> Period:
        return periods.read(self.since, self.until)


def usage_of(row: Amounts | Tokens) -> Usage:
    return Usage(
        row.input_tokens,
        row.output_tokens,
        row.cache_creation_input_tokens,
        row.cache_read_input_tokens,
    )


def hidden(row: Amounts) -> Hidden:
    tokens = sum(msgspec.structs.astuple(usage_of(row)))
    return Hidden(tokens - row.top_level_tokens, usd(row.cost - row.top_level_cost))


def has_calls(caller: Caller, query: UsageQuery) -> sa.Exists:
    """A condition on a conversation: it has ended calls on the query's days, with its model."""
    share = columns(ConversationTally)
    return sa.exists().where(share.conversation == _conversation.id, *filters(share, caller, query))


def filters(source: Any, caller: Caller, query: UsageQuery) -> list[Any]:
    return [
        source.tenant == caller.tenant,
        *query.period().days().conditions(source.day),
        *([] if query.model is None else [source.model == base_name(query.model)]),
    ]
