"""API keys, and who a key or a user token stands for. A secret is stored only as a digest."""

import hashlib
import secrets
from datetime import datetime
from typing import Annotated, cast

import msgspec
import sqlalchemy as sa

from store.config import KEY_PREFIX
from store.db.statements import Query, changed, columns, insert, new, param, update
from store.db.tables.access import ApiKey, UserToken
from store.errors import NotFound
from store.records import clock
from store.records.callers import ONE_LINE, Caller, KeyRole, invalid_key, invalid_token
from store.records.journal import TenantChange, change_tenant
from store.records.resources import Resources
from store.records.tenants import RecentValues, wait_for_cache_expiry

TOKEN_PREFIX = f"{KEY_PREFIX}user."  # No key has a dot in it.
MAX_DAYS = 3650  # For a key that expires at all.
KeyName = Annotated[str, msgspec.Meta(pattern=ONE_LINE, max_length=200)]

_token = columns(UserToken)
_TOKEN = Query(
    sa.select(
        _token.api_key, _token.user, _token.expires_at, _token.options, _token.keeps_settings
    ).where(_token.digest == param("digest"))
)


class KeyReport(msgspec.Struct):
    id: str
    role: KeyRole
    name: str
    created_at: datetime
    revoked_at: datetime | None
    expires_at: datetime | None


def key_report(key: ApiKey) -> KeyReport:
    created_at, revoked_at = clock.shown(key.created_at), clock.shown_if(key.revoked_at)
    expires_at = clock.shown_if(key.expires_at)
    return KeyReport(key.id, cast(KeyRole, key.role), key.name, created_at, revoked_at, expires_at)


def digest_of(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


class ApiKeys:
    def __init__(self, store: Resources) -> None:
        self._database = store.database
        self._callers: RecentValues[Caller] = RecentValues()
        self._tokens: RecentValues[tuple[str, str, int, tuple[str, ...] | None]] = RecentValues()

    async def authenticate(self, secret: str) -> Caller:
        if secret.startswith(TOKEN_PREFIX):
            return await self._token_caller(digest_of(secret))
        return await self._key_caller(digest=digest_of(secret))

    async def caller_of_key(self, key_id: str) -> Caller:
        """The caller behind a key that is still valid, for what was issued in its name."""
        return await self._key_caller(id=key_id)

    async def create(
        self, caller: Caller, tenant: int, role: KeyRole, name: str = "", seconds: int | None = None
    ) -> tuple[ApiKey, str]:
        """Make a key, which expires after `seconds` if given, and give it with its secret."""
        secret, now = KEY_PREFIX + secrets.token_urlsafe(32), clock.now()
        key = new(
            ApiKey,
            id=f"key_{secrets.token_hex(6)}",
            tenant=tenant,
            role=role,
            name=name,
            created_at=now,
            expires_at=None if seconds is None else clock.after(seconds, now),
            digest=digest_of(secret),
        )

        async def create(change: TenantChange) -> None:
            change.writes.append(insert(key))
            expiry = {"expires_at": clock.shown(key.expires_at)} if key.expires_at else {}
            change.record("key_created", {"key": key.id, "role": role, "name": name, **expiry})

        await change_tenant(self._database, caller, tenant, create)
        return key, secret

    async def of_tenant(self, tenant: int) -> list[ApiKey]:
        found = await self._database.find(ApiKey, tenant=tenant)
        return sorted(found, key=lambda key: key.created_at)

    async def revoke(self, caller: Caller, key_id: str) -> ApiKey:
        key = await self._key(caller, key_id)

        async def revoke(change: TenantChange) -> None:
            current = await self._key(caller, key_id)
            if current.revoked_at is None:
                change.writes.append(update(current, changed(current, revoked_at=change.now)))
                change.record("key_revoked", {"key": key_id})

        await change_tenant(self._database, caller, key.tenant, revoke)
        await wait_for_cache_expiry()
        return await self._key(caller, key_id)

    async def _token_caller(self, digest: bytes) -> Caller:
        recent = self._tokens.current()
        if digest not in recent:
            found = await self._database.fetch(_TOKEN, digest=digest)
            if not found:
                raise invalid_token()
            key_id, user, expires_at, options, keeps_settings = found[0]
            named = tuple(msgspec.json.decode(options).get("show_tools", ()))
            recent[digest] = (key_id, user, expires_at, None if keeps_settings else named)
        key_id, user, expires_at, shown = recent[digest]
        if expires_at <= clock.now():
            raise invalid_token()
        minter = await self.caller_of_key(key_id)
        return Caller(
            minter.tenant,
            "user",
            f"{key_id}/token",
            user,
            token=digest,
            expires_at=expires_at,
            show_tools=shown,
        )

    async def _key(self, caller: Caller, key_id: str) -> ApiKey:
        key = await self._database.get(ApiKey, id=key_id) if key_id.isprintable() else None
        if key is None or (caller.role != "operator" and key.tenant != caller.tenant):
            raise NotFound(f"There is no key with the id {key_id[:80]!r}.")
        return key

    async def _key_caller(self, **equal: str | bytes) -> Caller:
        recent, (value,) = self._callers.current(), equal.values()
        if value not in recent:
            key = await self._database.get(ApiKey, **equal)
            if key is None or key.revoked_at is not None:
                raise invalid_key()
            role = cast(KeyRole, key.role)
            recent[value] = Caller(key.tenant, role, key.id, expires_at=key.expires_at)
        caller = recent[value]
        if caller.expires_at is not None and caller.expires_at <= clock.now():
            raise invalid_key()
        return caller
