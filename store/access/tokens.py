"""User tokens: short-lived secrets with which a browser reaches one user's conversations.

A token is random and says nothing. What it stands for is stored under its digest, so its settings
can be of any size and cannot be read from it, and erasing the user ends it.
"""

import secrets
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from store.access import mcp_tokens
from store.access.keys import TOKEN_PREFIX, digest_of
from store.context import wire
from store.context.requests import refusals
from store.context.settings import Settings
from store.db import encryption
from store.db.key_destruction import destroy_keys_query
from store.db.statements import Query, Write, columns, guarded, insert, new, param, table
from store.db.tables.access import UserToken
from store.errors import InvalidInput
from store.records import clock, compression, ids, shared
from store.records.callers import Caller
from store.records.resources import FORGET_KEYS
from store.records.sharing import SharedWriter
from store.records.store import Store
from store.records.tenants import wait_for_cache_expiry

_token = columns(UserToken)


def _ending(*conditions: Any) -> list[Query]:
    deleting = guarded(sa.delete(table(UserToken)).where(*conditions))
    releasing = shared.release_queries(sa.select(_token.key_id).where(*conditions))
    return [destroy_keys_query(_token.key_id, *conditions), *releasing, deleting]


_ANY_EXPIRED = Query(sa.select(_token.tenant).where(_token.expires_at < param("before")).limit(1))
_EXPIRE = _ending(_token.expires_at < param("before"))
_REVOKE = _ending(_token.tenant == param("owner"), _token.user_hash == param("who"))


class Minted(msgspec.Struct):
    token: str
    expires_at: datetime


async def mint(
    store: Store,
    caller: Caller,
    user: str,
    settings: Settings,
    seconds: int,
    *,
    keep_settings: bool,
) -> Minted:
    if problem := refusals.in_settings(settings):
        raise InvalidInput(str(problem), code=problem.code)
    mcp_tokens.check_known(settings)
    tenant = await store.tenants.get(caller.tenant)
    tenant.check_workspace(settings.values.get("workspace_id"))
    secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
    key_id = ids.random_id()
    sharing = SharedWriter(store.database, store.cache.prompts, tenant.id, key_id)
    expires_at = clock.after(seconds, clock.now())
    row = new(
        UserToken,
        digest=digest_of(secret),
        tenant=caller.tenant,
        expires_at=min(expires_at, caller.expires_at or expires_at),  # It ends with its key.
        key_id=key_id,
        keeps_settings=int(keep_settings),
        user=user,
        api_key=caller.actor,
        options=wire.encode(settings.options),
        settings=compression.compress(sharing.settings(settings.raw)),
    )
    if settings.tokens:
        row.credentials = mcp_tokens.encrypt(store.keys, settings.tokens, tenant.id)
    await sharing.commit([encryption.new_key(row.key_id), insert(row)])
    return Minted(secret, clock.shown(row.expires_at))


async def revoke(store: Store, tenant: int, user: str) -> None:
    await _end(store, _REVOKE, owner=tenant, who=user)
    await wait_for_cache_expiry()


async def expire(store: Store) -> None:
    now = clock.now()
    if await store.database.fetch(_ANY_EXPIRED, before=now):
        await _end(store, _EXPIRE, before=now)
    else:
        await shared.collect(store.database)  # In case an earlier call did not get that far.


async def _end(store: Store, queries: list[Query], **params: object) -> None:
    await store.database.commit([Write(query, params) for query in queries])
    await shared.collect(store.database)
    store.bus.notify(FORGET_KEYS)
