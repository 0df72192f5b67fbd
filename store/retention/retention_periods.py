"""A tenant's retention periods: what is in force, what a change would erase, and taking it back."""

from datetime import datetime

import msgspec
import sqlalchemy as sa
from msgspec import UNSET, UnsetType

from store.access import administration, policy_changes
from store.context.wire import Json
from store.db.statements import Query, columns, param
from store.db.tables.conversations import Conversation
from store.db.tables.tenants import Tenant
from store.errors import Conflict
from store.records import clock, ids
from store.records.callers import Caller
from store.records.policy import Days, Retention
from store.records.store import Store
from store.retention import files, holds, obstacles

LISTED = 20

_row = columns(Conversation)
_IDLE = (
    _row.tenant == param("tenant"),
    _row.updated_at < param("cutoff"),
    _row.erased_at.is_(None),
)
_idle = sa.select(holds.ON_HOLD.label("is_held"), _row.messages).where(*_IDLE).subquery()
_TOTALS = Query(
    sa.select(_idle.c.is_held, sa.func.count(), sa.func.sum(_idle.c.messages)).group_by(
        _idle.c.is_held
    )
)
_OLDEST = Query(
    sa.select(_row.id, _row.updated_at, _row.messages)
    .where(*_IDLE, ~holds.ON_HOLD)
    .order_by(_row.updated_at, _row.id)
    .limit(LISTED)
)


class RetentionChange(msgspec.Struct, forbid_unknown_fields=True):
    """A period that is left out stays as it is, and null removes it."""

    minimum_days: Days | UnsetType | None = UNSET
    expire_after_days: Days | UnsetType | None = UNSET
    dry_run: bool = False


class IdleConversation(msgspec.Struct):
    conversation_id: str
    updated_at: datetime
    messages: int


class DueToExpire(msgspec.Struct):
    """What expiry will have erased by `by`, unless it is used or held before then."""

    by: datetime
    conversations: int = 0
    messages: int = 0
    held: int = 0  # Further conversations that are as old, and stay since they are on hold.
    unused_files: int = 0  # As old, and in no conversation. Others go with their conversations.
    oldest: list[IdleConversation] = []  # Up to 20.


class RetentionReport(msgspec.Struct):
    """The retention periods. With `dry_run`, as they would be after the change."""

    dry_run: bool
    periods: Retention
    in_force: Retention  # Differs from `periods` while a shorter expiry waits.
    waits_until: datetime | None  # Until then, the shorter period can be taken back.
    due: DueToExpire
    changes: list[str]  # What this request changed, or would, in words.


async def report(store: Store, caller: Caller) -> RetentionReport:
    return await change(store, caller, RetentionChange())


async def change(
    store: Store, caller: Caller, asked: RetentionChange, *, seen: Json | None = None
) -> RetentionReport:
    """Set the periods that are given, or with `dry_run` only say what that would do."""
    given: Json = msgspec.to_builtins(asked)
    del given["dry_run"]
    (tenant,) = await store.database.find(Tenant, id=caller.tenant)
    before = obstacles.rules(tenant)
    after = msgspec.structs.replace(before, **given)
    if given and not asked.dry_run:
        await administration.configure(store, caller, {"retention": given}, seen=seen)
    unsaved = before if asked.dry_run else None
    waiting = await policy_changes.waiting_period(store.database, tenant.id, after, unsaved)
    return RetentionReport(
        dry_run=asked.dry_run,
        periods=after,
        in_force=_in_force(after, waiting.earlier) if waiting else after,
        waits_until=clock.shown(waiting.until) if waiting else None,
        due=await _due(store, tenant.id, after, waiting.until if waiting else clock.now()),
        changes=policy_changes.describe(
            *({"retention": msgspec.to_builtins(each)} for each in (before, after))
        ),
    )


async def take_back(store: Store, caller: Caller) -> RetentionReport:
    """Go back from a shorter period that waits to the one in force. No minimum is shortened."""
    (tenant,) = await store.database.find(Tenant, id=caller.tenant)
    now_set = obstacles.rules(tenant)
    waiting = await policy_changes.waiting_period(store.database, tenant.id, now_set)
    if waiting is None:
        raise Conflict(
            "No new or shorter period is waiting, so there is nothing to take back. To stop expiry,"
            " set a longer period or none: that holds at once.",
            code="nothing_waiting",
        )
    minimum = max(waiting.earlier.minimum_days or 0, now_set.minimum_days or 0) or None
    return await change(store, caller, RetentionChange(minimum, waiting.earlier.expire_after_days))


def _in_force(now_set: Retention, earlier: Retention) -> Retention:
    """A minimum holds at once. Only expiry goes by the earlier periods."""
    return Retention(now_set.minimum_days, earlier.erases_after_days)


async def _due(store: Store, tenant: int, periods: Retention, by: int) -> DueToExpire:
    due = DueToExpire(clock.shown(by))
    if (days := periods.erases_after_days) is None:
        return due
    scope = {"tenant": tenant, "cutoff": by - days * clock.DAY}
    for is_held, count, messages in await store.database.fetch(_TOTALS, **scope):
        if is_held:
            due.held = count
        else:
            due.conversations, due.messages = count, int(messages)
    due.unused_files = await files.count_expired(store.database, **scope)
    due.oldest = [
        IdleConversation(ids.conversation_id(number), clock.shown(updated_at), messages)
        for number, updated_at, messages in await store.database.fetch(_OLDEST, **scope)
    ]
    return due
