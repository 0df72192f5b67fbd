"""People who sign in to the console, and the tenants and roles that the operator's rules give them.

A person has a random id in each tenant, which is all that the ledger holds. Their name is kept
beside it, encrypted, so a bundle does not carry it.
"""

import secrets
from collections.abc import Collection, Iterable
from typing import NamedTuple

import sqlalchemy as sa

from store.config import RoleRule
from store.db import encryption
from store.db.statements import Query, among, changed, columns, insert, new, param, update
from store.db.tables.access import Person
from store.errors import NotFound
from store.records import ids
from store.records.callers import Caller
from store.records.journal import TenantChange, change_tenant
from store.records.store import Store

PREFIX = "person_"

_person = columns(Person)
_NAMES = Query(
    sa.select(_person.id, _person.name).where(
        _person.tenant == param("tenant"), among(_person.id, "people")
    )
)


class Identity(NamedTuple):
    """Who the provider says that someone is."""

    subject: str
    name: str
    values: Collection[str]  # Of the claim that the role rules are about.


async def rules_met(store: Store, identity: Identity) -> list[str]:
    """A code for each rule that applies. A session keeps them, so that it ends with its rule."""
    tenants = {tenant.name for tenant in await store.tenants.all()}
    met = [rule for rule in store.config.oidc_roles if rule.value in identity.values]
    return [_code(store, rule) for rule in met if rule.tenant in tenants]


def roles(store: Store, codes: Collection[str]) -> dict[str, RoleRule]:
    """The strongest of these rules for each tenant, by the tenant's name, in the rules' order."""
    found: dict[str, RoleRule] = {}
    for rule in store.config.oidc_roles:
        if _code(store, rule) in codes and (rule.tenant not in found or rule.role == "admin"):
            found[rule.tenant] = rule
    return found


async def sign_in(store: Store, identity: Identity, rule: RoleRule) -> Caller:
    """Log that someone has come in under this rule, and bring their name up to date."""
    tenant = (await store.tenants.named(rule.tenant)).id
    whose = {"tenant": tenant, "identity": f"{store.config.oidc_issuer} {identity.subject}"}

    async def work(change: TenantChange) -> str:
        latest = {"name": identity.name, "role": rule.role, "signed_in_at": change.now}
        if person := await store.database.get(Person, **whose):
            change.writes.append(update(person, changed(person, **latest)))
        else:
            fixed = {"id": PREFIX + secrets.token_hex(8), "key_id": ids.random_id()}
            person = new(Person, **whose, **fixed, **latest, subject=identity.subject)
            change.writes += [encryption.new_key(person.key_id), insert(person)]
        change.record("signed_in", {"role": rule.role}, actor=person.id)
        return person.id

    actor = await change_tenant(store.database, Caller(tenant, rule.role, ""), tenant, work)
    return Caller(tenant, rule.role, actor)


async def get(store: Store, caller: Caller, person_id: str) -> Person:
    person = await store.database.get(Person, id=person_id) if person_id.isprintable() else None
    if person is None or person.tenant != caller.tenant:
        raise NotFound(f"There is no person with the id {person_id[:80]!r}.")
    return person


async def of_tenant(store: Store, tenant: int) -> list[Person]:
    """Everybody who has signed in, the latest first."""
    found = await store.database.find(Person, tenant=tenant)
    return sorted(found, key=lambda person: -person.signed_in_at)


async def names(store: Store, tenant: int, actors: Iterable[str]) -> dict[str, str]:
    """The names of those actors who are people."""
    wanted = [actor for actor in actors if actor.startswith(PREFIX)]
    rows = await store.database.fetch(_NAMES, tenant=tenant, people=wanted) if wanted else ()
    return {row[0]: row[1] for row in rows}


def _code(store: Store, rule: RoleRule) -> str:
    # Keyed, since the value may be somebody's address.
    message = repr(("role rule", store.config.oidc_issuer, store.config.oidc_claim, *rule))
    return store.keys.authenticate(message.encode())[:12].hex()
