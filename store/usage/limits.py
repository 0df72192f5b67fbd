"""Spending budgets and concurrency limits, for a tenant and for each of its users.

Both are counted from the record itself, and `gates` makes them hold when requests come at once.
Where no limit is set, no query is made.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from store.context.billing.prices import PICODOLLARS, usd
from store.context.lenient import as_list, as_text, dig, objects
from store.context.requests.recipe import REPLAY
from store.context.requests.request import Request
from store.context.wire import Json
from store.conversations import bound_settings
from store.db import sums
from store.db.statements import Query, columns, param
from store.db.tables.conversations import SIDE_SOURCES, Call, Conversation
from store.db.tables.usage import Tally, UserLimits
from store.errors import LimitReached
from store.records import clock
from store.records.change import Change
from store.records.policy import Limits
from store.usage import estimates, gates
from store.usage.tallies import Tallies

_RETRY_SECONDS = 1
_MONEY = ("cost", "estimate")
_TOKENS = (
    "input_tokens",
    "output_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "estimated_tokens",
)
_SPENT, _HELD = (*_MONEY, *_TOKENS), ("estimate", "estimated_tokens")

_call, _conversation, _tally = columns(Call), columns(Conversation), columns(Tally)


class _Budget(NamedTuple):
    gate: gates.Kind
    columns: tuple[str, ...]  # That count towards it.
    step: int  # What its gate counts as one. In picodollars, the count would overflow.
    show: Callable[[int], str]


_IN_MONEY = _Budget("budget", _MONEY, 10**6, lambda amount: f"${usd(amount)}")
_IN_TOKENS = _Budget("tokens", _TOKENS, 1, "{:,} tokens".format)


def _count(*conditions: Any) -> Any:
    return sa.select(sa.func.count()).where(*conditions).scalar_subquery()


def _queries(per_user: bool) -> tuple[Query, Query]:
    """What has been spent and what is under way, each in one statement and so at one moment."""
    # `+ 0` keeps the planner on the few rows under way, and off all the tenant's conversations.
    ours = [
        _conversation.tenant + sa.literal_column("0") == sa.bindparam("tenant", type_=sa.BigInteger)
    ]
    if per_user:
        ours.append(_conversation.user_hash == param("user"))
    in_flight = [
        _call.deadline.is_not(None),
        sa.exists().where(_conversation.id == _call.conversation, *ours),
    ]
    ended = sums.select(_tally, _SPENT).where(
        _tally.tenant == param("tenant"),
        _tally.per_user == int(per_user),
        _tally.user == param("user"),
        _tally.day.between(param("first"), param("today")),
    )
    is_replay = _call.source == sa.literal_column(f"'{REPLAY}'")
    holding = sums.select(_call, _HELD).where(*in_flight, *[~is_replay] * per_user)
    spent, held = ended.subquery(), holding.subquery()
    counts = gates.count(_IN_MONEY.gate), gates.count(_IN_TOKENS.gate)
    amounts, joined = [spent, held], spent.join(held, sa.true())
    if per_user:  # A user's tallies include the replays of their calls, but their budget does not.
        replays = sums.select(_call, _SPENT).where(
            is_replay,
            _call.deadline.is_(None),
            _call.started_at >= param("start"),
            sa.exists().where(_conversation.id == _call.conversation, *ours),
        )
        amounts.append(replays.subquery())
        joined = joined.join(amounts[-1], sa.true())
    spending = sa.select(*counts, *amounts).select_from(joined)
    is_side = _call.source.in_([sa.literal_column(f"'{name}'") for name in SIDE_SOURCES])
    under_way = sa.select(
        gates.count("concurrency"),
        _count(_conversation.due_at.is_not(None), *ours),
        _count(*in_flight, _call.run == 0, ~is_side),
    )
    return Query(spending), Query(under_way)


_QUERIES = {per_user: _queries(per_user) for per_user in (False, True)}


@dataclass(frozen=True, slots=True)
class _LimitScope:
    user: str  # Empty for the tenant as a whole.
    limits: Limits

    @property
    def whose(self) -> str:
        return "This user's" if self.user else "The tenant's"


async def admit(change: Change, request: Request) -> None:
    """Raise LimitReached unless a gateway call may be made. It shares nothing with any run."""
    await _take_slot(change)  # Gates are passed in the order that runs pass them.
    await reserve(change, request)


async def check_budget(change: Change) -> None:
    """Raise LimitReached if a new run would have no budget for its first call."""
    settings = await bound_settings.bind(change)
    await _check_budget(change, settings.values, settings.known_as, None)


async def reserve(change: Change, request: Request) -> None:
    """Hold a call against the budgets, or raise LimitReached if one is used up."""
    await _check_budget(change, request.settings, request.model, request)


async def reserve_replays(change: Change, requests: Sequence[Request]) -> None:
    """Hold calls against the tenant's budgets alone. Something must be left for the last one."""
    scope = (await _scopes(change))[0]
    if scope.limits.budget_usd is None and scope.limits.budget_tokens is None:
        return
    if scope.limits.budget_usd is not None:
        _check_priced(change, scope, requests[0].settings, requests[0].model)
    found = [estimates.in_flight(change.store.prices, each, change.now) for each in requests]
    sizes = {_IN_MONEY: [each.cost for each in found], _IN_TOKENS: [each.tokens for each in found]}
    for budget, admitted, room in await _remaining_budgets(change, scope, for_call=True):
        whole = sum(sizes[budget])
        if (left := room - whole + sizes[budget][-1]) <= 0:
            raise LimitReached(
                f"{scope.whose} budget has {budget.show(room)} left, and these calls may use"
                f" {budget.show(whole)}. Ask for fewer samples, or an admin can raise it.",
                code="budget_exceeded",
            )
        steps = (-(-amount // budget.step) for amount in (left, whole))
        gates.enter(change, scope.user, budget.gate, admitted, *steps)


async def take_concurrency_slot(change: Change) -> None:
    """Count the conversation as being at work, or raise LimitReached if too many are."""
    if change.before.due_at is None:  # Otherwise it has a slot, and its runs take turns in it.
        await _take_slot(change)


async def _check_budget(
    change: Change, settings: Json, model: str, request: Request | None
) -> None:
    entries = []
    for scope in await _scopes(change):
        if scope.limits.budget_usd is not None:
            _check_priced(change, scope, settings, model)
        if scope.limits.budget_usd is not None or scope.limits.budget_tokens is not None:
            entries.append(
                (scope, await _remaining_budgets(change, scope, for_call=request is not None))
            )
    if request and entries:  # Only now, since a run that is refused still commits its failure.
        estimate = estimates.in_flight(change.store.prices, request, change.now)
        sizes = {_IN_MONEY: estimate.cost, _IN_TOKENS: estimate.tokens}
        for scope, rooms in entries:
            for budget, admitted, room in rooms:
                steps = (-(-amount // budget.step) for amount in (room, sizes[budget]))
                gates.enter(change, scope.user, budget.gate, admitted, *steps)


async def _take_slot(change: Change) -> None:
    tenant = change.row.tenant
    for scope in await _scopes(change):
        if (limit := scope.limits.concurrency) is None:
            continue
        gate = gates.named(change, scope.user)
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


async def _scopes(change: Change) -> list[_LimitScope]:
    tenant, user = await change.store.tenants.get(change.row.tenant), change.row.user
    scopes = [_LimitScope("", tenant.policy.limits)]
    if user:
        own = None
        if tenant.has_user_overrides:
            own = await change.database.get(UserLimits, tenant=tenant.id, user=user)
        limits = msgspec.json.decode(own.limits, type=Limits) if own else tenant.policy.user_limits
        scopes.append(_LimitScope(user, limits))
    return scopes


def _check_priced(change: Change, scope: _LimitScope, settings: Json, model: str) -> None:
    others = [*as_list(settings.get("fallbacks")), *objects(settings.get("tools"))]
    for name in [model, *filter(None, (as_text(dig(each, "model") or each) for each in others))]:
        if not change.store.prices.knows(name):
            raise LimitReached(
                f"{scope.whose} budget is in money, and the model {name[:200]!r} has no price."
                " Add one in ONRECORD_PRICES_FILE, or use another model.",
                code="model_unpriced",
            )


async def _remaining_budgets(
    change: Change, scope: _LimitScope, *, for_call: bool
) -> list[tuple[_Budget, int | None, int]]:
    """Each budget with its gate's count and what is left of it. LimitReached if nothing is."""
    limits = scope.limits
    start, end = _period(limits, clock.shown(change.now))
    first, today = clock.day_number(start.date()), change.now // clock.DAY
    spending, _ = _QUERIES[bool(scope.user)]
    params = {"tenant": change.row.tenant, "user": scope.user, "first": first, "today": today}
    params |= {"start": first * clock.DAY} if scope.user else {}
    (row,) = await change.database.fetch(spending, **params, **gates.named(change, scope.user))
    values = iter(row[2:])
    ended, in_flight = Counter(sums.read(_SPENT, values)), Counter(sums.read(_HELD, values))
    if scope.user:
        ended.subtract(sums.read(_SPENT, values))
    # The database does not know yet of the calls that this very change ends.
    for (_, per_user, _, day, _, _), amounts in change.part(Tallies).sums.items():
        if per_user == bool(scope.user) and first <= day <= today:
            ended.update(amounts)
    for old, _ in change.calls.values():
        if old and old.deadline:
            in_flight.subtract({name: getattr(old, name) for name in _HELD})
    if change.open() and not for_call:
        in_flight.clear()  # The run waits behind another, and is judged again when its turn comes.
    money = None if limits.budget_usd is None else int(limits.budget_usd * PICODOLLARS)
    rooms = []
    for budget, size, admitted in (
        (_IN_MONEY, money, row[0]),
        (_IN_TOKENS, limits.budget_tokens, row[1]),
    ):
        if size is None:
            continue
        spent, held = (sum(each[name] for name in budget.columns) for each in (ended, in_flight))
        if spent + held >= size:
            raise LimitReached(
                f"{scope.whose} budget of {budget.show(size)} a {limits.period} is used up:"
                f" {budget.show(spent)} spent, and {budget.show(held)} held for calls in flight."
                f" It starts afresh on {end:%Y-%m-%d} (UTC), or an admin can raise it.",
                code="budget_exceeded",
                # Calls in flight may cost less than they hold.
                retry_after=_RETRY_SECONDS if spent < size else None,
            )
        rooms.append((budget, admitted, size - spent - held))
    return rooms


def _period(limits: Limits, now: datetime) -> tuple[datetime, datetime]:
    """The first day of the period, and the first of the next."""
    if limits.period == "day":
        return now, now + timedelta(days=1)
    start = now.replace(day=1)
    return start, (start + timedelta(days=31)).replace(day=1)
