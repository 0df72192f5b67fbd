"""A tenant's tallies against its calls, whose amounts the ledger commits to.

Calls are compared with their conversations' tallies, and those with the users' and the tenant's.
The database subtracts one from the other in a single statement, so calls that end meanwhile do not
matter. All that may be left is what calls with several models moved from one model to another.
That is known only from reading the calls, so it is compared where it did not change during that.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from store.context.models import base_name
from store.db import Database, sums
from store.db.statements import Query, columns, table
from store.db.tables.conversations import Call, Conversation
from store.db.tables.usage import ConversationTally, Tally
from store.evidence.findings import Verification
from store.records import clock, ids
from store.usage.tallies import AMOUNTS, COUNTED, Tallies

Key = tuple[Any, int, str]  # A conversation or user, a day and a model.
Differences = dict[Key, dict[str, int]]

# SQLite sorts in memory, so a large tenant is taken a batch of its days at a time.
_CALLS_AT_ONCE = 100_000
_call, _row = columns(Call), columns(Conversation)
_tally, _share = columns(Tally), columns(ConversationTally)
_day = _call.started_at.op("/")(sa.literal_column(str(clock.DAY)))
_CALLS = table(Conversation).join(table(Call), _call.conversation == _row.id)
_CONVERSATION_TALLIES = table(ConversationTally).join(
    table(Conversation), _share.conversation == _row.id
)


class TotalsCheck:
    def __init__(self, database: Database, tenant: int, subject: str, result: Verification) -> None:
        self._database = database
        self._tenant = tenant
        self._subject = subject
        self._result = result
        self._batches = 1
        self._before: Differences = {}
        self._shifts: Differences = {}

    async def start(self) -> None:
        calls = sa.select(sa.func.count()).select_from(_CALLS).where(_row.tenant == self._tenant)
        ((count,),) = await self._fetch(calls)
        self._batches = count // _CALLS_AT_ONCE + 1
        self._before = await self._excess_over_calls()

    def add(self, shifts: Tallies) -> None:
        for (_, conversation, day, model), amounts in shifts.by_conversation.items():
            self._shifts[conversation, day, model] = _nonzero(amounts)

    async def finish(self) -> None:
        await self._check_conversations()
        for per_user, user in ((1, _row.user_hash), (0, sa.literal(""))):
            tallies = _amounts(_tally, _tally.user).where(
                _tally.tenant == self._tenant, _tally.per_user == per_user
            )
            shares = _amounts(_share, user).select_from(_CONVERSATION_TALLIES)
            found = await self._subtract(tallies, shares.where(_share.tenant == self._tenant))
            for _, day, model in sorted(found):
                whose = "a user" if per_user else "the whole tenant"
                self._fail(day, f"of {whose} for {model} differ from those of its conversations")

    async def _check_conversations(self) -> None:
        after = await self._excess_over_calls()
        by_day: defaultdict[tuple[int, int], Counter[str]] = defaultdict(Counter)
        for (conversation, day, _), amounts in after.items():
            by_day[conversation, day].update(amounts)
        wrong = set()
        for place, amounts in by_day.items():
            # A call that is a lower bound is one under each of its models.
            if amounts.pop("lower_bounds", 0) < 0 or any(amounts.values()):
                wrong.add(place)
        # An erased call keeps its amounts, but no longer says which model each was for.
        tombstones = sa.select(_row.id).where(
            _row.tenant == self._tenant, _row.erased_at.is_not(None)
        )
        erased = {conversation for (conversation,) in await self._fetch(tombstones)}
        for key in after.keys() | self._shifts.keys():
            is_steady = after.get(key) == self._before.get(key)
            if after.get(key, {}) != self._shifts.get(key, {}) and is_steady:
                wrong |= set() if key[0] in erased else {key[:2]}
        for conversation, day in sorted(wrong):
            self._fail(day, f"of {ids.conversation_id(conversation)} differ from its calls")

    async def _excess_over_calls(self) -> Differences:
        """What conversations' tallies hold that their calls, each under its own model, do not."""
        ours = _row.tenant == self._tenant
        asked = await self._fetch(sa.select(_call.model).distinct().select_from(_CALLS).where(ours))
        dated = {name: base_name(name) for (name,) in asked if name != base_name(name)}
        model = sa.case(dated, value=_call.model, else_=_call.model) if dated else _call.model
        keys = (_row.id, _day.label("day"), model.label("model"))
        calls = sa.select(*keys, sa.literal_column("1"), *sums.parts(_call, AMOUNTS))
        return await self._subtract(
            _amounts(_share, _share.conversation).where(_share.tenant == self._tenant),
            calls.select_from(_CALLS).where(ours, _call.status != "running"),
        )

    async def _subtract(self, left: sa.Select[Any], right: sa.Select[Any]) -> Differences:
        """The nonzero differences of two queries, whose rows are a `Key` and then the amounts."""
        found: Differences = {}
        for batch in range(self._batches):
            both = (self._signed(left, 1, batch), self._signed(right, -1, batch))
            each = list(sa.union_all(*both).subquery().c)
            keys, totals = each[:3], list(map(sums.total, each[3:]))
            groups = sa.select(*keys, *totals).group_by(*keys)
            for row in await self._fetch(groups.having(~sums.are_zero(COUNTED, totals))):
                found[row[0], row[1], row[2]] = _nonzero(sums.read(COUNTED, row[3:]))
        return found

    def _signed(self, rows: sa.Select[Any], sign: int, batch: int) -> sa.Select[Any]:
        given = list(rows.selected_columns)
        values = [*given[:3], *(amount if sign > 0 else -amount for amount in given[3:])]
        named = (value.label(f"c{place}") for place, value in enumerate(values))
        return rows.with_only_columns(*named).where(sa.func.abs(given[1]) % self._batches == batch)

    async def _fetch(self, statement: sa.Select[Any]) -> Sequence[Sequence[Any]]:
        return await self._database.fetch(Query(statement))

    def _fail(self, day: int, problem: str) -> None:
        self._result.fail(
            "totals", self._subject, f"On {clock.day_of(day)}, the tallies {problem}."
        )


def _amounts(source: Any, owner: Any) -> sa.Select[Any]:
    return sa.select(owner, source.day, source.model, *sums.parts(source, COUNTED))


def _nonzero(amounts: dict[str, int]) -> dict[str, int]:
    return {name: amount for name, amount in amounts.items() if amount}
