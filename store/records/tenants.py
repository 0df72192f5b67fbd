"""Tenants, each with its policy, its platform and its upstream key."""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import msgspec
import sqlalchemy as sa

from store.config import Config
from store.context.platforms.base import Platform
from store.context.platforms.endpoint import Endpoint
from store.db import Database, Stale
from store.db.statements import Query, columns, new, param, row_type, table
from store.db.tables.tenants import Tenant
from store.db.tables.usage import UserLimits
from store.errors import InvalidInput, NotFound, UpstreamError
from store.keyring import Keyring
from store.ledger import chain
from store.records import clock, ids
from store.records.callers import Caller
from store.records.endpoints import Endpoints
from store.records.journal import TenantChange
from store.records.policy import Policy

T = TypeVar("T")

# Keys and policies are trusted for this long. Whoever changes one waits it out before answering,
# so the change holds in every process by the time that it is acknowledged.
TRUSTED_SECONDS = 0.5
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
_BORROWING = (
    "The machine's own cloud identity serves only the tenants in ONRECORD_MACHINE_IDENTITY_TENANTS."
)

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
    endpoint: Endpoint
    has_user_overrides: bool = False  # Known only to `Tenants.get`.

    def check_workspace(self, workspace: str | None) -> None:
        """Raise unless requests may name this workspace: the endpoint's, or one that is listed."""
        if not workspace or workspace != self.endpoint.workspace:
            self.policy.check_workspace(workspace)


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
    def __init__(self, database: Database, keys: Keyring, config: Config) -> None:
        self.endpoints = Endpoints(config)
        self._config = config
        self._database = database
        self._keys = keys
        self._tenants: RecentValues[TenantInfo] = RecentValues()

    async def get(self, tenant: int) -> TenantInfo:
        recent = self._tenants.current()
        if tenant not in recent:
            found = await self._database.fetch(_WITH_OVERRIDES, id=tenant)
            info = self._info(row_type(Tenant)(*found[0][1:]) if found else None)
            recent[tenant] = replace(info, has_user_overrides=bool(found[0][0]))
        return recent[tenant]

    async def named(self, name: str) -> TenantInfo:
        return self._info(await self._database.get(Tenant, name=name), f" named {name!r}")

    async def all(self) -> list[TenantInfo]:
        return sorted(
            map(self._info, await self._database.find(Tenant)), key=lambda info: info.name
        )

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
        return self._info(row), True

    def upstream_key(self, tenant: TenantInfo) -> str | None:
        """The tenant's own key. Raises if that is lost, so that the operator's is never used."""
        if not tenant.upstream_key:
            return None
        if key := self._keys.decrypt(
            tenant.upstream_key, _upstream_context(tenant.id, tenant.endpoint)
        ):
            return key
        raise UpstreamError(
            "This tenant's upstream key cannot be decrypted: it was set for another platform, or"
            " was lost with the key file. An admin has to set `upstream_key` again, or remove it,"
            " with PATCH /v1/tenant.",
            code="upstream_key_lost",
        )

    def credential(self, tenant: TenantInfo) -> str | None:
        """The key that the tenant's requests go with. None for the machine's own identity."""
        config, is_own = self._config, tenant.policy.upstream is not None
        if key := self.upstream_key(tenant):
            return key
        if config.upstream_api_key and not is_own:
            return config.upstream_api_key.get_secret_value()
        has_identity = tenant.endpoint.platform.cloud != Platform.cloud
        if has_identity and {"*", tenant.name} & set(config.machine_identity_tenants):
            return None
        ways = "Give the tenant its own with PATCH /v1/tenant"
        ways += "" if is_own else ", or set ONRECORD_UPSTREAM_API_KEY for the service"
        ways += f". {_BORROWING}" if has_identity else "."
        raise UpstreamError(f"No upstream key is set. {ways}", code="no_upstream_key")

    def seal_upstream_key(self, tenant: int, endpoint: Endpoint, key: str) -> bytes:
        return self._keys.encrypt(key, _upstream_context(tenant, endpoint))

    def _info(self, row: Tenant | None, described: str = "") -> TenantInfo:
        if row is None:
            raise NotFound(f"There is no tenant{described}.")
        policy = msgspec.json.decode(row.policy, type=Policy)
        endpoint = self.endpoints.of(row.id, policy.upstream)
        until = row.no_binding_report_until or 0
        return TenantInfo(row.id, row.name, policy, row.upstream_key, until, endpoint)


def _upstream_context(tenant: int, endpoint: Endpoint) -> str:
    """Binds an encrypted key to its tenant and platform, so that it opens for no other."""
    platform = endpoint.platform.name
    return f"upstream key {tenant}" + ("" if platform == Platform.name else f" {platform}")
