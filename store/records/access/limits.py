"""Spending budgets and concurrency limits, for a tenant and for each of its users.

Both are counted from the record itself, and `gates` makes them hold when requests come at once.
Where no limit is set, no query is made.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec
import sqlalchemy as sa

from store.context.billing.prices import dollars
from store.context.lenient import as_list, as_text, dig, objects
from store.context.wire import Json
from store.errors import LimitReached
from store.records import clock
from store.records.access import gates
from store.records.access.policy import Limits
from store.records.calling import calls
from store.records.change import Change
from store.records.database.statements import (
    Query,
    columns,
    param,
    values_of,
)
from store.records.tables.access import UserLimits
from store.records.tables.conversations import Call, Conversation
from store.records.tables.tenants import Tally

_RETRY_SECONDS = 1
_PLENTY = 1000  # With room in a budget for this many calls, they need not queue on its gate's row.
_MONEY = ("cost", "estimate")
_TOKENS = (
    "input_tokens",
    "output_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "estimated_tokens",
)
# The columns that count towards it, its size, their unit, and how an amount is written.
_Budget = tuple[tuple[str, ...], Decimal | int | None, Callable[[int], Decimal], str]

_call, _conversation, _tally = columns(Call), columns(Conversation), columns(Tally)


def _totals(source: Any) -> sa.Select[Any]:
    amounts = (sum(source[name] for name in names) for names in (_MONEY, _TOKENS))
    return sa.select(*(sa.func.coalesce(sa.func.sum(amount), 0) for amount in amounts))


def _count(*conditions: Any) -> Any:
    return sa.select(sa.func.count()).where(*conditions).scalar_subquery()


def _queries(per_user: bool) -> tuple[Query, Query]:
    """What has been spent and what is under way, each in one statement and so at one moment."""
    # `+ 0` keeps the planner on the few rows under way, and off all the tenant's conversations.
    ours = [
        _conversation.tenant + sa.literal_column("0") == sa.bindparam("tenant", type_=sa.BigInteger)
    ]
    if per_user:
        ours.append(_conversation.user == param("user"))
    in_flight = [
        _call.deadline.is_not(None),
        sa.exists().where(_conversation.id == _call.conversation, *ours),
    ]
    ended = _totals(_tally).where(
        _tally.tenant == param("tenant"),
        _tally.per_user == int(per_user),
        _tally.user == param("user"),
        _tally.day >= param("day"),
    )
    sums = ended.subquery(), _totals(_call).where(*in_flight).subquery()
    spending = sa.select(gates.ADMITTED, *sums).select_from(sums[0].join(sums[1], sa.true()))
    under_way = sa.select(
        gates.ADMITTED,
        _count(_conversation.due_at.is_not(None), *ours),
        _count(*in_flight, _call.run == 0),
    )
    return Query(spending), Query(under_way)


_QUERIES = {per_user: _queries(per_user) for per_user in (False, True)}


@dataclass(frozen=True, slots=True)
class _Scope:
    user: str  # Empty for the tenant as a whole.
    limits: Limits

    @property
    def whose(self) -> str:
        return "This user's" if self.user else "The tenant's"


async def admit(change: Change, request: Json) -> None:
    """Raise LimitReached unless a gateway call may be made. It shares nothing with any run."""
    await _check_budget(change, str(request.get("model")), request)
    await _take_place(change)


async def check_budget(change: Change, model: str) -> None:
    """Raise LimitReached unless the conversation's tenant and user may make another call."""
    await _check_budget(change, model, (await change.settings()).values)


async def take_place(change: Change) -> None:
    """Count the conversation as being at work, or raise LimitReached if too many are."""
    if change.before.due_at is None:  # Otherwise it has a place, and its runs take turns in it.
        await _take_place(change)


async def _check_budget(change: Change, model: str, settings: Json) -> None:
    for scope in await _scopes(change):
        if scope.limits.budget_usd is not None:
            _check_priced(change, scope, model, settings)
        if scope.limits.budget_usd is not None or scope.limits.budget_tokens is not None:
            await _check_spending(change, scope, model, settings)


