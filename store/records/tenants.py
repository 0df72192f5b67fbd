"""Tenants, each with its policy and its upstream key."""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import msgspec
import sqlalchemy as sa

from store.db import Database, Stale
from store.db.statements import Query, columns, new, param, row_type, table
from store.db.tables.tenants import Tenant
from store.db.tables.usage import UserLimits
from store.errors import InvalidInput, NotFound, UpstreamError
from store.keyring import Keyring
from store.ledger import chain
from store.records import clock, ids
from store.records.callers import Caller
from store.records.journal import TenantChange
from store.records.policy import Policy

T = TypeVar("T")

# Keys and policies are trusted for this long. Whoever changes one waits it out before answering,
# so the change holds in every process by the time that it is acknowledged.
TRUSTED_SECONDS = 0.5
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")

_WITH_OVERRIDES = Query(
    sa.select(
        sa.exists().where(columns(UserLimits).tenant == columns(Tenant).id), table(Tenant)
    ).where(columns(Tenant).id == param("id"))
)


@dataclass(frozen=True, slots=True)
class TenantInfo:
    id: int
    name: str
    policy: Policy
    upstream_key: bytes | None
    no_binding_report_until: int
    has_user_overrides: bool = False  # Known only to `Tenants.get`.


async def wait_for_cache_expiry() -> None:
    await asyncio.sleep(TRUSTED_SECONDS)


class RecentValues(Generic[T]):
    """Values that were read within the last TRUSTED_SECONDS."""

    def __init__(self) -> None:
        self._values: dict[Any, T] = {}
        self._until = 0.0

    def current(self) -> dict[Any, T]:
        if (now := time.monotonic()) >= self._until:
            self._values, self._until = {}, now + TRUSTED_SECONDS
        return self._values


class Tenants:
    def __init__(self, database: Database, keys: Keyring) -> None:
        self._database = database
        self._keys = keys
        self._tenants: RecentValues[TenantInfo] = RecentValues()

    async def get(self, tenant: int) -> TenantInfo:
        recent = self._tenants.current()
        if tenant not in recent:
            found = await self._database.fetch(_WITH_OVERRIDES, id=tenant)
            info = _info(row_type(Tenant)(*found[0][1:]) if found else None)
            recent[tenant] = replace(info, has_user_overrides=bool(found[0][0]))
        return recent[tenant]

    async def named(self, name: str) -> TenantInfo:
        return _info(await self._database.get(Tenant, name=name), f" named {name!r}")

    async def all(self) -> list[TenantInfo]:
        return sorted(map(_info, await self._database.find(Tenant)), key=lambda info: info.name)

    async def ensure(self, caller: Caller, name: str) -> tuple[TenantInfo, bool]:
        """The tenant of that name, and whether this call created it."""
        if not _NAME.fullmatch(name):
            raise InvalidInput("A tenant's name has up to 63 letters, digits, '.', '_' and '-'.")
        with suppress(NotFound):
            return await self.named(name), False
        row = new(
            Tenant, id=ids.random_id(), name=name, created_at=clock.now(), chain=chain.GENESIS
        )
        change = TenantChange(row, caller)
        change.record("tenant_created", {"name": name})
        try:
            await change.commit(self._database)
        except Stale:
            return await self.named(name), False
        return _info(row), True

    def upstream_key(self, tenant: TenantInfo) -> str | None:
        """The tenant's own key. Raises if that is lost, so that the operator's is never used."""
        if not tenant.upstream_key:
            return None
        if key := self._keys.decrypt(tenant.upstream_key, _upstream_context(tenant.id)):
            return key
        raise UpstreamError(
            "This tenant's upstream key cannot be decrypted: it was lost with the key file. An"
            " admin has to set `upstream_key` again, or remove it, with PATCH /v1/tenant.",
            code="upstream_key_lost",
        )

    def seal_upstream_key(self, tenant: int, key: str) -> bytes:
        return self._keys.encrypt(key, _upstream_context(tenant))


def _upstream_context(tenant: int) -> str:
    """Binds an encrypted key to its tenant, so that a copy in another's row does not open."""
    return f"upstream key {tenant}"


def _info(row: Tenant | None, described: str = "") -> TenantInfo:
    if row is None:
        raise NotFound(f"There is no tenant{described}.")
    policy = msgspec.json.decode(row.policy, type=Policy)
    return TenantInfo(row.id, row.name, policy, row.upstream_key, row.no_binding_report_until or 0)
