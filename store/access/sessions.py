"""Console sessions. A session's secret is random, and stands for a key or a person."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from store.access import people
from store.access.keys import ApiKeys, digest_of
from store.db.statements import Write, columns, delete, guarded, insert, new, param, table
from store.db.tables.access import ConsoleSession, Person
from store.records import clock
from store.records.callers import Caller
from store.records.journal import TenantChange, change_tenant
from store.records.store import Store

SESSION_SECONDS = 8 * 3600

_row = columns(ConsoleSession)
_DROP_EXPIRED_AND_REPLACED = guarded(
    sa.delete(table(ConsoleSession)).where(
        (_row.expires_at < param("now")) | (_row.digest == param("replaced"))
    )
)


class SignedIn(NamedTuple):
    caller: Caller
    name: str = ""  # A person's.
    tenants: Sequence[str] = ()  # All in which that person has a role.


async def begin(store: Store, caller: Caller, replaced: str, rules: Sequence[str] = ()) -> str:
    """Start a session and give its secret. The session whose secret is `replaced` ends."""
    secret, now = secrets.token_urlsafe(32), clock.now()
    row = new(
        ConsoleSession,
        digest=digest_of(secret),
        expires_at=clock.after(SESSION_SECONDS, now),
        actor=caller.actor,
        rules=" ".join(rules),
    )
    old = {"now": now, "replaced": digest_of(replaced)}
    await store.database.commit([Write(_DROP_EXPIRED_AND_REPLACED, old), insert(row)])
    return secret


def takes_keys(store: Store) -> bool:
    return not store.config.oidc_issuer or store.config.oidc_allow_keys


async def resume(store: Store, secret: str) -> SignedIn | None:
    """Whose session this is. It lasts only while its key or its person could sign in again."""
    row = await store.database.get(ConsoleSession, digest=digest_of(secret))
    if row is None or row.expires_at <= clock.now():
        return None
    if not row.actor.startswith(people.PREFIX):
        keys = store.shared(ApiKeys)
        return SignedIn(await keys.caller_of_key(row.actor)) if takes_keys(store) else None
    (person,) = await store.database.find(Person, id=row.actor)
    roles = people.roles(store, row.rules.split())
    rule = roles.get((await store.tenants.get(person.tenant)).name)
    return rule and SignedIn(Caller(person.tenant, rule.role, person.id), person.name, list(roles))


async def end(store: Store, secret: str) -> None:
    await store.database.commit([delete(ConsoleSession, digest=digest_of(secret))])


async def signed_in_actors(store: Store) -> set[str]:
    rows = await store.database.find(ConsoleSession)
    return {row.actor for row in rows if row.expires_at > clock.now()}


async def end_all_of(store: Store, caller: Caller, person_id: str) -> None:
    """Sign a person out of every browser, so that the provider is asked about them again."""
    person = await people.get(store, caller, person_id)

    async def work(change: TenantChange) -> None:
        change.writes.append(delete(ConsoleSession, actor=person.id))
        change.record("sessions_ended", {"person": person.id})

    await change_tenant(store.database, caller, caller.tenant, work)
