"""User tokens: short-lived secrets with which a browser reaches one user's conversations.

A token is random and says nothing. What it stands for is stored under its digest, so its settings
can be of any size and cannot be read from it, and erasing the user ends it.
"""

import secrets
from datetime import datetime

import msgspec
import sqlalchemy as sa

from store.context import wire
from store.context.credentials import unmask
from store.context.sending import refusals
from store.context.settings import Options, Settings
from store.errors import InvalidInput
from store.records import clock, conversations, credentials
from store.records.access.tenants import TOKEN_PREFIX, digest_of, until_every_process_knows
from store.records.callers import Caller, invalid_token
from store.records.change import Change
from store.records.database import Database
from store.records.database.statements import (
    Write,
    columns,
    delete,
    guarded,
    insert,
    new,
    param,
    table,
)
from store.records.running import runs
from store.records.storage import packs
from store.records.store import Store
from store.records.tables.access import UserToken

_EXPIRED = guarded(
    sa.delete(table(UserToken)).where(columns(UserToken).expires_at < param("before"))
)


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
    credentials.check_known(settings)
    tenant = await store.tenants.get(caller.tenant)
    tenant.policy.check_workspace(settings.values.get("workspace_id"))
    secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
    row = new(
        UserToken,
        digest=digest_of(secret),
        tenant=caller.tenant,
        expires_at=clock.after(seconds, clock.now()),
        keeps_settings=int(keep_settings),
        user=user,
        api_key=caller.actor,
        options=wire.encode(settings.options),
        settings=packs.compress(settings.raw),
    )
    if settings.tokens:
        row.credentials = credentials.encrypt(store.keys, settings.tokens, tenant.id)
    await store.database.commit([insert(row)])
    return Minted(secret, clock.shown(row.expires_at))


async def impose_settings(change: Change, *, interrupting: bool = False) -> None:
    """Give the conversation the settings of the caller's token, as a new version if they differ.

    Otherwise a token could use a model or tools that it was not minted for, by way of any
    conversation of its user that has them.
    """
    row = await change.database.get(UserToken, digest=change.caller.token)
    if row is None:
        raise invalid_token()
    current = await change.settings() if change.row.settings else None
    raw, options = packs.decompress(row.settings), msgspec.json.decode(row.options, type=Options)
    if row.credentials:
        raw = unmask(raw, credentials.decrypt(change.store.keys, row.credentials, row.tenant))
    if current and (row.keeps_settings or (current.raw, current.options) == (raw, options)):
        return
    await conversations.configure(change, raw, options)
    # Runs that were submitted under the old settings must not go on under the new.
    if change.new_settings and runs.is_busy(change) and not interrupting:
        raise conversations.busy(change, "Wait for it, or cancel it.")


async def revoke(database: Database, tenant: int, user: str) -> None:
    await database.commit([delete(UserToken, tenant=tenant, user=user)])
    await until_every_process_knows()


async def expire(database: Database) -> None:
    await database.commit([Write(_EXPIRED, {"before": clock.now()})])
