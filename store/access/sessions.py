"""Console sessions. A session's secret is random, and stands for a key while its row is there."""

import secrets

import sqlalchemy as sa

from store.access.keys import ApiKeys, digest_of
from store.db.statements import Write, columns, delete, guarded, insert, new, param, table
from store.db.tables.access import ConsoleSession
from store.records import clock
from store.records.callers import Caller
from store.records.store import Store

SESSION_SECONDS = 8 * 3600

_row = columns(ConsoleSession)
_DROP_EXPIRED_AND_REPLACED = guarded(
    sa.delete(table(ConsoleSession)).where(
        (_row.expires_at < param("now")) | (_row.digest == param("replaced"))
    )
)


async def begin(store: Store, caller: Caller, replaced: str) -> str:
    """Start a session and give its secret. The session whose secret is `replaced` ends."""
    secret, now = secrets.token_urlsafe(32), clock.now()
    expires_at = clock.after(SESSION_SECONDS, now)
    row = new(ConsoleSession, digest=digest_of(secret), expires_at=expires_at, actor=caller.actor)
    old = {"now": now, "replaced": digest_of(replaced)}
    await store.database.commit([Write(_DROP_EXPIRED_AND_REPLACED, old), insert(row)])
    return secret


async def caller_of(store: Store, secret: str) -> Caller | None:
    row = await store.database.get(ConsoleSession, digest=digest_of(secret))
    if row is None or row.expires_at <= clock.now():
        return None
    return await store.shared(ApiKeys).caller_of_key(row.actor)


async def end(store: Store, secret: str) -> None:
    await store.database.commit([delete(ConsoleSession, digest=digest_of(secret))])
