"""Tenants, and who a secret stands for. A secret is shown once, and stored only as a digest."""

import asyncio
import hashlib
import re
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Generic, TypeVar, cast

import msgspec
import sqlalchemy as sa

from store.config import KEY_PREFIX
from store.errors import InvalidInput, NotFound
from store.keyring import Keyring
from store.ledger import chain
from store.records import clock, ids
from store.records.access.policy import Policy
from store.records.access.watch import Watch
from store.records.callers import Caller, KeyRole, invalid_key, invalid_token
from store.records.database import Database, Stale
from store.records.database.statements import (
    Query,
    changed,
    columns,
    insert,
    new,
    param,
    row_type,
    table,
    update,
)
from store.records.journal import TenantChange, change_tenant
from store.records.tables.access import UserLimits, UserToken
from store.records.tables.tenants import ApiKey, Tenant

T = TypeVar("T")

# Keys and policies are trusted for this long. Whoever changes one waits it out before answering,
# so the change holds in every process by the time that it is acknowledged.
TRUSTED_SECONDS = 0.5
TOKEN_PREFIX = f"{KEY_PREFIX}user."  # No key has a dot in it.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")

_token = columns(UserToken)
_TOKEN = Query(
    sa.select(_token.api_key, _token.user, _token.expires_at).where(
        _token.digest == param("digest")
    )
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
    has_user_overrides: bool = False  # Known only to `Tenants.get`.


class KeyReport(msgspec.Struct):
    id: str
    role: KeyRole
    name: str
    created_at: datetime
    revoked_at: datetime | None


def key_report(key: ApiKey) -> KeyReport:
    created_at, revoked_at = clock.shown(key.created_at), clock.shown_if(key.revoked_at)
    return KeyReport(key.id, cast(KeyRole, key.role), key.name, created_at, revoked_at)


def digest_of(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


async def until_every_process_knows() -> None:
    await asyncio.sleep(TRUSTED_SECONDS)


class _Recent(Generic[T]):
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
        self.watch = Watch(database)
        self._callers: _Recent[Caller] = _Recent()
        self._tokens: _Recent[tuple[str, str, int]] = _Recent()
        self._tenants: _Recent[TenantInfo] = _Recent()

    async def authenticate(self, secret: str) -> Caller:
        if secret.startswith(TOKEN_PREFIX):
            return await self._user(digest_of(secret))
        return await self._caller(digest=digest_of(secret))

    async def caller_of_key(self, key_id: str) -> Caller:
        """The caller behind a key that has not been revoked, for what was issued in its name."""
        return await self._caller(id=key_id)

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

    async def create_key(
        self, caller: Caller, tenant: int, role: KeyRole, name: str = ""
    ) -> tuple[ApiKey, str]:
        secret = KEY_PREFIX + secrets.token_urlsafe(32)
        key = new(
            ApiKey,
            id=f"key_{secrets.token_hex(6)}",
            tenant=tenant,
            role=role,
            name=name,
            created_at=clock.now(),
            digest=digest_of(secret),
        )

        async def create(change: TenantChange) -> None:
            change.writes.append(insert(key))
            change.record("key_created", {"key": key.id, "role": role, "name": name})

        await change_tenant(self._database, caller, tenant, create)
        return key, secret

    async def keys(self, tenant: int) -> list[ApiKey]:
        found = await self._database.find(ApiKey, tenant=tenant)
        return sorted(found, key=lambda key: key.created_at)

    async def revoke_key(self, caller: Caller, key_id: str) -> ApiKey:
        key = await self._key(caller, key_id)

        async def revoke(change: TenantChange) -> None:
            current = await self._key(caller, key_id)
            if current.revoked_at is None:
                change.writes.append(update(current, changed(current, revoked_at=change.now)))
                change.record("key_revoked", {"key": key_id})

        await change_tenant(self._database, caller, key.tenant, revoke)
        await until_every_process_knows()
        return await self._key(caller, key_id)

    def upstream_key(self, tenant: TenantInfo) -> str | None:
        sealed = tenant.upstream_key
        return self._keys.decrypt(sealed, _upstream_context(tenant.id)) if sealed else None

    def seal_upstream_key(self, tenant: int, key: str) -> bytes:
        return self._keys.encrypt(key, _upstream_context(tenant))

    async def _user(self, digest: bytes) -> Caller:
        recent = self._tokens.current()
        if digest not in recent:
            found = await self._database.fetch(_TOKEN, digest=digest)
            if not found:
                raise invalid_token()
            recent[digest] = tuple(found[0])
        key_id, user, expires_at = recent[digest]
        if expires_at <= clock.now():
            raise invalid_token()
        minter = await self.caller_of_key(key_id)
        return Caller(
            minter.tenant, "user", f"{key_id}/token", user, token=digest, expires_at=expires_at
        )

    async def _key(self, caller: Caller, key_id: str) -> ApiKey:
        key = await self._database.get(ApiKey, id=key_id) if key_id.isprintable() else None
        if key is None or (caller.role != "operator" and key.tenant != caller.tenant):
            raise NotFound(f"There is no key with the id {key_id[:80]!r}.")
        return key

    async def _caller(self, **equal: str | bytes) -> Caller:
        recent, (value,) = self._callers.current(), equal.values()
        if value not in recent:
            key = await self._database.get(ApiKey, **equal)
            if key is None or key.revoked_at is not None:
                raise invalid_key()
            recent[value] = Caller(key.tenant, cast(KeyRole, key.role), key.id)
        return recent[value]


def _upstream_context(tenant: int) -> str:
    """Binds an encrypted key to its tenant, so that a copy in another's row does not open."""
    return f"upstream key {tenant}"


def _info(row: Tenant | None, described: str = "") -> TenantInfo:
    if row is None:
        raise NotFound(f"There is no tenant{described}.")
    policy = msgspec.json.decode(row.policy, type=Policy)
    return TenantInfo(row.id, row.name, policy, row.upstream_key, row.no_binding_report_until or 0)
