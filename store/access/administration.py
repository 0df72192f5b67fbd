"""Changing what a tenant has set. Each change is journalled, and holds everywhere on return."""

from datetime import datetime

import msgspec
from msgspec import UNSET, UnsetType

from store.access import policy_changes
from store.config import check_upstream_key
from store.context import wire
from store.context.lenient import dig
from store.context.wire import Json
from store.db.statements import changed, delete, insert, new, update
from store.db.tables.tenants import Tenant
from store.db.tables.usage import UserLimits
from store.errors import InvalidInput
from store.records import clock, tenants
from store.records.callers import Caller
from store.records.journal import TenantChange, change_tenant
from store.records.policy import Limits, Policy
from store.records.store import Store


class TenantReport(msgspec.Struct):
    name: str
    policy: Policy
    has_upstream_key: bool
    created_at: datetime
    expiry_waits_until: datetime | None  # When a new or shorter period starts to erase.


class UserLimitsReport(msgspec.Struct):
    user: str
    limits: Limits  # Those in force.
    overridden: bool  # False where they are the policy's `user_limits`.


async def report(store: Store, caller: Caller) -> TenantReport:
    (row,) = await store.database.find(Tenant, id=caller.tenant)
    policy = wire.decode(row.policy, Policy)
    waiting = await policy_changes.waiting_period(store.database, row.id, policy.retention)
    until = clock.shown(waiting.until) if waiting else None
    return TenantReport(
        row.name, policy, bool(row.upstream_key), clock.shown(row.created_at), until
    )


async def configure(
    store: Store,
    caller: Caller,
    policy: Json,
    upstream_key: str | UnsetType | None = UNSET,
    *,
    seen: Json | None = None,
) -> None:
    """Change the fields of the policy that are given, and set or remove the upstream key.

    `seen` has fields as the caller last saw them. If they have changed since, it is a Conflict.
    """

    async def work(change: TenantChange) -> None:
        before = wire.decode(change.row.policy, Policy)
        current = msgspec.to_builtins(before)
        if dig(policy, "upstream", "platform") not in (None, dig(current, "upstream", "platform")):
            current["upstream"] = None  # One platform's region or URL is not another's.
        merged = _merge(current, policy)
        after = wire.decode(wire.encode(merged), Policy, "policy")
        policy_changes.check_unchanged(seen, before, after)
        if after.upstream != before.upstream:
            store.tenants.endpoints.check(after.upstream)
            change.row.no_binding_report_until = None
        sealed = (
            _seal(store, caller, after, upstream_key) if isinstance(upstream_key, str) else None
        )
        if after != before:
            change.row.policy = wire.encode(after)
            change.record(policy_changes.KIND, {"before": before, "policy": after})
        if upstream_key is not UNSET and (sealed or change.row.upstream_key):
            change.row.upstream_key, change.row.no_binding_report_until = sealed, None
            change.record("upstream_key_set" if sealed else "upstream_key_removed", {})

    await change_tenant(store.database, caller, caller.tenant, work)
    await tenants.wait_for_cache_expiry()


async def user_limits(store: Store, caller: Caller, user: str) -> UserLimitsReport:
    own = await store.database.get(UserLimits, tenant=caller.tenant, user=user)
    if own:
        return UserLimitsReport(user, wire.decode(own.limits, Limits), True)
    return UserLimitsReport(user, (await report(store, caller)).policy.user_limits, False)


async def set_user_limits(
    store: Store, caller: Caller, user: str, limits: Limits | None, *, seen: Json | None = None
) -> None:
    """Give one user limits in place of the policy's `user_limits`; None goes back to those."""

    async def work(change: TenantChange) -> None:
        whose = {"tenant": caller.tenant, "user": user}
        own = await store.database.get(UserLimits, **whose)
        data = wire.encode(limits)
        if (own.limits if own else b"null") == data:
            return
        if seen:
            now = await user_limits(store, caller, user)
            policy_changes.check_unchanged(seen, now, {"limits": limits})
        if limits is None:
            change.writes.append(delete(UserLimits, **whose))
        elif own:
            change.writes.append(update(own, changed(own, limits=data)))
        else:
            change.writes.append(insert(new(UserLimits, **whose, limits=data)))
        change.record("user_limits_changed", {"limits": limits}, user=user)

    await change_tenant(store.database, caller, caller.tenant, work)
    await tenants.wait_for_cache_expiry()


def _seal(store: Store, caller: Caller, policy: Policy, key: str) -> bytes:
    try:
        key = check_upstream_key(key)
    except ValueError as error:
        raise InvalidInput(f"upstream_key: {error}") from None
    endpoint = store.tenants.endpoints.of(caller.tenant, policy.upstream)
    store.tenants.endpoints.read_credential(endpoint.platform, key, is_tenants=True)
    return store.tenants.seal_upstream_key(caller.tenant, endpoint, key)


def _merge(current: Json, patch: Json) -> Json:
    """Apply a JSON merge patch, in which null puts a field back to its default."""
    merged = dict(current)
    for name, value in patch.items():
        if value is None and name in current:
            del merged[name]
        elif isinstance(value, dict) and isinstance(current.get(name), dict):
            merged[name] = _merge(current[name], value)
        else:
            merged[name] = value
    return merged
