"""A tenant's tallies against its calls, whose amounts the ledger commits to.

The database subtracts one from the other in a single statement, so calls that end meanwhile do not
matter. What is left must be just what calls with several models moved from one model to another.
That is known only from reading the calls, so it is compared where it did not change during that.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from store.evidence.findings import Verification
from store.records import clock
from store.records.calling.tallies import AMOUNTS, Tallies
from store.records.calling.usage import base_model
from store.records.database import Database
from store.records.database.statements import Query, columns, table
from store.records.tables.conversations import Call, Conversation
from store.records.tables.tenants import Tally

Key = tuple[str, int, str]  # User, day and model.
Differences = dict[Key, dict[str, int]]

# SQLite sorts in memory, so a large tenant is taken a share of its days at a time.
_CALLS_AT_ONCE = 100_000
_COUNTED = ("calls", *AMOUNTS)
_call, _row, _tally = columns(Call), columns(Conversation), columns(Tally)
_day = _call.started_at.op("/")(sa.literal_column(str(clock.DAY)))
_CALLS = table(Conversation).join(table(Call), _call.conversation == _row.id)


class TotalsCheck:
    def __init__(self, database: Database, tenant: int, subject: str, result: Verification) -> None:
        self._database = database
        self._tenant = tenant
        self._subject = subject
        self._result = result
        self._started_at = clock.now()
        self._before: Differences = {}
        self._shifts: defaultdict[Key, Counter[str]] = defaultdict(Counter)

    async def start(self) -> None:
        self._before = await self._beyond_calls()

    def add(self, shifts: Tallies) -> None:
        for (_, per_user, user, day, model, _), amounts in shifts.sums.items():
            if per_user:
                self._shifts[user, day, model].update(amounts)

    async def finish(self) -> None:
        after = await self._beyond_calls()
        erased = await self._erasures()
        by_user: defaultdict[tuple[str, int], Counter[str]] = defaultdict(Counter)
        for (user, day, _), amounts in after.items():
            by_user[user, day].update(amounts)
        wrong = {key for key, amounts in by_user.items() if any(amounts.values())}
        for user, day in sorted(wrong):
            self._find(day, f"of user {user!r} differ from the calls")
        for key in sorted(after.keys() | self._shifts.keys()):
            user, day, model = key
            # An erased call keeps its amounts, but no longer says which model each was for.
            is_erased = day in erased and (not user or erased[day] >= self._started_at)
            is_steady = after.get(key) == self._before.get(key)
            differs = after.get(key, {}) != _nonzero(self._shifts[key])
            if differs and is_steady and not is_erased and (user, day) not in wrong:
                self._find(day, f"of user {user!r} for {model} differ from the calls")

        sign = sa.case((_tally.per_user == 0, 1), else_=-1)
        both = self._tallies(sa.case((_tally.per_user == 0, _tally.user), else_=""), sign)
        for _, day, model in sorted(await self._differences(both)):
            self._find(day, f"of the whole tenant for {model} differ from those of its users")

    async def _beyond_calls(self) -> Differences:
        """What the users' tallies hold that their calls, each under its own model, do not."""
        ours = _row.tenant == self._tenant
        models = await self._fetch(
            sa.select(_call.model).distinct().select_from(_CALLS).where(ours)
        )
        model = base_model(name for (name,) in models)
        ((count,),) = await self._fetch(sa.select(sa.func.count()).select_from(_CALLS).where(ours))
        shares = count // _CALLS_AT_ONCE + 1
        found: Differences = {}
        for share in range(shares):
            tallies = self._tallies(_tally.user, 1).where(
                _tally.per_user == 1, sa.func.abs(_tally.day) % shares == share
            )
            amounts: list[Any] = [sa.literal_column("-1"), *(-_call[name] for name in AMOUNTS)]
            calls = (
                sa.select(_row.user, _day, model, *amounts)
                .select_from(_CALLS)
                .where(ours, _call.status != "running", sa.func.abs(_day) % shares == share)
            )
            found |= await self._differences(sa.union_all(tallies, calls))
        return found

    def _tallies(self, user: Any, sign: Any) -> sa.Select[Any]:
        amounts = ((_tally[name] * sign).label(name) for name in _COUNTED)
        keys = (user.label("user"), _tally.day, _tally.model)
        return sa.select(*keys, *amounts).where(_tally.tenant == self._tenant)

    async def _differences(self, rows: sa.Select[Any] | sa.CompoundSelect[Any]) -> Differences:
        each = rows.subquery().c
        keys, sums = (each.user, each.day, each.model), [sa.func.sum(each[n]) for n in _COUNTED]
        unequal = sa.or_(*(total != sa.literal_column("0") for total in sums))
        found = await self._fetch(sa.select(*keys, *sums).group_by(*keys).having(unequal))
        return {
            (user, day, model): _nonzero(dict(zip(_COUNTED, map(int, amounts), strict=True)))
            for user, day, model, *amounts in found
        }

    async def _erasures(self) -> dict[int, int]:
        """For each day that has erased calls, when the last of them was erased."""
        rows = await self._fetch(
            sa.select(_day, sa.func.max(_row.erased_at))
            .select_from(_CALLS)
            .where(_row.tenant == self._tenant, _row.erased_at.is_not(None))
            .group_by(_day)
        )
        return {row[0]: row[1] for row in rows}

    async def _fetch(self, statement: sa.Select[Any]) -> Sequence[Sequence[Any]]:
        return await self._database.fetch(Query(statement))

    def _find(self, day: int, problem: str) -> None:
        self._result.find(
            "totals", self._subject, f"On {clock.day_of(day)}, the tallies {problem}."
        )


def _nonzero(amounts: dict[str, int]) -> dict[str, int]:
    return {name: amount for name, amount in amounts.items() if amount}