async def _take_place(change: Change) -> None:
    tenant = change.row.tenant
    for scope in await _scopes(change):
        if (limit := scope.limits.concurrency) is None:
            continue
        gate = gates.named(change, scope.user, "concurrency")
        _, under_way = _QUERIES[bool(scope.user)]
        ((admitted, runs, relays),) = await change.database.fetch(
            under_way, tenant=tenant, user=scope.user, **gate
        )
        if runs + relays >= limit:
            message = (
                f"{scope.whose} limit of {limit:,} at a time is reached: {runs:,} runs and"
                f" {relays:,} gateway calls are under way. Wait for one to end, or cancel one."
            )
            raise LimitReached(message, code="concurrency_limit", retry_after=_RETRY_SECONDS)
        gates.enter(change, scope.user, "concurrency", admitted, limit - runs - relays)


async def _scopes(change: Change) -> list[_Scope]:
    tenant, user = await change.store.tenants.get(change.row.tenant), change.row.user
    scopes = [_Scope("", tenant.policy.limits)]
    if user:
        own = None
        if tenant.has_user_overrides:
            own = await change.database.get(UserLimits, tenant=tenant.id, user=user)
        limits = msgspec.json.decode(own.limits, type=Limits) if own else tenant.policy.user_limits
        scopes.append(_Scope(user, limits))
    return scopes


def _check_priced(change: Change, scope: _Scope, model: str, settings: Json) -> None:
    others = [*as_list(settings.get("fallbacks")), *objects(settings.get("tools"))]
    for name in [model, *filter(None, (as_text(dig(each, "model") or each) for each in others))]:
        if not change.store.prices.knows(name):
            raise LimitReached(
                f"{scope.whose} budget is in money, and the model {name[:200]!r} has no price."
                " Add one in ONRECORD_PRICES_FILE, or use another model.",
                code="model_unpriced",
            )


async def _check_spending(change: Change, scope: _Scope, model: str, settings: Json) -> None:
    limits = scope.limits
    start, end = _period(limits, clock.shown(change.now))
    day = clock.day_number(start.date())
    spending, _ = _QUERIES[bool(scope.user)]
    gate = gates.named(change, scope.user, "budget")
    ((admitted, *totals),) = await change.database.fetch(
        spending, tenant=change.row.tenant, user=scope.user, day=day, **gate
    )
    # The database does not know yet of the calls that this very change ends.
    tallied = [
        sums
        for (_, per_user, _, when, _, _), sums in change.tallies.sums.items()
        if per_user == bool(scope.user) and when >= day
    ]
    landed = [values_of(old) for old, _ in change.calls.values() if old and old.deadline]
    budgets: tuple[_Budget, _Budget] = (
        (_MONEY, limits.budget_usd, dollars, "${:f}"),
        (_TOKENS, limits.budget_tokens, Decimal, "{:,} tokens"),
    )
    estimates = calls.estimate(change, model, settings, 0)  # The least that a call counts at.
    room = _PLENTY
    for (names, budget, unit, shown), ended, in_flight, least in zip(
        budgets, totals[:2], totals[2:], estimates, strict=True
    ):
        if budget is None:
            continue
        spent = unit(int(ended) + sum(sums[name] for sums in tallied for name in names))
        held = unit(int(in_flight) - sum(call[name] for call in landed for name in names))
        if spent + held >= budget:
            raise LimitReached(
                f"{scope.whose} budget of {shown.format(budget)} a {limits.period} is used up:"
                f" {shown.format(spent)} spent, and {shown.format(held)} estimated for calls in"
                f" flight. It starts afresh on {end:%Y-%m-%d} (UTC), or an admin can raise it.",
                code="budget_exceeded",
                # Calls in flight may cost less than their estimates.
                retry_after=_RETRY_SECONDS if spent < budget else None,
            )
        room = min(room, math.ceil((budget - spent - held) / unit(max(least, 1))))
    if room < _PLENTY:
        gates.enter(change, scope.user, "budget", admitted, room)


def _period(limits: Limits, now: datetime) -> tuple[datetime, datetime]:
    """The first day of the period, and the first of the next."""
    if limits.period == "day":
        return now, now + timedelta(days=1)
    start = now.replace(day=1)
    return start, (start + timedelta(days=31)).replace(day=1)
